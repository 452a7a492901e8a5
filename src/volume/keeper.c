/* Keeping the shadow: the room that it has on the disk, and when it catches up. */
#include "volume/file.h"

/* While payload moves anyway. It leaves time for the catching up itself. */
#define AWAKE_LAG (20 * SECOND)
#define AWAKE_POLL (2 * SECOND)
#define RETRY_DELAY (10 * SECOND)
#define MERGE_DELAY (100 * MILLISECOND)
/* Memory that waits for the shadow: new blocks, and ranges of freed space. */
#define IMAGES_MAX_BYTES (64 * MiB)
#define PINS_MAX 65536
#define ROOM_STEP_BYTES (256 * KiB)

int keeper_load_room(struct fs *fs)
{
	struct scan scan = scan_over(fs->store, keys_from(SPACE_SHADOW_ROOM, 0, 0));
	struct range run;
	int err;

	rangeset_clear(&fs->shadow.room);
	while (!(err = scan_next(&scan))) {
		err = run_decode(&fs->geometry, &scan.record, &run);
		if (!err)
			err = rangeset_add(&fs->shadow.room, run);
		if (err && (err != -EUCLEAN || !fs->options.accept_loss))
			break;
	}
	scan_end(&scan);
	return err == -ENOENT ? 0 : err;
}

/* A quarter more than is needed, so that the room grows in few, long runs. */
static uint64_t comfortable_room(const struct fs *fs, uint64_t more_bytes)
{
	return round_up(
		shadow_room_needed(fs->store, room_promised_bytes(fs) + more_bytes) / 4 * 5 + 1,
		ROOM_STEP_BYTES);
}

/* What is missing is judged in the attempt, since others may be growing the room too. */
static int try_grow_room(struct fs *fs, struct txn *txn, uint64_t goal, uint64_t keep_bytes,
			 struct range *taken)
{
	uint64_t available = allocator_available(&fs->allocator, txn->totals[TOTAL_FREE_BYTES]);
	uint64_t length = MIN(minus_or_zero(goal, fs->shadow.room.total),
			      minus_or_zero(available, keep_bytes));

	length = round_down(length, fs->geometry.sector_bytes);
	if (!length)
		return -ENOENT;

	int err = freespace_allocate(fs, txn, 0, length, taken);

	if (!err)
		run_insert(&fs->geometry, txn, SPACE_SHADOW_ROOM, *taken);
	return err;
}

int keeper_grow_room(struct fs *fs, uint64_t more_bytes, uint64_t keep_bytes)
{
	uint64_t goal = comfortable_room(fs, more_bytes);
	struct range taken;
	int err = 0;

	while (!err && fs->shadow.room.total < goal &&
	       !(err = TRANSACT(fs->store, try_grow_room(fs, txn, goal, keep_bytes, &taken))))
		err = rangeset_add(&fs->shadow.room, taken);
	return err == -ENOENT ? 0 : err;
}

uint64_t keeper_surplus_bytes(const struct fs *fs)
{
	uint64_t comfortable = comfortable_room(fs, 0);

	return fs->shadow.room.total > comfortable + comfortable / 4 ?
		       fs->shadow.room.total - comfortable :
		       0;
}

/* Gives back the end of the first run in `*keys` that has an unused one. */
static int try_shrink_room(struct fs *fs, struct txn *txn, struct key_range *keys,
			   struct range *released)
{
	uint32_t sector = fs->geometry.sector_bytes;
	uint64_t keep =
		MAX(comfortable_room(fs, 0), fs->shadow.used.total + comfortable_room(fs, 0) / 2);
	uint64_t surplus = round_down(minus_or_zero(fs->shadow.room.total, keep), sector);
	struct record record;
	struct range run, used = { 0 };
	int err = surplus ? txn_next(txn, keys, &record) : -ENOENT;

	if (!err)
		err = run_decode(&fs->geometry, &record, &run);
	if (err)
		return err;
	*released = (struct range){ run.end - MIN(surplus, range_length(run)), run.end };
	while (rangeset_next(&fs->shadow.used, released->start, &used) && used.start < run.end)
		released->start = round_up(used.end, sector);
	if (range_is_empty(*released))
		return 0;
	txn_delete(txn, record.key);
	if (run.start < released->start)
		run_insert(&fs->geometry, txn, SPACE_SHADOW_ROOM,
			   (struct range){ run.start, released->start });
	err = freespace_give(fs, txn, *released);
	if (err == TXN_MISS)
		keys->first = record.key;
	/* Leaving the room early is safe, and cannot fail afterwards. */
	return err ? err : rangeset_remove(&fs->shadow.room, *released);
}

static void adjust_room(struct fs *fs)
{
	struct key_range keys = keys_from(SPACE_SHADOW_ROOM, 0, 0);
	struct range released;

	if (volume_writable(fs))
		return;
	if (fs->shadow.room.total < shadow_room_needed(fs->store, 0))
		keeper_grow_room(fs, 0, room_reserve_bytes(fs) / 2);
	else if (keeper_surplus_bytes(fs))
		while (!TRANSACT(fs->store, try_shrink_room(fs, txn, &keys, &released)))
			;
}

static int catch_up(struct fs *fs)
{
	int err = allocator_mark(&fs->allocator);

	if (!err)
		err = shadow_catch_up(&fs->shadow, fs->store);
	if (!err)
		allocator_unpin(&fs->allocator);
	return err;
}

static bool cannot_wait(const struct fs *fs)
{
	/* After a failure it waits only for the payload that is still on its way. */
	if (store_failure(fs->store))
		return fs->payload_failure || writeback_is_empty(fs);
	return fs->allocator.pinned_unknown || fs->shadow.ends_damaged ||
	       fs->shadow.copies_damaged || fs->allocator.pinned.count > PINS_MAX ||
	       store_figures(fs->store).image_bytes >
		       MIN(IMAGES_MAX_BYTES, fs->options.cache_bytes / 2);
}

static nanos when_due(struct fs *fs, nanos now)
{
	if (fs->keeper.wanted > fs->keeper.begun)
		return AT_ONCE;
	if (!shadow_is_behind(&fs->shadow, fs->store) || disk_failure(fs->disk)) {
		fs->keeper.behind_since = 0;
		return NEVER;
	}
	if (!fs->keeper.behind_since)
		fs->keeper.behind_since = now;
	if (cannot_wait(fs))
		return fs->keeper.retry_at;

	nanos due = fs->keeper.behind_since + fs->options.shadow_delay;

	/* The shadow's own writes must not be what keeps the disk awake. */
	if (scheduler_is_awake(disk_scheduler(fs->disk)) &&
	    scheduler_counters(disk_scheduler(fs->disk))->touched_at != fs->keeper.own_touch)
		due = MIN(due, fs->keeper.behind_since + AWAKE_LAG);
	return MAX(due, fs->keeper.retry_at);
}

static nanos keeper_step(void *context)
{
	struct fs *fs = context;
	nanos now = runtime_now(fs->runtime), due = when_due(fs, now);

	if (due > now)
		return due != NEVER && scheduler_is_awake(disk_scheduler(fs->disk)) ?
			       MIN(due, now + AWAKE_POLL) :
			       due;

	uint64_t round = ++fs->keeper.begun, batches = fs->writeback.batches_begun;
	bool had_payload = !writeback_is_empty(fs);

	adjust_room(fs);

	int err = catch_up(fs);

	/* Merging gets rid of the deletions that a checkpoint has to carry. */
	if (err == -ENOSPC && store_figures(fs->store).unmerged_count &&
	    !store_failure(fs->store)) {
		store_request_merge(fs->store);
		fs->keeper.wanted = round + 1;
		return runtime_now(fs->runtime) + MERGE_DELAY;
	}
	if (err && err != fs->keeper.result)
		log_line(LOG_ERR, "%s: the shadow could not catch up: %s", fs->devices.disk->name,
			 strerror(-err));
	if (!err)
		fs->keeper.behind_since = shadow_is_behind(&fs->shadow, fs->store) ? now : 0;
	fs->keeper.retry_at = err ? runtime_now(fs->runtime) + RETRY_DELAY : 0;
	/* Payload that landed during the round is due like any other, whoever wrote last. */
	had_payload |= fs->writeback.batches_begun != batches;
	fs->keeper.own_touch =
		had_payload ? 0 : scheduler_counters(disk_scheduler(fs->disk))->touched_at;
	fs->keeper.finished = round;
	fs->keeper.result = err;
	event_signal(&fs->progress);
	return AT_ONCE;
}

int keeper_start(struct fs *fs)
{
	scheduler_wake_on_activity(disk_scheduler(fs->disk), &fs->keeper.task);
	return task_start(&fs->keeper.task, fs->runtime, "metafs-shadow", keeper_step, fs);
}

int keeper_catch_up(struct fs *fs)
{
	uint64_t round = fs->keeper.begun + 1;

	if (!fs->devices.disk || fs->options.read_only)
		return 0;
	if (!fs->keeper.task.runtime)
		return catch_up(fs);
	fs->keeper.wanted = round;
	task_wake(&fs->keeper.task);
	while (fs->keeper.finished < round)
		runtime_wait(fs->runtime, &fs->progress);
	return fs->keeper.result;
}

int keeper_scrub(struct fs *fs, struct dirblock *block)
{
	/* Without a stick, reading the records has been reading the shadow. */
	if (!fs->devices.disk || !store_stick(fs->store)->device)
		return 0;

	int err = shadow_scrub(&fs->shadow, fs->store, block);

	if (err != -EUCLEAN)
		return err;
	log_line(LOG_WARNING, "%s: a part of the shadow is damaged; %s", fs->devices.disk->name,
		 volume_writable(fs) ? "a scrub of a writable mount rewrites it" :
				       "rewriting it from the stick");
	fs->keeper.cannot_mend = volume_writable(fs);
	task_wake(&fs->keeper.task);
	return 0;
}

int keeper_finish(struct fs *fs)
{
	task_stop(&fs->keeper.task);
	if (fs->devices.disk && shadow_is_behind(&fs->shadow, fs->store)) {
		adjust_room(fs);
		if (fs->shadow.room.total < shadow_room_needed(fs->store, 0))
			store_compact(fs->store);
	}
	int err = store_finish(fs->store);

	if (!fs->devices.disk || !shadow_is_behind(&fs->shadow, fs->store))
		return err;

	int shadow_err = catch_up(fs);

	if (shadow_err)
		log_line(LOG_ERR, "%s: the shadow could not catch up: %s", fs->devices.disk->name,
			 strerror(-shadow_err));
	return err ? err : shadow_err ? shadow_err : store_failure(fs->store);
}
