/* Taking back a device that has been away, under its old name or a new one. */
#include "volume/disks.h"
#include "volume/internal.h"

static bool needs_taking_back(const struct disk *disk)
{
	return disk_failure(disk) || disk_is_missing(disk);
}

static bool flash_needs_taking_back(const struct fs *fs)
{
	return store_stick(fs->store)->device &&
	       (store_failure(fs->store) || device_is_gone(fs->devices.stick) ||
		device_is_gone(fs->devices.journal));
}

static int refuse_needless(const struct device *device, const char *holder, struct error *error)
{
	return FAIL(error, -EALREADY, "%s is not needed: the volume has %s in its place",
		    device->name, holder);
}

/* Reads what it says of itself. May wait. */
static int examine(struct fs *fs, struct labelled *given, struct shadow_stamp *root,
		   struct error *error)
{
	struct device *device = given->device;
	struct superblock own = *volume_identity(fs);

	runtime_unlock_to_wait(fs->runtime);

	int err = superblock_read(device, &given->label, error);
	unsigned outages = device->outages;

	if (!err && memcmp(given->label.uuid, own.uuid, UUID_BYTES) != 0)
		err = FAIL(error, -ESTALE, "%s belongs to another volume", device->name);
	if (!err && given->label.role == ROLE_DISK &&
	    (err = shadow_read_stamp(device, &given->label, root)))
		error_set(error, "out of memory");
	if (!err)
		err = devices_check_present(&(struct devices){ .stick = device }, outages, error);
	fs_lock(fs);
	return err;
}

/* The state's base is a root behind, but memory knows the last that was written. */
static int judge(struct fs *fs, const struct labelled *given, const struct shadow_stamp *root,
		 struct error *error)
{
	unsigned number = given->label.disk_number;
	int err = member_judge(fs, given, root, error);

	if (err || root->is_doubtful || !(shadows_opened(fs->shadows) & disk_bit(number)) ||
	    root->sequence >= shadow_stamp(shadow_of(fs->shadows, number)).sequence)
		return err;
	return FAIL(
		error, -ESTALE,
		"%s is older than disk %u was when it went away: is it an earlier copy? Connect the disk itself",
		given->device->name, number);
}

static int prepare_for_writing(struct fs *fs, struct labelled *given, struct error *error)
{
	struct superblock stick = fs->superblocks.stick;
	uint64_t bytes = member_bytes(fs, given->label.disk_number);

	if (fs->options.read_only)
		return 0;
	runtime_unlock_to_wait(fs->runtime);

	int err = volume_check_writable(given->device, &given->label, error) ?:
			  features_pass_on(given, &stick, bytes, error);

	fs_lock(fs);
	return err;
}

/* What answers in a member's place, and is not that member, must not be read or written as it. */
static void shut_out(struct fs *fs, unsigned number, const struct device *device)
{
	fs->refused |= disk_bit(number);
	if (disk_device(pool_disk(fs->pool, number)) == device)
		volume_release(fs, member_exchange(fs, number, NULL));
}

static int take_disk(struct fs *fs, struct labelled *given, const struct shadow_stamp *root,
		     struct error *error)
{
	unsigned number = given->label.disk_number;
	int err = judge(fs, given, root, error) ?: prepare_for_writing(fs, given, error);

	if (err == -ESTALE && lineage_of(fs->store, &given->label, root) != DISK_IS_NO_MEMBER)
		shut_out(fs, number, given->device);
	if (err)
		return err;

	struct device *old = member_exchange(fs, number, given);

	err = member_resume(fs, number, false) ?: disk_failure(pool_disk(fs->pool, number));
	/*
	 * The stick must learn that this mount is the disk's writer before a root says so, by H2.
	 */
	if (!err && !fs->options.read_only)
		store_touch(fs->store);
	if (err && old != given->device)
		member_exchange(fs, number, NULL);
	volume_release(fs, old == given->device ? NULL : old);
	if (err)
		return FAIL(error, err, "%s cannot be taken back: %s; check its connection",
			    given->device->name, strerror(-err));
	log_line(LOG_NOTICE, "%s is back as disk %u", given->device->name, number);
	return 0;
}

static struct device **place_of(struct store_devices *devices, enum role role)
{
	return role == ROLE_STICK ? &devices->stick : &devices->journal;
}

/* Lets go of the devices that the store has exchanged. May wait. */
static void follow_store(struct fs *fs)
{
	struct device *stick = fs->devices.stick, *journal = fs->devices.journal;

	fs->devices.stick = store_stick(fs->store)->device;
	fs->devices.journal = journal ? store_journal(fs->store)->flash->device : NULL;
	if (fs->early_flash.device == fs->devices.stick ||
	    fs->early_flash.device == fs->devices.journal)
		fs->early_flash.device = NULL;
	volume_release(fs, stick == fs->devices.stick ? NULL : stick);
	volume_release(fs, journal == fs->devices.journal ? NULL : journal);
}

/* Once the store has the device, that stands, even if writing to it fails again. */
static int take_flash(struct fs *fs, const struct labelled *given, struct error *error)
{
	enum role role = given->label.role, other = role == ROLE_STICK ? ROLE_JOURNAL : ROLE_STICK;
	const struct superblock *own =
		role == ROLE_STICK ? &fs->superblocks.stick : &fs->superblocks.journal;
	struct store_devices devices = volume_store_devices(fs);
	struct device *old = *place_of(&devices, role), *early = fs->early_flash.device;

	if (!old || given->label.generation != own->generation || given->label.salt != own->salt)
		return FAIL(error, -ESTALE,
			    "%s is not %s that this mount began with; unmount, and mount again",
			    given->device->name, role_name(role));
	*place_of(&devices, role) = given->device;
	if (early && fs->early_flash.label.role == other)
		*place_of(&devices, other) = early;

	int err = store_resume(fs->store, devices);

	follow_store(fs);
	devices = volume_store_devices(fs);
	/* On one hub, the two go together, and come back one after the other. */
	if (err == -ENODEV && old != given->device && !given->device->is_gone &&
	    *place_of(&devices, role) == old) {
		fs->early_flash = *given;
		volume_release(fs, early == given->device ? NULL : early);
		return 0;
	}
	if (err && *place_of(&devices, role) == old)
		return FAIL(error, err, "%s cannot be taken back: %s; unmount, and mount again",
			    given->device->name,
			    err == -ESTALE ? "it is not as the volume has left it" :
					     strerror(-err));
	if (!err)
		log_line(LOG_NOTICE, "%s is back as %s", given->device->name, role_name(role));
	return 0;
}

static int take_back(struct fs *fs, struct device *device, bool is_held, struct error *error)
{
	struct labelled given = { .device = device };
	struct shadow_stamp root;
	int err = examine(fs, &given, &root, error);
	unsigned number = given.label.disk_number;

	if (err)
		return err;
	if (given.label.role != ROLE_DISK)
		err = is_held || flash_needs_taking_back(fs) ?
			      take_flash(fs, &given, error) :
			      refuse_needless(device, role_name(given.label.role), error);
	else if (is_held || !(pool_members(fs->pool) & disk_bit(number)) ||
		 needs_taking_back(pool_disk(fs->pool, number)))
		err = take_disk(fs, &given, &root, error);
	else
		err = member_judge(fs, &given, &root, error) ?:
			      refuse_needless(device, disk_name(pool_disk(fs->pool, number)),
					      error);
	if (!err) {
		files_resume(fs->files);
		shadows_wake(fs->shadows);
		parity_resume(fs->parity);
	}
	return err;
}

int fs_take_back(struct fs *fs, struct device *device, struct error *error)
{
	int err = disks_begin_change(fs, error);

	return err ? err : disks_end_change(fs, take_back(fs, device, false, error));
}

int fs_retry_devices(struct fs *fs)
{
	struct error reason;
	int count = 0, err = disks_begin_change(fs, &reason);

	if (err)
		return err;
	if (flash_needs_taking_back(fs))
		count += !take_back(fs, fs->devices.stick, true, &reason);
	FOR_EACH_DISK(number, pool_attached(fs->pool))
		if (needs_taking_back(pool_disk(fs->pool, number)))
			count += !take_back(fs, disk_device(pool_disk(fs->pool, number)), true,
					    &reason);
	disks_end_change(fs, 0);
	return count;
}
