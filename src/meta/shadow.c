/* What the shadow's root leads to: reading it, and writing the next. */
#include "meta/shadow.h"

#include <stdalign.h>

#include "meta/internal.h"

/* For what a full store may still gain: the records of deletions, and of payload in flight. */
#define ROOM_SLACK_BYTES (256 * KiB)

enum kinship shadow_compare(const struct shadow *shadow, const struct store *store)
{
	const struct shadow_root *root = &shadow->root;
	const struct store_state *state = &store->state;

	if (root->sequence < state->base_sequence)
		return shadow->ends_damaged ? STICK_IS_CURRENT : DISK_IS_BEHIND;

	uint64_t writer = root->sequence == state->base_sequence ? state->base_mount_id :
								   store->last_mount_id;

	return !root->sequence || (root->mount_id == writer && root->version <= state->version) ?
		       STICK_IS_CURRENT :
		       STICK_IS_BEHIND;
}

bool shadow_is_behind(const struct shadow *shadow, const struct store *store)
{
	return shadow->ends_damaged || shadow->copies_damaged ||
	       shadow->root.version != store->state.version;
}

uint64_t shadow_room_needed(const struct store *store, uint64_t more)
{
	uint64_t bytes = store_used_bytes(store) + more;

	/* A quarter more covers the padding of the smallest blocks, the table and the tombstones.
	 */
	return 2 * (bytes + bytes / 4 + store->stick.block_count / 8 + ROOM_SLACK_BYTES);
}

uint64_t shadow_store_limit(const struct shadow *shadow, const struct store *store)
{
	return minus_or_zero(shadow->room.total / 2,
			     store->stick.block_count / 8 + ROOM_SLACK_BYTES) /
	       5 * 4;
}

static void ranges_encode(struct writer *out, const struct rangeset *ranges)
{
	put_varint(out, ranges->count);
	for (struct range range = { 0 }; rangeset_next(ranges, range.end, &range);) {
		put_varint(out, range.start / IO_ALIGN);
		put_varint(out, range_length(range) / IO_ALIGN);
	}
}

static int ranges_decode(const struct shadow *shadow, struct reader *in, struct rangeset *ranges)
{
	uint64_t most = shadow->disk->size_bytes / IO_ALIGN;
	int err = 0;

	for (uint64_t left = get_varint(in); !err && left; left--) {
		uint64_t start = get_bounded(in, most) * IO_ALIGN;
		struct range range = { start, start + get_bounded(in, most) * IO_ALIGN };

		err = blob_range_is_sound(shadow, ranges, range) ? rangeset_add(ranges, range) :
								   -EUCLEAN;
	}
	return !err && in->failed ? -EUCLEAN : err;
}

static int blob_read(const struct shadow *shadow, const struct blob *blob, uint8_t **out)
{
	if (!blob->bytes || blob->bytes > blob->ranges.total)
		return -EUCLEAN;

	uint8_t *data = io_alloc(blob->bytes);
	int err =
		data ? read_scattered(shadow->disk, &blob->ranges,
				      (struct range){ 0, round_up(blob->bytes, IO_ALIGN) }, data) :
		       -ENOMEM;

	if (!err && checksum(data, blob->bytes) != blob->checksum)
		err = -EUCLEAN;
	if (err)
		free(data);
	else
		*out = data;
	return err;
}

/* The table starts with where the checkpoint lies. Leaves `in` at the list of copies. */
static int table_open(struct shadow *shadow, uint8_t **table, struct reader *in)
{
	int err = blob_read(shadow, &shadow->root.table, table);

	if (err)
		return err;
	*in = reader_over(*table, shadow->root.table.bytes);
	rangeset_clear(&shadow->checkpoint.ranges);
	shadow->checkpoint.bytes = get_bounded(in, COMMIT_MAX_BYTES);
	shadow->checkpoint.checksum = get_u64(in);
	err = ranges_decode(shadow, in, &shadow->checkpoint.ranges);
	if (!err)
		err = rangeset_add_all(&shadow->used, &shadow->root.table.ranges);
	return err ? err : rangeset_add_all(&shadow->used, &shadow->checkpoint.ranges);
}

static int attach_copies(struct shadow *shadow, struct store *store, struct reader *in)
{
	int err = 0;

	while (!err && in->left) {
		struct rangeset copy = { 0 };
		struct key first;

		first.major = get_varint(in);
		first.minor = get_varint(in);

		uint64_t header_checksum = get_u64(in);
		struct dirblock *block = store->blocks[blockmap_index(store, first)];

		err = ranges_decode(shadow, in, &copy);
		if (!err)
			err = rangeset_add_all(&shadow->used, &copy);
		if (!err && block->fill_bytes && block->header_checksum == header_checksum &&
		    !block->copy.count)
			block->copy = copy;
		else
			rangeset_clear(&copy);
	}
	return err;
}

int shadow_attach(struct shadow *shadow, struct store *store)
{
	uint8_t *table = NULL;
	struct reader in;
	int err = table_open(shadow, &table, &in);

	store->disk = shadow->disk;
	if (!err)
		err = attach_copies(shadow, store, &in);
	free(table);
	shadow->copies_damaged = err;
	shadow->far_may_lead =
		shadow->root.sequence && (shadow_is_behind(shadow, store) || !store->is_clean);
	return err == -ENOMEM ? err : 0;
}

int shadow_load(struct shadow *shadow, struct store *store)
{
	uint8_t *table = NULL, *checkpoint = NULL;
	struct superblock superblock = shadow->label;
	struct reader in;
	int err = table_open(shadow, &table, &in);

	superblock.block_bytes = shadow->root.block_bytes;
	superblock.generation = shadow->root.generation;
	store_attach(store, NULL, &superblock, NULL, NULL);
	store->disk = shadow->disk;
	store->is_clean = true;
	if (!err)
		err = blob_read(shadow, &shadow->checkpoint, &checkpoint);
	if (!err)
		err = checkpoint_decode(store, 0,
					reader_over(checkpoint, shadow->checkpoint.bytes));
	/* Blocks that share a copy would make a small disk read as one of any size. */
	if (!err && store->block_fill_bytes > shadow->disk->size_bytes)
		err = -EUCLEAN;
	if (!err)
		err = attach_copies(shadow, store, &in);
	free(checkpoint);
	free(table);
	return err;
}

static int verify_copy(const struct shadow *shadow, const struct store *store,
		       const struct dirblock *block)
{
	struct dirblock twin = { .first = block->first,
				 .serial = block->serial,
				 .header_bytes = block->header_bytes,
				 .fill_bytes = block->fill_bytes };
	uint8_t *image = io_alloc(block->fill_bytes);
	int err = image ? read_scattered(shadow->disk, &block->copy,
					 (struct range){ 0, round_up(block->fill_bytes, IO_ALIGN) },
					 image) :
			  -ENOMEM;

	if (!err && checksum(image, block->header_bytes) != block->header_checksum)
		err = -EUCLEAN;
	if (!err)
		err = dirblock_load_header(&twin, image, store->stick.superblock.uuid);
	for (const struct chunk *chunk = twin.chunks;
	     !err && chunk < twin.chunks + twin.chunk_count; chunk++)
		if (checksum(image + chunk->bytes.start, range_length(chunk->bytes)) !=
		    chunk->checksum)
			err = -EUCLEAN;
	free(twin.chunks);
	free(image);
	return err;
}

int shadow_verify(struct shadow *shadow, struct store *store)
{
	uint8_t *checkpoint = NULL;
	int err = shadow->copies_damaged ? -EUCLEAN :
					   blob_read(shadow, &shadow->checkpoint, &checkpoint);
	int damaged = err != 0;

	free(checkpoint);
	for (size_t i = 0; err != -ENOMEM && i < store->block_count; i++) {
		struct dirblock *block = store->blocks[i];

		err = block->copy.count ? verify_copy(shadow, store, block) : 0;
		if (err && err != -ENOMEM) {
			rangeset_clear(&block->copy);
			damaged++;
		}
	}
	shadow->copies_damaged = damaged;
	return err == -ENOMEM ? err : damaged;
}

/* The shadow that is being written. */
struct successor {
	struct shadow *shadow;
	struct store *store;
	struct scheduler *scheduler;
	struct dirblock **blocks;
	struct rangeset *new_copies; /* for each of `blocks` */
	size_t block_count;
	struct shadow_root root;
	struct blob checkpoint;
	struct rangeset vacant, used;
};

static int take_room(struct successor *next, uint64_t bytes, struct rangeset *ranges)
{
	int err = 0;

	for (bytes = round_up(bytes, IO_ALIGN); !err && ranges->total < bytes;) {
		struct range range;

		if (!rangeset_next(&next->vacant, 0, &range))
			return -ENOSPC;
		range.end = MIN(range.end, range.start + bytes - ranges->total);
		err = rangeset_remove(&next->vacant, range);
		if (!err)
			err = rangeset_add(ranges, range);
	}
	return err ? err : rangeset_add_all(&next->used, ranges);
}

/* Lists the writes that put `data` into `ranges`. */
static uint8_t *add_transfers(struct writer *list, const struct rangeset *ranges, uint8_t *data)
{
	for (struct range range = { 0 }; rangeset_next(ranges, range.end, &range);)
		for (uint64_t at = range.start; at < range.end; at += TRANSFER_MAX_BYTES) {
			struct transfer transfer = {
				{ at, MIN(at + TRANSFER_MAX_BYTES, range.end) }, data
			};

			put_bytes(list, &transfer, sizeof transfer);
			data += range_length(transfer.range);
		}
	return data;
}

static int write_transfers(struct successor *next, struct writer *list)
{
	int err = list->failed ? -ENOMEM :
				 scheduler_write(next->scheduler, LANE_WRITE,
						 (const struct transfer *)list->data,
						 list->length / sizeof(struct transfer));

	writer_free(list);
	return err;
}

static int copy_block(struct successor *next, size_t index)
{
	struct dirblock *block = next->blocks[index];
	struct writer list = { 0 };
	uint8_t *image = NULL;

	if (block->copy.count || !block->fill_bytes)
		return rangeset_add_all(&next->used, &block->copy);

	int err = store_read_block(next->store, block, &image);

	if (!err)
		err = take_room(next, block->fill_bytes, &next->new_copies[index]);
	if (!err) {
		add_transfers(&list, &next->new_copies[index], image);
		err = write_transfers(next, &list);
	}
	free(image);
	return err;
}

static int place_blob(struct successor *next, const struct writer *content, struct blob *blob)
{
	if (content->failed)
		return -ENOMEM;
	blob->bytes = content->length;
	blob->checksum = checksum(content->data, content->length);
	return take_room(next, blob->bytes, &blob->ranges);
}

static void table_encode(const struct successor *next, struct writer *out)
{
	put_varint(out, next->checkpoint.bytes);
	put_u64(out, next->checkpoint.checksum);
	ranges_encode(out, &next->checkpoint.ranges);
	for (size_t i = 0; i < next->block_count; i++) {
		const struct dirblock *block = next->blocks[i];

		put_varint(out, block->first.major);
		put_varint(out, block->first.minor);
		put_u64(out, block->header_checksum);
		ranges_encode(out, block->copy.count ? &block->copy : &next->new_copies[i]);
	}
}

static int write_checkpoint_and_table(struct successor *next, const struct writer *checkpoint)
{
	struct blob *table = &next->root.table;
	struct writer content = { 0 }, list = { 0 };
	uint8_t *both = NULL;
	int err = place_blob(next, checkpoint, &next->checkpoint);

	table_encode(next, &content);
	if (!err)
		err = place_blob(next, &content, table);
	if (!err && table->ranges.count > ROOT_MAX_RANGES)
		err = -ENOSPC;

	size_t bytes = next->checkpoint.ranges.total + table->ranges.total;

	if (!err && !(both = io_alloc(bytes)))
		err = -ENOMEM;
	if (!err) {
		uint8_t *second = add_transfers(&list, &next->checkpoint.ranges, both);

		add_transfers(&list, &table->ranges, second);
		memset(both, 0, bytes);
		memcpy(both, checkpoint->data, checkpoint->length);
		memcpy(second, content.data, content.length);
		err = write_transfers(next, &list);
	}
	free(both);
	writer_free(&content);
	return err;
}

static int write_page(struct successor *next, uint64_t offset, void *page)
{
	return scheduler_write(next->scheduler, LANE_WRITE,
			       &(struct transfer){ { offset, offset + IO_ALIGN }, page }, 1);
}

/* Puts the current root in the far slot that its successor would have taken. */
static int retract_far_root(struct successor *next)
{
	alignas(IO_ALIGN) struct ondisk_root root;
	struct shadow *shadow = next->shadow;

	shadow_root_encode(shadow, &shadow->root, &root);

	int err = write_page(next, shadow_root_offset(shadow, true, shadow->root.sequence + 1),
			     &root);

	shadow->far_may_lead = err;
	return err;
}

static int write_root(struct successor *next, bool mend_ends)
{
	alignas(IO_ALIGN) struct ondisk_root root;
	alignas(IO_ALIGN) struct ondisk_superblock label;
	struct shadow *shadow = next->shadow;
	uint64_t sequence = next->root.sequence;
	int err = 0;

	shadow_root_encode(shadow, &next->root, &root);
	superblock_encode(&shadow->label, &label);
	for (int far = 1; !err && far >= 0; far--) {
		uint64_t end = shadow_end_offset(shadow, far);
		uint64_t other = shadow_root_offset(shadow, far, sequence + 1);

		err = write_page(next, shadow_root_offset(shadow, far, sequence), &root);
		if (!err && mend_ends)
			err = scheduler_write(
				next->scheduler, LANE_WRITE,
				(struct transfer[]){ { { end, end + IO_ALIGN }, &label },
						     { { other, other + IO_ALIGN }, &root } },
				2);
	}
	return err;
}

#define SWAP(type, a, b)         \
	do {                     \
		type held = (a); \
		(a) = (b);       \
		(b) = held;      \
	} while (0)

/* What the shadow had is left in `next`, to be freed with it. */
static void succeed(struct successor *next)
{
	struct shadow *shadow = next->shadow;

	SWAP(struct shadow_root, shadow->root, next->root);
	SWAP(struct blob, shadow->checkpoint, next->checkpoint);
	SWAP(struct rangeset, shadow->used, next->used);
	shadow->copies_damaged = false;
	for (size_t i = 0; i < next->block_count; i++) {
		if (next->new_copies[i].count)
			SWAP(struct rangeset, next->blocks[i]->copy, next->new_copies[i]);
		cache_drop_image(next->store, next->blocks[i]);
	}
}

static int take_snapshot(struct successor *next, struct writer *checkpoint)
{
	const struct shadow *shadow = next->shadow;
	struct store *store = next->store;

	next->blocks = calloc(store->block_count, sizeof(struct dirblock *));
	next->new_copies = calloc(store->block_count, sizeof *next->new_copies);
	if (!next->blocks || !next->new_copies)
		return -ENOMEM;
	/* The stick must learn this mount's id before a root carries it. */
	if (store->last_mount_id != store->mount_id && store->cut_version == store->state.version)
		store_touch(store);
	for (; next->block_count < store->block_count; next->block_count++) {
		next->blocks[next->block_count] = store->blocks[next->block_count];
		next->blocks[next->block_count]->references++;
	}
	checkpoint_encode(store, checkpoint);
	next->root = (struct shadow_root){
		.sequence = MAX(shadow->root.sequence, store->state.base_sequence) + 1,
		.generation = store->stick.superblock.generation,
		.version = store->state.version,
		.mount_id = store->mount_id,
		.written_seconds = runtime_wall_clock(store->runtime).tv_sec,
		.block_bytes = store_block_bytes(store),
	};

	int err = rangeset_add_all(&next->vacant, &shadow->room);

	for (struct range range = { 0 }; !err && rangeset_next(&shadow->used, range.end, &range);)
		err = rangeset_remove(&next->vacant, range);
	return err;
}

static void successor_destroy(struct successor *next)
{
	for (size_t i = 0; i < next->block_count; i++) {
		rangeset_clear(&next->new_copies[i]);
		store_release_block(next->store, next->blocks[i]);
	}
	free(next->blocks);
	free(next->new_copies);
	rangeset_clear(&next->root.table.ranges);
	rangeset_clear(&next->checkpoint.ranges);
	rangeset_clear(&next->vacant);
	rangeset_clear(&next->used);
}

static int await_stick(struct store *store)
{
	int err = (store->closing ? store_finish : store_sync)(store);

	return store->failure ? 0 : err;
}

int shadow_catch_up(struct shadow *shadow, struct store *store, struct scheduler *scheduler)
{
	struct successor next = { .shadow = shadow, .store = store, .scheduler = scheduler };
	struct writer checkpoint = { 0 };
	bool mend_ends = shadow->ends_damaged;
	uint64_t disk_bytes = shadow->disk_bytes;
	int err = take_snapshot(&next, &checkpoint);

	if (!err && shadow->far_may_lead)
		err = retract_far_root(&next);
	for (size_t i = 0; !err && i < next.block_count; i++)
		err = copy_block(&next, i);
	if (!err)
		err = write_checkpoint_and_table(&next, &checkpoint);
	if (!err)
		err = await_stick(store);
	if (!err) {
		err = write_root(&next, mend_ends);
		/* A root may have reached one end; from then on its room must be left alone too. */
		if (err && !scheduler->failure)
			scheduler->failure = -EIO;
	}
	if (!err) {
		succeed(&next);
		shadow->ends_damaged &= !mend_ends || shadow->disk_bytes != disk_bytes;
	}
	writer_free(&checkpoint);
	successor_destroy(&next);
	return err;
}
