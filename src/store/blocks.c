#include "store/internal.h"

size_t store_block_count(const struct store *store)
{
	return store->block_count;
}

struct dirblock *store_block_at(const struct store *store, size_t index)
{
	return store->blocks[index];
}

void store_hold_block(struct dirblock *block)
{
	block->references++;
}

static bool shows_damage(const struct store *store, struct dirblock *block, const uint8_t *image)
{
	uint32_t records = 0;

	if (block->needs_rewrite && !block->chunk_count)
		return false;
	for (uint32_t i = 0; i < block->chunk_count; i++) {
		const struct chunk *chunk = &block->chunks[i];
		struct record_reader reader = store_records_in(store, image + chunk->bytes.start,
							       range_length(chunk->bytes));
		struct record record;

		if (chunk->lost)
			return false;
		while (record_get(&reader, &record))
			records++;
	}
	block->needs_rewrite |= records != block->record_count;
	return block->needs_rewrite;
}

int store_verify_block(struct store *store, struct dirblock *block, bool *is_damaged)
{
	uint8_t *image = NULL;
	int err = store_read_block(store, block, &image);

	*is_damaged = !err && shows_damage(store, block, image);
	free(image);
	return err;
}

const struct journal *store_journal(const struct store *store)
{
	return &store->journal;
}

uint64_t store_last_mount_id(const struct store *store)
{
	return store->last_mount_id;
}

void store_use_copies(struct store *store, struct block_copies copies)
{
	store->copies = copies;
}

int store_capture(struct store *store, struct capture *capture)
{
	*capture =
		(struct capture){ .blocks = calloc(store->block_count, sizeof(struct dirblock *)) };
	if (!capture->blocks)
		return -ENOMEM;
	/* The stick must learn this mount's id before a copy carries it. */
	store_touch_if_unannounced(store);
	capture->block_count = store->block_count;
	for (size_t i = 0; i < store->block_count; i++)
		store_hold_block(capture->blocks[i] = store->blocks[i]);
	checkpoint_encode(store, &capture->checkpoint);
	capture->version = store->state.version;
	capture->mount_id = store->mount_id;
	return 0;
}

void store_release_capture(struct store *store, struct capture *capture)
{
	for (size_t i = 0; i < capture->block_count; i++)
		store_release_block(store, capture->blocks[i]);
	free(capture->blocks);
	writer_free(&capture->checkpoint);
}

int store_commit_captured(struct store *store)
{
	int err = (store->closing ? store_finish : store_sync)(store);

	return store->failure ? 0 : err;
}
