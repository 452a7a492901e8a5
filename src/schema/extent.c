#include "schema/extent.h"

/* An extent starts with its kind; the bits above it are its disk's number, less 1. */
#define KIND_BITS 4
enum extent_kind {
	EXTENT_RUN,   /* whole units that follow each other, split at each window's end */
	EXTENT_SLICE, /* a part of one unit */
};

size_t segment_index_after(const struct segment *segment, uint64_t offset)
{
	size_t low = 0, high = segment->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (segment->slices[middle].live.end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The index of the unit's first slice, or the count. */
static size_t first_slice_of(const struct segment *segment, const struct unit *unit)
{
	struct range within = unit_in_file(unit);

	for (size_t i = segment_index_after(segment, within.start);
	     i < segment->count && segment->slices[i].live.start < within.end; i++)
		if (segment->slices[i].unit.disk.start == unit->disk.start &&
		    segment->slices[i].unit.disk.end == unit->disk.end)
			return i;
	return segment->count;
}

bool segment_has_unit(const struct segment *segment, const struct unit *unit)
{
	return first_slice_of(segment, unit) < segment->count;
}

bool units_are_equal(const struct unit *a, const struct unit *b)
{
	return a->file_offset == b->file_offset && a->disk.start == b->disk.start &&
	       a->disk.end == b->disk.end && a->checksum == b->checksum;
}

bool segment_move_unit(struct segment *segment, struct unit unit, struct range place)
{
	bool has_it = false;

	for (size_t i = 0; i < segment->count; i++)
		if (units_are_equal(&segment->slices[i].unit, &unit)) {
			segment->slices[i].unit.disk = place;
			has_it = true;
		}
	return has_it;
}

void segment_units(const struct segment *segment, struct units *units)
{
	units->count = 0;
	for (size_t i = 0; i < segment->count; i++)
		if (first_slice_of(segment, &segment->slices[i].unit) == i)
			units->at[units->count++] = segment->slices[i].unit;
}

int extent_key_decode(struct key key, uint64_t *segment_offset)
{
	uint64_t segment = key.minor >> PART_BITS;

	*segment_offset = segment * SEGMENT_BYTES;
	return segment < FILE_MAX_BYTES / SEGMENT_BYTES ? 0 : -EUCLEAN;
}

static bool is_whole(const struct slice *slice)
{
	struct range unit = unit_in_file(&slice->unit);

	return slice->live.start == unit.start && slice->live.end == unit.end;
}

static size_t run_length(const struct slice *slices, size_t count)
{
	size_t length = 1;

	while (length < count && is_whole(&slices[length]) &&
	       slices[length].live.start == slices[length - 1].live.end &&
	       slices[length].live.start % WINDOW_BYTES == 0 &&
	       slices[length].unit.disk.start == slices[length - 1].unit.disk.end)
		length++;
	return length;
}

void extents_encode(const struct disk_geometry *disk, const struct segment *segment, size_t first,
		    size_t count, struct writer *out)
{
	uint64_t sector = disk->sector_bytes, file_at = segment->offset, disk_at = 0;

	for (const struct slice *slice = segment->slices + first; count;) {
		size_t length = is_whole(slice) ? run_length(slice, count) : 1;
		const struct slice *last = slice + length - 1;

		uint64_t address = slice->unit.disk.start;

		put_varint(out, (uint64_t)(address_disk(address) - 1) << KIND_BITS |
					(is_whole(slice) ? EXTENT_RUN : EXTENT_SLICE));
		put_varint(out, (slice->live.start - file_at) / sector);
		put_signed(out, address_offset(address) / sector - disk_at / sector);
		put_varint(out, (last->unit.disk.end - slice->unit.disk.start) / sector);
		if (!is_whole(slice)) {
			put_varint(out, (slice->live.start - slice->unit.file_offset) / sector);
			put_varint(out, range_length(slice->live));
		}
		file_at = round_up(last->live.end, sector);
		disk_at = address_offset(last->unit.disk.end);
		for (count -= length; slice <= last; slice++)
			put_u64(out, slice->unit.checksum);
	}
}

static void append(struct reader *in, struct segment *segment, struct slice slice)
{
	struct range unit = unit_in_file(&slice.unit);
	uint64_t window = round_down(slice.live.start, WINDOW_BYTES);
	uint64_t taken = segment->count ? segment->slices[segment->count - 1].live.end : 0;

	slice.unit.checksum = get_u64(in);
	if (in->failed || range_is_empty(slice.live) || slice.live.start < taken ||
	    slice.live.end > segment->offset + SEGMENT_BYTES || unit.start < window ||
	    unit.start > slice.live.start || unit.end < slice.live.end ||
	    unit.end > window + WINDOW_BYTES)
		reader_fail(in);
	else
		segment->slices[segment->count++] = slice;
}

static void get_run(struct reader *in, struct segment *segment, uint64_t file_at, struct range run)
{
	while (!in->failed && !range_is_empty(run)) {
		uint64_t length = MIN(range_length(run), WINDOW_BYTES - file_at % WINDOW_BYTES);

		append(in, segment,
		       (struct slice){ { file_at, { run.start, run.start + length }, 0 },
				       { file_at, file_at + length } });
		file_at += length;
		run.start += length;
	}
}

int extents_decode(const struct disk_geometry *disk, struct span part, struct segment *segment)
{
	struct reader in = reader_over(part.data, part.length);
	uint64_t sector = disk->sector_bytes, file_at = segment->offset, disk_at = 0;

	while (in.left) {
		uint64_t head = get_varint(&in), kind = head % (1 << KIND_BITS);

		file_at += get_bounded(&in, SEGMENT_BYTES / sector) * sector;

		uint64_t first = disk_at / sector + get_signed(&in);
		struct range run =
			disk_run(disk, &in, (head >> KIND_BITS) + 1, first, get_varint(&in));

		if (kind == EXTENT_RUN) {
			get_run(&in, segment, file_at, run);
		} else {
			uint64_t skipped = get_bounded(&in, WINDOW_MAX_SECTORS) * sector;
			uint64_t length = get_bounded(&in, WINDOW_BYTES);

			append(&in, segment,
			       (struct slice){ { file_at - skipped, run, 0 },
					       { file_at, file_at + length } });
		}
		if (in.failed || kind > EXTENT_SLICE)
			return -EUCLEAN;
		file_at = round_up(segment->slices[segment->count - 1].live.end, sector);
		disk_at = address_offset(run.end);
	}
	return 0;
}

int segment_read(const struct disk_geometry *disk, struct txn *txn, const struct node *node,
		 uint64_t offset, struct segment *segment)
{
	struct key_range keys = part_keys(node->ino, offset);
	struct record record;
	int err = 0;

	segment->offset = round_down(offset, SEGMENT_BYTES);
	segment->count = 0;
	if (!segment->offset && node->inline_map_bytes)
		return extents_decode(
			disk, (struct span){ node->inline_map, node->inline_map_bytes }, segment);
	while (!err && node->flags & NODE_HAS_EXTENTS && !(err = txn_next(txn, &keys, &record)))
		err = extents_decode(disk, (struct span){ record.value, record.length }, segment);
	return err == -ENOENT ? 0 : err;
}

int preallocation_decode(const struct disk_geometry *disk, const struct record *record,
			 struct preallocation *run)
{
	struct reader in = reader_over(record->value, record->length);
	uint64_t end = record->key.minor;

	uint64_t number = get_bounded(&in, MAX_DISKS) + 1;
	uint64_t count = get_bounded(&in, end);
	struct range on_disk = disk_run(disk, &in, number, get_varint(&in), count);

	if (in.failed || end > FILE_MAX_BYTES / disk->sector_bytes)
		return -EUCLEAN;
	*run = (struct preallocation){
		{ (end - count) * disk->sector_bytes, end * disk->sector_bytes }, on_disk.start
	};
	return 0;
}

static struct key key_for(const struct disk_geometry *disk, enum key_space space, unsigned class,
			  uint64_t address)
{
	uint64_t index = address_disk(address) - 1;

	return key_of(space, space == SPACE_FREE_BY_SIZE ? index * SIZE_CLASSES + class : index,
		      address_offset(address) / disk->sector_bytes);
}

struct key run_key(const struct disk_geometry *disk, enum key_space space, struct range run)
{
	return key_for(disk, space, size_class(range_length(run)), run.end);
}

struct key_range run_keys_after(const struct disk_geometry *disk, enum key_space space,
				unsigned class, uint64_t address)
{
	struct key key = key_for(disk, space, class, address);

	return keys_from(space, key_id(key), key.minor + 1);
}

int run_decode(const struct disk_geometry *disk, const struct record *record, struct range *run)
{
	struct reader in = reader_over(record->value, record->length);
	uint64_t count = get_varint(&in), index = key_id(record->key);

	if (key_space(record->key) == SPACE_FREE_BY_SIZE)
		index /= SIZE_CLASSES;
	*run = disk_run(disk, &in, index + 1, record->key.minor - count, count);
	if (in.failed || key_compare(record->key, run_key(disk, key_space(record->key), *run)) != 0)
		return -EUCLEAN;
	return 0;
}

void run_insert(const struct disk_geometry *disk, struct txn *txn, enum key_space space,
		struct range run)
{
	uint8_t bytes[16];
	struct writer out = WRITER_OVER(bytes);

	put_varint(&out, range_length(run) / disk->sector_bytes);
	txn_insert(txn, run_key(disk, space, run), &out);
}
