/*
 * A directory block: an immutable, sorted range of records in checksummed chunks. Its bytes do not
 * depend on where it lies, so the shadow holds it verbatim.
 */
#ifndef METAFS_STORE_DIRBLOCK_H
#define METAFS_STORE_DIRBLOCK_H

#include "base/rangeset.h"
#include "store/flash.h"
#include "store/record.h"

struct chunk {
	struct key first;
	struct range bytes; /* within the block */
	uint64_t checksum;
	struct cached_chunk *cached;
	bool lost; /* damaged beyond healing, and given up: it reads as empty */
};

struct dirblock {
	/* What the block map says. */
	struct key first; /* it covers all keys from here to the next block's */
	uint64_t serial, header_checksum;
	uint32_t location; /* NO_BLOCK: the one block of an empty store */
	uint32_t header_bytes, fill_bytes, record_count;

	bool header_loaded;
	uint32_t chunk_count;
	struct chunk *chunks;

	uint64_t pending_bytes; /* of the changes in its range */
	size_t pending_count, pending_deletions;
	bool needs_rewrite, loss_logged;

	uint8_t *image; /* all its bytes, kept until it has a copy */

	unsigned references;
	bool retired;
	SLIST_ENTRY(dirblock) link; /* among the retired */
};

static inline size_t dirblock_value_max(uint32_t block_bytes)
{
	return MIN(VALUE_MAX_BYTES, block_bytes / 4);
}

/* A merge splits records that exceed this, leaving an eighth for the header and as a margin. */
static inline size_t dirblock_split_bytes(uint32_t block_bytes)
{
	return block_bytes / 8 * 7;
}

/* With one reference, and no records. */
struct dirblock *dirblock_new(struct key first);
void dirblock_free(struct dirblock *block);

/* The block's line in the block map. */
void dirblock_put_reference(struct writer *out, const struct dirblock *block);
int dirblock_get_reference(struct reader *in, uint32_t block_bytes, struct dirblock **block);

/* `header` has passed its checksum. Returns -EUCLEAN if it makes no sense all the same. */
int dirblock_load_header(struct dirblock *block, const uint8_t *header, const uint8_t *uuid);

/* -EUCLEAN unless `image` has the block's header and, if asked for, all its chunks. */
int dirblock_check_image(const struct dirblock *block, const uint8_t *image, const uint8_t *uuid,
			 bool with_chunks);

/* The chunk that would hold `key`, if there are any. */
uint32_t dirblock_chunk_for(const struct dirblock *block, struct key key);

struct dirblock_builder {
	const struct superblock *superblock;
	struct record_writer records;
	struct writer index;
	struct key first, chunk_first;
	size_t chunk_start;
	uint32_t record_count;
};

void builder_init(struct dirblock_builder *builder, const struct superblock *superblock);
void builder_destroy(struct dirblock_builder *builder);

/* Keys must ascend. False if the block is full; an empty block takes any record. */
bool builder_add(struct dirblock_builder *builder, const struct record *record);

static inline size_t builder_bytes(const struct dirblock_builder *builder)
{
	return builder->records.out.length;
}

/* Makes a block of the records, with its image but no location yet, and starts afresh. */
int builder_finish(struct dirblock_builder *builder, uint64_t serial, struct dirblock **block);

#endif
