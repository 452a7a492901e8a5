/*
 * An ordered record store on flash: immutable directory blocks, overlaid by the changes that are
 * not yet merged into them, which the journal keeps safe. See txn.h for reading and writing.
 *
 * M1. A commit holds every transaction applied before it was cut, and no other.
 * M2. A directory block is flushed before the commit that names it.
 * M3. A block is reused only once the commit that retired it is durable, and nobody is reading it.
 * M4. The journal is freed only up to a checkpoint that both anchor blocks point to.
 * M5. After a failed write or flush nothing more is written. Memory stays consistent, so it can be
 *     read, and saved to the shadow.
 * M6. Every block is a third full, unless it is the only one. So bytes tell how much room is left.
 */
#ifndef METAFS_STORE_STORE_H
#define METAFS_STORE_STORE_H

#include "base/runtime.h"
#include "store/anchor.h"
#include "store/changes.h"
#include "store/dirblock.h"

#define STICK_MIN_BLOCKS 24
#define JOURNAL_MIN_BLOCKS 12
#define FLASH_MIN_BYTES (3 * MiB)
/* Unmerged changes are replayed by every mount, and written by every checkpoint. */
#define CHANGES_MAX_BYTES (16 * MiB)

/* Counters for the store's user, which change atomically with its records. */
#define STORE_TOTALS 16

/* What every commit says besides its changes. */
struct store_state {
	uint64_t version; /* counts transactions and block switches */
	uint64_t next_serial;
	uint64_t healed; /* pieces of the stick mended from a second copy, ever */
	/* The shadow's root when the writing mount began: this stick descends from it. */
	uint64_t base_sequence, base_mount_id;
	uint64_t totals[STORE_TOTALS];
};

enum write_strategy { WRITE_FULL_BLOCK, WRITE_FILL_RATE };

struct store_config {
	uint64_t cache_bytes;
	nanos commit_interval;
	enum write_strategy strategy;
	/* Optional. Hears of keys whose records are damaged beyond healing; they then read as
	 * absent. */
	void (*on_loss)(void *context, struct key_range keys);
	/* Optional. Hears of a new commit's worth of changes, of new blocks, and of failure. */
	void (*on_change)(void *context);
	void *context;
};

struct store {
	struct runtime *runtime;
	struct store_config config;
	struct flash stick;	/* no device, if the store is read from the shadow */
	struct flash elsewhere; /* the journal's own device, if it has one */
	struct device *disk;	/* where the blocks' copies lie; may be NULL */
	struct store_state state;

	struct dirblock **blocks; /* the block map */
	size_t block_count;
	uint64_t block_fill_bytes;
	size_t retired_count;

	struct changes changes;
	uint64_t deletion_count; /* among them */
	uint64_t hidden_bytes;	 /* their sum */
	size_t unweighed_count;
	struct change_list uncommitted;
	uint64_t uncommitted_bytes;
	uint64_t claimed_bytes; /* promised to transactions that must not fail; the user's to change
				 */

	TAILQ_HEAD(, cached_chunk) cached; /* least recently used first */
	uint64_t cached_bytes, image_bytes;
	uint64_t cache_hits, cache_misses;

	/* Only the committing task touches these two once the store is started. */
	struct journal journal;
	struct anchors anchors;

	uint64_t open_sequence; /* of the commit that takes new changes */
	uint64_t cut_version, durable_version;
	uint64_t mount_id, last_mount_id;
	struct writer switches; /* for the open commit */
	size_t switch_count;
	uint64_t switched_in; /* the last commit in which the replay has seen a switch */
	SLIST_HEAD(dirblock_list, dirblock) retiring;
	size_t journal_blocks;
	bool is_clean;	   /* the last commit says so */
	bool must_restart; /* the next commit is a checkpoint, in a fresh block */
	bool merge_wanted;
	bool writable, closing;
	int failure;

	struct task commit_task, merge_task;
	struct event progress;
};

void store_init(struct store *store, struct runtime *runtime, const struct store_config *config);
/* Stops the tasks and frees all, writing nothing. May wait. */
void store_destroy(struct store *store);

/* `journal` may be NULL. The superblocks have been checked. */
void store_attach(struct store *store, struct device *stick, const struct superblock *superblock,
		  struct device *journal, const struct superblock *journal_superblock);

/* Makes an attached store empty. Nothing is on the stick until the first commit. */
int store_create(struct store *store);

/*
 * Loads an attached store from its anchors and journal, and writes nothing. With `end->damaged`,
 * it holds what came before the damage; -EUCLEAN if that is nothing. -ERANGE if the stick has
 * shrunk.
 */
int store_replay(struct store *store, struct journal_end *end);
/* The same, from a checkpoint that a survey has found. The next commit rewrites the anchors. */
int store_replay_from(struct store *store, const struct journal_position *checkpoint,
		      struct journal_end *end);

/* Lets a store go on after commits up to `newest_sequence` have been lost. */
void store_skip_damage(struct store *store, uint64_t newest_sequence);

/* What the records would take if all changes were merged. It reads them all. May wait. */
int store_measure(struct store *store, uint64_t *bytes);

/* Fills a store that was just created with the records and totals of another. May wait. */
int store_load(struct store *store, struct store *source,
	       void (*progress)(void *context, uint64_t done, uint64_t total), void *context);

/* Starts committing and merging. */
int store_start(struct store *store);
/* Stops both, and commits what is left as a clean end. May wait. */
int store_finish(struct store *store);

/* Returns once all that has been applied is durable. May wait. */
int store_sync(struct store *store);
/* Has all that is applied committed within the interval after `moment`. */
void store_commit_since(struct store *store, nanos moment);
/* Counts as a change, so that the next commit is not left out. */
void store_touch(struct store *store);

/* Whether a writer would be slowed down, for a task that must not wait. */
bool store_is_congested(const struct store *store);
/* Slows a writer down as unmerged changes near their limit. May wait. Returns the failure, if any.
 */
int store_throttle(struct store *store);

/* An upper bound on the bytes of all records, with the claims; and how many there is room for. */
uint64_t store_used_bytes(const struct store *store);
uint64_t store_capacity_bytes(const struct store *store);
/* The same for a stick that is yet to be formatted. */
uint64_t store_capacity_of(const struct superblock *stick, bool has_journal_device);

/* Whether the blocks, as full as they really are, can take all changes. M6 assumes the worst. */
bool store_can_merge_all(const struct store *store);

/* About what the records and claims would take if all changes were merged. */
uint64_t store_live_bytes(const struct store *store);

/*
 * Live bytes decide whether there is room, so a refusal costs no merge. Used bytes must stay below
 * the ceiling, and merges see to that. The gap between the two limits is what pays for a merge.
 */
struct store_limits {
	uint64_t live_bytes, used_bytes;
};

/* Returns -ENOSPC unless `bytes` more fit. May wait. */
int store_make_room(struct store *store, uint64_t bytes, struct store_limits limits);
/* Has the block with the most changes merged soon. */
void store_request_merge(struct store *store);
/* Merges all changes, and rewrites every block that needs it. May wait. */
int store_compact(struct store *store);

/* Takes up what the stick has gained in size. */
int store_grow(struct store *store, uint64_t stick_bytes);

/* By M5. `what` completes "DEVICE: ... failed". */
void store_fail(struct store *store, const struct device *device, const char *what, int err);

/*
 * All bytes of a block, each piece checked, and healed from the copy if need be; lost chunks are
 * left unchecked. The caller holds a reference, and frees the image. May wait.
 */
int store_read_block(struct store *store, struct dirblock *block, uint8_t **image);
void store_release_block(struct store *store, struct dirblock *block);

/* The keys that the block at `index` of the map answers for. */
struct key_range store_block_keys(const struct store *store, size_t index);

#endif
