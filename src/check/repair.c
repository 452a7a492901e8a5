/*
 * The remedies for nodes and names. None trusts the records around it, and counts that one leaves
 * wrong are corrected by a later pass.
 */
#include <stdio.h>

#include "check/internal.h"

#define LOST_AND_FOUND "lost+found"
/* A name that is taken gets a suffix from ".1" up to this. */
#define SUFFIX_MAX 999
#define SUFFIX_BYTES sizeof ".999"

int repair_delete(struct txn *txn, struct key key)
{
	txn_delete(txn, key);
	return 0;
}

int repair_total(struct txn *txn, size_t total, uint64_t value)
{
	txn->totals[total] = value;
	return 0;
}

int repair_run(const struct volume_parts *volume, struct txn *txn, enum key_space space,
	       struct range run)
{
	/* Deleting first tells the store that a block may have the key. */
	txn_delete(txn, run_key(space_geometry(volume->space), space, run));
	run_insert(space_geometry(volume->space), txn, space, run);
	return 0;
}

int repair_survey(struct txn *txn, struct range rows)
{
	survey_again(txn->totals, rows);
	return 0;
}

int repair_load_node(struct txn *txn, struct key key, struct node *node)
{
	struct record record;
	int err = required(txn_get(txn, key, &record));

	return err ? err : node_decode(&record, node);
}

int repair_node(struct txn *txn, const struct node *wanted)
{
	struct node node;
	int err = repair_load_node(txn, wanted->key, &node);

	if (err)
		return err;
	node.size = wanted->size;
	node.nlink = wanted->nlink;
	node.allocated_sectors = wanted->allocated_sectors;
	node.flags = wanted->flags;
	node_put(txn, &node);
	return 0;
}

int repair_flags(struct txn *txn, struct key key, uint32_t flags)
{
	struct node node;
	int err = repair_load_node(txn, key, &node);

	if (err)
		return err;
	txn->is_retroactive = true;
	node.flags |= flags;
	node_put(txn, &node);
	return 0;
}

int repair_back(struct txn *txn, uint64_t ino, struct key entry_key)
{
	/* Deleting first tells the store that a block may have the key. */
	txn_delete(txn, key_of(SPACE_BACK, ino, entry_key.minor));
	back_insert(txn, ino, entry_key);
	return 0;
}

/* The owner is unknown, so only root gets access. */
static struct node new_node(const struct volume_parts *volume, struct txn *txn, uint64_t ino,
			    uint32_t type)
{
	struct timespec now = runtime_wall_clock(volume->runtime);

	txn->totals[TOTAL_NODES]++;
	return (struct node){ .ino = ino,
			      .generation = (uint32_t)txn->totals[TOTAL_GENERATION],
			      .mode = type | (S_ISDIR(type) ? 0700 : 0600),
			      .nlink = S_ISDIR(type) ? 2 : 1,
			      .atime = now,
			      .mtime = now,
			      .ctime = now };
}

int repair_root(const struct volume_parts *volume, struct txn *txn)
{
	struct node root = new_node(volume, txn, ROOT_INO, S_IFDIR);

	txn->is_retroactive = true;
	root.key = key_of(SPACE_NODE, ROOT_INO, 0);
	root.mode = S_IFDIR | 0755;
	node_put(txn, &root);
	return 0;
}

static struct span with_suffix(struct span name, unsigned suffix,
			       char text[static NAME_MAX_BYTES + 1])
{
	if (!suffix)
		return name;
	snprintf(text, NAME_MAX_BYTES + 1, "%.*s.%u",
		 (int)MIN(name.length, NAME_MAX_BYTES - SUFFIX_BYTES), (const char *)name.data,
		 suffix);
	return span_of(text);
}

/* As entry_find, but it passes over entries that make no sense. */
static int find_name(struct txn *txn, uint64_t directory, struct span name, struct entry *entry)
{
	uint64_t cookie = name_cookie(txn->totals[TOTAL_HASH_SEED], directory, name);
	struct key_range keys = { key_of(SPACE_ENTRY, directory, cookie),
				  key_of(SPACE_ENTRY, directory, cookie + COOKIE_COLLISIONS - 1) };
	struct record record;
	int err;

	while (!(err = txn_next(txn, &keys, &record)))
		if (!entry_decode(&record, entry) && span_equal(entry->name, name))
			break;
	return err;
}

/* A cookie that neither the directory nor the node's back records have, other than `avoid`. */
static int find_cookie(struct txn *txn, uint64_t directory, struct span name, uint64_t ino,
		       uint64_t avoid, struct key *key)
{
	uint64_t first = name_cookie(txn->totals[TOTAL_HASH_SEED], directory, name);
	struct record record;

	for (uint64_t cookie = first; cookie < first + COOKIE_COLLISIONS; cookie++) {
		int err = txn_get(txn, *key = key_of(SPACE_ENTRY, directory, cookie), &record);

		if (err == -ENOENT)
			err = txn_get(txn, key_of(SPACE_BACK, ino, cookie), &record);
		if (err == -ENOENT && cookie != avoid)
			return 0;
		if (err && err != -ENOENT)
			return err;
	}
	return -EEXIST;
}

/* Gives a node the name, or one like it. A node in SPACE_NODE stays there, and is not written. */
static int add_name(struct txn *txn, uint64_t directory, struct span wanted, struct node *node)
{
	char text[NAME_MAX_BYTES + 1];
	struct span name = wanted;
	struct entry taken;
	struct key key;
	int err = -EEXIST;

	for (unsigned suffix = 0; err == -EEXIST && suffix <= SUFFIX_MAX; suffix++) {
		name = with_suffix(wanted, suffix, text);
		err = find_name(txn, directory, name, &taken);
		if (err == -ENOENT)
			err = find_cookie(txn, directory, name, node->ino, node->key.minor, &key);
		else if (!err)
			err = -EEXIST;
	}
	if (err)
		return err;
	back_insert(txn, node->ino, key);
	if (key_space(node->key) == SPACE_NODE) {
		link_insert(txn, key, name, node);
		return 0;
	}
	node->key = key;
	node->name = name;
	node_insert(txn, node);
	node->name = (struct span){ 0 };
	return 0;
}

/* Takes an entry out, with its back record if it has one, so that add_name can put it back. */
static int lift_entry(struct txn *txn, struct key key, struct node *node)
{
	struct record record;
	struct entry entry;
	uint64_t directory;
	int err = required(txn_get(txn, key, &record));

	if (!err)
		err = entry_decode(&record, &entry);
	if (!err && entry.embeds_node)
		err = node_decode(&record, node);
	else if (!err)
		*node = (struct node){ .ino = entry.ino,
				       .key = key_of(SPACE_NODE, entry.ino, key.minor),
				       .name = entry.name,
				       .mode = entry.type };
	if (err)
		return err;
	txn_delete(txn, key);
	err = txn_get(txn, key_of(SPACE_BACK, entry.ino, key.minor), &record);
	if (!err && !back_decode(&record, &directory) && directory == key_id(key))
		txn_delete(txn, record.key);
	return err == -ENOENT ? 0 : err;
}

int repair_entry_key(struct txn *txn, struct key key)
{
	struct node node;
	int err = lift_entry(txn, key, &node);

	return err ? err : add_name(txn, key_id(key), node.name, &node);
}

int repair_renumber(struct txn *txn, struct key key)
{
	struct node node;
	int err = txn->totals[TOTAL_NEXT_INO] > LIVE_INO_MAX ? -ENOSPC :
							       repair_load_node(txn, key, &node);

	if (err)
		return err;
	node.ino = txn->totals[TOTAL_NEXT_INO]++;
	node.flags = 0;
	node_put(txn, &node);
	return repair_back(txn, node.ino, key);
}

static int count_in(struct txn *txn, struct key directory_key, uint32_t mode)
{
	struct node directory;
	int err = repair_load_node(txn, directory_key, &directory);

	if (err)
		return err;
	directory.size += directory.size < FILE_MAX_BYTES;
	directory.nlink += S_ISDIR(mode) && directory.nlink < LINK_MAX_COUNT;
	node_put(txn, &directory);
	return 0;
}

/* Makes it if need be. If its names are all taken, or no number is left, the root stands in. */
static int find_lost_and_found(const struct volume_parts *volume, struct txn *txn, uint64_t *ino,
			       struct key *key)
{
	struct key root = key_of(SPACE_NODE, ROOT_INO, 0);
	char text[NAME_MAX_BYTES + 1];
	struct entry entry;
	int err = 0;

	for (unsigned suffix = 0; !err && suffix <= SUFFIX_MAX; suffix++) {
		err = find_name(txn, ROOT_INO, with_suffix(span_of(LOST_AND_FOUND), suffix, text),
				&entry);
		if (!err && S_ISDIR(entry.type)) {
			*ino = entry.ino;
			*key = entry.key;
			return 0;
		}
	}
	*ino = ROOT_INO;
	*key = root;
	if (err != -ENOENT || txn->totals[TOTAL_NEXT_INO] > LIVE_INO_MAX)
		return err == -ENOENT ? 0 : err;

	struct node node = new_node(volume, txn, txn->totals[TOTAL_NEXT_INO]++, S_IFDIR);

	err = add_name(txn, ROOT_INO, span_of(LOST_AND_FOUND), &node);
	*ino = node.ino;
	*key = node.key;
	return err ? err : count_in(txn, root, S_IFDIR);
}

/* The number makes the name unique; what it was called follows, if that is known. */
static int rescue(const struct volume_parts *volume, struct txn *txn, struct node *node)
{
	char name[NAME_MAX_BYTES + 1];
	size_t length = (size_t)snprintf(name, sizeof name, "#%" PRIu64, node->ino);
	uint64_t directory;
	struct key key;
	int err = find_lost_and_found(volume, txn, &directory, &key);

	if (node->name.length)
		snprintf(name + length, sizeof name - length, "-%.*s", (int)node->name.length,
			 (const char *)node->name.data);
	if (!err)
		err = add_name(txn, directory, span_of(name), node);
	return err ? err : count_in(txn, key, node->mode);
}

int repair_rescue_entry(const struct volume_parts *volume, struct txn *txn, struct key key)
{
	struct node node;
	int err = lift_entry(txn, key, &node);

	return err ? err : rescue(volume, txn, &node);
}

int repair_rescue_node(const struct volume_parts *volume, struct txn *txn, uint64_t ino)
{
	struct node node;
	int err = repair_load_node(txn, key_of(SPACE_NODE, ino, 0), &node);

	return err ? err : rescue(volume, txn, &node);
}

int repair_revive(const struct volume_parts *volume, struct txn *txn, uint64_t ino, uint32_t type,
		  uint64_t size)
{
	struct node node = new_node(volume, txn, ino, type);

	node.size = size;
	node.flags = S_ISREG(type) ? NODE_HAS_EXTENTS : 0;
	return rescue(volume, txn, &node);
}
