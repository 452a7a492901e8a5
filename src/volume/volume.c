/* Putting a volume's parts together, and taking them apart. */
#include "volume/internal.h"

static void on_store_change(void *context)
{
	struct fs *fs = context;

	if (fs->shadow)
		shadow_wake(fs->shadow);
	if (fs->files && store_failure(fs->store))
		files_wake(fs->files);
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
	const struct fs *fs = context;

	return files_await_deletions(fs->files);
}

static int sync_shadow(void *fs)
{
	return volume_sync_shadow(fs);
}

static int drain_writes(void *context)
{
	const struct fs *fs = context;

	return files_have_buffered_writes(fs->files) ? files_drain_all(fs->files) : -ENOENT;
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
	fs->opened_at = runtime_now(fs->runtime);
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
	if (fs->files)
		files_stop(fs->files);
	if (fs->disk)
		disk_stop(fs->disk);
	if (fs->store)
		store_stop(fs->store);
	files_destroy(fs->files);
	names_destroy(fs->names);
	shadow_destroy(fs->shadow);
	space_destroy(fs->space);
	disk_destroy(fs->disk);
	store_destroy(fs->store);
	runtime_unlock(fs->runtime);
	free(fs);
}

int volume_adopt_superblocks(struct fs *fs, const struct superblocks *superblocks,
			     bool disk_is_blank)
{
	fs->superblocks.stick = superblocks->stick;
	fs->superblocks.journal = superblocks->journal;
	if (!fs->devices.disk)
		return 0;

	int err = disk_new(fs->runtime, fs->devices.disk, &superblocks->disk, &fs->disk);

	if (err)
		return err;
	space_attach_disk(fs->space, fs->disk);
	return (disk_is_blank ? shadow_new : shadow_open)(fs->disk, fs->store, fs->space,
							  &fs->shadow);
}

static int write_both_copies(struct device *device, const struct superblock *superblock)
{
	int err = device ? superblock_write(device, superblock, 0) : 0;

	return err || !device ? err :
				superblock_write(device, superblock,
						 superblock_second_offset(superblock, 0));
}

int volume_begin_store(struct fs *fs, uint64_t salt)
{
	fs->superblocks.stick.salt = salt;
	store_attach(fs->store, volume_store_devices(fs));

	int err = store_create(fs->store);

	if (!err)
		err = write_both_copies(fs->devices.journal, &fs->superblocks.journal);
	return err ? err : write_both_copies(fs->devices.stick, &fs->superblocks.stick);
}

struct volume_parts volume_parts(const struct fs *fs)
{
	return (struct volume_parts){ fs->runtime, fs->store, fs->disk, fs->space,
				      fs->shadow,  fs->names, fs->files };
}

const struct findings *volume_findings(const struct fs *fs)
{
	return &fs->findings;
}

int volume_sync_shadow(struct fs *fs)
{
	return fs->shadow && !fs->options.read_only ? shadow_sync(fs->shadow) : 0;
}

int volume_finish(struct fs *fs)
{
	return fs->shadow ? shadow_finish(fs->shadow) : store_finish(fs->store);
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
			 names_path_text(fs->names, ino, path));
		fs->metadata_errors++;
		err = -EIO;
	}
	runtime_unlock(fs->runtime);
	return err == -ENODEV ? -EIO : err;
}
