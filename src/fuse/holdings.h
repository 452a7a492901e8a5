/*
 * The devices that a daemon has open. Each stays open for as long as the volume has it, or a
 * request is working with it. Any thread may call these.
 */
#ifndef METAFS_FUSE_HOLDINGS_H
#define METAFS_FUSE_HOLDINGS_H

#include <pthread.h>

#include "device/devices.h"

struct holdings {
	pthread_mutex_t lock;
	struct holding *newest;
};

#define HOLDINGS_NONE                             \
	{                                         \
		.lock = PTHREAD_MUTEX_INITIALIZER \
	}

/* Takes over the devices with which the volume is about to be opened; closes them if it fails. */
int holdings_adopt(struct holdings *holdings, struct devices *devices, struct error *error);
/* Takes the disks that the opening has refused off that list. */
void holdings_drop_released(struct holdings *holdings, struct devices *devices);

struct loan {
	struct device *device;
	bool was_held; /* the volume has it already */
};

/* Gives a request the device at `path`, and opens it if need be. There is one loan at a time. */
int holdings_borrow(struct holdings *holdings, const char *path, enum device_access access,
		    struct loan *loan, struct error *error);
/* One that was opened for the loan is closed, unless the volume has accepted it. */
void holdings_return(struct holdings *holdings, const struct loan *loan, bool is_accepted);

/* The volume has let go of it. This fits fs_options.on_release. */
void holdings_release(void *holdings, struct device *device);

void holdings_announce_closing(struct holdings *holdings);
/* Once the volume is closed. */
void holdings_close(struct holdings *holdings);

#endif
