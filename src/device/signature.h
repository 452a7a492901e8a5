/* What other programs have written on a device, according to libblkid. */
#ifndef METAFS_DEVICE_SIGNATURE_H
#define METAFS_DEVICE_SIGNATURE_H

#include <limits.h>

#include "device/device.h"

/*
 * Names the filesystem, partition table or other content whose magic number lies in the first
 * `within_bytes`, unless its type is `except`, which may be NULL. `found` is empty if there is
 * none, or the device has no path.
 */
int device_find_signature(struct device *device, uint64_t within_bytes, const char *except,
			  char *found, size_t size);
/* Erases the magic numbers of all such content. */
int device_wipe_signatures(struct device *device);

/*
 * A member of an array that keeps its own records at the end, as md does with metadata 0.90 and
 * 1.0, begins with the same bytes as the array. So do the partitions that such a member shows.
 */
struct membership {
	char type[32];		  /* libblkid's name; empty if the device is no member */
	char whole[NAME_MAX + 1]; /* the member, if the device is only a partition of it */
	uint64_t offset;	  /* of the magic number */
};

/*
 * Only a magic number in the last one or two `end_bytes` counts: from the start of the last whole,
 * aligned stretch of that length. A device that cannot be probed counts as no member.
 */
void device_find_membership(const char *path, uint64_t end_bytes, struct membership *membership);

#endif
