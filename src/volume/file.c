/* The life of a file's memory. FUSE tells of no close, so it ends by disuse. */
#include "volume/file.h"

#define EXPIRY (10 * SECOND)
#define IDLE_MAX_FILES 256

static void leave_unused(struct fs *fs, struct file *file)
{
	if (!file->unused_list)
		return;
	TAILQ_REMOVE(file->unused_list, file, in_unused);
	fs->files.idle_count -= file->unused_list == &fs->files.idle;
	file->unused_list = NULL;
}

int file_acquire(struct fs *fs, uint64_t ino, struct file **out)
{
	int err = inode_prepare(fs);

	if (err)
		return err;

	struct inode *inode = inode_obtain(fs, ino);
	struct file *file = inode->file;

	if (!file) {
		file = calloc(1, sizeof *file);
		if (!file) {
			inode_release_if_unused(fs, inode);
			return -ENOMEM;
		}
		file->inode = inode;
		file->unlocked = EVENT_INIT;
		TAILQ_INIT(&file->batches);
		TAILQ_INSERT_TAIL(&fs->files.all, file, in_all);
		inode->file = file;
	}
	leave_unused(fs, file);
	file->users++;
	*out = file;
	return 0;
}

void file_set_last(struct fs *fs, struct file *file, struct window *window)
{
	if (window)
		window->references++;
	if (file->last) {
		window_release(disk_buffers(fs->disk), file->last);
		TAILQ_REMOVE(&fs->files.warm, file, in_warm);
		fs->files.warm_count--;
	}
	file->last = window;
	if (!window)
		return;
	TAILQ_INSERT_TAIL(&fs->files.warm, file, in_warm);
	if (++fs->files.warm_count > buffers_frame_count(disk_buffers(fs->disk)) / 8)
		file_set_last(fs, TAILQ_FIRST(&fs->files.warm), NULL);
}

static void file_free(struct fs *fs, struct file *file)
{
	struct inode *inode = file->inode;

	leave_unused(fs, file);
	TAILQ_REMOVE(&fs->files.all, file, in_all);
	file_set_last(fs, file, NULL);
	space_unreserve(fs->space, &file->reservation);
	streams_withdraw_all(fs, file);
	for (size_t i = 0; fs->disk && i < CURSORS_PER_FILE; i++)
		readahead_retire(disk_readahead(fs->disk), &file->cursors[i]);
	free(file);
	inode->file = NULL;
	inode_release_if_unused(fs, inode);
}

static bool is_stream(const struct file *file)
{
	for (size_t i = 0; i < CURSORS_PER_FILE; i++)
		if (file->cursors[i].active)
			return true;
	return file->declarations || file->reservation.listed;
}

void file_settle(struct fs *fs, struct file *file)
{
	if (file->users || !TAILQ_EMPTY(&file->batches))
		return;
	file->size = 0;
	if (file->inode->is_orphan && !file->inode->references) {
		file_free(fs, file);
		return;
	}
	leave_unused(fs, file);
	file->used_at = runtime_now(fs->runtime);
	file->unused_list = is_stream(file) ? &fs->files.resting : &fs->files.idle;
	TAILQ_INSERT_TAIL(file->unused_list, file, in_unused);
	fs->files.idle_count += file->unused_list == &fs->files.idle;
	if (fs->files.idle_count > IDLE_MAX_FILES)
		file_free(fs, TAILQ_FIRST(&fs->files.idle));
	task_wake_at(&fs->writeback.task, file->used_at + EXPIRY);
}

void file_release(struct fs *fs, struct file *file)
{
	file->users--;
	file_settle(fs, file);
}

static nanos expire_list(struct fs *fs, struct file_list *list)
{
	nanos now = runtime_now(fs->runtime);
	struct file *file, *next;

	TAILQ_FOREACH_SAFE(file, list, in_unused, next) {
		if (now < file->used_at + EXPIRY)
			return file->used_at + EXPIRY;
		file_free(fs, file);
	}
	return NEVER;
}

nanos files_expire(struct fs *fs)
{
	nanos idle = expire_list(fs, &fs->files.idle),
	      resting = expire_list(fs, &fs->files.resting);

	return MIN(idle, resting);
}

void files_drop_all(struct fs *fs)
{
	struct file *file, *next;

	TAILQ_FOREACH_SAFE(file, &fs->files.all, in_all, next) {
		file->users++;
		while (!TAILQ_EMPTY(&file->batches))
			batch_free(fs, TAILQ_FIRST(&file->batches));
		file_free(fs, file);
	}
}

static void file_unlock(struct file *file)
{
	file->locked = false;
	event_signal(&file->unlocked);
}

/* An interrupted truncation is finished first, so that the file cannot grow over what it left. */
static int file_lock(struct fs *fs, struct file *file)
{
	while (file->locked)
		runtime_wait(fs->runtime, &file->unlocked);
	file->locked = true;

	int err = reaper_finish_trim(fs, file->inode->ino);

	if (err)
		file_unlock(file);
	return err;
}

int file_begin_change(struct fs *fs, uint64_t ino, struct file **file)
{
	int err = space_check_writable(fs->space);

	if (!err)
		err = file_acquire(fs, ino, file);
	if (err)
		return err;
	err = file_lock(fs, *file);
	if (err)
		file_release(fs, *file);
	return err;
}

void file_end_change(struct fs *fs, struct file *file)
{
	file_unlock(file);
	file_release(fs, file);
}

sector_mask file_buffered_sectors(const struct file *file, uint64_t window_offset)
{
	const struct batch *batch;
	sector_mask sectors = 0;

	TAILQ_FOREACH(batch, &file->batches, in_file) {
		const struct window *window = window_at(&batch->windows, window_offset);

		sectors |= window ? window->written : 0;
	}
	return sectors;
}
