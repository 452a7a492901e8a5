/* Promising disk space, and getting more of it when there is too little. */
#include "space/internal.h"

/*
 * The reserve is a share of the disk. Once overwrites have used it up, reusing it costs a commit,
 * so a small disk keeps a larger share.
 */
#define RESERVE_SHARE 256
#define SMALL_DISK_RESERVE_SHARE 32
#define RESERVE_MIN_BYTES (1 * MiB)
#define RESERVE_AMPLE_BYTES (8 * MiB)
#define RESERVE_MAX_BYTES (64 * MiB)
/* If the shadow has not given back its surplus after catching up this often, it never will. */
#define SURPLUS_MAX_ROUNDS 4
/* A reservation takes no more than this share of what is free. */
#define REFILL_SHARE 8

uint64_t reserve_bytes(const struct space *space)
{
	uint64_t disk = range_length(space->geometry.usable);
	uint64_t least =
		CLAMP(disk / SMALL_DISK_RESERVE_SHARE, RESERVE_MIN_BYTES, RESERVE_AMPLE_BYTES);

	return CLAMP(disk / RESERVE_SHARE, least, RESERVE_MAX_BYTES);
}

bool space_is_ample(const struct space *space, uint64_t bytes)
{
	return allocator_available(&space->allocator, free_bytes(space)) >=
	       bytes + reserve_bytes(space);
}

uint64_t obtainable_bytes(const struct space *space)
{
	return minus_or_zero(free_bytes(space) + shadow_area_surplus_bytes(space),
			     space->allocator.claimed_bytes + space->allocator.placed_bytes);
}

int reclaim(struct space *space, uint64_t bytes, bool patient)
{
	const struct space_hooks *hooks = &space->hooks;
	unsigned idle_rounds = 0;
	bool drained = false;
	int err = 0;

	while (!err && allocator_available(&space->allocator, free_bytes(space)) < bytes) {
		uint64_t stuck =
			idle_rounds < SURPLUS_MAX_ROUNDS ? 0 : shadow_area_surplus_bytes(space);
		uint64_t area_bytes = space->shadow_area.total;

		if (hooks->await_deletions(hooks->context)) {
			err = space_check_writable(space);
			continue;
		}
		if (minus_or_zero(obtainable_bytes(space), stuck) >= bytes) {
			err = hooks->sync_shadow(hooks->context);
			idle_rounds += space->shadow_area.total >= area_bytes;
		} else {
			/* Overwrites give back what they replace when they land. */
			err = patient || !drained ? hooks->drain_writes(hooks->context) : -ENOENT;
			drained = true;
			if (err == -ENOENT)
				return -ENOSPC;
		}
		if (!err)
			err = space_check_writable(space);
	}
	return err;
}

static void add_to_claim(struct space *space, struct claim *claim, uint64_t bytes)
{
	claim->disk_bytes += bytes;
	space->allocator.claimed_bytes += bytes;
}

int space_claim(struct space *space, struct claim *claim, uint64_t bytes, bool overwrites)
{
	int err = bytes ? reclaim(space, bytes + (overwrites ? 0 : reserve_bytes(space)),
				  overwrites) :
			  0;

	if (!err)
		add_to_claim(space, claim, bytes);
	return err;
}

void space_claim_records(struct space *space, struct claim *claim, uint64_t bytes)
{
	claim->record_bytes += bytes;
	store_claim(space->store, bytes);
}

void claim_transfer(struct claim *from, struct claim *to, uint64_t disk_bytes)
{
	assert(disk_bytes <= from->disk_bytes);
	from->disk_bytes -= disk_bytes;
	to->disk_bytes += disk_bytes;
}

void space_release_bytes(struct space *space, struct claim *claim, uint64_t disk_bytes)
{
	disk_bytes = MIN(disk_bytes, claim->disk_bytes);
	claim->disk_bytes -= disk_bytes;
	space->allocator.claimed_bytes -= disk_bytes;
}

void space_release(struct space *space, struct claim *claim)
{
	space_release_bytes(space, claim, claim->disk_bytes);
	store_release_claim(space->store, claim->record_bytes);
	claim->record_bytes = 0;
	rangeset_clear(&claim->placed);
}

int space_place(struct space *space, struct txn *txn, struct claim *claim,
		struct reservation *reservation, uint64_t length, uint64_t refill,
		struct range *placed)
{
	uint32_t sector = space->geometry.sector_bytes;
	struct free_search search;

	refill = round_down(MIN(refill, txn->totals[TOTAL_FREE_BYTES] / REFILL_SHARE), sector);

	int err = allocator_place(&space->allocator, free_runs_index(&search, space, txn),
				  reservation, length, refill, sector, placed);

	if (!err && (err = rangeset_add(&claim->placed, *placed)))
		allocator_settle(&space->allocator, *placed);
	if (!err)
		space_release_bytes(space, claim, range_length(*placed));
	return err;
}

void space_unreserve(struct space *space, struct reservation *reservation)
{
	allocator_unreserve(&space->allocator, reservation);
}

int space_take_placed(struct space *space, struct txn *txn, const struct claim *claim)
{
	int err = 0;

	for (struct range range = { 0 }; !err && rangeset_next(&claim->placed, range.end, &range);)
		err = space_take(space, txn, range);
	return err;
}

void space_settle(struct space *space, struct claim *claim)
{
	for (struct range range = { 0 }; rangeset_next(&claim->placed, range.end, &range);)
		allocator_settle(&space->allocator, range);
	rangeset_clear(&claim->placed);
}

void space_unplace(struct space *space, struct claim *claim)
{
	add_to_claim(space, claim, claim->placed.total);
	space_settle(space, claim);
}
