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

/* Gives one request at a time the device at `path`, which it opens unless it has it already. */
int holdings_borrow(struct holdings *holdings, const char *path, enum device_access access,
		    struct device **device, struct error *error);
void holdings_return(struct holdings *holdings, struct device *device);

/* Before a borrowed device is offered to the volume. Returns false if the volume has it already. */
bool holdings_offer(struct holdings *holdings, struct device *device);
/* The volume has refused it, or let go of it. It fits fs_options.on_release. */
void holdings_release(void *holdings, struct device *device);

void holdings_announce_closing(struct holdings *holdings);
/* Once the volume is closed. */
void holdings_close(struct holdings *holdings);

#endif
