/* Finding a node by its number, and the references that keep it alive. */
#include "volume/file.h"

static inline int by_ino(const struct inode *a, const struct inode *b)
{
	return COMPARE(a->ino, b->ino);
}

RB_GENERATE_LOCAL(inode_tree, inode, link, by_ino)

struct inode *inode_find(struct fs *fs, uint64_t ino)
{
	struct inode probe;

	probe.ino = ino;
	return RB_FIND(inode_tree, &fs->inodes, &probe);
}

int inode_prepare(struct fs *fs)
{
	if (!fs->spare_inode)
		fs->spare_inode = malloc(sizeof *fs->spare_inode);
	return fs->spare_inode ? 0 : -ENOMEM;
}

struct inode *inode_obtain(struct fs *fs, uint64_t ino)
{
	struct inode *inode = fs->spare_inode;

	*inode = (struct inode){ .ino = ino };

	struct inode *existing = RB_INSERT(inode_tree, &fs->inodes, inode);

	if (existing)
		return existing;
	fs->spare_inode = NULL;
	fs->inode_count++;
	return inode;
}

static void inode_free(struct fs *fs, struct inode *inode)
{
	RB_REMOVE(inode_tree, &fs->inodes, inode);
	fs->inode_count--;
	inode_forget_cached_holes(inode);
	free(inode);
}

void inode_release_if_unused(struct fs *fs, struct inode *inode)
{
	if (inode->references || inode->file)
		return;
	if (inode->is_orphan)
		reaper_wake(fs);
	inode_free(fs, inode);
}

void inodes_drop_all(struct fs *fs)
{
	while (!RB_EMPTY(&fs->inodes))
		inode_free(fs, RB_ROOT(&fs->inodes));
	free(fs->spare_inode);
	fs->spare_inode = NULL;
}

static void let_go(struct fs *fs, struct inode *inode)
{
	uint64_t ino = inode->ino;
	bool is_orphan = inode->is_orphan;

	if (!inode->file) {
		inode_free(fs, inode);
		if (is_orphan)
			reaper_take(fs, ino);
	} else if (is_orphan) {
		writeback_discard(fs, inode->file);
	}
}

uint64_t fs_next_referenced(struct fs *fs, uint64_t ino)
{
	fs_lock(fs);

	const struct inode *next =
		RB_NFIND(inode_tree, &fs->inodes, &(struct inode){ .ino = ino + 1 });

	ino = next ? next->ino : 0;
	fs_unlock(fs, ROOT_INO, 0);
	return ino;
}

void fs_forget(struct fs *fs, uint64_t ino, uint64_t references)
{
	fs_lock(fs);

	struct inode *inode = inode_find(fs, ino);

	if (inode) {
		inode->references = minus_or_zero(inode->references, references);
		if (!inode->references)
			let_go(fs, inode);
	}
	fs_unlock(fs, ino, 0);
}

void inode_orphaned(struct fs *fs, uint64_t ino)
{
	struct inode *inode = inode_find(fs, ino);

	if (!inode) {
		reaper_take(fs, ino);
		return;
	}
	inode->is_orphan = true;
	inode->hint = key_of(SPACE_UNFINISHED, ino, UNFINISHED_ORPHAN);
	if (!inode->references)
		let_go(fs, inode);
}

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

static int entry_at(struct txn *txn, struct key key, uint64_t ino, struct entry *entry)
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

int entry_check_sole(struct fs *fs, struct txn *txn, const struct entry *entry)
{
	const struct inode *inode = S_ISDIR(entry->type) ? inode_find(fs, entry->ino) : NULL;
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

int node_load(struct fs *fs, struct txn *txn, uint64_t ino, struct node *node)
{
	struct inode *inode = inode_find(fs, ino);
	int err = inode && inode->hint.major ? node_at(txn, inode->hint, node) : -ENOENT;

	if (err == TXN_MISS || (!err && node->ino == ino))
		return err;
	err = node_search(txn, ino, node);
	if (!err && inode)
		inode->hint = node->key;
	return err;
}

int node_load_file(struct fs *fs, struct txn *txn, uint64_t ino, struct node *node)
{
	int err = node_load(fs, txn, ino, node);

	if (err || S_ISREG(node->mode))
		return err;
	return S_ISDIR(node->mode) ? -EISDIR : -EINVAL;
}

static const struct inode *inode_of_file(struct fs *fs, const struct node *node)
{
	return S_ISREG(node->mode) ? inode_find(fs, node->ino) : NULL;
}

uint64_t node_size(struct fs *fs, const struct node *node)
{
	const struct inode *inode = inode_of_file(fs, node);

	return inode && inode->file ? MAX(inode->file->size, node->size) : node->size;
}

void node_attr(struct fs *fs, const struct node *node, struct fs_attr *attr)
{
	const struct inode *inode = inode_of_file(fs, node);
	const struct file *file = inode ? inode->file : NULL;
	uint64_t size = node->size,
		 allocated = node->allocated_sectors * space_geometry(fs->space)->sector_bytes;
	const struct batch *batch;

	if (file) {
		size = MAX(size, file->size);
		TAILQ_FOREACH(batch, &file->batches, in_file)
			allocated += batch->claim.disk_bytes + batch->claim.placed.total;
	}
	/* tar takes a file without blocks for one hole, and does not look. */
	if (!allocated && inode && inode->cached_holes)
		allocated = space_geometry(fs->space)->sector_bytes;
	*attr = (struct fs_attr){
		.generation = node->generation,
		.birth = { (time_t)(node->birth / SECOND), (long)(node->birth % SECOND) },
		.protection = (node->flags & NODE_IMMUTABLE ? PROTECT_IMMUTABLE : 0) |
			      (node->flags & NODE_APPEND_ONLY ? PROTECT_APPEND_ONLY : 0),
	};
	attr->stat = (struct stat){
		.st_ino = node->ino,
		.st_mode = node->mode,
		.st_nlink = node->nlink,
		.st_uid = node->uid,
		.st_gid = node->gid,
		.st_rdev = node->rdev,
		.st_size = (off_t)size,
		.st_blksize = WINDOW_BYTES,
		.st_blocks = (blkcnt_t)(allocated / 512),
		.st_atim = node->atime,
		.st_mtim = node->mtime,
		.st_ctim = node->ctime,
	};
}

void node_hand_out(struct fs *fs, const struct node *node, struct fs_attr *attr)
{
	struct inode *inode = inode_obtain(fs, node->ino);

	inode->references++;
	inode->hint = node->key;
	node_attr(fs, node, attr);
}

/* Puts the node's name before `*start`, and moves on to its directory. */
static int prepend_name(struct txn *txn, uint64_t *ino, char *path, char **start)
{
	struct entry entry;
	struct key key;
	int err = node_first_name(txn, *ino, &key);

	if (!err)
		err = entry_at(txn, key, *ino, &entry);
	if (err)
		return err;
	if ((size_t)(*start - path) < entry.name.length + sizeof "...")
		return -ENAMETOOLONG;
	*start -= entry.name.length;
	memcpy(*start, entry.name.data, entry.name.length);
	*--*start = '/';
	*ino = key_id(key);
	return 0;
}

int node_path(struct fs *fs, uint64_t ino, char *path, size_t size)
{
	char *start = path + size - 1;
	int err = 0;

	assert(size > sizeof "...");
	*start = '\0';
	if (ino == ROOT_INO)
		*--start = '/';
	while (!err && ino != ROOT_INO)
		err = TRANSACT(fs->store, prepend_name(txn, &ino, path, &start));
	if (err == -ENAMETOOLONG)
		memset(start -= 3, '.', 3);
	else if (err)
		return err;
	memmove(path, start, strlen(start) + 1);
	return 0;
}

int fs_path(struct fs *fs, uint64_t ino, char *path, size_t size)
{
	fs_lock(fs);
	return fs_unlock(fs, ino, node_path(fs, ino, path, size));
}
