/*
 * The mount's entry in utab, libmount's table of what the kernel does not keep.
 *
 * For a mount without one, umount(8) takes the type from statfs(2), which says only "fuse". It then
 * finds no helper, and returns while the daemon is still writing. Only root may write the table,
 * but only root's umount takes that short cut.
 */
#include <libmount.h>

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
