/* Opening a volume: choosing between the stick and the shadow, healing, and starting the tasks. */
#include "volume/internal.h"

/* Buffered writes are limited to this much disk time, and to 4/10 of the commit interval. */
#define DIRTY_SPAN (2 * SECOND)

static int check_parts(const struct fs *fs, struct error *error)
{
	const struct devices *devices = &fs->devices;
	uint32_t parts = fs->superblocks.stick.parts;

	if (!devices->stick && !fs->options.read_only)
		return FAIL(
			error, -EINVAL,
			"%s is only the data disk; add %s, or use -o ro to read its shadow, or make a new stick with create_metafs --restore",
			devices->disk->name, role_option(ROLE_STICK));
	if (!devices->stick)
		return 0;
	if (parts & PART_DISK && !devices->disk && !fs->options.read_only)
		return FAIL(
			error, -EINVAL,
			"the volume on %s has a data disk; add %s, or use -o ro to list it without",
			devices->stick->name, role_option(ROLE_DISK));
	if (parts & PART_JOURNAL && !devices->journal)
		return FAIL(
			error, -EINVAL,
			"the volume on %s has its journal elsewhere; add %s or, if that is lost, see create_metafs --restore",
			devices->stick->name, role_option(ROLE_JOURNAL));
	if (!(parts & PART_JOURNAL) && devices->journal)
		return FAIL(error, -EINVAL, "the journal is on %s itself; leave %s out",
			    devices->stick->name, role_option(ROLE_JOURNAL));
	if (devices->disk && fs->superblocks.stick.generation < shadow_stamp(fs->shadow).generation)
		return FAIL(
			error, -ESTALE,
			"%s has been replaced: create_metafs --restore has made a newer stick for %s; use that one, or restore again",
			devices->stick->name, devices->disk->name);
	return 0;
}

/* Returns whether a copy is damaged, and rewrites it if it may. */
static bool heal_superblock(struct fs *fs, struct device *device,
			    const struct superblock *superblock)
{
	const uint64_t offsets[] = { 0, superblock_second_offset(superblock, 0) };
	bool damaged = false;

	for (size_t i = 0; device && i < COUNT_OF(offsets); i++) {
		if (superblock_copy_is_good(device, superblock, offsets[i]))
			continue;
		damaged = true;
		if (fs->options.read_only || superblock_write(device, superblock, offsets[i]))
			continue;
		log_line(LOG_WARNING, "%s: a damaged superblock has been rewritten", device->name);
		store_state(fs->store)->healed++;
		store_touch(fs->store);
	}
	return damaged;
}

static int attach_disk(struct fs *fs, struct error *error)
{
	struct device *disk = fs->devices.disk;
	uint64_t disk_bytes = store_totals(fs->store)[TOTAL_DISK_BYTES];

	if (disk_bytes > disk->size_bytes)
		return devices_refuse_shrunk(disk, disk_bytes, error);

	int err = shadow_attach(fs->shadow);

	if (!err)
		err = shadow_area_load(fs->space, fs->options.accept_loss);
	if (err == -EUCLEAN)
		return FAIL(
			error, err,
			"the metadata of the volume on %s is damaged; run check_metafs --repair",
			disk->name);
	if (!err)
		err = disk_start(fs->disk, fs->options.buffer_bytes,
				 MIN(DIRTY_SPAN, fs->options.commit_interval / 10 * 4));
	if (err)
		return FAIL(error, err, "%s: %s; try a smaller buffers= option", disk->name,
			    strerror(-err));
	return 0;
}

static int refuse_unwritable(const struct device *device, int err, struct error *error)
{
	return FAIL(error, err, "%s cannot be written: %s; check it, or mount with -o ro",
		    device->name, strerror(-err));
}

/* A daemon that was killed may have left its last writes in a device's cache. */
static int flush_devices(const struct devices *devices, struct error *error)
{
	struct device *all[] = { devices->stick, devices->journal, devices->disk };

	for (size_t i = 0; i < COUNT_OF(all); i++) {
		int err = all[i] ? device_flush(all[i]) : 0;

		if (err)
			return refuse_unwritable(all[i], err, error);
	}
	return 0;
}

static int add_usual_features(struct fs *fs, struct error *error)
{
	const struct {
		struct device *device;
		struct superblock *superblock;
	} all[] = { { fs->devices.disk, fs->disk ? disk_label(fs->disk) : NULL },
		    { fs->devices.journal, &fs->superblocks.journal },
		    { fs->devices.stick, &fs->superblocks.stick } };

	for (size_t i = 0; i < COUNT_OF(all); i++) {
		if (!all[i].device)
			continue;

		int err = superblock_add_features(all[i].device, all[i].superblock,
						  USUAL_COMPATIBLE_FEATURES,
						  store_totals(fs->store)[TOTAL_DISK_BYTES]);

		if (err)
			return refuse_unwritable(all[i].device, err, error);
	}
	return 0;
}

static struct write_activity write_activity(void *files)
{
	return files_write_activity(files);
}

static int add_names_and_files(struct fs *fs, struct error *error)
{
	const struct fs_options *options = &fs->options;

	if (names_new(fs->runtime, fs->store, fs->space, options->short_cookies, &fs->names) ||
	    files_new(&(struct files_config){ .runtime = fs->runtime,
					      .store = fs->store,
					      .space = fs->space,
					      .names = fs->names,
					      .disk = fs->disk,
					      .shadow = fs->shadow,
					      .commit_interval = options->commit_interval,
					      .read_only = options->read_only,
					      .reads_are_cached = options->reads_are_cached,
					      .salvage = options->salvage,
					      .for_repair = options->for_repair },
		      &fs->files))
		return FAIL(error, -ENOMEM, "out of memory");
	return 0;
}

static int start_tasks(struct fs *fs)
{
	bool does_upkeep = !fs->options.read_only && !fs->options.for_repair;
	int err = fs->options.read_only ? 0 : store_start(fs->store);

	if (!err && fs->devices.disk)
		err = files_start_writeback(fs->files);
	if (!err && does_upkeep && fs->devices.disk)
		err = shadow_start(fs->shadow,
				   &(struct shadow_schedule){ fs->options.shadow_delay,
							      fs->options.cache_bytes,
							      write_activity, fs->files });
	return !err && does_upkeep ? files_start_reaper(fs->files) : err;
}

static int check_all_writable(const struct devices *devices, const struct superblocks *all,
			      struct error *error)
{
	int err = devices_check_writable(devices->stick, &all->stick, error);

	if (!err)
		err = devices_check_writable(devices->disk, &all->disk, error);
	return err ? err : devices_check_writable(devices->journal, &all->journal, error);
}

static int open_volume(struct fs *fs, struct error *error)
{
	const struct devices *devices = &fs->devices;
	struct superblocks found;
	unsigned outages = devices_outages(devices);
	int err = devices_identify(devices, &found, error);
	bool upgrades = !fs->options.read_only && !(found.stick.compatible & FEATURE_ANNOTATIONS);

	if (!err && !fs->options.read_only)
		err = check_all_writable(devices, &found, error);
	if (!err && (err = volume_adopt_superblocks(fs, &found, false)))
		error_set(error, "out of memory");
	if (!err)
		err = check_parts(fs, error);
	if (!err && !fs->options.read_only)
		err = flush_devices(devices, error);
	if (!err)
		err = recover(fs, error);
	if (!err && devices->disk)
		err = attach_disk(fs, error);
	if (!err && !fs->options.read_only)
		err = add_usual_features(fs, error);
	if (!err)
		err = add_names_and_files(fs, error);
	if (!err && devices->disk && !fs->options.read_only)
		space_recount_preallocated(fs->space);
	fs->stick_written_before = store_stick(fs->store)->written_bytes;
	err = devices_check_present(devices, outages, error) ?: err;
	if (err)
		return err;
	err = start_tasks(fs);
	if (err)
		return FAIL(error, err, "cannot start a thread: %s", strerror(-err));
	/*
	 * A volume without FEATURE_ANNOTATIONS has no headroom in its shadow area. Add it now,
	 * since the disk may be full already.
	 */
	if (upgrades && devices->disk && !fs->options.for_repair)
		shadow_area_grow(fs->space);
	fs->findings.stick_superblock = heal_superblock(fs, devices->stick, &fs->superblocks.stick);
	fs->findings.journal_superblock =
		heal_superblock(fs, devices->journal, &fs->superblocks.journal);
	store_state(fs->store)->healed += fs->findings.anchor && !fs->options.read_only;
	return 0;
}

int fs_open(const struct devices *devices, const struct fs_options *options, struct fs **out,
	    struct error *error)
{
	struct fs *fs;

	assert((devices->stick || devices->disk) && (options->read_only || !options->salvage));
	if (volume_new(devices, options, &fs))
		return FAIL(error, -ENOMEM, "out of memory");

	int err = open_volume(fs, error);

	if (err) {
		volume_free(fs);
		return err;
	}
	*out = fs;
	return fs_unlock(fs, ROOT_INO, 0);
}

int fs_close(struct fs *fs)
{
	int err = 0;

	fs_lock(fs);
	if (!fs->options.read_only) {
		err = files_finish(fs->files);

		int final = volume_finish(fs);

		err = err ? err : final ? final : files_report_loss(fs->files);
	}
	volume_free(fs);
	return err;
}
