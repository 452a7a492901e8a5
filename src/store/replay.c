/* Rebuilding a store from a checkpoint and the commits after it. commit.c writes them. */
#include "store/internal.h"

/* More unmerged changes than this cannot come from MetaFS. */
#define REPLAY_MAX_BYTES (4 * CHANGES_MAX_BYTES)

static int state_decode(struct store *store, struct reader *in)
{
	struct store_state *state = &store->state;

	state->version = get_bounded(in, COUNTER_MAX);
	state->next_serial = get_bounded(in, COUNTER_MAX);
	state->healed = get_varint(in);
	state->base_sequence = get_varint(in);
	state->base_mount_id = get_u64(in);

	uint32_t block_count = (uint32_t)get_bounded(in, FLASH_MAX_BLOCKS);

	store->stick.cursor = (uint32_t)get_bounded(in, FLASH_MAX_BLOCKS);
	store->journal_flash.cursor = (uint32_t)get_bounded(in, FLASH_MAX_BLOCKS);
	store->stick.written_bytes = get_varint(in);
	memset(state->totals, 0, sizeof state->totals);
	for (size_t i = 0; i < stored_totals(state->totals); i++)
		state->totals[i] = get_bounded(in, i == STORE_FURTHER_TOTALS ?
							   STORE_TOTALS - STORE_FIRST_TOTALS :
							   UINT64_MAX);
	if (in->failed || block_count < MAX(store->stick.block_count, STICK_MIN_BLOCKS))
		return -EUCLEAN;
	return flash_resize(&store->stick, block_count);
}

/* The new blocks must cover exactly the keys of those that they replace. */
static bool fit_in_map(const struct store *store, size_t index, size_t replaced,
		       struct dirblock *const *blocks, size_t count)
{
	struct key first = replaced ? store->blocks[index]->first : KEY_MIN;
	struct key last = replaced ? store_block_keys(store, index + replaced - 1).last : KEY_MAX;

	for (size_t i = 1; i < count; i++)
		if (key_compare(blocks[i - 1]->first, blocks[i]->first) >= 0)
			return false;
	return key_compare(blocks[0]->first, first) == 0 &&
	       key_compare(blocks[count - 1]->first, last) <= 0 &&
	       store->block_count - replaced + count <= store->stick.block_count;
}

static int blocks_decode(struct store *store, struct reader *in, size_t index, size_t replaced,
			 uint64_t merged_below)
{
	size_t count = get_bounded(in, MIN(store->stick.block_count, in->left));

	if (!count)
		return -EUCLEAN;

	struct dirblock **blocks = calloc(count, sizeof(struct dirblock *));
	int err = blocks ? 0 : -ENOMEM;

	for (size_t i = 0; !err && i < count; i++)
		err = dirblock_get_reference(in, store_block_bytes(store), &blocks[i]);
	if (!err && !fit_in_map(store, index, replaced, blocks, count))
		err = -EUCLEAN;
	if (!err)
		err = blockmap_switch(store, index, replaced, blocks, count, merged_below);
	for (size_t i = 0; err && blocks && i < count; i++)
		dirblock_free(blocks[i]);
	free(blocks);
	blockmap_release_list(store, &store->retiring);
	return err;
}

static int bitmap_verify(const struct store *store, struct reader *in)
{
	size_t bytes = div_up(store->stick.block_count, 8), set = 0;
	const uint8_t *bitmap = get_bytes(in, bytes);

	if (!bitmap)
		return -EUCLEAN;
	for (size_t i = 0; i < bytes; i++)
		set += (size_t)__builtin_popcount(bitmap[i]);
	for (size_t i = 0; i < store->block_count; i++) {
		uint32_t location = store->blocks[i]->location;

		if (location == NO_BLOCK)
			continue;
		if (location >= store->stick.block_count || !isset(bitmap, location))
			return -EUCLEAN;
		set--;
	}
	return set ? -EUCLEAN : 0;
}

static int changes_decode(struct store *store, uint64_t sequence, struct reader in)
{
	struct record_reader reader = store_records_in(store, in.at, in.left);
	struct record record;

	while (record_get(&reader, &record)) {
		struct change *change = change_new(&record);

		if (!change)
			return -ENOMEM;
		change->sequence = sequence;
		free(blockmap_put_change(store, change, false));
		if (change->deleted && change->fresh)
			blockmap_drop_change(store, change);
		if (store->changes.bytes > REPLAY_MAX_BYTES)
			return -EUCLEAN;
	}
	store->open_sequence = sequence + 1;
	store->closed_version = store->durable_version = store->state.version;
	return reader.in.failed ? -EUCLEAN : 0;
}

static int checkpoint_decode(struct store *store, uint64_t sequence, struct reader in)
{
	int err = state_decode(store, &in);

	if (!err)
		err = blocks_decode(store, &in, 0, 0, 0);
	if (!err)
		err = bitmap_verify(store, &in);
	return err ? err : changes_decode(store, sequence, in);
}

/* A switch drops only changes of earlier commits, so its place among this one's does not matter. */
static int commit_decode(struct store *store, uint64_t sequence, struct reader in)
{
	int err = state_decode(store, &in);

	for (uint64_t left = get_varint(&in); !err && left; left--) {
		size_t index = get_bounded(&in, store->block_count - 1);
		size_t replaced = get_bounded(&in, store->block_count - index);
		uint64_t merged_below = get_bounded(&in, sequence);

		/*
		 * A merge starts only after the one before is committed, so no change outlasts two
		 * switches.
		 */
		err = replaced && merged_below > store->switched_in ?
			      blocks_decode(store, &in, index, replaced, merged_below) :
			      -EUCLEAN;
		store->switched_in = sequence;
	}
	if (!err && in.failed)
		err = -EUCLEAN;
	return err ? err : changes_decode(store, sequence, in);
}

static int apply_commit(void *context, uint64_t sequence, const struct commit *commit)
{
	struct store *store = context;
	struct reader in = reader_over(commit->body, commit->body_bytes);

	store->last_mount_id = commit->mount_id;
	store->is_clean = commit->flags & COMMIT_CLEAN;
	if (sequence > COUNTER_MAX)
		return -EUCLEAN;
	return commit->flags & COMMIT_CHECKPOINT ? checkpoint_decode(store, sequence, in) :
						   commit_decode(store, sequence, in);
}

static int rebuild_bitmaps(struct store *store)
{
	struct journal *journal = &store->journal;
	int err = flash_resize(&store->journal_flash, store->journal_flash.superblock.block_count);

	for (uint32_t block = 0; !err && block < ANCHOR_BLOCKS; block++)
		err = flash_mark_used(&store->stick, block);
	for (size_t i = 0; !err && i < journal->chain_length; i++)
		err = flash_mark_used(journal->flash, journal->chain[i]);
	for (size_t i = 0; !err && i < store->block_count; i++)
		if (store->blocks[i]->location != NO_BLOCK)
			err = flash_mark_used(&store->stick, store->blocks[i]->location);
	store->journal_blocks = journal->chain_length;
	return err;
}

void store_skip_damage(struct store *store, uint64_t newest_sequence)
{
	/* Pages beyond the damage must never pass for later than what is written now. */
	store->open_sequence = store->journal.next.sequence = newest_sequence + UINT32_MAX;
	store->must_restart = true;
	store->is_clean = false;
}

static int replay(struct store *store, const struct journal_position *checkpoint,
		  struct journal_end *end)
{
	const struct flash *stick = &store->stick;
	int err = journal_replay(&store->journal, checkpoint, apply_commit, store, end);

	if (!err && !store->block_count)
		err = -EUCLEAN;
	if (!err && stick->block_count >
			    superblock_blocks_within(&stick->superblock, stick->device->size_bytes))
		err = -ERANGE;
	if (!err)
		err = rebuild_bitmaps(store);
	if (err)
		return err;
	store->is_clean &= !end->torn;
	store->must_restart = !store->is_clean || store->anchors.degraded;
	if (end->damaged)
		store_skip_damage(store, end->newest_sequence);
	return 0;
}

int store_replay(struct store *store, struct journal_end *end)
{
	struct journal_position checkpoint;
	int err = anchors_read(&store->anchors, &store->stick, &checkpoint);

	*end = (struct journal_end){ .damaged = true };
	if (err)
		return err;
	store->anchors.checkpoint_sequence = checkpoint.sequence;
	return replay(store, &checkpoint, end);
}

int store_replay_from(struct store *store, const struct journal_position *checkpoint,
		      struct journal_end *end)
{
	/* There are no more anchors than commits, so this exceeds any left in the two blocks. */
	store->anchors = (struct anchors){ .sequence = checkpoint->sequence, .degraded = true };
	return replay(store, checkpoint, end);
}

int store_load_checkpoint(struct store *store, const struct superblock *superblock,
			  uint64_t mount_id, struct reader checkpoint)
{
	store->last_mount_id = mount_id;
	store_attach(store, (struct store_devices){ .stick_superblock = superblock });
	store->is_clean = true;
	return checkpoint_decode(store, 0, checkpoint);
}
