/*
 * Finishing deletions and truncations, in bounded transactions. Their records in SPACE_UNFINISHED
 * say what is left to do, so a mount after a cut simply goes on.
 */
#include "volume/internal.h"

#define XATTRS_PER_STEP 256
/* Keeps statfs quick. Far more than ever wait: most files are freed by the call that deletes them.
 */
#define DEBT_MAX_RECORDS 16384

static int remove_xattrs(struct txn *txn, const struct node *node, bool *done)
{
	struct key_range keys = keys_from(SPACE_XATTR, node->ino, 0);
	struct record record;
	int err = node->flags & NODE_HAS_XATTRS ? 0 : -ENOENT;

	for (int i = 0; !err && i < XATTRS_PER_STEP; i++)
		if (!(err = txn_next(txn, &keys, &record)))
			txn_delete(txn, record.key);
	*done = err == -ENOENT;
	return *done ? 0 : err;
}

static int try_reap(struct fs *fs, struct txn *txn, const struct cut *cut, struct cut *rest,
		    bool *done)
{
	struct record record;
	struct node node;
	int err = txn_get(txn, key_of(SPACE_UNFINISHED, cut->ino, UNFINISHED_ORPHAN), &record);

	*done = err == -ENOENT;
	if (!err)
		err = node_decode(&record, &node);
	if (!err)
		err = filemap_cut(fs, txn, &node, cut, rest);
	if (!err && cut_is_done(rest))
		err = remove_xattrs(txn, &node, done);
	if (err)
		return err == -ENOENT ? 0 : err;
	if (!*done) {
		node_put(txn, &node);
		return 0;
	}
	txn_delete(txn, node.key);
	if (node.flags & NODE_TRIMMING)
		txn_delete(txn, key_of(SPACE_UNFINISHED, node.ino, UNFINISHED_TRIM));
	txn->totals[TOTAL_NODES]--;
	return 0;
}

/* The file cannot grow while it is marked, so it is right for two callers to take turns at this. */
static int try_trim(struct fs *fs, struct txn *txn, const struct cut *cut, struct cut *rest,
		    bool *done)
{
	struct node node;
	int err = node_load_file(fs, txn, cut->ino, &node);

	*done = !err && !(node.flags & NODE_TRIMMING);
	if (err || *done)
		return err;

	struct cut beyond = cut_of(fs, node.ino, (struct range){ node.size, FILE_MAX_BYTES });

	beyond.slices.start = MAX(beyond.slices.start, cut->slices.start);
	beyond.preallocated.start = MAX(beyond.preallocated.start, cut->preallocated.start);
	err = filemap_cut(fs, txn, &node, &beyond, rest);
	if (err)
		return err;
	*done = cut_is_done(rest);
	if (*done) {
		node.flags &= ~(uint32_t)NODE_TRIMMING;
		txn_delete(txn, key_of(SPACE_UNFINISHED, node.ino, UNFINISHED_TRIM));
	}
	node_put(txn, &node);
	return 0;
}

typedef int step_attempt(struct fs *, struct txn *, const struct cut *, struct cut *rest,
			 bool *done);

/* One transaction; `cut` is moved on. */
static int step(struct fs *fs, step_attempt *attempt, struct cut *cut, bool *done)
{
	struct cut rest = *cut;
	int err = TRANSACT(fs->store, attempt(fs, txn, cut, &rest, done));

	if (!err)
		*cut = rest;
	return err;
}

static struct cut whole_file(const struct fs *fs, uint64_t ino)
{
	return cut_of(fs, ino, (struct range){ 0, FILE_MAX_BYTES });
}

int reaper_finish_trim(struct fs *fs, uint64_t ino)
{
	struct cut cut = whole_file(fs, ino);
	bool done;
	int err;

	while (!(err = step(fs, try_trim, &cut, &done)) && !done &&
	       !(err = space_admit(fs->space, CHANGE_REMOVES)))
		;
	return err;
}

void reaper_wake(struct fs *fs)
{
	if (!fs->reaper.task.runtime)
		return;
	fs->reaper.again = true;
	task_wake(&fs->reaper.task);
}

void reaper_take(struct fs *fs, uint64_t ino)
{
	struct cut cut = whole_file(fs, ino);
	bool done = false;

	if (fs->reaper.task.runtime && !space_check_writable(fs->space) &&
	    (step(fs, try_reap, &cut, &done) || !done))
		reaper_wake(fs);
}

void reaper_await(struct fs *fs)
{
	while ((fs->reaper.busy || fs->reaper.again) && !space_check_writable(fs->space))
		runtime_wait(fs->runtime, &fs->progress);
}

static int try_count_debt(struct fs *fs, struct txn *txn, struct reaper_debt *debt)
{
	struct key_range keys = keys_of_space(SPACE_UNFINISHED);
	struct record record;
	struct node node;
	int err = 0;

	*debt = (struct reaper_debt){ 0 };
	for (int i = 0; i < DEBT_MAX_RECORDS && !(err = txn_next(txn, &keys, &record)); i++) {
		const struct inode *inode = inode_find(fs, key_id(record.key));

		if (record.key.minor != UNFINISHED_ORPHAN || (inode && inode->references) ||
		    node_decode(&record, &node))
			continue;
		debt->nodes++;
		debt->bytes += node.allocated_sectors * space_geometry(fs->space)->sector_bytes;
	}
	return err;
}

struct reaper_debt reaper_debt(struct fs *fs)
{
	struct reaper_debt debt = { 0 };

	if (fs->reaper.busy || fs->reaper.again)
		TRANSACT(fs->store, try_count_debt(fs, txn, &debt));
	return debt;
}

/* One step for the record at `key`. Those of a node in use are left to its users. */
static bool work_on(struct fs *fs, struct key key)
{
	const struct inode *inode = inode_find(fs, key_id(key));
	struct cut *cut = &fs->reaper.cut;
	bool is_orphan = key.minor == UNFINISHED_ORPHAN, done = true;

	if (key.minor > UNFINISHED_TRIM) /* of a later release */
		return true;
	if (inode && (is_orphan || inode->file)) {
		cut->ino = 0;
		return true;
	}
	if (cut->ino != key_id(key) || !is_orphan)
		*cut = whole_file(fs, key_id(key));

	int err = step(fs, is_orphan ? try_reap : try_trim, cut, &done);

	if (err)
		log_line(LOG_ERR, "freeing inode %" PRIu64 " failed: %s; run check_metafs --repair",
			 key_id(key), strerror(-err));
	/* How far a truncation got says nothing about a later deletion of the same file. */
	if (!is_orphan)
		cut->ino = 0;
	return done || err;
}

static nanos reaper_step(void *context)
{
	struct fs *fs = context;
	struct key_range *left = &fs->reaper.left;
	struct record record;

	if (!fs->reaper.busy && fs->reaper.again) {
		*left = keys_of_space(SPACE_UNFINISHED);
		fs->reaper.again = false;
		fs->reaper.busy = true;
	}
	if (fs->reaper.busy && !space_check_writable(fs->space) && store_is_congested(fs->store))
		return runtime_now(fs->runtime) + 10 * MILLISECOND;
	if (!fs->reaper.busy || space_check_writable(fs->space) ||
	    TRANSACT(fs->store, txn_next(txn, left, &record))) {
		fs->reaper.busy = false;
		event_signal(&fs->progress);
		return fs->reaper.again ? AT_ONCE : NEVER;
	}
	if (!work_on(fs, record.key))
		left->first = record.key;
	return AT_ONCE;
}

int reaper_start(struct fs *fs)
{
	int err = task_start(&fs->reaper.task, fs->runtime, "metafs-reaper", reaper_step, fs);

	reaper_wake(fs);
	return err;
}
