#include "fuse/newcomer.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "admin/provision.h"
#include "device/mark.h"
#include "device/sysfs.h"
#include "volume/disks.h"

/* Of loop devices on filesystems on loop devices. Their paths could even lead round in a circle. */
#define MAX_NESTING 8

static bool find_backing_file(dev_t device, char path[static PATH_MAX])
{
	dev_t whole = sysfs_whole_device(device);
	char attribute[64];

	snprintf(attribute, sizeof attribute, "/sys/dev/block/%u:%u/loop/backing_file",
		 major(whole), minor(whole));
	return sysfs_read_line(attribute, path, PATH_MAX);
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

int newcomer_open(struct mount *mount, const char *path, struct device **device,
		  struct error *error)
{
	if (lies_on_volume(mount, path))
		return FAIL(error, -EDEADLK,
			    "%s lies on this very volume; use a device or an image outside it",
			    path);
	return holdings_borrow(&mount->holdings, path,
			       mount->request->volume.read_only ? DEVICE_READ : DEVICE_WRITE,
			       device, error);
}

static int prepare(struct fs *fs, struct device *device, const char *path, unsigned number,
		   bool force, struct error *error)
{
	enum standing standing = fs_standing_of(fs, device);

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

	int err = fs_check_new_disk(fs, number, device, error);

	/* What an interrupted replacement has copied is kept, and may look like any signature. */
	if (err || standing == STANDING_UNFINISHED)
		return err;
	return provision_check_disk(device, force, error) ?:
							    provision_erase_signatures(device, error);
}

int newcomer_admit(struct mount *mount, const char *path, unsigned number, bool force,
		   struct device **device, struct error *error)
{
	int err = newcomer_open(mount, path, device, error);

	if (!err && (err = prepare(mount->fs, *device, path, number, force, error)))
		holdings_return(&mount->holdings, *device);
	return err;
}

void newcomer_welcome(struct device *device)
{
	struct devices alone = { .disks = { device }, .disk_count = 1 };

	devices_warn_of_dropped_flushes(&alone);
	mark_devices(&alone);
}

void newcomer_leave(struct mount *mount, struct device *device, bool is_refused)
{
	if (is_refused)
		holdings_release(&mount->holdings, device);
	holdings_return(&mount->holdings, device);
}
