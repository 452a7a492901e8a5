#include "mount_existing.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "admin/discover.h"
#include "cli.h"
#include "metafs/ioctl.h"
#include "mount_fstab.h"
#include "mount_helper.h"
#include "mount_table.h"

/* Returns the root directory's descriptor, or a negative errno. */
static int open_and_ask(const char *mountpoint, struct metafs_status *status)
{
	int fd = open(mountpoint, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (!ioctl(fd, METAFS_IOC_STATUS, status))
		return fd;

	int err = -errno;

	close(fd);
	return err;
}

static bool serves_query(const char *mountpoint, const char *query)
{
	static struct metafs_status status;
	int fd = open_and_ask(mountpoint, &status);

	if (fd < 0)
		return false;
	close(fd);
	return discover_query_matches(query, status.uuid, status.label);
}

/* The table keeps the stick's first name, also once it has been taken back under another. */
static bool has_taken_stick(const char *mountpoint, const char *stick)
{
	struct device_paths paths;

	return find_mounted_devices(mountpoint, &paths) &&
	       device_paths_coincide(paths.stick, stick);
}

/* A mount whose daemon has died stays in the table, but no longer answers. */
bool is_mounted_already(const char *mountpoint, const char *stick)
{
	struct libmnt_table *table = mount_table_read(EXIT_MOUNT_FAILURE);
	struct libmnt_fs *entry = mount_table_find(table, mountpoint);
	struct statvfs figures;
	bool is_mounted = false;

	if (entry && discover_is_query(stick))
		is_mounted = serves_query(mountpoint, stick);
	else if (entry)
		is_mounted = device_paths_coincide(mnt_fs_get_source(entry), stick) ?
				     !statvfs(mountpoint, &figures) :
				     has_taken_stick(mountpoint, stick);
	mnt_unref_table(table);
	return is_mounted;
}

bool find_mounted_devices(const char *mountpoint, struct device_paths *paths)
{
	static struct metafs_device devices[MAX_DISKS + 2];
	int fd = open(mountpoint, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	*paths = (struct device_paths){ 0 };
	if (fd < 0)
		return false;
	for (uint32_t i = 0; i < COUNT_OF(devices); i++) {
		struct metafs_device *device = &devices[i];

		*device = (struct metafs_device){ .index = i };
		if (ioctl(fd, METAFS_IOC_DEVICE, device))
			break;
		device->path[sizeof device->path - 1] = '\0';
		if (device->role == METAFS_ROLE_STICK)
			paths->stick = device->path;
		else if (device->role == METAFS_ROLE_DISK || device->role == METAFS_ROLE_PARITY)
			paths->disks[paths->disk_count++] = device->path;
		else if (device->role == METAFS_ROLE_JOURNAL)
			paths->journal = device->path;
	}
	close(fd);
	return paths->stick;
}

static bool spells(const char *text, size_t length, const char *word)
{
	return length == strlen(word) && (!length || !memcmp(text, word, length));
}

/* It looks at all of that name, since data= is given for each disk. */
static bool has_option(const char *options, const char *name, const char *value)
{
	char *rest = (char *)options, *found_name, *found_value;
	size_t name_length, value_length;

	while (rest && !mnt_optstr_next_option(&rest, &found_name, &name_length, &found_value,
					       &value_length))
		if (spells(found_name, name_length, name) &&
		    spells(found_value, value_length, value))
			return true;
	return false;
}

/*
 * The daemon's options and dirsync cannot be changed. mount(8) adds the options of fstab or of the
 * present mount to what the user typed, so only one that is in neither asks for a change.
 */
static int refuse_changes(struct libmnt_fs *entry, const char *options, struct error *error)
{
	char *line = fstab_options(mnt_fs_get_target(entry)), *fixed = NULL, *name, *value;
	size_t name_length, value_length;
	int err = 0;

	if (mnt_split_optstr(options, NULL, NULL, &fixed, 0, 0) ||
	    (has_option(options, "dirsync", "") &&
	     mnt_optstr_append_option(&fixed, "dirsync", NULL)))
		err = FAIL(error, -EINVAL, "bad mount options; metafs(5) lists them");
	for (char *rest = fixed;
	     !err && rest &&
	     !mnt_optstr_next_option(&rest, &name, &name_length, &value, &value_length);) {
		name = allocated(strndup(name, name_length));
		value = allocated(strndup(value ?: "", value_length));
		if (!has_option(line, name, value) &&
		    !has_option(mnt_fs_get_options(entry), name, value))
			err = FAIL(
				error, -EINVAL,
				"%s%s cannot be changed while mounted; unmount the volume and mount it again",
				name, *value ? "=" : "");
		free(name);
		free(value);
	}
	free(fixed);
	free(line);
	return err;
}

/* Going read-only, the kernel hands over its dirty pages; the fsync then saves all there is. */
static int change_flags(const char *mountpoint, int root_fd, unsigned long flags,
			struct error *error)
{
	if (mount(NULL, mountpoint, NULL, flags, NULL))
		return FAIL(error, -EBUSY, "%s cannot be remounted: %m%s", mountpoint,
			    errno == EBUSY ? "; close the files that are open for writing" : "");
	if (flags & MS_RDONLY && fsync(root_fd))
		return FAIL(
			error, -EIO,
			"%s is read-only now, but its last changes could not be saved: %m; see metafsctl status",
			mountpoint);
	return 0;
}

static int remount_entry(struct libmnt_fs *entry, const char *options, bool is_fake,
			 struct error *error)
{
	static struct metafs_status status;
	const char *mountpoint = mnt_fs_get_target(entry);
	unsigned long flags = MS_REMOUNT;
	int err = refuse_changes(entry, options, error);

	if (err)
		return err;
	mnt_optstr_get_flags(options, &flags, mnt_get_builtin_optmap(MNT_LINUX_MAP));

	int fd = open_and_ask(mountpoint, &status);

	if (fd < 0)
		return FAIL(error, fd, "%s cannot be remounted: %s; unmount it and mount it again",
			    mountpoint, strerror(-fd));
	if (!(flags & MS_RDONLY) && status.flags & METAFS_READ_ONLY)
		err = FAIL(
			error, -EROFS,
			"%s was mounted read-only, or a device has failed since; to write to it, unmount it and mount it again",
			mountpoint);
	else if (!is_fake)
		err = change_flags(mountpoint, fd, flags, error);
	close(fd);
	return err;
}

int remount(const char *mountpoint, const char *options, bool is_fake, struct error *error)
{
	struct libmnt_table *table = mount_table_read(EXIT_MOUNT_FAILURE);
	struct libmnt_fs *entry = mount_table_find(table, mountpoint);
	int err = entry ? remount_entry(entry, options, is_fake, error) :
			  FAIL(error, -EINVAL,
			       "no MetaFS volume is mounted at %s; leave remount out", mountpoint);

	mnt_unref_table(table);
	return err;
}
