/* Verifying a volume while it is in use, a step at a time. */
#ifndef METAFS_VOLUME_SCRUB_H
#define METAFS_VOLUME_SCRUB_H

#include "volume/volume.h"

/* See METAFS_IOC_SCRUB. Called as the functions of volume.h are. */
int fs_scrub_step(struct fs *fs, bool restart, struct metafs_scrub *result);

/* With the lock. */
struct metafs_scrub_status scrub_status(const struct fs *fs);

#endif
