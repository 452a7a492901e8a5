/* Running out of space: who may still have some, how it is won back, and how much there is. */
#include "fs/file.h"

#define RESERVE_MIN_BYTES (1 * MiB)
#define RESERVE_MAX_BYTES (64 * MiB)
/* More than a transaction usually adds. The last sixteenth of the room takes the exceptions. */
#define TRANSACTION_BYTES (4 * KiB)
#define ALTER_MARGIN_BYTES (96 * KiB)
/* If the shadow has not given back its surplus after catching up this often, it never will. */
#define SURPLUS_MAX_ROUNDS 4

static uint64_t free_bytes(const struct fs *fs)
{
	return fs->store.state.totals[TOTAL_FREE_BYTES];
}

uint64_t room_reserve_bytes(const struct fs *fs)
{
	return CLAMP(range_length(fs->geometry.payload) / 256, RESERVE_MIN_BYTES,
		     RESERVE_MAX_BYTES);
}

bool room_is_ample(const struct fs *fs, uint64_t bytes)
{
	return allocator_available(&fs->allocator, free_bytes(fs)) >=
	       bytes + room_reserve_bytes(fs);
}

/* What would be available once the shadow has caught up. */
static uint64_t obtainable_bytes(const struct fs *fs)
{
	return minus_or_zero(free_bytes(fs) + keeper_surplus_bytes(fs),
			     fs->allocator.claimed_bytes + fs->allocator.placed_bytes);
}

/* Waits until `bytes` are available, as long as anything that is under way could free them. */
static int win_back(struct fs *fs, uint64_t bytes, bool patient)
{
	unsigned idle_rounds = 0;
	bool drained = false;
	int err = 0;

	while (!err && allocator_available(&fs->allocator, free_bytes(fs)) < bytes) {
		uint64_t stuck = idle_rounds < SURPLUS_MAX_ROUNDS ? 0 : keeper_surplus_bytes(fs);
		uint64_t shadow_bytes = fs->shadow.room.total;

		if (fs->reaper.busy || fs->reaper.again) {
			reaper_await(fs);
		} else if (minus_or_zero(obtainable_bytes(fs), stuck) >= bytes) {
			err = keeper_catch_up(fs);
			idle_rounds += fs->shadow.room.total >= shadow_bytes;
		} else if ((patient || !drained) && !writeback_is_empty(fs)) {
			/* Overwrites give back what they replace when they land. */
			err = writeback_drain_all(fs);
			drained = true;
		} else {
			err = -ENOSPC;
		}
		if (!err)
			err = volume_writable(fs);
	}
	return err;
}

int room_claim(struct fs *fs, uint64_t bytes, bool overwrites)
{
	int err = bytes ? win_back(fs, bytes + (overwrites ? 0 : room_reserve_bytes(fs)),
				   overwrites) :
			  0;

	if (!err)
		fs->allocator.claimed_bytes += bytes;
	return err;
}

static uint64_t adding_limit(const struct fs *fs)
{
	return store_capacity_bytes(&fs->store) / 16 * 15;
}

static bool shadow_is_short(const struct fs *fs)
{
	return store_used_bytes(&fs->store) + TRANSACTION_BYTES >
	       shadow_store_limit(&fs->shadow, &fs->store);
}

/* Returns how far the store may grow for all that the shadow cares. */
static int widen_shadow(struct fs *fs, enum change_kind kind, uint64_t *limit)
{
	int err = shadow_is_short(fs) ? keeper_grow_room(fs, room_reserve_bytes(fs)) : 0;

	/* Only new files are worth waking the disk for. */
	if (!err && shadow_is_short(fs) && kind == CHANGE_ADDS &&
	    !(err = win_back(fs, room_reserve_bytes(fs) + WINDOW_BYTES, false)))
		err = keeper_grow_room(fs, room_reserve_bytes(fs));
	*limit = MIN(*limit, shadow_store_limit(&fs->shadow, &fs->store) +
				     (kind == CHANGE_ALTERS ? ALTER_MARGIN_BYTES : 0));
	return err == -ENOSPC ? 0 : err;
}

int room_admit_stream(struct fs *fs, enum change_kind kind)
{
	int err = volume_writable(fs);

	if (!err && kind != CHANGE_REMOVES) {
		uint64_t limit =
			kind == CHANGE_ADDS ? adding_limit(fs) : store_capacity_bytes(&fs->store);

		if (fs->devices.disk)
			err = widen_shadow(fs, kind, &limit);
		if (!err && store_used_bytes(&fs->store) + TRANSACTION_BYTES > limit) {
			reaper_await(fs);
			err = store_make_room(&fs->store, TRANSACTION_BYTES, limit);
		}
	}
	return volume_writable(fs) ? -EROFS : err;
}

int room_admit(struct fs *fs, enum change_kind kind)
{
	/* It fails only if the store has, and then the volume is not writable. */
	if (!volume_writable(fs))
		store_throttle(&fs->store);
	return room_admit_stream(fs, kind);
}

int fs_statfs(struct fs *fs, struct statvfs *room)
{
	fs_lock(fs);
	reaper_await(fs);

	const uint64_t *totals = fs->store.state.totals;
	uint64_t sector = fs->geometry.sector_bytes;
	uint64_t stick_free = minus_or_zero(adding_limit(fs), store_used_bytes(&fs->store));
	uint64_t total = adding_limit(fs), unused = stick_free;

	if (totals[TOTAL_DISK_BYTES]) {
		total = minus_or_zero(range_length(fs->geometry.payload), room_reserve_bytes(fs));
		unused = MIN(minus_or_zero(obtainable_bytes(fs), room_reserve_bytes(fs)), total);
	}
	*room = (struct statvfs){
		.f_bsize = sector,
		.f_frsize = sector,
		.f_blocks = total / sector,
		.f_bfree = unused / sector,
		.f_bavail = unused / sector,
		.f_files = totals[TOTAL_NODES] + stick_free / BYTES_PER_FILE,
		.f_ffree = stick_free / BYTES_PER_FILE,
		.f_favail = stick_free / BYTES_PER_FILE,
		.f_flag = volume_writable(fs) ? ST_RDONLY : 0,
		.f_namemax = NAME_MAX_BYTES,
	};
	return fs_unlock(fs, ROOT_INO, 0);
}

static int try_grow_disk(struct fs *fs, struct txn *txn, uint64_t disk_bytes, uint64_t *gain)
{
	struct range before = disk_payload_range(txn->totals[TOTAL_DISK_BYTES]);
	struct range added = { before.end, disk_payload_range(disk_bytes).end };

	*gain = minus_or_zero(added.end, added.start);
	if (!*gain)
		return 0;
	txn->totals[TOTAL_DISK_BYTES] = disk_bytes;
	return freespace_give(fs, txn, added);
}

/* The old far end becomes free space, which stays pinned until the shadow has written the new one.
 */
static int grow_disk(struct fs *fs, uint64_t *gain)
{
	struct device *disk = fs->devices.disk;
	uint64_t bytes;
	int err = disk->ops->measure(disk, &bytes);

	if (!err)
		err = TRANSACT(&fs->store,
			       try_grow_disk(fs, txn, MIN(bytes, FILE_MAX_BYTES), gain));
	if (err || !*gain)
		return err;
	fs->shadow.ends_damaged = true;
	err = volume_adopt_totals(fs);
	return err ? err : keeper_catch_up(fs);
}

int fs_grow(struct fs *fs, uint64_t *stick_gain_bytes, uint64_t *disk_gain_bytes)
{
	struct flash *stick = &fs->store.stick;
	uint64_t bytes;

	*stick_gain_bytes = *disk_gain_bytes = 0;
	fs_lock(fs);

	uint32_t blocks_before = stick->block_count;
	int err = room_admit(fs, CHANGE_REMOVES);

	if (!err)
		err = stick->device->ops->measure(stick->device, &bytes);
	if (!err)
		err = store_grow(&fs->store, bytes);
	*stick_gain_bytes =
		(uint64_t)(stick->block_count - blocks_before) * stick->superblock.block_bytes;
	if (!err && fs->devices.disk)
		err = grow_disk(fs, disk_gain_bytes);
	return fs_unlock(fs, ROOT_INO, err ? err : store_sync(&fs->store));
}
