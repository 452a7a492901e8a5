/* Videos of any size, at the cost of their records alone. */
#ifndef METAFS_BENCH_VIDEOS_H
#define METAFS_BENCH_VIDEOS_H

#include "volume/volume.h"

/*
 * Gives an empty file whole windows of zeros on one disk, with the records that writing them would
 * have left. The disk must read as zeros there, since nothing is written to it.
 */
int video_plant(struct fs *fs, uint64_t ino, unsigned number, uint64_t bytes);

#endif
