/*
 * Finding a volume's devices by what their superblocks say, since device names change between
 * boots and libblkid does not know MetaFS. Nothing is locked or written.
 */
#ifndef METAFS_ADMIN_DISCOVER_H
#define METAFS_ADMIN_DISCOVER_H

#include <limits.h>

#include "base/runtime.h"
#include "device/devices.h"

struct discovery {
	bool disk_is_optional; /* one that is not found is left out, as a read-only user may */
	nanos patience;	       /* with devices that have not appeared yet; may be NEVER */
	char found[ROLE_JOURNAL + 1][PATH_MAX]; /* by role; the paths point in here */
};

/*
 * Replaces each UUID=... or LABEL=... (with or without "metafs:" before it) by its device, and adds
 * the disk and the journal that the stick needs. A disk is never used to find a stick.
 *
 * Only what is not named by a path is searched for; survey.h says how, and when that may be done.
 * An image file looks for its other parts only if SURVEY_VARIABLE is set.
 *
 * Gives -ENODEV if a device is missing, and -ENOTUNIQ if several could be meant.
 */
int discover_devices(struct device_paths *paths, struct discovery *discovery, struct error *error);

/* Whether a name asks for a search, as UUID=... and LABEL=... do. */
bool discover_is_query(const char *name);
/* Whether it is such a name, and means this volume. */
bool discover_query_matches(const char *name, const uint8_t uuid[UUID_BYTES], const char *label);

#endif
