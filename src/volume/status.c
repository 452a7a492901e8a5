#include "volume/status.h"

#include <stdio.h>

#include "volume/internal.h"
#include "volume/scrub.h"

static_assert((int)METAFS_ROLE_STICK == ROLE_STICK && (int)METAFS_ROLE_DISK == ROLE_DISK &&
		      (int)METAFS_ROLE_JOURNAL == ROLE_JOURNAL,
	      "the format's numbers");
static_assert(LABEL_MAX_BYTES < sizeof((struct metafs_status *)0)->label,
	      "the label would be truncated");

#define WORN_PERCENT 80
/*
 * Wear is too fast if the stick would not last a year. A burst counts as a week's worth at least.
 */
#define YEAR_SECONDS (UINT64_C(365) * 24 * 60 * 60)
#define WEEK_SECONDS (UINT64_C(7) * 24 * 60 * 60)

static uint64_t seconds_since(const struct fs *fs, nanos moment)
{
	return (uint64_t)((runtime_now(fs->runtime) - moment) / SECOND);
}

int fs_statfs(struct fs *fs, struct statvfs *out)
{
	fs_lock(fs);

	struct backlog backlog = files_deletion_backlog(fs->files);
	struct space_figures space = space_figures(fs->space, backlog.bytes);
	const uint64_t *totals = store_totals(fs->store);
	uint64_t sector = space_geometry(fs->space)->sector_bytes,
		 free_files = space.stick_free_bytes / BYTES_PER_FILE;
	uint64_t total = totals[TOTAL_DISK_BYTES] ? space.disk_bytes : space.stick_bytes;
	uint64_t unused = totals[TOTAL_DISK_BYTES] ? space.disk_free_bytes : space.stick_free_bytes;

	*out = (struct statvfs){
		.f_bsize = sector,
		.f_frsize = sector,
		.f_blocks = total / sector,
		.f_bfree = unused / sector,
		.f_bavail = unused / sector,
		.f_files = minus_or_zero(totals[TOTAL_NODES], backlog.nodes) + free_files,
		.f_ffree = free_files,
		.f_favail = free_files,
		.f_flag = space_check_writable(fs->space) ? ST_RDONLY : 0,
		.f_namemax = NAME_MAX_BYTES,
	};
	return fs_unlock(fs, ROOT_INO, 0);
}

static void describe_store(const struct fs *fs, struct metafs_status *status)
{
	struct store_figures figures = store_figures(fs->store);
	const struct flash *stick = store_stick(fs->store);

	status->cache_limit_bytes = fs->options.cache_bytes;
	status->cache_used_bytes = figures.cache_used_bytes;
	status->cache_hits = figures.cache_hits;
	status->cache_misses = figures.cache_misses;
	if (!stick->device)
		return;
	status->flags |= METAFS_HAS_STICK;
	status->stick_bytes = (uint64_t)stick->block_count * stick->superblock.block_bytes;
	status->stick_capacity_bytes = store_capacity_bytes(fs->store);
	status->stick_used_bytes = store_live_bytes(fs->store);
	status->stick_written_bytes = stick->written_bytes;
	status->stick_healed = store_state(fs->store)->healed;
}

static void describe_disk(struct fs *fs, const struct statvfs *figures,
			  struct metafs_status *status)
{
	const struct disk_counters *counters = scheduler_counters(disk_scheduler(fs->disk));
	struct buffer_use buffers = buffers_use(disk_buffers(fs->disk));

	status->flags |= METAFS_HAS_DISK;
	status->disk_bytes = store_totals(fs->store)[TOTAL_DISK_BYTES];
	status->disk_capacity_bytes = (uint64_t)figures->f_blocks * figures->f_frsize;
	status->disk_free_bytes = (uint64_t)figures->f_bavail * figures->f_frsize;
	status->disk_read_bytes = counters->read_bytes;
	status->disk_written_bytes = counters->written_bytes;
	if (counters->touched_at)
		status->disk_touched_time = runtime_wall_clock(fs->runtime).tv_sec -
					    (int64_t)seconds_since(fs, counters->touched_at);

	status->shadow_written_time = shadow_stamp(fs->shadow).written_seconds;
	if (store_stick(fs->store)->device && shadow_is_behind(fs->shadow)) {
		status->flags |= METAFS_SHADOW_BEHIND;
		if (shadow_health(fs->shadow).behind_since)
			status->shadow_lag_seconds =
				seconds_since(fs, shadow_health(fs->shadow).behind_since);
	}
	status->buffer_limit_bytes = buffers.limit_bytes;
	status->buffer_write_bytes = buffers.write_bytes;
	status->buffer_read_bytes = buffers.read_bytes;
}

static uint32_t stick_problems(const struct fs *fs, const struct metafs_status *status)
{
	if (!fs->devices.stick || device_is_gone(fs->devices.stick) ||
	    device_is_gone(fs->devices.journal))
		return METAFS_STICK_MISSING;
	if (!(status->flags & METAFS_HAS_STICK))
		return 0;

	double life_bytes = (double)status->stick_bytes * ASSUMED_STICK_OVERWRITES;
	double recent_bytes = (double)(status->stick_written_bytes - fs->stick_written_before);
	double years = (double)MAX(seconds_since(fs, fs->opened_at), WEEK_SECONDS) / YEAR_SECONDS;
	bool is_worn = (double)status->stick_written_bytes >= life_bytes * WORN_PERCENT / 100;

	return (status->free_files ? 0 : METAFS_STICK_FULL) | (is_worn ? METAFS_STICK_WORN : 0) |
	       (recent_bytes > life_bytes * years ? METAFS_STICK_WEARING_FAST : 0);
}

static uint32_t disk_problems(const struct fs *fs)
{
	bool is_missing = fs->devices.disk ? device_is_gone(fs->devices.disk) :
					     store_totals(fs->store)[TOTAL_DISK_BYTES] != 0;

	return (is_missing ? METAFS_DISK_MISSING : 0) |
	       (fs->disk && disk_failure(fs->disk) ? METAFS_DISK_FAILED : 0) |
	       (fs->shadow && shadow_health(fs->shadow).has_failed ? METAFS_SHADOW_FAILED : 0);
}

static uint32_t problems_of(const struct fs *fs, const struct metafs_status *status)
{
	return stick_problems(fs, status) | disk_problems(fs) |
	       (store_failure(fs->store) ? METAFS_STICK_FAILED : 0) |
	       (fs->metadata_errors || fs->findings.commits_lost ? METAFS_METADATA_DAMAGED : 0) |
	       (status->scrub.damaged || status->scrub.finished_damaged ?
			METAFS_SCRUB_FOUND_DAMAGE :
			0);
}

int fs_status(struct fs *fs, struct metafs_status *status)
{
	const struct superblock *identity =
		fs->devices.stick ? &fs->superblocks.stick : disk_label(fs->disk);
	struct statvfs figures;
	int err = fs_statfs(fs, &figures);

	if (err)
		return err;
	*status =
		(struct metafs_status){ .flags = figures.f_flag & ST_RDONLY ? METAFS_READ_ONLY : 0,
					.files = figures.f_files - figures.f_ffree,
					.free_files = figures.f_ffree };
	fs_lock(fs);
	memcpy(status->uuid, identity->uuid, UUID_BYTES);
	memcpy(status->label, identity->label, sizeof identity->label);
	describe_store(fs, status);
	if (fs->devices.disk)
		describe_disk(fs, &figures, status);
	status->scrub = scrub_status(fs);
	files_describe(fs->files, status);
	status->problems |= problems_of(fs, status);
	return fs_unlock(fs, ROOT_INO, 0);
}

int fs_describe_device(struct fs *fs, struct metafs_device *query)
{
	const struct device *all[] = { [METAFS_ROLE_STICK] = fs->devices.stick,
				       [METAFS_ROLE_DISK] = fs->devices.disk,
				       [METAFS_ROLE_JOURNAL] = fs->devices.journal };
	uint32_t index = 0;

	for (uint32_t role = METAFS_ROLE_STICK; role < COUNT_OF(all); role++)
		if (all[role] && index++ == query->index) {
			query->role = role;
			snprintf(query->path, sizeof query->path, "%s",
				 all[role]->path ?: all[role]->name);
			return 0;
		}
	return -ENOENT;
}
