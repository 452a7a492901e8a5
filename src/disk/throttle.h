/*
 * Keeps dirty payload to what the disk clears in a set time, at the speed it has lately shown.
 * Bulk writers take turns; streams pass them, on a margin of their own.
 */
#ifndef METAFS_DISK_THROTTLE_H
#define METAFS_DISK_THROTTLE_H

#include "disk/buffers.h"

/* One file's standing in the line. Zero-initialised, it is new. */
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
	WRITER_NEW, /* it may yet turn out to be a stream, so it waits for room but not in line */
	WRITER_APPENDING,
	WRITER_SCATTERED,
};

/* May wait. Returns -EIO once the throttle is broken. */
int throttle_admit(struct throttle *throttle, struct throttle_share *writer, enum writer_kind kind,
		   uint64_t bytes);
void throttle_charge(struct throttle *throttle, uint64_t cost);
/* `written` is false for payload that was dropped instead. */
void throttle_release(struct throttle *throttle, uint64_t cost, bool written);
/* Nothing more will be written, so nobody may wait for it. */
void throttle_break(struct throttle *throttle);

#endif
