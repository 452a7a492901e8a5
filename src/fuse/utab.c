/*
 * The mount's entry in utab, libmount's table of what the kernel does not keep.
 *
 * For a mount without one, umount(8) takes the type from statfs(2), which says only "fuse". It then
 * finds no helper, and returns while the daemon is still writing. Only root may write the table,
 * but only root's umount takes that short cut.
 */
#include "fuse/utab.h"

#include <limits.h>

#include "fuse/internal.h"

static int update_table(const char *leaving, struct libmnt_fs *arriving)
{
	struct libmnt_update *update = mnt_new_update();
	int err = update ? mnt_update_set_fs(update, 0, leaving, arriving) : -ENOMEM;

	if (!err)
		err = mnt_update_table(update, NULL);
	mnt_free_update(update);
	return err;
}

bool utab_enter(const char *mountpoint)
{
	struct libmnt_fs *entry = mnt_new_fs();
	bool entered = entry && !mnt_fs_set_target(entry, mountpoint) &&
		       !mnt_fs_set_attributes(entry, "metafs") && !update_table(NULL, entry);

	mnt_unref_fs(entry);
	return entered;
}

void utab_leave(const char *mountpoint)
{
	update_table(mountpoint, NULL);
}

struct libmnt_monitor *utab_watch(void)
{
	struct libmnt_monitor *monitor = mnt_new_monitor();

	if (monitor && !mnt_monitor_enable_userspace(monitor, true, NULL) &&
	    mnt_monitor_get_fd(monitor) >= 0)
		return monitor;
	mnt_unref_monitor(monitor);
	return NULL;
}

/* libmount shows utab only merged with the kernel's table, which hides an entry without a source.
 */
static bool lacks_entry(const char *utab, const char *mountpoint)
{
	char *target = mnt_mangle(mountpoint), *line = NULL, field[4 * PATH_MAX + 16];
	FILE *file = target ? fopen(utab, "re") : NULL;
	bool lacks = file;
	size_t size = 0;

	snprintf(field, sizeof field, "TARGET=%s ", target ?: "");
	while (lacks && getline(&line, &size, file) > 0)
		lacks = !strstr(line, field);
	if (file)
		fclose(file);
	free(line);
	free(target);
	return lacks;
}

static bool is_still_mounted(const char *mountpoint, dev_t number)
{
	struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
	struct libmnt_fs *top = mnt_table_find_target(table, mountpoint, MNT_ITER_BACKWARD);
	bool is_mounted = top && mnt_fs_get_devno(top) == number;

	mnt_unref_table(table);
	return is_mounted;
}

void utab_tend(struct libmnt_monitor *monitor, const char *mountpoint, dev_t number)
{
	const char *changed, *utab = NULL;

	while (!mnt_monitor_next_change(monitor, &changed, NULL))
		utab = changed;
	if (utab && lacks_entry(utab, mountpoint) && is_still_mounted(mountpoint, number))
		utab_enter(mountpoint);
}
