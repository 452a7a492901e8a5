/*
 * Limits buffered file contents to what their disk can write in a set time, at its recent speed.
 * Bulk writers take turns; streams skip the queue, and have a higher limit.
 */
#ifndef METAFS_DISK_THROTTLE_H
#define METAFS_DISK_THROTTLE_H

#include "disk/buffers.h"

/* How much one file has written, which orders the queue. Zero-initialised, it is new. */
struct throttle_share {
	uint64_t served_bytes;
};

struct throttle;

uint64_t throttle_dirty_cost(const struct throttle *throttle);
/* How full the write buffer is: at 100, bulk writers wait. */
unsigned throttle_percent(const struct throttle *throttle);

/* Whether streams have written far past the limit, which bulk writers cannot. */
bool throttle_is_overrun(const struct throttle *throttle);

enum writer_kind {
	WRITER_STREAM,
	WRITER_NEW, /* may yet prove a stream, so it waits for buffer space but not for a turn */
	WRITER_APPENDING,
	WRITER_SCATTERED,
};

/* May wait. Returns -EIO once the throttle is broken. */
int throttle_admit(struct throttle *throttle, struct throttle_share *writer, enum writer_kind kind,
		   uint64_t bytes);
void throttle_charge(struct throttle *throttle, uint64_t cost);
/* `written` is false for file contents that were dropped instead. */
void throttle_release(struct throttle *throttle, uint64_t cost, bool written);
/* Nothing more will be written, so nobody may wait for it. */
void throttle_break(struct throttle *throttle);
void throttle_mend(struct throttle *throttle);

#endif
