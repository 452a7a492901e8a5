/* An open volume's status. These are called like those of volume.h, and leave the disk asleep. */
#ifndef METAFS_VOLUME_STATUS_H
#define METAFS_VOLUME_STATUS_H

#include "volume/volume.h"

/*
 * A stick does not tell how often it can be overwritten; this is on the low side for cheap flash.
 */
#define ASSUMED_STICK_OVERWRITES 500

int fs_status(struct fs *fs, struct metafs_status *status);

/* See METAFS_IOC_DEVICE. */
int fs_describe_device(struct fs *fs, struct metafs_device *query);

/* As fs_path, but -ENOENT unless the viewer can surely list every directory on the way. */
int fs_path_for(struct fs *fs, struct viewer viewer, uint64_t ino, char *path, size_t size);

#endif
