/* The shadow's private state, and the functions that its files share. */
#ifndef METAFS_SHADOW_INTERNAL_H
#define METAFS_SHADOW_INTERNAL_H

#include "shadow/shadow.h"

/* Bytes that lie in the shadow area, in the order of their ranges. */
struct blob {
	struct rangeset ranges;
	uint64_t bytes, checksum;
};

struct shadow_root {
	uint64_t sequence; /* 0: there is none */
	uint64_t generation, version, mount_id;
	int64_t written_seconds;
	uint32_t block_bytes;
	struct blob table;
};

/* Where the shadow has one directory block. */
struct block_copy {
	uint64_t header_checksum; /* tells the block from all others */
	struct rangeset ranges;
	bool is_damaged; /* its good chunks can be read until the next shadow replaces it */
};

struct copy_table {
	struct block_copy *copies;
	size_t count;
};

/* The task that decides when to catch up. Each try is a round. */
struct catching_up {
	struct task task;
	struct shadow_schedule schedule;
	nanos behind_since; /* 0 if it is up to date */
	nanos own_touch; /* when the last round left the disk, if nothing else was being written */
	nanos retry_at;
	uint64_t wanted, begun, finished; /* rounds */
	int result;			  /* of the last */
	struct event round_done;
};

struct shadow {
	struct disk *disk;
	struct device *device; /* to read from: the disk's own, or a view of it */
	struct store *store;
	struct space *space;

	struct shadow_root root;
	struct blob checkpoint;
	struct copy_table table; /* by checksum */
	struct rangeset used;	 /* all that the root leads to */
	bool ends_damaged;	 /* a label or a root needs rewriting */
	bool far_may_lead;	 /* the far end may have a root after `root`, by H3 */
	bool copies_damaged;	 /* what the root leads to cannot be relied on */
	bool cannot_heal;	 /* a scrub has found damage, and the volume is read-only */
	bool is_being_written;

	struct catching_up rounds;
};

/* root.c. None of these needs the lock. */

/* Frees what it holds. */
void shadow_clear(struct shadow *shadow);
/* Whether both ends have the label and the newest root. */
bool shadow_ends_are_good(const struct shadow *shadow);
uint64_t shadow_end_offset(const struct shadow *shadow, bool far);
/* Where the root with this sequence number belongs. */
uint64_t shadow_root_offset(const struct shadow *shadow, bool far, uint64_t sequence);
void shadow_root_encode(const struct shadow *shadow, const struct shadow_root *root,
			struct ondisk_root *raw);
/* Whether a range that was read from the disk is in bounds, and lies after those `before` it. */
bool blob_range_is_sound(const struct shadow *shadow, const struct rangeset *before,
			 struct range range);

/* copies.c */

/* NULL if there is none. It is valid until the next wait. */
struct block_copy *shadow_copy_of(const struct shadow *shadow, const struct dirblock *block);
/* Takes over a table, in which copies may be empty and in any order. */
void shadow_adopt_copies(struct shadow *shadow, struct copy_table *table);
void copy_table_clear(struct copy_table *table);
/* Lets the store read from the copies. */
void shadow_offer_copies(struct shadow *shadow);
/* Reads part of what lies in `ranges`. Without the lock. */
int read_scattered(struct device *disk, const struct rangeset *ranges, struct range part,
		   void *data);

/* load.c */

/* The caller frees `*data`. -EUCLEAN if the checksum is wrong. */
int blob_read(const struct shadow *shadow, const struct blob *blob, uint8_t **data);

/* write.c */

/* Makes the shadow a copy of the store as it is at the call. May wait. One call at a time. */
int shadow_write(struct shadow *shadow);

#endif
