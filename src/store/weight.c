/*
 * Estimates the size of the records after merging, without merging. A change's weight is the size
 * of the record that it hides. So a deletion frees capacity at once, and costs no erase block.
 */
#include "store/internal.h"

/* What the key and the length of a name's records take in a block. */
#define USUAL_KEY_BYTES 12
/*
 * Extra credit for each deletion: records of one kind differ by some bytes, and deleting a file
 * should free enough for the next. A merge takes the credit back, so its sum is limited to a small
 * share of the capacity.
 */
#define DELETION_BONUS_BYTES 8
#define BONUS_MAX_SHARE 128

uint64_t store_live_bytes(const struct store *store)
{
	const struct changes *changes = &store->changes;
	uint64_t values = changes->bytes - changes->count * RECORD_OVERHEAD_BYTES;
	uint64_t keys = (changes->count - store->deletion_count) * USUAL_KEY_BYTES;
	uint64_t bonus = MIN(store->deletion_count * DELETION_BONUS_BYTES,
			     store_capacity_bytes(store) / BONUS_MAX_SHARE);

	return minus_or_zero(store->block_fill_bytes + values + keys + store->claimed_bytes,
			     store->hidden_bytes + bonus);
}

static uint32_t encoded_bytes(const struct cached_chunk *cached, const struct cached_record *record)
{
	uint32_t start = record > cached->records ? record[-1].offset + record[-1].length : 0;

	return record->offset + record->length - start;
}

static void set_weight(struct store *store, struct change *change, uint32_t bytes, bool is_exact)
{
	change->hidden_bytes = bytes;
	change->is_weighed = is_exact;
	store->hidden_bytes += bytes;
	store->unweighed_count += !is_exact;
}

/* A transaction has nearly always just read what it changes, so the chunk is cached. */
void change_weigh(struct store *store, const struct dirblock *block, struct change *change,
		  const struct change *replaced)
{
	if (replaced) {
		set_weight(store, change, replaced->hidden_bytes, replaced->is_weighed);
		return;
	}
	if (change->fresh || !block->record_count) {
		set_weight(store, change, 0, true);
		return;
	}
	const struct cached_chunk *cached =
		block->chunk_count ? block->chunks[dirblock_chunk_for(block, change->key)].cached :
				     NULL;
	const struct cached_record *record = cached ? cached_first_from(cached, change->key) : NULL;

	if (record && key_compare(record->key, change->key) == 0)
		set_weight(store, change, encoded_bytes(cached, record), true);
	else
		set_weight(store, change, cached ? 0 : block->fill_bytes / block->record_count,
			   cached);
}

void change_unweigh(struct store *store, const struct change *change)
{
	store->hidden_bytes -= change->hidden_bytes;
	store->unweighed_count -= !change->is_weighed;
}

/* What cannot be read keeps its estimate, for good. May wait. */
static void weigh_exactly(struct store *store, struct key key)
{
	struct dirblock *block = store->blocks[store_block_index(store, key)];
	struct cached_chunk *cached;

	block->references++;
	cache_load(store, block, key, &cached);

	struct change *change = block->retired ? NULL : changes_find(&store->changes, key);

	if (change) {
		change_unweigh(store, change);
		change_weigh(store, block, change, NULL);
		store->unweighed_count -= !change->is_weighed;
		change->is_weighed = true;
	}
	if (cached)
		cached->pins--;
	store_release_block(store, block);
}

void changes_weigh_all(struct store *store)
{
	struct change *change = changes_first(&store->changes, ALL_KEYS);

	while (change && store->unweighed_count) {
		struct key key = change->key;

		if (change->is_weighed) {
			change = changes_next(change, KEY_MAX);
			continue;
		}
		weigh_exactly(store, key);
		change = changes_first(&store->changes, (struct key_range){ key, KEY_MAX });
	}
}
