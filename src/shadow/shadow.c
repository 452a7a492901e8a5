/* What the shadow's root leads to: reading and verifying it. */
#include "shadow/shadow.h"

/* For what a full store may still gain: the records of deletions, and of payload in flight. */
#define ROOM_SLACK_BYTES (256 * KiB)

enum kinship shadow_compare(const struct shadow *shadow, struct store *store)
{
	const struct shadow_root *root = &shadow->root;
	const struct store_state *state = store_state(store);

	if (root->sequence < state->base_sequence)
		return shadow->ends_damaged ? STICK_IS_CURRENT : DISK_IS_BEHIND;

	uint64_t writer = root->sequence == state->base_sequence ? state->base_mount_id :
								   store_last_mount_id(store);

	return !root->sequence || (root->mount_id == writer && root->version <= state->version) ?
		       STICK_IS_CURRENT :
		       STICK_IS_BEHIND;
}

bool shadow_is_behind(const struct shadow *shadow, struct store *store)
{
	return shadow->ends_damaged || shadow->copies_damaged ||
	       shadow->root.version != store_state(store)->version;
}

uint64_t shadow_room_needed(struct store *store, uint64_t more)
{
	uint64_t bytes = store_used_bytes(store) + more;

	/* A quarter more covers the padding of the smallest blocks, the table and the tombstones.
	 */
	return 2 * (bytes + bytes / 4 + store_stick(store)->block_count / 8 + ROOM_SLACK_BYTES);
}

uint64_t shadow_store_limit(const struct shadow *shadow, struct store *store)
{
	return minus_or_zero(shadow->room.total / 2,
			     store_stick(store)->block_count / 8 + ROOM_SLACK_BYTES) /
	       5 * 4;
}

static int ranges_decode(const struct shadow *shadow, struct reader *in, struct rangeset *ranges)
{
	uint64_t most = shadow->device->size_bytes / IO_ALIGN;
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
		data ? read_scattered(shadow->device, &blob->ranges,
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

/* Keeps the copies of those blocks that the store still has. */
static int attach_copies(struct shadow *shadow, struct store *store, struct reader *in)
{
	struct copy_table table = { calloc(store_block_count(store), sizeof *table.copies),
				    store_block_count(store) };
	int err = 0;

	if (!table.copies)
		return -ENOMEM;
	while (!err && in->left) {
		struct block_copy copy = { 0 };
		struct key first;

		first.major = get_varint(in);
		first.minor = get_varint(in);
		copy.header_checksum = get_u64(in);
		err = ranges_decode(shadow, in, &copy.ranges);
		if (!err)
			err = rangeset_add_all(&shadow->used, &copy.ranges);

		size_t index = store_block_index(store, first);
		const struct dirblock *block = store_block_at(store, index);

		if (!err && block->fill_bytes && block->header_checksum == copy.header_checksum &&
		    !table.copies[index].ranges.count)
			table.copies[index] = copy;
		else
			rangeset_clear(&copy.ranges);
	}
	shadow_adopt_copies(shadow, &table);
	return err;
}

int shadow_attach(struct shadow *shadow, struct store *store)
{
	uint8_t *table = NULL;
	struct reader in;
	int err = table_open(shadow, &table, &in);

	shadow_offer_copies(shadow, store);
	if (!err)
		err = attach_copies(shadow, store, &in);
	free(table);
	shadow->copies_damaged = err;
	shadow->far_may_lead = shadow->root.sequence &&
			       (shadow_is_behind(shadow, store) || !store_is_clean(store));
	return err == -ENOMEM ? err : 0;
}

int shadow_load(struct shadow *shadow, struct store *store)
{
	uint8_t *table = NULL, *checkpoint = NULL;
	struct superblock superblock = *disk_label(shadow->disk);
	struct reader in;
	int err = table_open(shadow, &table, &in);

	superblock.block_bytes = shadow->root.block_bytes;
	superblock.generation = shadow->root.generation;
	shadow_offer_copies(shadow, store);
	if (!err)
		err = blob_read(shadow, &shadow->checkpoint, &checkpoint);
	if (!err)
		err = store_load_checkpoint(store, &superblock,
					    reader_over(checkpoint, shadow->checkpoint.bytes));
	/* Blocks that share a copy would make a small disk read as one of any size. */
	if (!err && store_figures(store).block_fill_bytes > shadow->device->size_bytes)
		err = -EUCLEAN;
	if (!err)
		err = attach_copies(shadow, store, &in);
	free(checkpoint);
	free(table);
	return err;
}

static int verify_copy(const struct shadow *shadow, struct store *store,
		       const struct dirblock *block, const struct rangeset *ranges)
{
	struct dirblock twin = { .first = block->first,
				 .serial = block->serial,
				 .header_bytes = block->header_bytes,
				 .fill_bytes = block->fill_bytes };
	uint8_t *image = io_alloc(block->fill_bytes);
	int err = image ? read_scattered(shadow->device, ranges,
					 (struct range){ 0, round_up(block->fill_bytes, IO_ALIGN) },
					 image) :
			  -ENOMEM;

	if (!err && checksum(image, block->header_bytes) != block->header_checksum)
		err = -EUCLEAN;
	if (!err)
		err = dirblock_load_header(&twin, image, store_stick(store)->superblock.uuid);
	for (const struct chunk *chunk = twin.chunks;
	     !err && chunk < twin.chunks + twin.chunk_count; chunk++)
		if (checksum(image + chunk->bytes.start, range_length(chunk->bytes)) !=
		    chunk->checksum)
			err = -EUCLEAN;
	free(twin.chunks);
	free(image);
	return err;
}

static int verify_blob(const struct shadow *shadow, const struct blob *blob)
{
	uint8_t *data = NULL;
	int err = blob_read(shadow, blob, &data);

	free(data);
	return err;
}

static bool is_inconclusive(int err)
{
	return err == -ENOMEM || err == -ENODEV;
}

int shadow_verify(struct shadow *shadow, struct store *store)
{
	int err = shadow->copies_damaged ? -EUCLEAN : verify_blob(shadow, &shadow->checkpoint);
	int damaged = err != 0;

	for (size_t i = 0; !is_inconclusive(err) && i < store_block_count(store); i++) {
		const struct dirblock *block = store_block_at(store, i);
		struct block_copy *copy = shadow_copy_of(shadow, block);

		err = copy ? verify_copy(shadow, store, block, &copy->ranges) : 0;
		if (err && !is_inconclusive(err)) {
			rangeset_clear(&copy->ranges);
			damaged++;
		}
	}
	shadow->copies_damaged = damaged;
	return is_inconclusive(err) ? err : damaged;
}

/* A catching up may free the ranges meanwhile, so the reads go by copies of them. */
static int scrub_copy(struct shadow *view, const struct shadow *shadow, struct store *store,
		      const struct dirblock *block)
{
	const struct block_copy *copy = shadow_copy_of(shadow, block);
	struct rangeset ranges = { 0 };
	int err = copy ? rangeset_add_all(&ranges, &copy->ranges) : 0;

	if (!err && copy)
		err = verify_copy(view, store, block, &ranges);
	rangeset_clear(&ranges);
	return err;
}

static int scrub_index(struct shadow *view, const struct shadow *shadow, bool *ends_are_good)
{
	int err = rangeset_add_all(&view->root.table.ranges, &shadow->root.table.ranges);

	if (!err)
		err = rangeset_add_all(&view->checkpoint.ranges, &shadow->checkpoint.ranges);
	if (!err)
		err = verify_blob(view, &view->root.table);
	if (!err)
		err = verify_blob(view, &view->checkpoint);
	*ends_are_good = shadow->far_may_lead || is_inconclusive(err) || shadow_ends_are_good(view);
	return err;
}

int shadow_scrub(struct shadow *shadow, struct store *store, struct dirblock *block)
{
	struct scheduled_device disk;
	struct shadow view = { .disk = shadow->disk,
			       .device = &disk.device,
			       .root = shadow->root,
			       .checkpoint = shadow->checkpoint };
	bool ends_are_good = true;

	view.root.table.ranges = view.checkpoint.ranges = (struct rangeset){ 0 };
	scheduled_device_init(&disk, disk_scheduler(shadow->disk), LANE_IDLE);

	int err = block ? scrub_copy(&view, shadow, store, block) :
			  scrub_index(&view, shadow, &ends_are_good);
	bool is_replaced = block ? block->retired : shadow->root.sequence != view.root.sequence;

	shadow_destroy(&view);
	if (shadow->device->is_gone)
		return -ENODEV;
	if (is_inconclusive(err) || is_replaced)
		return is_inconclusive(err) ? err : 0;
	ends_are_good |= shadow->is_catching_up; /* they may have the next root already */

	struct block_copy *copy = block ? shadow_copy_of(shadow, block) : NULL;

	if (copy && err)
		copy->is_damaged = true;
	shadow->copies_damaged |= err != 0;
	shadow->ends_damaged |= !ends_are_good;
	return err || !ends_are_good ? -EUCLEAN : 0;
}
