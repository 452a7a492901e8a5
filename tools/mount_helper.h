/* What the helpers of mount(8) and umount(8) share. */
#ifndef METAFS_TOOLS_MOUNT_HELPER_H
#define METAFS_TOOLS_MOUNT_HELPER_H

/* As mount(8) and umount(8) have it; they pass their helper's status on. */
#define EXIT_MOUNT_FAILURE 32

/* For -N. Exits if it cannot. */
void helper_enter_namespace(const char *path);

#endif
