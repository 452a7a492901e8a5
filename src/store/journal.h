/*
 * A chain of blocks to which commits are appended in whole pages. It frames and checks bytes, and
 * does not know what they mean.
 *
 * J1. Each page names the block after its own, which is therefore allocated before the page is
 *     written.
 * J2. Each page carries the checksum of the page before, so leftovers never continue the chain.
 * J3. One commit is in flight at a time. So a good page of a later commit proves that a bad one was
 *     once whole: it is damage, not a power cut.
 */
#ifndef METAFS_STORE_JOURNAL_H
#define METAFS_STORE_JOURNAL_H

#include "store/flash.h"

/* Far above any checkpoint: see CHANGES_MAX_BYTES. */
#define COMMIT_MAX_BYTES (128 * MiB)

/* Where a commit starts, and what its first page must say. */
struct journal_position {
	uint64_t sequence, link;
	uint32_t block, page;
};

struct commit {
	uint32_t flags; /* COMMIT_* */
	uint64_t version, mount_id;
	const uint8_t *body;
	size_t body_bytes;
};

struct journal {
	struct flash *flash;
	uint32_t *chain; /* from the block of the anchored checkpoint on */
	size_t chain_length;
	size_t current; /* the index in the chain of `next.block` */
	struct journal_position next;
	uint64_t bytes; /* since the start of that checkpoint */
};

void journal_destroy(struct journal *journal);

/* What a commit takes up, in whole pages. */
uint64_t journal_footprint(const struct journal *journal, size_t body_bytes);

/* Allocates the blocks for the next commit. With `restart`, it begins in a fresh one. */
int journal_prepare(struct journal *journal, size_t body_bytes, bool restart);
/* Writes and flushes the prepared commit. Without the lock. */
int journal_append(struct journal *journal, const struct commit *commit);
/* Releases the blocks before that of a checkpoint which has been anchored. */
void journal_trim(struct journal *journal, const struct journal_position *checkpoint,
		  size_t body_bytes);

struct journal_end {
	bool torn;		  /* a commit was begun after the last whole one */
	bool damaged;		  /* by J3, or the checkpoint itself is not whole */
	uint64_t newest_version;  /* on any good page */
	uint64_t newest_sequence; /* likewise */
};

/*
 * Hands each whole commit from `checkpoint` on to `apply`, and leaves the journal ready to go on
 * after the last. It marks no block as used. A later checkpoint was never anchored, hence never
 * acknowledged, and ends the replay. Without the lock.
 */
int journal_replay(struct journal *journal, const struct journal_position *checkpoint,
		   int (*apply)(void *context, uint64_t sequence, const struct commit *commit),
		   void *context, struct journal_end *end);

#define SEARCH_CHECKPOINTS 4

/* What a search of the whole device finds. */
struct journal_search {
	/* Where the latest checkpoints begin, whole or not; the likeliest to count comes first. */
	struct journal_position checkpoints[SEARCH_CHECKPOINTS];
	size_t checkpoint_count;
	uint64_t newest_sequence, newest_version; /* of the latest page; 0 if there is none */
};

/* For when the anchors are lost or in doubt. Reads each block's start. Without the lock. */
int journal_search(const struct flash *flash, struct journal_search *search);
/*
 * Whether the block that a restart would take next begins with a checkpoint numbered `sequence` or
 * later. Without the lock.
 */
bool journal_restarted_since(const struct flash *flash, uint64_t sequence);

/* The page at `data`, if it is one of this volume's journal; otherwise NULL. */
const struct ondisk_journal_page *journal_page_at(const struct flash *flash, const void *data);

#endif
