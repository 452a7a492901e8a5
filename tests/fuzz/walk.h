/* Using all the entry points on a volume that may hold anything. A call may fail, but must end. */
#ifndef METAFS_FUZZ_WALK_H
#define METAFS_FUZZ_WALK_H

#include "volume/volume.h"

/* Devices for changes of disks. They must outlive the volume. */
struct spares {
	struct device *addition, *replacement;
};

/* Reads everything, and then makes the changes that the bits of `actions` choose. */
void walk(struct fs *fs, uint32_t actions, struct spares spares);

#endif
