/*
 * Finding a volume's devices by what their superblocks say, since device names change between
 * boots and libblkid does not know MetaFS. Nothing is locked or written.
 */
#ifndef METAFS_FS_DISCOVER_H
#define METAFS_FS_DISCOVER_H

#include <limits.h>

#include "base/runtime.h"
#include "fs/devices.h"

struct discovery {
	bool disk_is_optional; /* one that is not found is left out, as a read-only user may */
	nanos patience;	       /* with devices that have not appeared yet */
	char found[ROLE_JOURNAL + 1][PATH_MAX]; /* by role; the paths point in here */
};

/*
 * Replaces each UUID=... or LABEL=... (with or without "metafs:" before it) by its device, and adds
 * the disk and the journal that the stick needs. A disk is never used to find a stick.
 *
 * Only what is not named by a path is searched for. The search reads the first 4 KiB of each block
 * device or, if METAFS_DEVICES is set, of what its glob patterns match; they are separated by
 * colons. An image file looks for its other parts only in that case.
 *
 * Gives -ENODEV if a device is missing, and -ENOTUNIQ if several could be meant.
 */
int discover_devices(struct device_paths *paths, struct discovery *discovery, struct error *error);

/* Whether a name asks for a search, as UUID=... and LABEL=... do. */
bool discover_is_query(const char *name);

#endif
