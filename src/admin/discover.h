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
	bool disk_is_optional;	 /* the stick alone will do, as for a read-only user */
	bool skips_disks_in_use; /* of those that are not named */
	nanos patience;		 /* with devices that have not appeared yet; may be NEVER */
	/* The paths of what has been found point in here. */
	char stick[PATH_MAX], journal[PATH_MAX], disks[MAX_GIVEN_DISKS][PATH_MAX];
};

/*
 * Replaces each UUID=... or LABEL=... (with or without "metafs:" before it) by its device, and adds
 * the journal and the disks that the stick needs. A disk is never used to find a stick, but without
 * a stick one disk of a pool finds the others.
 *
 * A pool does without the disks that have not appeared in time, as long as one is left. A path that
 * leads nowhere, or to a device that cannot be read, is then logged and taken off the list.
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
