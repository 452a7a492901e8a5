/* The store as its directory blocks, for those who copy or verify them. */
#ifndef METAFS_STORE_BLOCKS_H
#define METAFS_STORE_BLOCKS_H

#include "store/dirblock.h"
#include "store/store.h"

size_t store_block_count(const struct store *store);
/* Where in the map the block for a key is. A merge changes that. */
size_t store_block_index(const struct store *store, struct key key);
/* The keys that the block at `index` of the map covers. */
struct key_range store_block_keys(const struct store *store, size_t index);
struct dirblock *store_block_at(const struct store *store, size_t index);

/* A block that is held can be used across a wait, though it may be retired meanwhile. */
void store_hold_block(struct dirblock *block);
void store_release_block(struct store *store, struct dirblock *block);

/*
 * All bytes of a block that is held, checked, and healed from its copy if need be; lost chunks are
 * left unchecked. The caller frees the image. May wait.
 */
int store_read_block(struct store *store, struct dirblock *block, uint8_t **image);
/*
 * Reads it likewise, and counts its records. It is damaged if the next merge has to rewrite it for
 * a reason that was not reported to `on_loss`. May wait.
 */
int store_verify_block(struct store *store, struct dirblock *block, bool *is_damaged);

const struct journal *store_journal(const struct store *store);
/* The mount that wrote the last commit, or the checkpoint that was loaded. */
uint64_t store_last_mount_id(const struct store *store);

/* Where the store finds further copies of a block, when its own is damaged or gone. */
struct block_copies {
	const char *name;
	/*
	 * Reads whole pages of a block, unchecked, from a copy that is not among those `*tried`,
	 * which starts as 0. -ENOENT if there is no other. May wait.
	 */
	int (*read)(void *context, const struct dirblock *block, uint64_t *tried,
		    struct range bytes, void *pages);
	void *context;
};

/*
 * From then on, a new block's image stays in memory until store_drop_image says that it has a copy.
 */
void store_use_copies(struct store *store, struct block_copies copies);
void store_drop_image(struct store *store, struct dirblock *block);

/* The whole store at one moment. Its blocks are held. */
struct capture {
	struct dirblock **blocks;
	size_t block_count;
	struct writer checkpoint;
	uint64_t version, mount_id;
};

/* Release it whatever this returns. */
int store_capture(struct store *store, struct capture *capture);
void store_release_capture(struct store *store, struct capture *capture);
/* Returns once the stick has all that was captured, or has failed. May wait. */
int store_commit_captured(struct store *store);

/* Fills an empty store from a captured checkpoint. It has no stick, and reads only from copies. */
int store_load_checkpoint(struct store *store, const struct superblock *superblock,
			  uint64_t mount_id, struct reader checkpoint);

#endif
