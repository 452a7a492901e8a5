/* The block map: which directory block covers which keys, and how many changes each has. */
#include "store/internal.h"

size_t store_block_index(const struct store *store, struct key key)
{
	size_t low = 0, high = store->block_count;

	while (low + 1 < high) {
		size_t middle = (low + high) / 2;

		if (key_compare(store->blocks[middle]->first, key) <= 0)
			low = middle;
		else
			high = middle;
	}
	return low;
}

struct key_range store_block_keys(const struct store *store, size_t index)
{
	bool is_last = index + 1 == store->block_count;

	return (struct key_range){ store->blocks[index]->first,
				   is_last ? KEY_MAX :
					     key_before(store->blocks[index + 1]->first) };
}

static void count_in(struct store *store, struct dirblock *block, struct change *change)
{
	change->deletes_stored = change->deleted && !change->fresh;
	block->pending_bytes += change_bytes(change);
	block->pending_count++;
	block->pending_deletions += change->deletes_stored;
	if (merge_is_due(store, block))
		task_wake(&store->merge_task);
}

static void count_out(struct store *store, struct dirblock *block, const struct change *change)
{
	block->pending_bytes -= change_bytes(change);
	block->pending_count--;
	block->pending_deletions -= change->deletes_stored;
	store->deletion_count -= change->deleted;
	change_unweigh(store, change);
}

struct change *blockmap_put_change(struct store *store, struct change *change, bool is_new)
{
	struct dirblock *block = store->blocks[store_block_index(store, change->key)];
	struct change *replaced = changes_put(&store->changes, change);

	if (replaced)
		count_out(store, block, replaced);
	if (replaced && is_new)
		change->fresh = replaced->fresh;
	store->deletion_count += change->deleted;
	change_weigh(store, block, change, replaced);
	count_in(store, block, change);
	return replaced;
}

void blockmap_drop_change(struct store *store, struct change *change)
{
	count_out(store, store->blocks[store_block_index(store, change->key)], change);
	changes_remove(&store->changes, change);
	free(change);
}

/* Drops the changes that a new block contains, and counts the others towards it. */
static void settle_changes(struct store *store, size_t index, uint64_t merged_below)
{
	struct key_range keys = store_block_keys(store, index);
	struct change *change = changes_first(&store->changes, keys), *next;

	for (; change; change = next) {
		next = changes_next(change, keys.last);
		count_in(store, store->blocks[index], change);
		/* A checkpoint during the merge makes merged changes look newer to a replay. */
		change->fresh = false;
		if (change->sequence < merged_below) {
			blockmap_drop_change(store, change);
			continue;
		}
		change_unweigh(store, change);
		change_weigh(store, store->blocks[index], change, NULL);
	}
}

int blockmap_switch(struct store *store, size_t index, size_t replaced, struct dirblock **blocks,
		    size_t count, uint64_t merged_below)
{
	size_t after = store->block_count - index - replaced;

	if (count > replaced) {
		struct dirblock **map = reallocarray(store->blocks, index + count + after,
						     sizeof(struct dirblock *));

		if (!map)
			return -ENOMEM;
		store->blocks = map;
	}
	for (size_t i = index; i < index + replaced; i++) {
		struct dirblock *old = store->blocks[i];

		old->retired = true;
		store->retired_count++;
		store->block_fill_bytes -= old->fill_bytes;
		SLIST_INSERT_HEAD(&store->retiring, old, link);
	}
	memmove(store->blocks + index + count, store->blocks + index + replaced,
		after * sizeof(struct dirblock *));
	memcpy(store->blocks + index, blocks, count * sizeof(struct dirblock *));
	store->block_count = index + count + after;
	for (size_t i = index; i < index + count; i++) {
		store->block_fill_bytes += store->blocks[i]->fill_bytes;
		settle_changes(store, i, merged_below);
	}
	return 0;
}

void store_release_block(struct store *store, struct dirblock *block)
{
	if (--block->references)
		return;
	/* Until a store is started, its bitmap knows no block that has been retired. */
	if (store->writable && block->location != NO_BLOCK)
		flash_release(&store->stick, block->location);
	store->retired_count -= block->retired;
	cache_forget_block(store, block);
	dirblock_free(block);
}

void blockmap_release_list(struct store *store, struct dirblock_list *list)
{
	struct dirblock *block;

	while ((block = SLIST_FIRST(list))) {
		SLIST_REMOVE_HEAD(list, link);
		store_release_block(store, block);
	}
}
