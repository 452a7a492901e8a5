/*
 * Chooses where payload goes. Which space is free is kept in records, by the caller; this adds what
 * only memory knows: free space that must not be handed out.
 *
 * A1. Space is held from when it is reserved for a file, or placed, until the records have it.
 * A2. Freed space is pinned until no state that could come back after a cut, or after the loss of
 *     the stick, points to it.
 * A3. claimed + placed + pinned never exceeds what is free, so a claim can always be placed.
 *
 * All offsets and lengths are bytes, and multiples of the sector size.
 */
#ifndef METAFS_SPACE_ALLOCATOR_H
#define METAFS_SPACE_ALLOCATOR_H

#include "schema/extent.h"

/* Both give -ENOENT for none. Any other error is handed on, and the call can be made again. */
struct free_index {
	void *context;
	/* The first run that ends after `offset`. */
	int (*next)(void *context, uint64_t offset, struct range *run);
	/* The same, among the runs of one class. */
	int (*next_of_class)(void *context, unsigned size_class, uint64_t offset,
			     struct range *run);
};

/* Zero-initialised, it is empty. */
struct reservation {
	LIST_ENTRY(reservation) link;
	struct range range; /* when used up, its end is where it would like to go on */
	bool listed;
};

/* Zero-initialised, it is ready. */
struct allocator {
	struct rangeset held;
	struct rangeset pinned, pinned_earlier;
	bool pinned_unknown; /* any free space may be pinned: the last mount took the sets with it
			      */
	uint64_t claimed_bytes, placed_bytes;
	LIST_HEAD(, reservation) reservations;
};

void allocator_destroy(struct allocator *allocator);

/* How much more may be claimed, given what the records call free. */
uint64_t allocator_available(const struct allocator *allocator, uint64_t free_bytes);
/* Whether unpinning could make more available. */
bool allocator_has_pins(const struct allocator *allocator);

/*
 * Finds a run of up to `length`, without holding it: at `goal` if that is free, else the tightest
 * fit, else the longest there is. Reservations give way if nothing else is left.
 */
int allocator_find(struct allocator *allocator, const struct free_index *index, uint64_t goal,
		   uint64_t length, uint64_t sector_bytes, struct range *found);

/* Places up to `length` from a reservation, which is refilled with up to `refill` when short. */
int allocator_place(struct allocator *allocator, const struct free_index *index,
		    struct reservation *reservation, uint64_t length, uint64_t refill,
		    uint64_t sector_bytes, struct range *placed);
/* The records now have a placed range, or never will. */
void allocator_settle(struct allocator *allocator, struct range placed);
void allocator_unreserve(struct allocator *allocator, struct reservation *reservation);

/* Pinning a range that then stays in use does no harm. */
int allocator_pin(struct allocator *allocator, struct range range);
/* Marks the moment of a snapshot: allocator_unpin releases what was pinned before it. */
int allocator_mark(struct allocator *allocator);
void allocator_unpin(struct allocator *allocator);

#endif
