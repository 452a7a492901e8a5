/* Using all of fs.h on a volume that may hold anything. Any call may fail, but must return. */
#ifndef METAFS_FUZZ_WALK_H
#define METAFS_FUZZ_WALK_H

#include "volume/volume.h"

/* Reads everything, and then makes the changes that the bits of `actions` choose. */
void walk(struct fs *fs, uint32_t actions);

#endif
