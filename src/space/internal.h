/* The private state of space accounting, and the functions that its files share. */
#ifndef METAFS_SPACE_INTERNAL_H
#define METAFS_SPACE_INTERNAL_H

#include "space/allocator.h"
#include "space/shadow_area.h"

struct space {
	struct store *store;
	struct disk *disk; /* may be NULL */
	struct space_hooks hooks;
	struct disk_geometry geometry;
	struct allocator allocator;
	struct rangeset shadow_area;
	uint64_t headroom_seen_bytes; /* the most that the shadow has had in this mount */
	bool refuses_changes;
};

static inline uint64_t free_bytes(const struct space *space)
{
	return store_totals(space->store)[TOTAL_FREE_BYTES];
}

/* free_runs.c */

/* The free runs as one transaction sees them. */
struct free_search {
	struct free_index index;
	const struct disk_geometry *geometry;
	struct txn *txn;
};

const struct free_index *free_runs_index(struct free_search *search, const struct space *space,
					 struct txn *txn);

/* claim.c */

/* The bytes of the disk that only overwrites may use. */
uint64_t reserve_bytes(const struct space *space);
/* What would be available once the shadow has caught up. */
uint64_t obtainable_bytes(const struct space *space);
/* Waits until `bytes` are available, as long as anything that is under way could free them. */
int reclaim(struct space *space, uint64_t bytes, bool patient);

/* admission.c */

/* How much the shadow area must be able to take beyond the store as it is. */
uint64_t promised_record_bytes(const struct space *space);
/* What the records may come to before new files are refused for the stick's sake. */
uint64_t stick_limit_bytes(const struct space *space);

/* shadow_area.c */

/*
 * Grows the shadow area to fit the store and `more_bytes`, as far as `keep_bytes` of the disk stay
 * available. May wait.
 */
int shadow_area_grow_by(struct space *space, uint64_t more_bytes, uint64_t keep_bytes);
/* What the shadow area would give back if the shadow caught up. */
uint64_t shadow_area_surplus_bytes(const struct space *space);
/* How far the store may grow and still fit the shadow area. */
uint64_t shadow_area_store_limit(const struct space *space);

#endif
