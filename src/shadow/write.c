/* Writing the next shadow. */
#include "shadow/shadow.h"

#include <stdalign.h>

#include "store/internal.h"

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

	if ((block->copy.count && !block->copy_is_damaged) || !block->fill_bytes)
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

static void ranges_encode(struct writer *out, const struct rangeset *ranges)
{
	put_varint(out, ranges->count);
	for (struct range range = { 0 }; rangeset_next(ranges, range.end, &range);) {
		put_varint(out, range.start / IO_ALIGN);
		put_varint(out, range_length(range) / IO_ALIGN);
	}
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
		ranges_encode(out, next->new_copies[i].count ? &next->new_copies[i] : &block->copy);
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

/* A good label is left alone: it may be the only one, and a cut could tear it. */
static int mend_label(struct successor *next, bool far)
{
	alignas(IO_ALIGN) struct ondisk_superblock label;
	const struct shadow *shadow = next->shadow;
	uint64_t offset = shadow_end_offset(shadow, far);
	struct scheduled_device disk;

	scheduled_device_init(&disk, next->scheduler, LANE_READ);
	if (shadow->root.sequence &&
	    superblock_copy_is_good(&disk.device, disk_label(shadow->disk), offset))
		return 0;
	superblock_encode(disk_label(shadow->disk), &label);
	return write_page(next, offset, &label);
}

static int write_root(struct successor *next, bool mend_ends)
{
	alignas(IO_ALIGN) struct ondisk_root root;
	struct shadow *shadow = next->shadow;
	uint64_t sequence = next->root.sequence;
	int err = 0;

	shadow_root_encode(shadow, &next->root, &root);
	for (int far = 1; !err && far >= 0; far--) {
		err = write_page(next, shadow_root_offset(shadow, far, sequence), &root);
		if (!err && mend_ends)
			err = write_page(next, shadow_root_offset(shadow, far, sequence + 1),
					 &root);
		if (!err && mend_ends)
			err = mend_label(next, far);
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
		struct dirblock *block = next->blocks[i];

		if (next->new_copies[i].count) {
			SWAP(struct rangeset, block->copy, next->new_copies[i]);
			block->copy_is_damaged = false;
		}
		/* A scrub may have found it since its turn. */
		shadow->copies_damaged |= block->copy_is_damaged;
		cache_drop_image(next->store, block);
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

int shadow_catch_up(struct shadow *shadow, struct store *store)
{
	struct successor next = { .shadow = shadow,
				  .store = store,
				  .scheduler = disk_scheduler(shadow->disk) };
	struct writer checkpoint = { 0 };
	bool mend_ends = shadow->ends_damaged;
	uint64_t disk_bytes = disk_used_bytes(shadow->disk);
	int err = take_snapshot(&next, &checkpoint);

	shadow->is_catching_up = true;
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
		if (err)
			disk_refuse_writes(shadow->disk);
	}
	if (!err) {
		succeed(&next);
		shadow->ends_damaged &= !mend_ends || disk_used_bytes(shadow->disk) != disk_bytes;
	}
	shadow->is_catching_up = false;
	writer_free(&checkpoint);
	successor_destroy(&next);
	return err;
}
