#include "mount_helper.h"

#include <err.h>
#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOUNT_TABLE "/proc/self/mounts"

void helper_enter_namespace(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || setns(fd, CLONE_NEWNS))
		err(EXIT_MOUNT_FAILURE, "cannot enter the mount namespace %s", path);
	close(fd);
}

static FILE *open_table(void)
{
	FILE *table = setmntent(MOUNT_TABLE, "re");

	if (!table)
		err(EXIT_MOUNT_FAILURE, MOUNT_TABLE);
	return table;
}

static bool is_metafs(const struct mntent *entry)
{
	return !strcmp(entry->mnt_type, "fuse.metafs");
}

static bool find_exactly(const char *mountpoint, char source[static PATH_MAX])
{
	FILE *table = open_table();
	bool found = false;

	for (const struct mntent *entry; (entry = getmntent(table));) {
		if (strcmp(entry->mnt_dir, mountpoint) != 0)
			continue;
		found = is_metafs(entry);
		snprintf(source, PATH_MAX, "%s", entry->mnt_fsname);
	}
	endmntent(table);
	return found;
}

bool helper_find_source(const char *mountpoint, char source[static PATH_MAX])
{
	char resolved[PATH_MAX];

	return find_exactly(mountpoint, source) ||
	       (realpath(mountpoint, resolved) && find_exactly(resolved, source));
}

bool helper_source_is_mounted(const char *source)
{
	FILE *table = open_table();
	bool found = false;

	for (const struct mntent *entry; !found && (entry = getmntent(table));)
		found = is_metafs(entry) && !strcmp(entry->mnt_fsname, source);
	endmntent(table);
	return found;
}
