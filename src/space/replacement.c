/* What is left to copy of a disk that is being replaced. */
#include "space/internal.h"

/* Beyond this, all after the first range is copied again. */
#define UNCOPIED_MAX_RANGES 65536

static unsigned replaced_disk(const struct space *space)
{
	return (unsigned)store_totals(space->store)[TOTAL_REPLACED_DISK];
}

static int add_all_from(struct space *space, uint64_t offset)
{
	unsigned number = replaced_disk(space);
	uint64_t end = disk_max_bytes(number) - 1; /* it may grow meanwhile */

	return rangeset_add(&space->uncopied,
			    (struct range){ address_of(number, MIN(offset, end - 1)),
					    address_of(number, end) });
}

void space_suspend_replacement(struct space *space)
{
	rangeset_clear(&space->uncopied);
	space->is_replacing = false;
}

void space_cancel_replacement(struct space *space)
{
	uint64_t *totals = store_totals(space->store);

	space_suspend_replacement(space);
	totals[TOTAL_REPLACED_DISK] = totals[TOTAL_REPLACEMENT_ID] = totals[TOTAL_REPLACED_UP_TO] =
		0;
}

int space_begin_replacement(struct space *space, unsigned number, uint64_t id)
{
	uint64_t *totals = store_totals(space->store);

	if (replaced_disk(space) != number || totals[TOTAL_REPLACEMENT_ID] != id) {
		space_cancel_replacement(space);
		totals[TOTAL_REPLACED_DISK] = number;
		totals[TOTAL_REPLACEMENT_ID] = id;
		store_touch(space->store);
	}

	int err = space->is_replacing ?
			  0 :
			  add_all_from(space, round_down(totals[TOTAL_REPLACED_UP_TO],
							 space->geometry.sector_bytes));

	space->is_replacing = !err;
	return err;
}

uint64_t space_written_version(const struct space *space, unsigned number)
{
	return space->written_versions[number];
}

int space_note_written(struct space *space, struct txn *txn, struct range range)
{
	/* The transaction under way gets the next version. */
	space->written_versions[address_disk(range.start)] = store_state(space->store)->version + 1;
	if (address_disk(range.start) != replaced_disk(space))
		return 0;

	uint64_t *up_to = &txn->totals[TOTAL_REPLACED_UP_TO];

	*up_to = MIN(*up_to, address_offset(range.start));
	if (!space->is_replacing)
		return 0;
	return space->uncopied.count < UNCOPIED_MAX_RANGES ? rangeset_add(&space->uncopied, range) :
							     add_all_from(space, *up_to);
}

/* What is passed over is not in use, and by A4 comes back if it is used. */
int space_take_uncopied(struct space *space, uint64_t bytes, struct range *range)
{
	struct range left, used;

	while (rangeset_next(&space->uncopied, 0, &left)) {
		uint64_t version = store_state(space->store)->version;
		int err = space_next_used(space, left.start, &used);

		if (err && err != -ENOENT)
			return err;
		if (store_state(space->store)->version != version)
			continue;
		*range = err ? (struct range){ 0 } : range_overlap(used, left);
		range->end = MIN(range->end, range->start + bytes);
		if (!range_is_empty(*range))
			left.end = range->end;
		err = rangeset_remove(&space->uncopied, left);
		if (err || !range_is_empty(*range))
			return err;
	}
	return -ENOENT;
}

int space_copy_again(struct space *space, const struct rangeset *ranges)
{
	return rangeset_add_all(&space->uncopied, ranges);
}

uint64_t space_note_copied(struct space *space, const struct rangeset *except)
{
	struct range first;
	uint64_t *up_to = &store_totals(space->store)[TOTAL_REPLACED_UP_TO];

	*up_to = address_offset(rangeset_next(&space->uncopied, 0, &first) ?
					first.start :
					space->geometry.usable[replaced_disk(space)].end);
	if (rangeset_next(except, 0, &first))
		*up_to = MIN(*up_to, address_offset(first.start));
	return *up_to;
}

static int try_finish(struct space *space, struct txn *txn, unsigned number, uint64_t disk_bytes)
{
	const struct allocator *allocator = &space->disks[number].allocator;
	uint64_t old_end = space->geometry.usable[number].end,
		 end = disk_usable_range(number, disk_bytes).end;
	uint64_t *totals = txn->totals;

	if (space->uncopied.count || allocator->placed_bytes)
		return -EAGAIN;

	int err = end < old_end ? cut_off(space, txn, (struct range){ end, old_end }) :
				  space_free(space, txn, (struct range){ old_end, end });

	uint64_t left = totals[disk_total(number, DISK_FREE_BYTES)];

	if (err == -ENOTEMPTY || (!err && left < allocator->claimed_bytes))
		return -ENOSPC;
	/* By A3. The pins stay: after a cut, the old disk's state may go on with this copy. */
	if (!err && end < old_end && allocator->claimed_bytes &&
	    !allocator_available(allocator, left))
		return -EAGAIN;
	totals[disk_total(number, DISK_BYTES)] = disk_bytes;
	totals[disk_total(number, DISK_ID)] = totals[TOTAL_REPLACEMENT_ID];
	return err;
}

int space_finish_replacement(struct space *space, uint64_t disk_bytes)
{
	unsigned number = replaced_disk(space);
	struct disk_space *disk = &space->disks[number];
	int err = TRANSACT(space->store, try_finish(space, txn, number, disk_bytes));

	if (err)
		return err;
	space_cancel_replacement(space);
	unreserve_all(&disk->allocator);
	/* It cannot fail, since it splits no range. */
	rangeset_remove(&disk->shadow_area,
			(struct range){ disk_usable_range(number, disk_bytes).end, UINT64_MAX });

	return space_adopt_totals(space);
}
