/*
 * A copy of the store on the disk: its directory blocks verbatim, a checkpoint, a table of where
 * those lie, and a root that points to the table.
 *
 * H1. The shadow writes only within its room, which the store's user provides, and never over
 *     anything that the newest root leads to.
 * H2. A root is written after all that it leads to is flushed, and after the stick has the same
 *     state, unless the stick has failed.
 * H3. A root goes to the far end of the disk first, so a good one at the near end is the newest.
 *     One that a cut has left at the far end alone is retracted before its room is used again.
 */
#ifndef METAFS_SHADOW_SHADOW_H
#define METAFS_SHADOW_SHADOW_H

#include "disk/disk.h"
#include "store/blocks.h"

/* Bytes that lie in the shadow's room, in the order of their ranges. */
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

struct shadow {
	struct disk *disk;
	struct device *device; /* to read from: the disk's own, or a view of it */
	struct shadow_root root;
	struct blob checkpoint;
	struct copy_table table; /* by checksum */
	struct rangeset room, used;
	bool ends_damaged;   /* a label or a root needs rewriting */
	bool far_may_lead;   /* it may have a root after `root`, by H3 */
	bool copies_damaged; /* what the root leads to cannot be relied on */
	bool is_catching_up;
};

/* shadow_root.c. None of these needs the lock. */

/* Reads the newest root. Finding none is no error. */
int shadow_open(struct shadow *shadow, struct disk *disk);
/* A last resort: turns to the root before, if there is one. What it leads to may be overwritten. */
bool shadow_fall_back(struct shadow *shadow);
void shadow_destroy(struct shadow *shadow);
/* Whether both ends have the label and the newest root. */
bool shadow_ends_are_good(const struct shadow *shadow);
uint64_t shadow_end_offset(const struct shadow *shadow, bool far);
/* Where the root with this sequence number belongs. */
uint64_t shadow_root_offset(const struct shadow *shadow, bool far, uint64_t sequence);
void shadow_root_encode(const struct shadow *shadow, const struct shadow_root *root,
			struct ondisk_root *raw);
/* Adds a range that was read from the disk; false if it is out of place or out of order. */
bool blob_range_is_sound(const struct shadow *shadow, const struct rangeset *before,
			 struct range range);

/* copies.c */

/* NULL if there is none. It is valid until the next wait. */
struct block_copy *shadow_copy_of(const struct shadow *shadow, const struct dirblock *block);
/* Takes over a table, in which copies may be empty and in any order. */
void shadow_adopt_copies(struct shadow *shadow, struct copy_table *table);
void shadow_forget_copies(struct shadow *shadow);
void copy_table_clear(struct copy_table *table);
/* Lets the store read from the copies. */
void shadow_offer_copies(struct shadow *shadow, struct store *store);
/* Reads part of what lies in `ranges`. Without the lock. */
int read_scattered(struct device *disk, const struct rangeset *ranges, struct range part,
		   void *data);

/* shadow.c */

enum kinship {
	STICK_IS_CURRENT, /* it has all that the shadow has, and perhaps more */
	STICK_IS_BEHIND,  /* or has gone another way */
	DISK_IS_BEHIND,
};

enum kinship shadow_compare(const struct shadow *shadow, struct store *store);

/* Tells the blocks of a store that was replayed where their copies are. Damage is no error. */
int shadow_attach(struct shadow *shadow, struct store *store);
/* Fills a store that has only been initialised from the shadow alone. */
int shadow_load(struct shadow *shadow, struct store *store);
/* Reads all that the root leads to, forgets what is damaged, and returns how many pieces that is.
 */
int shadow_verify(struct shadow *shadow, struct store *store);

/*
 * The same for a volume in use, a part at a time: one block's copy or, for NULL, the rest. It reads
 * through the idle lane. -EUCLEAN for damage, which the next catching up mends. May wait.
 */
int shadow_scrub(struct shadow *shadow, struct store *store, struct dirblock *block);

bool shadow_is_behind(const struct shadow *shadow, struct store *store);
/* The room that is enough for the shadow as it is and the one after it, if the store grows by
 * `more`. */
uint64_t shadow_room_needed(struct store *store, uint64_t more);

/* The inverse: how far the store may grow within the room that there is. */
uint64_t shadow_store_limit(const struct shadow *shadow, struct store *store);

/* Makes the shadow a copy of the store as it is at the call. May wait. One call at a time. */
int shadow_catch_up(struct shadow *shadow, struct store *store);

#endif
