/* The memory of an open volume, and how it fails. */
#include <stdio.h>

#include "base/text.h"
#include "volume/file.h"

static void on_store_change(void *context)
{
	struct fs *fs = context;

	task_wake(&fs->keeper.task);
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
	if (add_store(fs)) {
		volume_free(fs);
		return -ENOMEM;
	}
	*out = fs;
	return 0;
}

void volume_free(struct fs *fs)
{
	task_stop(&fs->keeper.task);
	task_stop(&fs->reaper.task);
	task_stop(&fs->writeback.task);
	if (fs->disk)
		disk_stop(fs->disk);
	files_drop_all(fs);
	inodes_drop_all(fs);
	store_destroy(fs->store);
	shadow_destroy(&fs->shadow);
	allocator_destroy(&fs->allocator);
	disk_destroy(fs->disk);
	runtime_unlock(fs->runtime);
	free(fs);
}

int volume_add_disk(struct fs *fs, const struct superblock *label)
{
	return disk_new(fs->runtime, fs->devices.disk, label, &fs->disk);
}

int volume_adopt_totals(struct fs *fs)
{
	const uint64_t *totals = store_totals(fs->store);
	uint64_t sector_bytes = totals[TOTAL_SECTOR_BYTES], disk_bytes = totals[TOTAL_DISK_BYTES];

	if (!is_power_of_two(sector_bytes) || sector_bytes < SECTOR_MIN_BYTES ||
	    sector_bytes > SECTOR_MAX_BYTES || disk_bytes > FILE_MAX_BYTES ||
	    (disk_bytes && disk_bytes < 4 * DISK_END_BYTES) || (fs->devices.disk && !disk_bytes) ||
	    totals[TOTAL_NEXT_INO] <= ROOT_INO)
		return -EUCLEAN;
	fs->geometry =
		(struct disk_geometry){ (uint32_t)sector_bytes, disk_payload_range(disk_bytes) };
	if (fs->disk)
		disk_set_used_bytes(fs->disk, disk_bytes);
	return 0;
}

int volume_writable(const struct fs *fs)
{
	bool has_failed = store_failure(fs->store) || fs->payload_failure ||
			  (fs->disk && disk_failure(fs->disk));

	return fs->options.read_only || has_failed ? -EROFS : 0;
}

void volume_fail_payload(struct fs *fs, const char *what, int err)
{
	if (fs->payload_failure)
		return;
	log_line(LOG_ERR, "%s: %s failed: %s; the volume is now read-only", fs->devices.disk->name,
		 what, strerror(fs->devices.disk->is_gone ? ENODEV : -err));
	fs->payload_failure = -EIO;
	throttle_break(disk_throttle(fs->disk));
	buffers_wake_waiters(disk_buffers(fs->disk));
	event_signal(&fs->progress);
	task_wake(&fs->keeper.task);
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

	return fs_unlock(fs, ROOT_INO, err ? err : keeper_catch_up(fs));
}
