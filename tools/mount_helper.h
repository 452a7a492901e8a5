/* What the helpers of mount(8) and umount(8) share. */
#ifndef METAFS_TOOLS_MOUNT_HELPER_H
#define METAFS_TOOLS_MOUNT_HELPER_H

#include <limits.h>
#include <stdbool.h>

/* As mount(8) and umount(8) have it; they pass their helper's status on. */
#define EXIT_MOUNT_FAILURE 32

/* For -N. Exits if it cannot. */
void helper_enter_namespace(const char *path);

/* Whether the topmost mount there is MetaFS, and of which device. Asks no daemon if it need not. */
bool helper_find_source(const char *mountpoint, char source[static PATH_MAX]);

bool helper_source_is_mounted(const char *source);

#endif
