/* The two ends of the disk: each has the label, then the shadow's two roots. */
#include "shadow/internal.h"

#include <stdalign.h>

/* No table comes near this: it has some tens of bytes for each block. */
#define TABLE_MAX_BYTES (64 * MiB)

uint64_t shadow_end_offset(const struct shadow *shadow, bool far)
{
	return far ? superblock_second_offset(disk_label(shadow->disk),
					      disk_used_bytes(shadow->disk)) :
		     0;
}

uint64_t shadow_root_offset(const struct shadow *shadow, bool far, uint64_t sequence)
{
	return shadow_end_offset(shadow, far) + (1 + sequence % ROOT_SLOTS) * IO_ALIGN;
}

bool blob_range_is_sound(const struct shadow *shadow, const struct rangeset *before,
			 struct range range)
{
	struct range later;

	return range.start >= DISK_END_BYTES && range.start < range.end &&
	       range.end <= shadow->device->size_bytes && range.start % IO_ALIGN == 0 &&
	       range.end % IO_ALIGN == 0 && !rangeset_next(before, range.start, &later);
}

void shadow_root_encode(const struct shadow *shadow, const struct shadow_root *root,
			struct ondisk_root *raw)
{
	struct range range = { 0 };

	assert(root->table.ranges.count <= ROOT_MAX_RANGES);
	*raw = (struct ondisk_root){
		.sequence = le64_of(root->sequence),
		.generation = le64_of(root->generation),
		.version = le64_of(root->version),
		.mount_id = le64_of(root->mount_id),
		.written_seconds = le64_of((uint64_t)root->written_seconds),
		.table_checksum = le64_of(root->table.checksum),
		.table_bytes = le32_of((uint32_t)root->table.bytes),
		.range_count = le32_of((uint32_t)root->table.ranges.count),
		.block_bytes = le32_of(root->block_bytes),
	};
	memcpy(raw->uuid, disk_label(shadow->disk)->uuid, UUID_BYTES);
	for (size_t i = 0; rangeset_next(&root->table.ranges, range.end, &range); i++)
		raw->ranges[i] =
			(struct ondisk_range){ le64_of(range.start), le64_of(range_length(range)) };
	seal_set(raw, sizeof *raw, ROOT_MAGIC, 0);
}

static int root_decode(const struct shadow *shadow, const struct ondisk_root *raw,
		       struct shadow_root *root)
{
	uint32_t count = le32_get(raw->range_count);
	int err = 0;

	*root = (struct shadow_root){
		.sequence = le64_get(raw->sequence),
		.generation = le64_get(raw->generation),
		.version = le64_get(raw->version),
		.mount_id = le64_get(raw->mount_id),
		.written_seconds = (int64_t)le64_get(raw->written_seconds),
		.block_bytes = le32_get(raw->block_bytes),
		.table = { .bytes = le32_get(raw->table_bytes),
			   .checksum = le64_get(raw->table_checksum) },
	};
	if (!seal_holds(raw, sizeof *raw, ROOT_MAGIC, 0) ||
	    memcmp(raw->uuid, disk_label(shadow->disk)->uuid, UUID_BYTES) != 0 ||
	    count > ROOT_MAX_RANGES || !root->sequence || root->sequence > COUNTER_CREDIBLE ||
	    root->version > COUNTER_CREDIBLE || root->table.bytes > TABLE_MAX_BYTES ||
	    root->block_bytes < BLOCK_MIN_BYTES || root->block_bytes > BLOCK_MAX_BYTES)
		return -EUCLEAN;
	for (size_t i = 0; !err && i < count; i++) {
		uint64_t start = le64_get(raw->ranges[i].start);
		struct range range = { start, start + le64_get(raw->ranges[i].length) };

		err = blob_range_is_sound(shadow, &root->table.ranges, range) ?
			      rangeset_add(&root->table.ranges, range) :
			      -EUCLEAN;
	}
	return err;
}

static int read_slot(const struct shadow *shadow, bool far, unsigned slot, struct ondisk_root *raw)
{
	return device_read(shadow->device, raw, sizeof *raw, shadow_root_offset(shadow, far, slot));
}

/* Keeps the newest root below a sequence number, and returns the first error. */
static int read_end(struct shadow *shadow, bool far, uint64_t below)
{
	int result = 0;

	for (unsigned slot = 0; slot < ROOT_SLOTS && result != -ENOMEM; slot++) {
		alignas(IO_ALIGN) struct ondisk_root raw;
		struct shadow_root root = { 0 }, dropped;
		int err = read_slot(shadow, far, slot, &raw);

		if (!err)
			err = root_decode(shadow, &raw, &root);
		if (!err && root.sequence > shadow->root.sequence && root.sequence < below) {
			dropped = shadow->root;
			shadow->root = root;
		} else {
			dropped = root;
		}
		rangeset_clear(&dropped.table.ranges);
		result = result && err != -ENOMEM ? result : err;
	}
	return result;
}

static int read_newest_root(struct shadow *shadow)
{
	/* Read the far end only if need be: it costs two long seeks, and by H3 is no newer. */
	int err = read_end(shadow, false, UINT64_MAX);

	shadow->ends_damaged = err;
	if (err && err != -ENOMEM)
		err = read_end(shadow, true, UINT64_MAX);
	return err == -ENOMEM ? err : 0;
}

int shadow_new(struct disk *disk, struct store *store, struct space *space, struct shadow **shadow)
{
	*shadow = malloc(sizeof **shadow);
	if (!*shadow)
		return -ENOMEM;
	**shadow = (struct shadow){ .disk = disk,
				    .device = disk_device(disk),
				    .store = store,
				    .space = space,
				    .ends_damaged = true,
				    .rounds.round_done = EVENT_INIT };
	return 0;
}

int shadow_open(struct disk *disk, struct store *store, struct space *space, struct shadow **shadow)
{
	int err = shadow_new(disk, store, space, shadow);

	return err ? err : read_newest_root(*shadow);
}

struct shadow_stamp shadow_stamp(const struct shadow *shadow)
{
	const struct shadow_root *root = &shadow->root;

	return (struct shadow_stamp){ root->sequence, root->generation, root->version,
				      root->mount_id, root->written_seconds };
}

int shadow_read_stamp(struct device *device, const struct superblock *label,
		      struct shadow_stamp *stamp)
{
	struct shadow *shadow = NULL;
	struct disk *disk = NULL;
	int err = disk_new(NULL, device, label, &disk);

	if (!err)
		err = shadow_open(disk, NULL, NULL, &shadow);
	if (!err)
		*stamp = shadow_stamp(shadow);
	shadow_destroy(shadow);
	disk_destroy(disk);
	return err;
}

bool shadow_fall_back(struct shadow *shadow)
{
	uint64_t below = shadow->root.sequence;

	shadow->root.sequence = 0;
	read_end(shadow, false, below);
	read_end(shadow, true, below);
	return shadow->root.sequence;
}

void shadow_clear(struct shadow *shadow)
{
	rangeset_clear(&shadow->root.table.ranges);
	rangeset_clear(&shadow->checkpoint.ranges);
	copy_table_clear(&shadow->table);
	rangeset_clear(&shadow->used);
}

void shadow_destroy(struct shadow *shadow)
{
	if (shadow)
		shadow_clear(shadow);
	free(shadow);
}

bool shadow_ends_are_good(const struct shadow *shadow)
{
	alignas(IO_ALIGN) struct ondisk_root found;
	struct ondisk_root expected;

	shadow_root_encode(shadow, &shadow->root, &expected);
	for (int far = 0; far < 2; far++)
		if (!superblock_copy_is_good(shadow->device, disk_label(shadow->disk),
					     shadow_end_offset(shadow, far)) ||
		    read_slot(shadow, far, shadow->root.sequence % ROOT_SLOTS, &found) ||
		    memcmp(&found, &expected, sizeof found) != 0)
			return false;
	return !shadow->ends_damaged;
}
