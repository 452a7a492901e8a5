/* The disk's geometry, the totals of its space, and its pins. */
#include "space/internal.h"

/* Keeps a mount quick. Beyond it, the stored total is trusted. */
#define RECOUNT_MAX_RUNS 16384
/* Ranges that may wait in memory for the shadow. */
#define PINS_MAX 65536

int space_new(struct store *store, bool read_only, struct space_hooks hooks, struct space **space)
{
	*space = malloc(sizeof **space);
	if (!*space)
		return -ENOMEM;
	**space = (struct space){ .store = store, .hooks = hooks, .refuses_changes = read_only };
	return 0;
}

void space_destroy(struct space *space)
{
	if (!space)
		return;
	allocator_destroy(&space->allocator);
	rangeset_clear(&space->shadow_area);
	free(space);
}

void space_attach_disk(struct space *space, struct disk *disk)
{
	space->disk = disk;
}

int space_adopt_totals(struct space *space)
{
	const uint64_t *totals = store_totals(space->store);
	uint64_t sector_bytes = totals[TOTAL_SECTOR_BYTES], disk_bytes = totals[TOTAL_DISK_BYTES];

	if (!is_power_of_two(sector_bytes) || sector_bytes < SECTOR_MIN_BYTES ||
	    sector_bytes > SECTOR_MAX_BYTES || disk_bytes > FILE_MAX_BYTES ||
	    (disk_bytes && disk_bytes < 4 * DISK_END_BYTES) || (space->disk && !disk_bytes) ||
	    totals[TOTAL_NEXT_INO] <= ROOT_INO)
		return -EUCLEAN;
	space->geometry =
		(struct disk_geometry){ (uint32_t)sector_bytes, disk_usable_range(disk_bytes) };
	if (space->disk)
		disk_set_used_bytes(space->disk, disk_bytes);
	return 0;
}

const struct disk_geometry *space_geometry(const struct space *space)
{
	return &space->geometry;
}

int space_format(struct space *space, struct txn *txn)
{
	int err = space_free(space, txn, space->geometry.usable);

	rangeset_clear(&space->allocator.pinned); /* nothing can point to any of it */
	return err;
}

static int try_grow_disk(struct space *space, struct txn *txn, uint64_t disk_bytes, uint64_t *gain)
{
	struct range before = disk_usable_range(txn->totals[TOTAL_DISK_BYTES]);
	struct range added = { before.end, disk_usable_range(disk_bytes).end };

	*gain = minus_or_zero(added.end, added.start);
	if (!*gain)
		return 0;
	txn->totals[TOTAL_DISK_BYTES] = disk_bytes;
	return space_free(space, txn, added);
}

int space_grow(struct space *space, uint64_t disk_bytes, uint64_t *gain_bytes)
{
	int err = TRANSACT(space->store, try_grow_disk(space, txn, disk_bytes, gain_bytes));

	return err || !*gain_bytes ? err : space_adopt_totals(space);
}

struct space_figures space_figures(const struct space *space, uint64_t freeing_bytes)
{
	uint64_t usable = range_length(space->geometry.usable), reserve = reserve_bytes(space);
	uint64_t disk_bytes = minus_or_zero(usable, reserve),
		 stick_bytes = stick_limit_bytes(space);

	return (struct space_figures){
		.disk_bytes = disk_bytes,
		.disk_free_bytes =
			MIN(minus_or_zero(obtainable_bytes(space) + freeing_bytes, reserve),
			    disk_bytes),
		.contents_bytes =
			minus_or_zero(usable, free_bytes(space) + space->shadow_area.total),
		.stick_bytes = stick_bytes,
		.stick_free_bytes = minus_or_zero(stick_bytes, store_live_bytes(space->store)),
	};
}

int space_check_writable(const struct space *space)
{
	bool has_failed = store_failure(space->store) || (space->disk && disk_failure(space->disk));

	return space->refuses_changes || has_failed ? -EROFS : 0;
}

void space_refuse_changes(struct space *space)
{
	space->refuses_changes = true;
}

void space_count_preallocated(struct txn *txn, uint64_t added_bytes, uint64_t removed_bytes)
{
	uint64_t *total = &txn->totals[TOTAL_PREALLOCATED_BYTES];

	*total = minus_or_zero(*total, removed_bytes) + added_bytes;
}

void space_recount_preallocated(struct space *space)
{
	struct scan scan = scan_over(space->store, keys_of_space(SPACE_PREALLOCATED));
	uint64_t *total = &store_totals(space->store)[TOTAL_PREALLOCATED_BYTES], bytes = 0;
	struct preallocation run;
	int err = 0;

	for (int runs = 0; runs < RECOUNT_MAX_RUNS && !(err = scan_next(&scan)); runs++)
		if (!preallocation_decode(&space->geometry, &scan.record, &run))
			bytes += range_length(run.file);
	scan_end(&scan);
	*total = MIN(err == -ENOENT ? bytes : MAX(bytes, *total),
		     range_length(space->geometry.usable));
}

int space_pin(struct space *space, struct range range)
{
	return rangeset_add(&space->allocator.pinned, range);
}

void space_pin_all(struct space *space)
{
	space->allocator.pinned_unknown = true;
}

int space_mark_pins(struct space *space)
{
	struct allocator *allocator = &space->allocator;
	int err = rangeset_add_all(&allocator->pinned_earlier, &allocator->pinned);

	if (!err)
		rangeset_clear(&allocator->pinned);
	return err;
}

void space_unpin_marked(struct space *space)
{
	rangeset_clear(&space->allocator.pinned_earlier);
	space->allocator.pinned_unknown = false;
}

bool space_needs_unpinning(const struct space *space)
{
	return space->allocator.pinned_unknown || space->allocator.pinned.count > PINS_MAX;
}
