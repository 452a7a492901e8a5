/* The memory of an open volume, and how it fails. */
#include <stdio.h>

#include "base/text.h"
#include "volume/file.h"

static void on_store_change(void *context)
{
	struct fs *fs = context;

	if (fs->shadow)
		shadow_wake(fs->shadow);
	if (store_failure(fs->store)) {
		task_wake(&fs->writeback.task);
		event_signal(&fs->progress);
	}
}

static void on_store_loss(void *context, struct key_range keys)
{
	struct fs *fs = context;

	if (fs->options.on_loss)
		fs->options.on_loss(fs->options.context, keys);
	else
		log_line(LOG_WARNING, "some metadata is damaged beyond healing, and is left out");
}

struct store_devices volume_store_devices(const struct fs *fs)
{
	return (struct store_devices){ fs->devices.stick, fs->devices.journal,
				       &fs->superblocks.stick, &fs->superblocks.journal };
}

static int add_store(struct fs *fs)
{
	const struct fs_options *options = &fs->options;

	return store_new(
		fs->runtime,
		&(struct store_config){ .cache_bytes = options->cache_bytes,
					.commit_interval = options->commit_interval,
					.strategy = options->strategy,
					.on_loss = options->accept_loss ? on_store_loss : NULL,
					.on_change = on_store_change,
					.context = fs },
		&fs->store);
}

static bool await_deletions(void *context)
{
	struct fs *fs = context;
	bool is_under_way = fs->reaper.busy || fs->reaper.again;

	reaper_await(fs);
	return is_under_way;
}

static int sync_shadow(void *fs)
{
	return volume_sync_shadow(fs);
}

static int drain_writes(void *fs)
{
	return writeback_is_empty(fs) ? -ENOENT : writeback_drain_all(fs);
}

static void default_to(uint64_t *value, uint64_t usual)
{
	*value = *value ? *value : usual;
}

int volume_new(const struct devices *devices, const struct fs_options *options, struct fs **out)
{
	struct fs *fs = calloc(1, sizeof *fs);

	if (!fs)
		return -ENOMEM;
	fs->devices = *devices;
	fs->options = *options;
	default_to(&fs->options.cache_bytes, DEFAULT_CACHE_BYTES);
	default_to(&fs->options.buffer_bytes, DEFAULT_BUFFER_BYTES);
	if (!options->commit_interval)
		fs->options.commit_interval = DEFAULT_COMMIT_INTERVAL;
	if (!options->shadow_delay)
		fs->options.shadow_delay = DEFAULT_SHADOW_DELAY;
	runtime_init(&fs->own_runtime);
	fs->runtime = options->runtime ? options->runtime : &fs->own_runtime;
	fs->progress = EVENT_INIT;
	fs->opened_at = runtime_now(fs->runtime);
	TAILQ_INIT(&fs->files.all);
	TAILQ_INIT(&fs->files.idle);
	TAILQ_INIT(&fs->files.resting);
	TAILQ_INIT(&fs->files.warm);
	TAILQ_INIT(&fs->writeback.open);
	TAILQ_INIT(&fs->writeback.sealed);
	TAILQ_INIT(&fs->writeback.written);
	fs_lock(fs);
	if (add_store(fs) ||
	    space_new(fs->store, options->read_only,
		      (struct space_hooks){ await_deletions, sync_shadow, drain_writes, fs },
		      &fs->space)) {
		volume_free(fs);
		return -ENOMEM;
	}
	*out = fs;
	return 0;
}

void volume_free(struct fs *fs)
{
	if (fs->shadow)
		shadow_stop(fs->shadow);
	task_stop(&fs->reaper.task);
	task_stop(&fs->writeback.task);
	if (fs->disk)
		disk_stop(fs->disk);
	files_drop_all(fs);
	inodes_drop_all(fs);
	store_destroy(fs->store);
	shadow_destroy(fs->shadow);
	space_destroy(fs->space);
	disk_destroy(fs->disk);
	runtime_unlock(fs->runtime);
	free(fs);
}

int volume_add_disk(struct fs *fs, const struct superblock *label, bool is_blank)
{
	int err = disk_new(fs->runtime, fs->devices.disk, label, &fs->disk);

	if (err)
		return err;
	space_attach_disk(fs->space, fs->disk);
	return (is_blank ? shadow_new : shadow_open)(fs->disk, fs->store, fs->space, &fs->shadow);
}

int volume_sync_shadow(struct fs *fs)
{
	return fs->shadow && !fs->options.read_only ? shadow_sync(fs->shadow) : 0;
}

int volume_finish(struct fs *fs)
{
	return fs->shadow ? shadow_finish(fs->shadow) : store_finish(fs->store);
}

void volume_fail_payload(struct fs *fs, const char *what, int err)
{
	if (fs->payload_failure)
		return;
	log_line(LOG_ERR, "%s: %s failed: %s; the volume is now read-only", fs->devices.disk->name,
		 what, strerror(fs->devices.disk->is_gone ? ENODEV : -err));
	fs->payload_failure = -EIO;
	space_refuse_changes(fs->space);
	throttle_break(disk_throttle(fs->disk));
	buffers_wake_waiters(disk_buffers(fs->disk));
	event_signal(&fs->progress);
	shadow_wake(fs->shadow);
}

const char *volume_path_text(struct fs *fs, uint64_t ino, char text[static PATH_MAX])
{
	char path[PATH_MAX / 4];

	if (node_path(fs, ino, path, sizeof path))
		snprintf(path, sizeof path, "inode %" PRIu64, ino);
	return escape_name(text, PATH_MAX, path);
}

void fs_lock(struct fs *fs)
{
	runtime_lock(fs->runtime);
}

int fs_unlock(struct fs *fs, uint64_t ino, int err)
{
	if (err == -EUCLEAN) {
		char path[PATH_MAX];

		log_line(LOG_ERR, "%s: its metadata is damaged; run check_metafs --repair",
			 volume_path_text(fs, ino, path));
		fs->metadata_errors++;
		err = -EIO;
	}
	runtime_unlock(fs->runtime);
	return err == -ENODEV ? -EIO : err;
}

int fs_commit(struct fs *fs)
{
	fs_lock(fs);
	return fs_unlock(fs, ROOT_INO, store_sync(fs->store));
}

int fs_fsync(struct fs *fs, uint64_t ino)
{
	fs_lock(fs);

	int err = writeback_drain(fs, ino);

	if (!err)
		err = writeback_check_whole(fs, ino);
	return fs_unlock(fs, ino, err ? err : store_sync(fs->store));
}

static int sync_all(struct fs *fs)
{
	int err = writeback_drain_all(fs);

	if (!err)
		err = store_sync(fs->store);
	return err ? err : writeback_report_loss(fs);
}

int fs_sync_all(struct fs *fs)
{
	fs_lock(fs);
	return fs_unlock(fs, ROOT_INO, sync_all(fs));
}

int fs_sync_shadow(struct fs *fs)
{
	fs_lock(fs);
	reaper_await(fs);

	int err = sync_all(fs);

	return fs_unlock(fs, ROOT_INO, err ? err : volume_sync_shadow(fs));
}
