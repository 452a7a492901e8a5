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

struct throttle {
	struct buffers *buffers;
	nanos span;
	uint64_t dirty_cost, limit_cost; /* bytes and seeks, as in SEEK_COST_BYTES */
	uint64_t sample_cost;
	nanos sample_start, emptied_at; /* a sample ends, void, when the disk has nothing to do */
	nanos busy_at;
	bool had_backlog;
	TAILQ_HEAD(, throttle_waiter) waiters; /* the least served first */
	size_t waiter_count;
	uint64_t served_bytes; /* the standing of the one admitted last */
	struct event relieved;

	/* An appender's turn lasts for several calls, so that its batches are worth their seek. */
	const struct throttle_share *holder; /* only ever compared */
	uint64_t holder_left_bytes;
	nanos holder_seen; /* NEVER while it waits */

	bool broken;
};

void throttle_init(struct throttle *throttle, struct buffers *buffers, nanos span);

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
