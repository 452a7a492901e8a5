/* Changing a file's shape without writing to it: truncate, fallocate and holes; and finding holes.
 */
#include <fcntl.h>
#include <unistd.h>

#include "volume/file.h"

static uint64_t ino_of(const struct file *file)
{
	return file->inode->ino;
}

/* If the first transaction cannot remove all, it leaves a record for whoever goes on, even after a
 * cut. */
static int try_shrink(struct fs *fs, struct txn *txn, struct node *node, uint64_t size)
{
	struct cut cut = cut_of(fs, node->ino, (struct range){ size, FILE_MAX_BYTES }), rest;
	int err = filemap_cut(fs, txn, node, &cut, &rest);

	if (!err && !cut_is_done(&rest)) {
		node->flags |= NODE_TRIMMING;
		txn_put(txn, key_of(SPACE_UNFINISHED, node->ino, UNFINISHED_TRIM),
			&(struct writer){ 0 });
	}
	return err;
}

enum resizing { RESIZE_SHRINKS, RESIZE_GROWS, RESIZE_IN_BATCH };

static int try_resize(struct fs *fs, struct txn *txn, uint64_t ino,
		      const struct fs_attr_change *change, enum resizing how)
{
	struct node node;
	int err = node_load_file(fs, txn, ino, &node);

	if (!err)
		err = attr_apply(fs, txn, &node, change);
	if (!err && how == RESIZE_SHRINKS)
		err = try_shrink(fs, txn, &node, change->size);
	if (err)
		return err;
	if (how != RESIZE_IN_BATCH)
		node.size = change->size;
	node_put(txn, &node);
	return 0;
}

static int shrink(struct fs *fs, struct file *file, const struct fs_attr_change *change)
{
	int err = writeback_drain(fs, ino_of(file));

	if (!err)
		err = TRANSACT(fs->store,
			       try_resize(fs, txn, ino_of(file), change, RESIZE_SHRINKS));
	if (err)
		return err;
	file->size = 0;
	file_set_last(fs, file, NULL);
	damage_forget_replaced(fs, ino_of(file), (struct range){ change->size, UINT64_MAX });
	if (!change->size) {
		file->inode->has_lost_writes = false;
		inode_forget_cached_holes(file->inode);
	}
	/* The size has changed for good; what is left over goes before the file can grow again. */
	if (!reaper_finish_trim(fs, ino_of(file)))
		file_compact(fs, file, change->size);
	return 0;
}

/* Behind buffered writes, a new size waits its turn in a batch. */
static int grow(struct fs *fs, struct file *file, const struct fs_attr_change *change)
{
	bool in_batch = !TAILQ_EMPTY(&file->batches);
	struct batch *batch;
	int err = TRANSACT(fs->store, try_resize(fs, txn, ino_of(file), change,
						 in_batch ? RESIZE_IN_BATCH : RESIZE_GROWS));

	if (err || !in_batch)
		return err;
	err = batch_open(fs, file, &batch);
	if (!err)
		file->size = change->size;
	return err;
}

int file_truncate(struct fs *fs, struct file *file, const struct fs_attr_change *change)
{
	struct node node;
	int err = TRANSACT(fs->store, node_load_file(fs, txn, ino_of(file), &node));

	if (!err)
		err = node_permits(&node, ACCESS_CHANGE);
	if (err)
		return err;

	uint64_t size = node_size(fs, &node);
	bool shrinks =
		change->size < size || (change->size == size && node.flags & NODE_HAS_PREALLOCATED);

	err = space_admit(fs->space, shrinks ? CHANGE_REMOVES : CHANGE_OVERWRITES);
	return err ? err : shrinks ? shrink(fs, file, change) : grow(fs, file, change);
}

static int try_next_run(struct fs *fs, struct txn *txn, uint64_t ino, uint64_t offset,
			struct fs_extent *run)
{
	struct node node;
	int err = node_load_file(fs, txn, ino, &node);

	return err ? required(err) : filemap_next_run(fs, txn, &node, offset, run);
}

/* The next run, written or set aside. */
static int try_next_extent(struct fs *fs, struct txn *txn, uint64_t ino, uint64_t offset,
			   struct fs_extent *extent)
{
	struct preallocation aside;
	struct node node;
	int err = node_load_file(fs, txn, ino, &node);

	if (err)
		return required(err);

	int written = filemap_next_run(fs, txn, &node, offset, extent);

	if (written && written != -ENOENT)
		return written;
	err = prealloc_next(fs, txn, &node, offset, &aside);
	if (err)
		return err == -ENOENT ? written : err;
	if (written || aside.file.start < extent->file.start)
		*extent = (struct fs_extent){ aside.file, aside.disk_offset, true };
	return 0;
}

static int try_punch(struct fs *fs, struct txn *txn, const struct cut *cut, struct cut *rest)
{
	struct node node;
	int err = node_load_file(fs, txn, cut->ino, &node);

	if (!err)
		err = filemap_cut(fs, txn, &node, cut, rest);
	if (!err)
		node_put(txn, &node);
	return err;
}

/* Within one sector. */
static int zero_if_written(struct fs *fs, struct file *file, struct range range)
{
	struct fs_extent run = { 0 };
	size_t done;

	if (range_is_empty(range))
		return 0;

	int err = TRANSACT(fs->store, try_next_run(fs, txn, ino_of(file), range.start, &run));

	if (!err && run.file.start < range.end)
		return file_write(fs, file, range, NULL, WRITE_FROM_CALL, &done);
	return err == -ENOENT ? 0 : err;
}

static int punch(struct fs *fs, struct file *file, struct range range, uint64_t size)
{
	uint32_t sector = space_geometry(fs->space)->sector_bytes;
	uint64_t first = MIN(round_up(range.start, sector), range.end);
	struct range whole = { first, MAX(round_down(range.end, sector), first) };
	struct cut cut = cut_of(fs, ino_of(file), whole), rest;
	int err = 0;

	while (!err && !cut_is_done(&cut)) {
		/* A hole splits runs, so it may add more records than it removes. */
		err = space_admit(fs->space, CHANGE_ALTERS);
		if (!err)
			err = TRANSACT(fs->store, try_punch(fs, txn, &cut, &rest));
		if (!err)
			cut = rest;
		file_set_last(fs, file, NULL);
	}
	if (!err)
		err = zero_if_written(fs, file,
				      (struct range){ range.start, MIN(whole.start, size) });
	if (!err)
		err = zero_if_written(fs, file, (struct range){ whole.end, MIN(range.end, size) });
	if (!err) {
		file_compact(fs, file, whole.start);
		file_compact(fs, file, whole.end);
	}
	return err ? err : writeback_drain(fs, ino_of(file));
}

static int try_set_aside(struct fs *fs, struct txn *txn, uint64_t ino, struct range hole,
			 uint64_t goal, struct range *taken)
{
	struct node node;
	int err = node_load_file(fs, txn, ino, &node);

	if (!err)
		err = space_allocate(fs->space, txn, goal, range_length(hole), taken);
	if (!err)
		err = prealloc_add(
			fs, txn, &node,
			(struct preallocation){ { hole.start, hole.start + range_length(*taken) },
						taken->start });
	if (!err)
		node_put(txn, &node);
	return err;
}

static int fill_hole(struct fs *fs, uint64_t ino, struct range hole, uint64_t *goal)
{
	struct claim claim = { 0 };
	int err = fs->devices.disk ? space_claim(fs->space, &claim, range_length(hole), false) :
				     -ENOSPC;

	while (!err && !range_is_empty(hole)) {
		struct range taken;

		err = space_admit_preallocation(fs->space, range_length(hole));
		if (!err)
			err = TRANSACT(fs->store, try_set_aside(fs, txn, ino, hole, *goal, &taken));
		if (err)
			break;
		space_release_bytes(fs->space, &claim, range_length(taken));
		hole.start += range_length(taken);
		*goal = taken.end;
	}
	space_release(fs->space, &claim);
	return err;
}

static int set_aside(struct fs *fs, uint64_t ino, struct range range)
{
	uint32_t sector = space_geometry(fs->space)->sector_bytes;
	uint64_t at = round_down(range.start, sector), end = round_up(range.end, sector), goal = 0;
	int err = 0;

	/* The search starts a sector early, so that a file which grows in steps stays in one piece.
	 */
	for (uint64_t from = minus_or_zero(at, sector); !err && at < end; from = at) {
		struct fs_extent next;

		err = TRANSACT(fs->store, try_next_extent(fs, txn, ino, from, &next));
		if (err == -ENOENT)
			return fill_hole(fs, ino, (struct range){ at, end }, &goal);
		if (!err && next.file.start > at)
			err = fill_hole(fs, ino, (struct range){ at, MIN(next.file.start, end) },
					&goal);
		if (err)
			break;
		at = MAX(at, round_up(next.file.end, sector));
		goal = round_up(next.disk_offset + range_length(next.file), sector);
	}
	return err;
}

static int reshape(struct fs *fs, struct file *file, int mode, struct range range)
{
	bool zeroes = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
	struct node node;
	int err = writeback_drain(fs, ino_of(file));

	if (!err)
		err = TRANSACT(fs->store, node_load_file(fs, txn, ino_of(file), &node));
	if (!err)
		err = node_permits(&node, zeroes ? ACCESS_CHANGE : ACCESS_APPEND);
	if (err)
		return err;
	/* Holes are filled before the punch as well, so that a full disk is found before bytes are
	 * lost. */
	if (!(mode & FALLOC_FL_PUNCH_HOLE))
		err = set_aside(fs, ino_of(file), range);
	if (!err && zeroes)
		err = punch(fs, file, range, node.size);
	if (!err && mode & FALLOC_FL_ZERO_RANGE)
		err = set_aside(fs, ino_of(file), range);
	if (err)
		return err;

	uint64_t size = mode & FALLOC_FL_KEEP_SIZE ? node.size : MAX(node.size, range.end);

	return grow(fs, file,
		    &(struct fs_attr_change){ .which = zeroes || size > node.size ? SET_SIZE : 0,
					      .size = size });
}

int fs_fallocate(struct fs *fs, uint64_t ino, int mode, uint64_t offset, uint64_t length)
{
	int kind = mode & ~FALLOC_FL_KEEP_SIZE;
	struct file *file;

	if ((kind && kind != FALLOC_FL_PUNCH_HOLE && kind != FALLOC_FL_ZERO_RANGE) ||
	    mode == FALLOC_FL_PUNCH_HOLE)
		return -EOPNOTSUPP;
	if (!length)
		return -EINVAL;
	if (offset > FILE_MAX_BYTES || length > FILE_MAX_BYTES - offset)
		return -EFBIG;
	fs_lock(fs);

	int err = file_begin_change(fs, ino, &file);

	if (!err) {
		err = reshape(fs, file, mode, (struct range){ offset, offset + length });
		file_end_change(fs, file);
	}
	return fs_unlock(fs, ino, err);
}

static int seek(struct fs *fs, uint64_t ino, uint64_t *at, bool wants_data)
{
	struct fs_extent run;
	struct node node;
	int err = writeback_drain(fs, ino);

	if (!err)
		err = TRANSACT(fs->store, node_load_file(fs, txn, ino, &node));
	if (err || *at >= node.size)
		return err ? err : -ENXIO;
	while (!(err = TRANSACT(fs->store, try_next_run(fs, txn, ino, *at, &run)))) {
		if (wants_data) {
			*at = MAX(*at, run.file.start);
			return *at < node.size ? 0 : -ENXIO;
		}
		if (run.file.start > *at)
			break;
		*at = run.file.end;
	}
	*at = MIN(*at, node.size);
	return err != -ENOENT ? err : wants_data ? -ENXIO : 0;
}

int fs_seek(struct fs *fs, uint64_t ino, uint64_t offset, int whence, uint64_t *found)
{
	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return -EINVAL;
	*found = offset;
	fs_lock(fs);
	return fs_unlock(fs, ino, seek(fs, ino, found, whence == SEEK_DATA));
}

static bool continues(const struct fs_extent *extent, const struct fs_extent *next)
{
	return next->file.start == extent->file.end && next->preallocated == extent->preallocated &&
	       next->disk_offset == extent->disk_offset + range_length(extent->file);
}

int fs_next_extent(struct fs *fs, uint64_t ino, uint64_t offset, struct fs_extent *extent)
{
	struct fs_extent next;

	fs_lock(fs);

	int err = offset < FILE_MAX_BYTES ? writeback_drain(fs, ino) : -ENOENT;

	if (!err)
		err = TRANSACT(fs->store, try_next_extent(fs, txn, ino, offset, extent));
	while (!err &&
	       !TRANSACT(fs->store, try_next_extent(fs, txn, ino, extent->file.end, &next)) &&
	       continues(extent, &next))
		extent->file.end = next.file.end;
	return fs_unlock(fs, ino, err);
}
