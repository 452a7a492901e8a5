/* What the files of the record store share. */
#ifndef METAFS_STORE_INTERNAL_H
#define METAFS_STORE_INTERNAL_H

#include "store/store.h"

static inline uint32_t store_block_bytes(const struct store *store)
{
	return store->stick.superblock.block_bytes;
}

static inline struct record_reader store_records_in(const struct store *store, const void *data,
						    size_t length)
{
	return record_reader_over(reader_over(data, length),
				  dirblock_value_max(store_block_bytes(store)));
}

/* store.c */

/* The limit on unmerged changes, at which writers stop. Merging starts well below it. */
uint64_t changes_limit(const struct store *store);
uint64_t changes_merge_threshold(const struct store *store);
/* Free blocks that a merge must leave, because the journal may need them. */
uint32_t journal_shortfall(const struct store *store);
void store_notify(struct store *store);

/* blockmap.c */

size_t blockmap_index(const struct store *store, struct key key);
/* Takes over the references to `blocks`. Those replaced go to `retiring`. */
int blockmap_switch(struct store *store, size_t index, size_t replaced, struct dirblock **blocks,
		    size_t count, uint64_t merged_below);
void blockmap_release_list(struct store *store, struct dirblock_list *list);
/* These keep the blocks' shares of the changes right. The first returns what it replaces;
 * a new change, unlike one that is replayed, learns from that whether its key is fresh. */
struct change *blockmap_put_change(struct store *store, struct change *change, bool is_new);
void blockmap_drop_change(struct store *store, struct change *change);

/* weight.c */

/* A change is weighed while it is among the store's. It takes over from `replaced`, if not NULL. */
void change_weigh(struct store *store, const struct dirblock *block, struct change *change,
		  const struct change *replaced);
void change_unweigh(struct store *store, const struct change *change);
/* Replaces the estimates, which a replay or a merge leaves. May wait. */
void changes_weigh_all(struct store *store);

/* cache.c */

struct cached_record {
	struct key key;
	uint32_t offset, length;
};

struct cached_chunk {
	TAILQ_ENTRY(cached_chunk) link;
	struct chunk *chunk;
	uint8_t *data;
	size_t bytes;
	unsigned pins;
	uint32_t count;
	struct cached_record records[];
};

/* The first record from `key` on, or NULL. */
const struct cached_record *cached_first_from(const struct cached_chunk *cached, struct key key);

/* Loads the header, and the chunk for `key`, which is pinned. `*cached` may be NULL. May wait. */
int cache_load(struct store *store, struct dirblock *block, struct key key,
	       struct cached_chunk **cached);
void cache_touch(struct store *store, struct cached_chunk *cached);
void cache_forget_block(struct store *store, struct dirblock *block);
void cache_drop_image(struct store *store, struct dirblock *block);
/* Reads part of what the shadow holds in `ranges`. Without the lock. */
int read_scattered(struct device *disk, const struct rangeset *ranges, struct range part,
		   void *data);

/* commit.c */

nanos commit_step(void *context);
/* Commits once, in the caller's thread. May wait. */
int commit_now(struct store *store, uint32_t flags);
void checkpoint_encode(const struct store *store, struct writer *out);
void switch_encode(struct writer *out, size_t index, size_t replaced,
		   struct dirblock *const *blocks, size_t count, uint64_t merged_below);

/* replay.c */

int checkpoint_decode(struct store *store, uint64_t sequence, struct reader in);

/* merge.c */

nanos merge_step(void *context);
bool merge_is_due(const struct store *store, const struct dirblock *block);
/* Gives a new block its place on the stick, and writes it. May wait. */
int merge_write_block(struct store *store, struct dirblock *block);

#endif
