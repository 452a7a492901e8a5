/* The devices of one volume. */
#ifndef METAFS_DEVICE_DEVICES_H
#define METAFS_DEVICE_DEVICES_H

#include "device/superblock.h"

/* In both, any may be NULL. */
struct device_paths {
	const char *stick, *disk, *journal;
};

struct devices {
	struct device *stick, *disk, *journal;
};

int device_paths_check(const struct device_paths *paths, struct error *error);
int devices_open(const struct device_paths *paths, enum device_access access,
		 struct devices *devices, struct error *error);
/* Logs each device for which a flush does nothing. */
void devices_warn_of_dropped_flushes(const struct devices *devices);
void devices_announce_closing(const struct devices *devices);
void devices_close(struct devices *devices);

struct superblocks {
	struct superblock stick, disk, journal;
};

/* Reads their superblocks, and checks that each has the role it was given, in the same volume. */
int devices_identify(const struct devices *devices, struct superblocks *superblocks,
		     struct error *error);

/* Refuses a device that another program has formatted, or that is only a member of an array. */
int devices_check_not_reused(struct device *device, const struct superblock *superblock,
			     struct error *error);

/* The same, and refuses features that only a later release may write. `device` may be NULL. */
int devices_check_writable(struct device *device, const struct superblock *superblock,
			   struct error *error);
/* Sets the error for a device that is smaller than its volume needs. */
int devices_refuse_shrunk(const struct device *device, uint64_t needed_bytes, struct error *error);

/*
 * How often any of them has been disconnected. Long work checks this, since what it concluded
 * during an outage is unreliable.
 */
unsigned devices_outages(const struct devices *devices);
/* -ENODEV if one is gone, or has been since devices_outages gave `outages_before`. */
int devices_check_present(const struct devices *devices, unsigned outages_before,
			  struct error *error);

#endif
