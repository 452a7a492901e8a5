/* Adding and removing disks. */
#include "volume/disks.h"

#include <stdalign.h>

#include "base/text.h"
#include "file/placement.h"
#include "space/members.h"
#include "volume/internal.h"

/* A shadow area is about three times the records, and a reserve lies beside it. */
#define SHADOW_TIMES_RECORDS 4
#define SHADOW_LEAST_BYTES (2 * MiB)

int disks_begin_change(struct fs *fs, struct error *error)
{
	fs_lock(fs);
	if (!fs->is_changing_disks) {
		fs->is_changing_disks = true;
		return 0;
	}
	return fs_unlock(
		fs, ROOT_INO,
		FAIL(error, -EBUSY,
		     "another command is changing the volume's disks; try again when it has ended"));
}

int disks_end_change(struct fs *fs, int err)
{
	fs->is_changing_disks = false;

	int seen_err = fs_unlock(fs, ROOT_INO, err);

	return err == -ENODEV ? err : seen_err;
}

void disks_tell_all(struct fs *fs)
{
	shadows_sync(fs->shadows, pool_members(fs->pool));
}

int disks_check_writable(struct fs *fs, struct error *error)
{
	if (!space_check_writable(fs->space))
		return 0;
	return FAIL(error, -EROFS, "the volume is read-only; %s",
		    fs->options.read_only ? "mount it writable" : "metafsctl status says why");
}

int disks_check_member(struct fs *fs, unsigned number, struct error *error)
{
	if (number <= MAX_DISKS && pool_members(fs->pool) & disk_bit(number))
		return 0;
	return FAIL(error, -ENXIO,
		    "the volume has no disk %u; metafsctl disk list shows those that it has",
		    number);
}

int disks_check_size(struct fs *fs, uint64_t contents_bytes, const struct device *device,
		     struct error *error)
{
	uint64_t needed = MAX(contents_bytes + SHADOW_TIMES_RECORDS * store_used_bytes(fs->store) +
				      SHADOW_LEAST_BYTES,
			      DISK_MIN_BYTES);
	const struct disk_geometry *geometry = space_geometry(fs->space);
	uint64_t largest = 0;

	/* What is as large as any other disk will do, however full those are. */
	FOR_EACH_DISK(number, geometry->disks)
		largest = MAX(largest, store_totals(fs->store)[disk_total(number, DISK_BYTES)]);
	if (device->size_bytes >= MIN(needed, largest ?: needed))
		return 0;
	return FAIL(error, -ENOSPC,
		    "%s is too small for %s: it has %s, and needs %s; use a larger one",
		    device->name, role_name(ROLE_DISK), size_text(device->size_bytes).text,
		    size_text(needed).text);
}

enum standing fs_standing_of(struct fs *fs, struct device *device)
{
	struct shadow_stamp root = { .sequence = 1 };
	struct superblock found;
	struct error unused;

	if (superblock_read(device, &found, &unused))
		return STANDING_STRANGER;
	if (found.role == ROLE_DISK)
		shadow_read_stamp(device, &found, &root);
	fs_lock(fs);

	const struct superblock *own = volume_identity(fs);
	enum standing standing = STANDING_FORMER;

	if (memcmp(found.uuid, own->uuid, UUID_BYTES) != 0)
		standing = STANDING_STRANGER;
	else if (found.role == ROLE_DISK ?
			 lineage_of(fs->store, &found, &root) != DISK_IS_NO_MEMBER :
			 found.generation == own->generation)
		standing = STANDING_MEMBER;
	else if (!root.sequence)
		standing = STANDING_UNFINISHED;
	fs_unlock(fs, ROOT_INO, 0);
	return standing;
}

/* Whoever flushes a device next is not told of an error that this flush has reported. May wait. */
static int flag_flash(struct fs *fs, struct device *device, struct superblock *superblock,
		      uint64_t features, struct error *error)
{
	struct superblock flagged = *superblock;

	if (!device)
		return 0;
	runtime_unlock_to_wait(fs->runtime);

	int err = superblock_add_features(device, &flagged, 0, features, 0);

	fs_lock(fs);
	if (err) {
		store_fail(fs->store, device, "writing a superblock", err);
		return volume_refuse_unwritable(device, err, error);
	}
	superblock->incompatible = flagged.incompatible;
	return 0;
}

static int flag_disk(struct fs *fs, struct disk *disk, struct error *error)
{
	struct scheduled_device view;
	struct labelled flagged = { &view.device, *disk_label(disk) };

	scheduled_device_init(&view, disk_scheduler(disk), LANE_WRITE);

	int err =
		member_add_features(&flagged, &fs->superblocks.stick, disk_used_bytes(disk), error);

	if (!err)
		*disk_label(disk) = flagged.label;
	return err;
}

/* The stick goes first, so that an earlier release refuses the volume from the start. */
static int become_pool(struct fs *fs, unsigned number, bool has_parity, struct error *error)
{
	uint64_t features = FEATURE_POOL | (has_parity ? FEATURE_PARITY : 0);
	/* A pool's list of mounts begins with this one, so the stick must have heard of it. */
	int err = store_announce_mount(fs->store);

	if (err)
		return volume_refuse_unwritable(fs->devices.stick, err, error);
	err = flag_flash(fs, fs->devices.stick, &fs->superblocks.stick, features, error) ?:
		      flag_flash(fs, fs->devices.journal, &fs->superblocks.journal, features,
				 error);
	/* One that takes no writes gets the flag when it is taken back, if it is not replaced
	 * first. */
	FOR_EACH_DISK(each, err ? 0 : pool_writable(fs->pool))
		if (flag_disk(fs, pool_disk(fs->pool, each), error) && each != number)
			err = -EIO;
	if (err)
		return err;
	totals_include_disk(store_totals(fs->store), number);
	if (has_parity)
		totals_add_parity(store_totals(fs->store));
	store_touch(fs->store);
	err = store_sync(fs->store);
	return err ? volume_refuse_unwritable(fs->devices.stick, err, error) : 0;
}

/* Those of a former member would pass for the new one's. Without the lock. */
static int erase_roots(struct device *device, uint64_t far)
{
	alignas(IO_ALIGN) static const uint8_t no_roots[ROOT_SLOTS * IO_ALIGN];

	return superblock_erase_leftovers(device)				       ?:
		       device_write(device, no_roots, sizeof no_roots, IO_ALIGN)       ?:
		       device_write(device, no_roots, sizeof no_roots, far + IO_ALIGN) ?:
		       device_flush(device);
}

static int refuse_new(const struct device *device, int err, struct error *error)
{
	return FAIL(error, err,
		    "%s cannot be written: %s; check its connection, or use another disk",
		    device->name, strerror(-err));
}

/* The device is tried first, so that a bad one leaves the volume in the format that it had. */
int disks_label_new(struct fs *fs, unsigned number, bool is_parity, struct labelled *disk,
		    struct error *error)
{
	disk->label = (struct superblock){ .version = FORMAT_VERSION,
					   .role = ROLE_DISK,
					   .disk_number = number,
					   .is_parity = is_parity,
					   .disk_id = runtime_random(fs->runtime) | 1 };

	uint64_t far = superblock_second_offset(&disk->label, bytes_to_use(disk->device));

	runtime_unlock_to_wait(fs->runtime);

	int err = erase_roots(disk->device, far);

	fs_lock(fs);
	err = err ? refuse_new(disk->device, err, error) :
		    become_pool(fs, number, is_parity, error);
	if (err)
		return err;
	superblock_inherit_identity(&disk->label, &fs->superblocks.stick);
	runtime_unlock_to_wait(fs->runtime);
	err = superblock_write(disk->device, &disk->label, 0) ?:
		      superblock_write(disk->device, &disk->label, far);
	fs_lock(fs);
	return err ? refuse_new(disk->device, err, error) : 0;
}

static int check_addition(struct fs *fs, const struct device *device, bool is_parity,
			  unsigned *number, struct error *error)
{
	*number = disk_after(~pool_members(fs->pool), 0);
	if (*number > MAX_DISKS)
		return FAIL(
			error, -E2BIG,
			"%s cannot be added, since the volume has %d disks already; let it replace one of them",
			device->name, MAX_DISKS);
	return disks_check_writable(fs, error)					      ?:
		       (is_parity ? protection_check_addition(fs, device, error) : 0) ?:
		       disks_check_size(fs, 0, device, error);
}

int fs_check_new_parity_disk(struct fs *fs, struct device *device, struct error *error)
{
	unsigned number;

	fs_lock(fs);

	int err = check_addition(fs, device, true, &number, error);

	fs_unlock(fs, ROOT_INO, 0);
	return err;
}

int fs_check_new_disk(struct fs *fs, unsigned number, struct device *device, struct error *error)
{
	fs_lock(fs);

	int err = number ? replacement_check(fs, number, device, error) :
			   check_addition(fs, device, false, &number, error);

	fs_unlock(fs, ROOT_INO, 0);
	return err;
}

/* Allocates all that a member needs, so that joining cannot fail half-way. */
static int prepare_number(struct fs *fs, unsigned number)
{
	int err = pool_enrol(fs->pool, number);

	if (err)
		return err;
	err = shadows_prepare(fs->shadows, number);
	pool_dismiss(fs->pool, number);
	return err;
}

static int join(struct fs *fs, unsigned number, const struct labelled *disk)
{
	int err = parity_await_dismantling(fs->parity);

	if (err)
		return err;
	parity_pause(fs->parity);
	err = prepare_number(fs, number) ?:
		      space_add_disk(fs->space, &disk->label, bytes_to_use(disk->device));
	if (err) {
		parity_unpause(fs->parity);
		return err;
	}
	lineage_reset(store_state(fs->store), number);
	pool_enrol(fs->pool, number);
	member_exchange(fs, number, disk);
	err = member_resume(fs, number, true) ?: shadow_area_grow(fs->space, number);
	parity_adjust_fence(fs->parity); /* before any row beyond it is covered */
	parity_unpause(fs->parity);
	protection_follow_disks(fs);
	disks_tell_all(fs);
	/* For lack of memory or of space, the shadow tries again by itself. */
	if (!disk_failure(pool_disk(fs->pool, number)) && !store_sync(fs->store))
		return 0;
	member_exchange(fs, number, NULL);
	return err ? err : -EIO;
}

static int add_disk(struct fs *fs, struct device *device, bool is_parity, unsigned *number,
		    struct error *error)
{
	struct labelled disk = { .device = device };
	int err = disks_begin_change(fs, error);

	if (err)
		return err;
	err = check_addition(fs, device, is_parity, number, error);
	if (err)
		return disks_end_change(fs, err);

	bool was_held = replacement_give_up_device(fs, device);

	err = disks_label_new(fs, *number, is_parity, &disk, error);
	if (!err && (err = join(fs, *number, &disk)))
		error_set(
			error,
			"adding %s failed: %s; metafsctl disk list says whether it has become disk %u",
			device->name, strerror(-err), *number);
	if (!err)
		log_line(LOG_NOTICE, "%s has been added as disk %u", device->name, *number);
	else if (was_held)
		volume_release(fs, device);
	return disks_end_change(fs, err);
}

int fs_add_disk(struct fs *fs, struct device *device, unsigned *number, struct error *error)
{
	return add_disk(fs, device, false, number, error);
}

int fs_add_parity_disk(struct fs *fs, struct device *device, unsigned *number, struct error *error)
{
	return add_disk(fs, device, true, number, error);
}

static bool any_can_take_shadow(struct fs *fs, disk_mask disks)
{
	FOR_EACH_DISK(number, disks) {
		shadow_area_grow(fs->space, number);
		if (!shadow_area_is_too_small(fs->space, number))
			return true;
	}
	return false;
}

static int check_removal(struct fs *fs, unsigned number, struct error *error)
{
	int err = disks_check_member(fs, number, error)	  ?:
			  disks_check_writable(fs, error) ?:
			  protection_check_removal(fs, number, error);

	if (err)
		return err;

	disk_mask others = placement_open_disks(fs->files) & ~disk_bit(number);
	const char *name = disk_name(pool_disk(fs->pool, number));

	if (!others)
		return FAIL(
			error, -ENOSPC,
			"%s cannot be removed, since no other disk is there to take its place; add one first",
			name);
	if (!any_can_take_shadow(fs, others))
		return FAIL(
			error, -ENOSPC,
			"%s cannot be removed, since the other disks are too full for a shadow of the metadata; delete some files on them, or add a disk first",
			name);
	return 0;
}

/* What has been deleted, and what is still on its way, both count. */
static uint64_t settled_contents_bytes(struct fs *fs, unsigned number)
{
	files_drop_moves_to(fs->files, number);
	files_drain_disks(fs->files, disk_bit(number));
	files_await_deletions(fs->files);
	return space_figures(fs->space, disk_bit(number), 0).contents_bytes;
}

static int begin_removing(struct fs *fs, unsigned number, bool may_lose_files, struct error *error)
{
	const struct disk *disk = pool_disk(fs->pool, number);
	uint64_t bytes = settled_contents_bytes(fs, number);
	uint64_t room =
		space_figures(fs->space, placement_open_disks(fs->files) & ~disk_bit(number), 0)
			.disk_free_bytes;
	bool is_missing = disk_is_missing(disk) && (may_lose_files || !protection_can_stand_in(fs));

	if (is_missing && bytes && !may_lose_files)
		return FAIL(
			error, -ENODEV,
			"disk %u is missing, and %s of files lie on it; connect it and run metafsctl disk rescan, or add --lose-files to delete them",
			number, size_text(bytes).text);
	if (!is_missing && bytes > room)
		return FAIL(
			error, -ENOSPC,
			"%s cannot be removed: it holds %s, and the other disks have room for %s; delete some files, or add a disk first",
			disk_name(disk), size_text(bytes).text, size_text(room).text);
	placement_close(fs->files, number);
	return 0;
}

int fs_begin_removing(struct fs *fs, unsigned number, bool may_lose_files, struct error *error)
{
	int err = disks_begin_change(fs, error);

	return err ? err :
		     disks_end_change(fs,
				      check_removal(fs, number, error) ?:
					      begin_removing(fs, number, may_lose_files, error));
}

/* Those that have taken its files are awake. One must know, or a restore would ask for it. */
static disk_mask disks_to_tell(const struct fs *fs)
{
	disk_mask writable = pool_writable(fs->pool), awake = 0;

	FOR_EACH_DISK(number, writable)
		if (disk_is_awake(pool_disk(fs->pool, number)))
			awake |= disk_bit(number);
	return space_geometry(fs->space)->parity |
	       (awake ?:
			disk_bit(shadows_newest(fs->shadows, writable) ?: disk_after(writable, 0)));
}

static int finish_removing(struct fs *fs, unsigned number)
{
	if (settled_contents_bytes(fs, number))
		return -ENOTEMPTY;
	if (fs->replacement.new.device && fs->replacement.new.label.disk_number == number)
		replacement_suspend(fs);

	int err = protection_let_go(fs, number);

	parity_pause(fs->parity);
	parity_enlist(fs->parity, number);
	member_suspend(fs, number);
	if (err || (err = space_remove_disk(fs->space, number))) {
		member_resume(fs, number, false);
		parity_unpause(fs->parity);
		return err;
	}

	struct device *old = member_exchange(fs, number, NULL);

	pool_dismiss(fs->pool, number);
	placement_reopen(fs->files, number);
	fs->refused &= ~disk_bit(number);
	parity_unpause(fs->parity);
	protection_follow_disks(fs);
	err = store_sync(fs->store);
	shadows_sync(fs->shadows, disks_to_tell(fs));
	volume_release(fs, old);
	return err;
}

int fs_finish_removing(struct fs *fs, unsigned number, struct error *error)
{
	int err = disks_begin_change(fs, error);

	if (err)
		return err;
	err = check_removal(fs, number, error);
	if (!err && (err = finish_removing(fs, number)))
		error_set(error, "disk %u cannot be removed: %s", number,
			  err == -ENOTEMPTY ? "files still lie on it" : strerror(-err));
	if (!err)
		log_line(LOG_NOTICE, "disk %u has been removed", number);
	return disks_end_change(fs, err);
}
