#include "space/leaving.h"

#include "space/internal.h"

uint64_t space_leaving_bytes(const struct space *space, unsigned number)
{
	return store_totals(space->store)[disk_total(number, DISK_LEAVING_BYTES)];
}

int space_next_leaving(struct space *space, struct txn *txn, uint64_t address, struct range *run)
{
	return run_after(space, txn, SPACE_LEAVING, address, run);
}

int space_add_leaving(struct space *space, struct txn *txn, struct range range)
{
	return runs_add(space, txn, SPACE_LEAVING, range);
}

int space_take_leaving(struct space *space, struct txn *txn, struct range range)
{
	return runs_remove(space, txn, SPACE_LEAVING, range);
}

int space_free_contents(struct space *space, struct txn *txn, struct range range)
{
	return (space->geometry.parity ? space_add_leaving : space_free)(space, txn, range);
}

bool space_could_place(const struct space *space, unsigned number, uint64_t length)
{
	return space_has_pins(space, number) &&
	       obtainable_bytes(space, number) >= length + reserve_bytes(space, number);
}

int space_place_whole(struct space *space, struct txn *txn, struct claim *claim, uint64_t goal,
		      uint64_t length, struct range *placed)
{
	struct allocator *allocator = &space->disks[claim->disk].allocator;
	int err = available_bytes(space, claim->disk) < length + reserve_bytes(space, claim->disk) ?
			  -ENOSPC :
			  space_find(space, txn, claim->disk, goal, length, placed);

	if (!err && range_length(*placed) < length)
		err = space_find(space, txn, claim->disk, 0, length, placed);
	if (!err && range_length(*placed) < length)
		err = -ENOSPC;
	if (err || (err = rangeset_add(&allocator->held, *placed)))
		return err;
	allocator->placed_bytes += length;
	err = rangeset_add(&claim->placed, *placed);
	if (err)
		allocator_settle(allocator, *placed);
	return err;
}

static int count_fenced(struct space *space, struct txn *txn, unsigned number, uint64_t fence,
			uint64_t *bytes)
{
	struct range beyond = fenced_range(&space->geometry, number, fence),
		     run = { .end = beyond.start };
	int err = range_is_empty(beyond) ? -ENOENT : 0;

	for (*bytes = 0; !err && !(err = run_after(space, txn, SPACE_FREE, run.end, &run));)
		*bytes += range_length(range_overlap(run, beyond));
	return err == -ENOENT ? 0 : err;
}

static int try_set_fence(struct space *space, struct txn *txn, uint64_t fence)
{
	int err = 0;

	txn->totals[TOTAL_FENCE] = fence;
	FOR_EACH_DISK(number, err ? 0 : space->geometry.disks) {
		const struct allocator *allocator = &space->disks[number].allocator;
		uint64_t *fenced = &txn->totals[disk_total(number, DISK_FENCED_BYTES)];

		err = count_fenced(space, txn, number, fence, fenced);
		/* By A3. */
		if (!err && *fenced && allocator->claimed_bytes &&
		    !allocator_available(
			    allocator,
			    minus_or_zero(txn->totals[disk_total(number, DISK_FREE_BYTES)],
					  *fenced)))
			err = -EAGAIN;
	}
	return err;
}

int space_set_fence(struct space *space, uint64_t fence)
{
	int err = fence == space->geometry.fence ?
			  0 :
			  TRANSACT(space->store, try_set_fence(space, txn, fence));

	if (err || fence == space->geometry.fence)
		return err;
	FOR_EACH_DISK(number, space->geometry.disks)
		unreserve_all(&space->disks[number].allocator);
	return space_adopt_totals(space);
}
