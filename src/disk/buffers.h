/*
 * The memory that payload passes through: a fixed number of frames, which the write buffer borrows
 * and the read cache fills the rest of. The cache is keyed by disk address and knows nothing of
 * files or checksums; its readers verify what they take.
 */
#ifndef METAFS_DISK_BUFFERS_H
#define METAFS_DISK_BUFFERS_H

#include "disk/scheduler.h"
#include "schema/schema.h"

/* A frame holds one window. */
#define BUFFERS_MIN_BYTES (16 * WINDOW_BYTES)

enum frame_state {
	FRAME_FREE,
	FRAME_LENT,    /* to the write buffer */
	FRAME_LOADING, /* part of a fetch */
	FRAME_AHEAD,   /* read for somebody who has not come for it yet */
	FRAME_SPENT,   /* the first to be evicted */
	FRAME_STALE,   /* out of the cache, until its last pin goes */
	FRAME_STATES,
};

struct frame {
	RB_ENTRY(frame) by_address;
	TAILQ_ENTRY(frame) link; /* in the list of its state, oldest first */
	enum frame_state state;
	uint8_t *data;
	uint64_t address;
	const void *owner; /* who reads ahead; only ever compared */
	bool for_stream;   /* its owner is one */
	struct fetch *fetch;
	nanos since;
	unsigned pins;
	struct event loaded;
};

TAILQ_HEAD(frame_list, frame);

struct buffers {
	struct scheduler *scheduler;
	uint8_t *memory;
	struct frame *frames;
	size_t frame_count, touched_count; /* frames past `touched_count` cost no memory yet */
	struct frame_list lists[FRAME_STATES];
	size_t counts[FRAME_STATES];
	RB_HEAD(frame_tree, frame) cached;
	struct event frame_released;
};

int buffers_init(struct buffers *buffers, struct scheduler *scheduler, uint64_t bytes);
void buffers_destroy(struct buffers *buffers);

/* For the write buffer. NULL if it has its share already, or every frame is busy. */
struct frame *buffers_borrow(struct buffers *buffers);
void buffers_give_back(struct buffers *buffers, struct frame *frame);

/* Queues reads for as much of `range` as there is room for, and returns how far that is. */
uint64_t buffers_prefetch(struct buffers *buffers, struct range range, const void *owner,
			  struct urgency urgency);
/* Cancels the reads of `owner` that have not begun, and lets its frames go first. */
void buffers_abandon(struct buffers *buffers, const void *owner);
/* Call it once a range has been written. */
void buffers_invalidate(struct buffers *buffers, struct range range);

/*
 * Copies at most WINDOW_BYTES from the disk. May wait. A failed read can be due to a neighbour that
 * shares the frame.
 */
int buffers_read(struct buffers *buffers, struct transfer transfer, struct urgency urgency);

#endif
