/* Running out of space: who may still have some, how it is won back, and how much there is. */
#include "volume/file.h"

/* Once overwrites have used the reserve up, reusing it costs a commit. So a small disk holds back
 * more than its share. */
#define RESERVE_SHARE 256
#define SMALL_DISK_RESERVE_SHARE 32
#define RESERVE_MIN_BYTES (1 * MiB)
#define RESERVE_AMPLE_BYTES (8 * MiB)
#define RESERVE_MAX_BYTES (64 * MiB)
/* More than a transaction usually adds. The headroom takes the exceptions. */
#define TRANSACTION_BYTES (4 * KiB)
#define STICK_HEADROOM_SHARE 16
/* The shadow's headroom: what it can take beyond its limit, and more as far as the disk is large.
 */
#define SHADOW_MARGIN_BYTES (96 * KiB)
#define SHADOW_HEADROOM_SHARE 512
#define SHADOW_HEADROOM_MAX_BYTES (4 * MiB)
/* Twice what the checksum of a window takes. */
#define PREALLOCATED_WINDOW_BYTES 16
/* If the shadow has not given back its surplus after catching up this often, it never will. */
#define SURPLUS_MAX_ROUNDS 4

static uint64_t free_bytes(const struct fs *fs)
{
	return store_totals(fs->store)[TOTAL_FREE_BYTES];
}

uint64_t room_reserve_bytes(const struct fs *fs)
{
	uint64_t disk = range_length(fs->geometry.payload);
	uint64_t least =
		CLAMP(disk / SMALL_DISK_RESERVE_SHARE, RESERVE_MIN_BYTES, RESERVE_AMPLE_BYTES);

	return CLAMP(disk / RESERVE_SHARE, least, RESERVE_MAX_BYTES);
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

/*
 * What the records will gain when all preallocated space, and `more_bytes`, is written. A stick
 * that is far too small for its disk must still take other files, so this stops at half of it.
 */
static uint64_t preallocation_claim(const struct fs *fs, uint64_t more_bytes)
{
	uint64_t bytes = store_totals(fs->store)[TOTAL_PREALLOCATED_BYTES] + more_bytes;

	return MIN(div_up(bytes, WINDOW_BYTES) * PREALLOCATED_WINDOW_BYTES,
		   store_capacity_bytes(fs->store) / 2);
}

static uint64_t shadow_headroom(const struct fs *fs)
{
	return MIN(range_length(fs->geometry.payload) / SHADOW_HEADROOM_SHARE,
		   SHADOW_HEADROOM_MAX_BYTES);
}

uint64_t room_promised_bytes(const struct fs *fs)
{
	return shadow_headroom(fs) + preallocation_claim(fs, 0);
}

/* No kind gets the last quarter of the headroom, which keeps merges far apart at any limit. */
static struct store_limits limits_within(const struct fs *fs, enum change_kind kind,
					 uint64_t ceiling, uint64_t headroom)
{
	static const unsigned quarters_left[] = {
		[CHANGE_ADDS] = 4, [CHANGE_ALTERS] = 3, [CHANGE_OVERWRITES] = 1
	};
	uint64_t left = headroom / 4 * quarters_left[kind] +
			(kind == CHANGE_ADDS ? preallocation_claim(fs, 0) : 0);

	return (struct store_limits){ minus_or_zero(ceiling, left), ceiling };
}

static struct store_limits stick_limits(const struct fs *fs, enum change_kind kind)
{
	uint64_t capacity = store_capacity_bytes(fs->store);
	struct store_limits limits =
		limits_within(fs, kind, capacity, capacity / STICK_HEADROOM_SHARE);

	if (store_used_bytes(fs->store) + TRANSACTION_BYTES > capacity &&
	    store_can_merge_all(fs->store))
		limits.used_bytes = UINT64_MAX;
	return limits;
}

/* A disk that an earlier release has filled lacks the headroom; then what it has is shared out. */
static struct store_limits shadow_limits(struct fs *fs, enum change_kind kind)
{
	uint64_t ceiling = shadow_store_limit(&fs->shadow, fs->store) + SHADOW_MARGIN_BYTES;
	uint64_t headroom = shadow_headroom(fs) + SHADOW_MARGIN_BYTES;

	if (fs->headroom_seen_bytes < headroom)
		fs->headroom_seen_bytes = CLAMP(minus_or_zero(ceiling, store_live_bytes(fs->store)),
						fs->headroom_seen_bytes, headroom);
	return limits_within(fs, kind, ceiling,
			     kind == CHANGE_ADDS ? headroom : fs->headroom_seen_bytes);
}

static struct store_limits limits_for(struct fs *fs, enum change_kind kind)
{
	struct store_limits stick = stick_limits(fs, kind);
	struct store_limits shadow = fs->devices.disk ? shadow_limits(fs, kind) : stick;

	return (struct store_limits){ MIN(stick.live_bytes, shadow.live_bytes),
				      MIN(stick.used_bytes, shadow.used_bytes) };
}

static bool shadow_is_short(struct fs *fs, enum change_kind kind, uint64_t bytes)
{
	return fs->devices.disk &&
	       store_used_bytes(fs->store) + bytes > shadow_limits(fs, kind).live_bytes;
}

/* From space that is available at once. */
static int widen_shadow(struct fs *fs, uint64_t bytes, uint64_t keep_bytes)
{
	int err = shadow_is_short(fs, CHANGE_ADDS, bytes) ?
			  keeper_grow_room(fs, bytes, keep_bytes) :
			  0;

	return err == -ENOSPC ? 0 : err;
}

static int widen_shadow_by_all_means(struct fs *fs, enum change_kind kind, uint64_t bytes)
{
	uint64_t reserve = room_reserve_bytes(fs);

	if (!shadow_is_short(fs, kind, bytes))
		return 0;
	if (kind == CHANGE_OVERWRITES)
		return widen_shadow(fs, bytes, reserve / 2);

	/* Only new files are worth waking the disk for. */
	int err = kind == CHANGE_ADDS ? win_back(fs, reserve + WINDOW_BYTES, false) : 0;

	return err && err != -ENOSPC ? err : widen_shadow(fs, bytes, reserve);
}

static int make_room(struct fs *fs, enum change_kind kind, uint64_t bytes)
{
	int err = widen_shadow(fs, bytes, room_reserve_bytes(fs));

	if (!err)
		err = store_make_room(fs->store, bytes, limits_for(fs, kind));
	if (err != -ENOSPC)
		return err;
	reaper_await(fs);
	err = widen_shadow_by_all_means(fs, kind, bytes);
	return err ? err : store_make_room(fs->store, bytes, limits_for(fs, kind));
}

static int admit(struct fs *fs, enum change_kind kind, uint64_t bytes)
{
	int err = volume_writable(fs) || kind == CHANGE_REMOVES ? 0 : make_room(fs, kind, bytes);

	return volume_writable(fs) ? -EROFS : err;
}

bool room_has_records_to_spare(struct fs *fs)
{
	return !widen_shadow(fs, TRANSACTION_BYTES, room_reserve_bytes(fs)) &&
	       store_used_bytes(fs->store) + TRANSACTION_BYTES <=
		       limits_for(fs, CHANGE_ADDS).live_bytes;
}

int room_admit_stream(struct fs *fs, enum change_kind kind)
{
	return admit(fs, kind, TRANSACTION_BYTES);
}

int room_admit_preallocation(struct fs *fs, uint64_t bytes)
{
	int err = room_admit(fs, CHANGE_REMOVES);
	uint64_t claim = preallocation_claim(fs, bytes) - preallocation_claim(fs, 0);

	return err ? err : admit(fs, CHANGE_ADDS, TRANSACTION_BYTES + claim);
}

int room_admit(struct fs *fs, enum change_kind kind)
{
	/* It fails only if the store has, and then the volume is not writable. */
	if (!volume_writable(fs))
		store_throttle(fs->store);
	return room_admit_stream(fs, kind);
}

int fs_statfs(struct fs *fs, struct statvfs *room)
{
	fs_lock(fs);

	struct reaper_debt debt = reaper_debt(fs);
	const uint64_t *totals = store_totals(fs->store);
	uint64_t sector = fs->geometry.sector_bytes;
	uint64_t total = minus_or_zero(stick_limits(fs, CHANGE_ADDS).live_bytes, TRANSACTION_BYTES);
	uint64_t stick_free = minus_or_zero(total, store_live_bytes(fs->store)),
		 unused = stick_free;

	if (totals[TOTAL_DISK_BYTES]) {
		total = minus_or_zero(range_length(fs->geometry.payload), room_reserve_bytes(fs));
		unused = MIN(
			minus_or_zero(obtainable_bytes(fs) + debt.bytes, room_reserve_bytes(fs)),
			total);
	}
	*room = (struct statvfs){
		.f_bsize = sector,
		.f_frsize = sector,
		.f_blocks = total / sector,
		.f_bfree = unused / sector,
		.f_bavail = unused / sector,
		.f_files = minus_or_zero(totals[TOTAL_NODES], debt.nodes) +
			   stick_free / BYTES_PER_FILE,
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
		err = TRANSACT(fs->store, try_grow_disk(fs, txn, MIN(bytes, FILE_MAX_BYTES), gain));
	if (err || !*gain)
		return err;
	fs->shadow.ends_damaged = true;
	err = volume_adopt_totals(fs);
	return err ? err : keeper_catch_up(fs);
}

int fs_grow(struct fs *fs, uint64_t *stick_gain_bytes, uint64_t *disk_gain_bytes)
{
	const struct flash *stick = store_stick(fs->store);
	uint64_t bytes;

	*stick_gain_bytes = *disk_gain_bytes = 0;
	fs_lock(fs);

	uint32_t blocks_before = stick->block_count;
	int err = room_admit(fs, CHANGE_REMOVES);

	if (!err)
		err = stick->device->ops->measure(stick->device, &bytes);
	if (!err)
		err = store_grow(fs->store, bytes);
	*stick_gain_bytes =
		(uint64_t)(stick->block_count - blocks_before) * stick->superblock.block_bytes;
	if (!err && fs->devices.disk)
		err = grow_disk(fs, disk_gain_bytes);
	return fs_unlock(fs, ROOT_INO, err ? err : store_sync(fs->store));
}
