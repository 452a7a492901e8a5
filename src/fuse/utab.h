/*
 * Keeping the mount's entry in utab. umount(8) erases the entry of its mount point last of all, and
 * by then that may be the entry of the next mount there.
 */
#ifndef METAFS_FUSE_UTAB_H
#define METAFS_FUSE_UTAB_H

#include <sys/types.h>

/*
 * Any user can hold utab's lock for ever, so a thread of its own does the work, and these wait for
 * it only briefly.
 */

/* Enters the mount, and again if the entry goes. Returns a descriptor for utab_leave(), or -1. */
int utab_keep(const char *mountpoint, dev_t number);
/*
 * Removes the entry, as umount(8) does but fusermount3 and signals do not. Closes the descriptor.
 */
void utab_leave(int writer_fd);

#endif
