/*
 * Keeping the mount's entry in utab. umount(8) erases the entry of its mount point last of all, and
 * by then that may be the entry of the next mount there.
 */
#ifndef METAFS_FUSE_UTAB_H
#define METAFS_FUSE_UTAB_H

#include <libmount.h>

/* Its descriptor is readable when utab has changed. NULL if it cannot be had. */
struct libmnt_monitor *utab_watch(void);

/* Enters the mount again if it has no entry, but is still there with this device number. */
void utab_tend(struct libmnt_monitor *monitor, const char *mountpoint, dev_t number);

#endif
