/* Which disks a stick's volume has, before any of them is opened. */
#ifndef METAFS_ADMIN_ROSTER_H
#define METAFS_ADMIN_ROSTER_H

#include "device/devices.h"
#include "schema/address.h"

struct roster {
	struct superblock stick;
	bool is_known; /* a pool's is in the stick's state, which may be damaged or in use */
	disk_mask members;
	uint64_t ids[MAX_DISKS + 1]; /* by number */
	uint64_t version;	     /* of that state; 0 unless it was read */
};

/* Of `paths`, it opens only the stick and the journal, and closes them again. */
void roster_read(const struct device_paths *paths, const struct superblock *stick,
		 struct roster *roster);

bool roster_lists(const struct roster *roster, const struct superblock *label);
/*
 * Whether a disk that is not listed has a shadow that is later than the stick's state. If not, it
 * is a former member, or was left by an interrupted change.
 */
bool roster_is_behind(const struct roster *roster, const char *path,
		      const struct superblock *label);

#endif
