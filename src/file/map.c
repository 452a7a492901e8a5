#include "file/map.h"

#define PARTS (SEGMENT_MAX_SLICES / PART_MAX_SLICES)
/* A removal stops once its transaction has this many changes. */
#define REMOVAL_MAX_CHANGES 256

static struct key_range part_keys(const struct node *node, uint64_t offset)
{
	return (struct key_range){ extent_key(node->ino, offset, 0),
				   extent_key(node->ino, offset, PARTS - 1) };
}

int segment_load(struct space *space, struct txn *txn, const struct node *node, uint64_t offset,
		 struct segment *segment)
{
	struct key_range keys = part_keys(node, offset);
	struct record record;
	int err = 0;

	segment->offset = round_down(offset, SEGMENT_BYTES);
	segment->count = 0;
	if (!segment->offset && node->inline_map_bytes)
		return extents_decode(space_geometry(space),
				      (struct span){ node->inline_map, node->inline_map_bytes },
				      segment);
	while (!err && node->flags & NODE_HAS_EXTENTS && !(err = txn_next(txn, &keys, &record)))
		err = extents_decode(space_geometry(space),
				     (struct span){ record.value, record.length }, segment);
	return err == -ENOENT ? 0 : err;
}

int segment_load_next(struct space *space, struct txn *txn, const struct node *node,
		      uint64_t offset, struct segment *segment)
{
	struct key_range keys = keys_from(SPACE_EXTENT, node->ino, extent_key(0, offset, 0).minor);
	struct record record;
	int err = 0;

	if (offset >= SEGMENT_BYTES || !node->inline_map_bytes) {
		err = node->flags & NODE_HAS_EXTENTS ? txn_next(txn, &keys, &record) : -ENOENT;
		if (!err)
			err = extent_key_decode(record.key, &offset);
	}
	if (!err)
		err = segment_load(space, txn, node, offset, segment);
	return !err && !segment->count ? -EUCLEAN : err;
}

int segment_store(struct space *space, struct txn *txn, struct node *node,
		  const struct segment *segment)
{
	struct key_range keys = part_keys(node, segment->offset);
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct record record;
	int err = 0;

	while (node->flags & NODE_HAS_EXTENTS && !(err = txn_next(txn, &keys, &record)))
		txn_delete(txn, record.key);
	if (err && err != -ENOENT)
		return err;
	if (!segment->offset)
		node->inline_map_bytes = 0;
	for (size_t first = 0; first < segment->count; first += PART_MAX_SLICES) {
		struct writer out = WRITER_OVER(bytes);

		extents_encode(space_geometry(space), segment, first,
			       MIN(segment->count - first, PART_MAX_SLICES), &out);
		if (!segment->offset && segment->count <= PART_MAX_SLICES &&
		    out.length <= INLINE_MAP_MAX_BYTES) {
			memcpy(node->inline_map, bytes, out.length);
			node->inline_map_bytes = out.length;
			break;
		}
		node->flags |= NODE_HAS_EXTENTS;
		txn_insert(
			txn,
			extent_key(node->ino, segment->offset, (unsigned)(first / PART_MAX_SLICES)),
			&out);
	}
	return 0;
}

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

/* A change to one node's map. It gathers neighbouring units, to free them in one go. */
struct edit {
	struct space *space;
	struct txn *txn;
	struct node *node;
	struct range freed;
	struct segment segment;
};

static void edit_init(struct edit *edit, struct space *space, struct txn *txn, struct node *node)
{
	edit->space = space;
	edit->txn = txn;
	edit->node = node;
	edit->freed = (struct range){ 0 };
}

static int edit_finish(struct edit *edit)
{
	return space_free_contents(edit->space, edit->txn, edit->freed);
}

static int free_unit(struct edit *edit, struct range disk)
{
	struct node *node = edit->node;
	int err = 0;

	node->allocated_sectors =
		minus_or_zero(node->allocated_sectors,
			      range_length(disk) / space_geometry(edit->space)->sector_bytes);
	if (disk.start == edit->freed.end)
		disk.start = edit->freed.start;
	else
		err = edit_finish(edit);
	edit->freed = disk;
	return err;
}

static void insert_slice(struct segment *segment, size_t index, struct slice slice)
{
	assert(segment->count < SEGMENT_MAX_SLICES);
	memmove(segment->slices + index + 1, segment->slices + index,
		(segment->count++ - index) * sizeof slice);
	segment->slices[index] = slice;
}

static int remove_slice(struct edit *edit, size_t index)
{
	struct segment *segment = &edit->segment;
	struct unit unit = segment->slices[index].unit;
	struct range within = unit_in_file(&unit);

	memmove(segment->slices + index, segment->slices + index + 1,
		(--segment->count - index) * sizeof *segment->slices);
	for (size_t i = segment_index_after(segment, within.start);
	     i < segment->count && segment->slices[i].live.start < within.end; i++)
		if (segment->slices[i].unit.disk.start == unit.disk.start)
			return 0;
	return free_unit(edit, unit.disk);
}

static int remove_from_segment(struct edit *edit, struct range range)
{
	struct segment *segment = &edit->segment;
	size_t index = segment_index_after(segment, range.start);
	int err = 0;

	while (!err && index < segment->count && segment->slices[index].live.start < range.end) {
		struct slice *slice = &segment->slices[index];
		struct range before = { slice->live.start, range.start };
		struct range after = { range.end, slice->live.end };

		if (range_is_empty(before) && range_is_empty(after)) {
			err = remove_slice(edit, index);
			continue;
		}
		slice->live = range_is_empty(before) ? after : before;
		index++;
		if (!range_is_empty(before) && !range_is_empty(after))
			insert_slice(segment, index, (struct slice){ slice->unit, after });
	}
	return err;
}

int map_add(struct space *space, struct txn *txn, struct node *node, const struct unit *units,
	    size_t count)
{
	struct edit edit;
	struct segment *segment = &edit.segment;
	int err = 0;

	edit_init(&edit, space, txn, node);
	for (size_t i = 0; !err && i < count;) {
		err = segment_load(space, txn, node, units[i].file_offset, segment);
		for (; !err && i < count && units[i].file_offset < segment->offset + SEGMENT_BYTES;
		     i++) {
			struct range live = unit_in_file(&units[i]);

			err = remove_from_segment(&edit, live) ?:
				      space_note_written(space, txn, units[i].disk);
			if (err)
				break;
			insert_slice(segment, segment_index_after(segment, live.start),
				     (struct slice){ units[i], live });
			node->allocated_sectors +=
				range_length(live) / space_geometry(space)->sector_bytes;
		}
		if (!err)
			err = segment_store(space, txn, node, segment);
	}
	return err ? err : edit_finish(&edit);
}

struct removal removal_of(const struct space *space, uint64_t ino, struct range range)
{
	return (struct removal){ ino,
				 range,
				 { round_up(range.start, space_geometry(space)->sector_bytes),
				   range.end } };
}

bool removal_is_done(const struct removal *removal)
{
	return range_is_empty(removal->slices) && range_is_empty(removal->preallocated);
}

static bool has_budget(const struct txn *txn)
{
	return txn_change_count(txn) < REMOVAL_MAX_CHANGES;
}

static int remove_slices(struct edit *edit, struct range *left)
{
	struct segment *segment = &edit->segment;

	while (!range_is_empty(*left) && has_budget(edit->txn)) {
		int err =
			segment_load_next(edit->space, edit->txn, edit->node, left->start, segment);

		if (err == -ENOENT || (!err && segment->offset >= left->end)) {
			left->start = left->end;
			break;
		}
		if (!err)
			err = remove_from_segment(edit, *left);
		if (!err)
			err = segment_store(edit->space, edit->txn, edit->node, segment);
		if (err)
			return err;
		left->start = segment->offset + SEGMENT_BYTES;
	}
	return edit_finish(edit);
}

static int remove_preallocated(struct space *space, struct txn *txn, struct node *node,
			       struct range *left)
{
	while (!range_is_empty(*left) && has_budget(txn)) {
		struct preallocation run;
		int err = prealloc_next(space, txn, node, left->start, &run);

		if (err == -ENOENT || (!err && run.file.start >= left->end)) {
			left->start = left->end;
			break;
		}
		if (err)
			return err;

		struct range part = range_overlap(run.file, *left);

		prealloc_remove(space, txn, node, &run, part);
		err = space_free(space, txn, preallocation_on_disk(&run, part));
		if (err)
			return err;
		left->start = part.end;
	}
	return 0;
}

int map_remove(struct space *space, struct txn *txn, struct node *node,
	       const struct removal *removal, struct removal *rest)
{
	struct edit edit;

	edit_init(&edit, space, txn, node);
	*rest = *removal;

	int err = remove_slices(&edit, &rest->slices);

	return err ? err : remove_preallocated(space, txn, node, &rest->preallocated);
}

static uint64_t live_on_disk(const struct slice *slice)
{
	return slice->unit.disk.start + (slice->live.start - slice->unit.file_offset);
}

int map_next_run(struct space *space, struct txn *txn, const struct node *node, uint64_t offset,
		 struct fs_extent *run)
{
	struct segment segment;
	size_t index;

	for (uint64_t from = offset;; from = segment.offset + SEGMENT_BYTES) {
		int err = segment_load_next(space, txn, node, from, &segment);

		if (err)
			return err;
		index = segment_index_after(&segment, offset);
		if (index < segment.count)
			break;
	}
	const struct slice *slice = &segment.slices[index], *end = segment.slices + segment.count;

	*run = (struct fs_extent){ .file = slice->live, .address = live_on_disk(slice) };
	while (++slice < end && slice->live.start == run->file.end &&
	       live_on_disk(slice) == run->address + range_length(run->file))
		run->file.end = slice->live.end;
	return 0;
}
