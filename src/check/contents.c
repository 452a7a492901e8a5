/* Checks each node's counts, size and flags against its names, entries, xattrs and extents. */
#include "check/internal.h"

/* What one file's records add up to. */
struct holdings {
	uint64_t bytes, end;
	struct rangeset mapped; /* in the file; kept only if it may have preallocations */
};

static bool is_on_parity_disk(const struct volume_parts *volume, struct range addresses)
{
	return space_geometry(volume->space)->parity & disk_bit(address_disk(addresses.start));
}

static int try_move_unit(const struct volume_parts *volume, struct txn *txn, struct key key,
			 const struct unit *unit, struct range place)
{
	struct segment segment;
	struct node node;
	int err = repair_load_node(txn, key, &node);

	if (!err)
		err = segment_load(volume->space, txn, &node, unit->file_offset, &segment);
	if (err)
		return err;
	segment_move_unit(&segment, *unit, place);
	err = segment_store(volume->space, txn, &node, &segment) ?:
		      history_move_unit(volume->history, txn, node.ino, unit, place);
	if (err)
		return err;
	node_put(txn, &node);
	return space_take(volume->space, txn, place) ?:
						       parity_note(volume->parity, txn, QUEUE_BULK,
								   &(struct unit){ .disk = place, .checksum = unit->checksum }, 1);
}

static int try_find_on(const struct volume_parts *volume, struct txn *txn, unsigned number,
		       uint64_t length, struct range *place)
{
	int err = space_find(volume->space, txn, number, address_of(number, 0), length, place);

	return !err && range_length(*place) < length ? -ENOSPC : err;
}

/* On the unit's own disk if that has room, so that its file still lies on one. */
static int try_find_place(const struct volume_parts *volume, struct txn *txn,
			  const struct unit *unit, struct range *place)
{
	uint64_t length = range_length(unit->disk);
	int err = is_on_parity_disk(volume, unit->disk) ?
			  -ENOSPC :
			  try_find_on(volume, txn, address_disk(unit->disk.start), length, place);

	FOR_EACH_DISK(number, err == -ENOSPC ? pool_writable_data_disks(volume->pool) : 0)
		err = try_find_on(volume, txn, number, length, place);
	return err;
}

static struct scheduler *scheduler_for(const struct check *check, struct range addresses)
{
	return disk_scheduler(pool_disk_at(check->volume.pool, addresses.start));
}

static bool found_shared(struct check *check, const struct node *node, const struct unit *unit)
{
	return found(check, PROBLEM_SHARED_SPACE, node->ino, "bytes %" PRIu64 " to %" PRIu64,
		     unit->file_offset, unit_in_file(unit).end - 1);
}

/*
 * The copy keeps its checksum, so there is no need to know the rightful owner: each file reads as
 * it did before. A unit that cannot be read, as on a missing disk, or finds no place, stays a
 * problem.
 */
static int copy_unit(struct check *check, const struct node *node, const struct unit *unit)
{
	const struct volume_parts *volume = &check->volume;
	struct range place;
	int err = TRANSACT(volume->store, try_find_place(volume, txn, unit, &place));

	if (err)
		return err == -ENOSPC ? 0 : err;

	void *data = io_alloc(range_length(place));

	if (!data)
		return -ENOMEM;
	if (!scheduler_read(scheduler_for(check, unit->disk), LANE_READ,
			    (struct transfer){ unit->disk, data })) {
		found_shared(check, node, unit);
		err = scheduler_write(scheduler_for(check, place), LANE_WRITE,
				      &(struct transfer){ place, data }, 1);
		if (!err)
			err = REPAIR(check, try_move_unit(volume, txn, node->key, unit, place));
	}
	free(data);
	return err;
}

static int count_unit(struct check *check, const struct node *node, const struct unit *unit)
{
	if (rangeset_overlaps(&check->used, unit->disk) ||
	    is_on_parity_disk(&check->volume, unit->disk)) {
		check->shared_units++;
		if (check->may_copy)
			return copy_unit(check, node, unit);
		if (!is_repairing(check))
			found_shared(check, node, unit);
	}
	return rangeset_add(&check->used, unit->disk);
}

static int count_segment(struct check *check, const struct node *node,
			 const struct segment *segment, void *context)
{
	struct holdings *holdings = context;
	int err = 0;

	for (size_t i = 0; !err && i < segment->count; i++) {
		const struct slice *slice = &segment->slices[i];

		holdings->end = slice->live.end;
		if (node->flags & NODE_HAS_PREALLOCATED)
			err = rangeset_add(&holdings->mapped, slice->live);
		if (err || range_is_empty(unit_live_span(segment, i)))
			continue;
		holdings->bytes += range_length(slice->unit.disk);
		err = count_unit(check, node, &slice->unit);
	}
	return err;
}

static bool is_taken(const struct check *check, struct range addresses)
{
	return rangeset_overlaps(&check->used, addresses) ||
	       rangeset_overlaps(&check->covered, addresses) ||
	       is_on_parity_disk(&check->volume, addresses);
}

/* It reads as zeros, so dropping it loses nothing. */
static int count_preallocation(struct check *check, const struct record *record, void *context)
{
	struct holdings *holdings = context;
	struct preallocation run;

	if (preallocation_decode(space_geometry(check->volume.space), record, &run) ||
	    rangeset_overlaps(&holdings->mapped, run.file) ||
	    is_taken(check, preallocation_on_disk(&run, run.file)))
		return reject_record(check, PROBLEM_PREALLOCATION, key_id(record->key),
				     record->key);
	holdings->bytes += range_length(run.file);

	int err = rangeset_add(&holdings->mapped, run.file);

	return err ? err : rangeset_add(&check->used, preallocation_on_disk(&run, run.file));
}

static int count_space(struct check *check, const struct node *node, struct holdings *holdings)
{
	int err = walk_segments(check, node, count_segment, holdings);

	if (!err && node->flags & NODE_HAS_PREALLOCATED)
		err = walk_records(check, keys_from(SPACE_PREALLOCATED, node->ino, 0),
				   count_preallocation, holdings);
	rangeset_clear(&holdings->mapped);
	return err;
}

static uint64_t true_link_count(const struct check *check, const struct node *node)
{
	if (key_space(node->key) == SPACE_UNFINISHED)
		return 0;
	if (S_ISDIR(node->mode))
		return 2 + census_entries(check, node->ino).subdirectories;
	if (key_space(node->key) == SPACE_ENTRY)
		return 1;

	struct mention *holder = census_node(check, node->ino);
	uint64_t links = 0;

	for (const struct mention *each = holder,
				  *end = holder ? census_group_end(check, holder) : NULL;
	     each != end; each++)
		links += each->kind == MENTION_LINK && !each->is_void;
	return links;
}

static bool differs(struct check *check, enum problem_kind kind, const struct node *node,
		    uint64_t stated, uint64_t expected)
{
	return stated != expected &&
	       found(check, kind, node->ino, "%" PRIu64 " instead of %" PRIu64, stated, expected);
}

static int judge_trimming(struct check *check, struct node *node)
{
	struct record record;

	if (!(node->flags & NODE_TRIMMING))
		return 0;

	int err = TRANSACT(
		check->volume.store,
		txn_get(txn, key_of(SPACE_UNFINISHED, node->ino, UNFINISHED_TRIM), &record));

	if (err != -ENOENT)
		return err;
	found(check, PROBLEM_NODE_FLAGS, node->ino, "no truncation is under way");
	node->flags &= ~(uint32_t)NODE_TRIMMING;
	return 0;
}

static int judge_node(struct check *check, struct node *node, void *context)
{
	uint32_t sector = space_geometry(check->volume.space)->sector_bytes, flags = node->flags;
	struct holdings holdings = { 0 };
	int err = judge_trimming(check, node);

	(void)context;
	if (!err)
		err = check_xattrs(check, node);
	if (!err && S_ISREG(node->mode))
		err = count_space(check, node, &holdings);
	if (err)
		return err;

	uint32_t links = (uint32_t)MIN(true_link_count(check, node), LINK_MAX_COUNT);
	uint64_t size = node->size;
	bool needs_repair = is_repairing(check) && node->flags != flags;

	if (S_ISDIR(node->mode))
		size = census_entries(check, node->ino).entries;
	else if (holdings.end > round_up(size, sector) && !(node->flags & NODE_TRIMMING))
		size = holdings.end;
	needs_repair |=
		differs(check, S_ISDIR(node->mode) ? PROBLEM_DIRECTORY_SIZE : PROBLEM_PAST_END,
			node, node->size, size);
	needs_repair |= differs(check, PROBLEM_LINK_COUNT, node, node->nlink, links);
	needs_repair |= differs(check, PROBLEM_SECTOR_COUNT, node, node->allocated_sectors,
				holdings.bytes / sector);
	node->size = size;
	node->nlink = links;
	node->allocated_sectors = holdings.bytes / sector;
	return needs_repair ? REPAIR(check, repair_node(txn, node)) : 0;
}

int check_contents(struct check *check)
{
	rangeset_clear(&check->used);
	check->shared_units = 0;

	int err = walk_nodes(check, "Checking files", judge_node, NULL);

	check->report->used_bytes = check->used.total;
	return err ? err : verify_total(check, TOTAL_NODES, "nodes", check->report->nodes);
}
