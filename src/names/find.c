/* Finding a node by its number, through its back record, or from an entry. */
#include "names/internal.h"

static int node_at(struct txn *txn, struct key key, struct node *node)
{
	struct record record;
	int err = txn_get(txn, key, &record);

	return err ? err : node_decode(&record, node);
}

int node_first_name(struct txn *txn, uint64_t ino, struct key *entry_key)
{
	struct key_range keys = keys_from(SPACE_BACK, ino, 0);
	struct record record;
	uint64_t directory;
	int err = txn_next(txn, &keys, &record);

	if (!err)
		err = back_decode(&record, &directory);
	if (!err)
		*entry_key = key_of(SPACE_ENTRY, directory, record.key.minor);
	return err;
}

int entry_at(struct txn *txn, struct key key, uint64_t ino, struct entry *entry)
{
	struct record record;
	int err = required(txn_get(txn, key, &record));

	if (!err)
		err = entry_decode(&record, entry);
	return !err && entry->ino != ino ? -EUCLEAN : err;
}

int node_of_entry(struct txn *txn, const struct entry *entry, struct node *node)
{
	int err = required(node_at(
		txn, entry->embeds_node ? entry->key : key_of(SPACE_NODE, entry->ino, 0), node));

	return !err && (node->mode & S_IFMT) != entry->type ? -EUCLEAN : err;
}

int entry_check_sole(struct names *names, struct txn *txn, const struct entry *entry)
{
	const struct inode *inode = S_ISDIR(entry->type) ? inode_find(names, entry->ino) : NULL;
	struct node other;

	if (!inode || !inode->hint.major || key_compare(inode->hint, entry->key) == 0)
		return 0;

	int err = node_at(txn, inode->hint, &other);

	return err == TXN_MISS ? err : !err && other.ino == entry->ino ? -EUCLEAN : 0;
}

static int node_search(struct txn *txn, uint64_t ino, struct node *node)
{
	struct entry entry;
	struct key key;

	if (ino == ROOT_INO) {
		int err = required(node_at(txn, key_of(SPACE_NODE, ino, 0), node));

		return !err && !S_ISDIR(node->mode) ? -EUCLEAN : err;
	}
	int err = ino <= INO_MAX ? node_first_name(txn, ino, &key) : -ESTALE;

	if (err == -ENOENT)
		return node_at(txn, key_of(SPACE_UNFINISHED, ino, UNFINISHED_ORPHAN), node);
	if (!err)
		err = entry_at(txn, key, ino, &entry);
	return err ? err : node_of_entry(txn, &entry, node);
}

int node_load(struct names *names, struct txn *txn, uint64_t ino, struct node *node)
{
	struct inode *inode = inode_find(names, ino);
	int err = inode && inode->hint.major ? node_at(txn, inode->hint, node) : -ENOENT;

	if (err == TXN_MISS || (!err && node->ino == ino))
		return err;
	err = node_search(txn, ino, node);
	if (!err && inode)
		inode->hint = node->key;
	return err;
}

int node_load_file(struct names *names, struct txn *txn, uint64_t ino, struct node *node)
{
	int err = node_load(names, txn, ino, node);

	if (err || S_ISREG(node->mode))
		return err;
	return S_ISDIR(node->mode) ? -EISDIR : -EINVAL;
}
