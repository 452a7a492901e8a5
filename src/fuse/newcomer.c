#include "fuse/newcomer.h"

#include <stdalign.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "admin/provision.h"
#include "device/mark.h"
#include "device/sysfs.h"
#include "volume/disks.h"

/* Of loop devices on filesystems on loop devices. Their paths could even lead round in a circle. */
#define MAX_NESTING 8

static bool find_backing_file(dev_t device, char backing[static PATH_MAX])
{
	dev_t whole = sysfs_whole_device(device);
	char path[64];

	snprintf(path, sizeof path, "/sys/dev/block/%u:%u/loop/backing_file", major(whole),
		 minor(whole));
	return sysfs_read_line(path, backing, PATH_MAX);
}

/* Writing to such a device would wait for itself. */
static bool lies_on_volume(const struct mount *mount, const char *path)
{
	char backing[PATH_MAX];
	struct stat node;

	for (int depth = 0; depth < MAX_NESTING && !stat(path, &node); depth++, path = backing) {
		dev_t below = S_ISBLK(node.st_mode) ? node.st_rdev : node.st_dev;

		if (below == mount->number)
			return true;
		if (!find_backing_file(below, backing))
			break;
	}
	return false;
}

int newcomer_open(struct mount *mount, const char *path, struct loan *loan, struct error *error)
{
	if (lies_on_volume(mount, path))
		return FAIL(error, -EDEADLK,
			    "%s lies on this very volume; use a device or an image outside it",
			    path);
	return holdings_borrow(&mount->holdings, path,
			       mount->request->volume.read_only ? DEVICE_READ : DEVICE_WRITE, loan,
			       error);
}

static enum standing standing_of(struct fs *fs, const struct loan *loan)
{
	enum standing standing = fs_standing_of(fs, loan->device);
	struct superblock label;
	struct error unused;

	/* A device in use is a member, even if its label cannot be read just now. */
	if (standing != STANDING_UNFINISHED)
		return loan->was_held ? STANDING_MEMBER : standing;
	/* Another program may have formatted it since, and left one copy of the label. */
	if (superblock_read(loan->device, &label, &unused) ||
	    devices_check_not_reused(loan->device, &label, &unused))
		return STANDING_STRANGER;
	return standing;
}

/* Or the volume would go on with a replacement that another program has written into. */
static int erase_labels(struct device *device, struct error *error)
{
	alignas(IO_ALIGN) static const uint8_t zeros[IO_ALIGN];
	int err =
		superblock_erase_leftovers(device) ?: device_write(device, zeros, sizeof zeros, 0);

	return err ? FAIL(error, err, "%s cannot be written: %s; check its connection",
			  device->name, strerror(-err)) :
		     0;
}

static int prepare(struct fs *fs, const struct loan *loan, const char *path, unsigned number,
		   uint32_t flags, struct error *error)
{
	bool force = flags & METAFS_CHANGE_FORCE;
	enum standing standing = standing_of(fs, loan);
	struct device *device = loan->device;

	if (standing == STANDING_MEMBER && loan->was_held)
		return FAIL(error, -EEXIST,
			    "%s is a member of this volume already; see metafsctl disk list", path);
	if (standing == STANDING_MEMBER)
		return FAIL(
			error, -EEXIST,
			"%s is a member of this volume, or a copy of one, and not even --force overwrites it; if it was missing, metafsctl disk rescan takes it back",
			path);
	if (standing == STANDING_FORMER && !force)
		return FAIL(
			error, -EEXIST,
			"%s was a disk of this volume, and its files can still be extracted; add --force to erase it",
			path);

	int err = flags & METAFS_CHANGE_PARITY ? fs_check_new_parity_disk(fs, device, error) :
						 fs_check_new_disk(fs, number, device, error);

	/* What an interrupted replacement has copied is kept, and may look like any signature. */
	if (err || standing == STANDING_UNFINISHED)
		return err;
	return provision_check_disk(device, force, error)	 ?:
		       provision_erase_signatures(device, error) ?:
								   erase_labels(device, error);
}

int newcomer_admit(struct mount *mount, const char *path, unsigned number, uint32_t flags,
		   struct loan *loan, struct error *error)
{
	int err = newcomer_open(mount, path, loan, error);

	if (!err && (err = prepare(mount->fs, loan, path, number, flags, error)))
		holdings_return(&mount->holdings, loan, false);
	return err;
}

void newcomer_welcome(struct device *device)
{
	struct devices alone = { .disks = { device }, .disk_count = 1 };

	devices_warn_of_dropped_flushes(&alone);
	mark_devices(&alone);
}
