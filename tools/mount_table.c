#include "mount_table.h"

#include <err.h>
#include <limits.h>

#include "cli.h"

#define MOUNT_TABLE "/proc/self/mountinfo"

struct libmnt_table *mount_table_read(int failure)
{
	struct libmnt_table *table = mnt_new_table_from_file(MOUNT_TABLE);

	if (!table)
		err(failure, MOUNT_TABLE);
	return table;
}

static bool is_metafs(struct libmnt_fs *entry)
{
	return entry && mnt_fs_match_fstype(entry, "fuse.metafs") && mnt_fs_get_source(entry);
}

struct libmnt_fs *mount_table_next(struct libmnt_table *table, struct libmnt_fs *previous)
{
	struct libmnt_iter *position = allocated(mnt_new_iter(MNT_ITER_FORWARD));
	struct libmnt_fs *entry = NULL;

	if (previous)
		mnt_table_set_iter(table, position, previous);
	while (!mnt_table_next_fs(table, position, &entry) &&
	       (entry == previous || !is_metafs(entry)))
		entry = NULL;
	mnt_free_iter(position);
	return entry;
}

struct libmnt_fs *mount_table_find(struct libmnt_table *table, const char *mountpoint)
{
	struct libmnt_fs *entry = mnt_table_find_target(table, mountpoint, MNT_ITER_BACKWARD);
	char resolved[PATH_MAX];

	if (!entry && realpath(mountpoint, resolved))
		entry = mnt_table_find_target(table, resolved, MNT_ITER_BACKWARD);
	return is_metafs(entry) ? entry : NULL;
}
