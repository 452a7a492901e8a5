/* When the shadow catches up: soon if the disk is awake anyway, otherwise after a long delay. */
#include "shadow/internal.h"

/* The lag allowed while the disk is in use. Of the 30 s promised, it leaves 10 for writing. */
#define AWAKE_LAG (20 * SECOND)
#define AWAKE_POLL (2 * SECOND)
#define RETRY_DELAY (10 * SECOND)
#define MERGE_DELAY (100 * MILLISECOND)
/* Of new blocks, which wait in memory for their copy. */
#define IMAGES_MAX_BYTES (64 * MiB)

bool shadow_is_behind(const struct shadow *shadow)
{
	return shadow->ends_damaged || shadow->copies_damaged ||
	       shadow->root.version != store_state(shadow->store)->version;
}

static nanos now_of(const struct shadow *shadow)
{
	return runtime_now(disk_runtime(shadow->disk));
}

static nanos disk_touched_at(const struct shadow *shadow)
{
	return scheduler_counters(disk_scheduler(shadow->disk))->touched_at;
}

static struct write_activity write_activity(const struct shadow *shadow)
{
	return shadow->rounds.schedule.write_activity(shadow->rounds.schedule.context);
}

static int catch_up(struct shadow *shadow)
{
	int err = space_mark_pins(shadow->space);

	if (!err)
		err = shadow_write(shadow);
	if (!err)
		space_unpin_marked(shadow->space);
	return err;
}

static void log_failure(const struct shadow *shadow, int err)
{
	log_line(LOG_ERR, "%s: the shadow could not catch up: %s", shadow->device->name,
		 strerror(-err));
}

static bool cannot_wait(const struct shadow *shadow)
{
	/* Once the stick has failed, it waits only for the contents that are still on their way. */
	if (store_failure(shadow->store))
		return !write_activity(shadow).is_pending;
	return space_needs_unpinning(shadow->space) || shadow->ends_damaged ||
	       shadow->copies_damaged ||
	       store_figures(shadow->store).image_bytes >
		       MIN(IMAGES_MAX_BYTES, shadow->rounds.schedule.cache_bytes / 2);
}

static nanos when_due(struct shadow *shadow, nanos now)
{
	struct catching_up *rounds = &shadow->rounds;

	if (rounds->wanted > rounds->begun)
		return AT_ONCE;
	if (!shadow_is_behind(shadow) || disk_failure(shadow->disk)) {
		rounds->behind_since = 0;
		return NEVER;
	}
	if (!rounds->behind_since)
		rounds->behind_since = now;
	if (cannot_wait(shadow))
		return rounds->retry_at;

	nanos due = rounds->behind_since + rounds->schedule.delay;

	/* The shadow's own writes must not be what keeps the disk awake. */
	if (scheduler_is_awake(disk_scheduler(shadow->disk)) &&
	    disk_touched_at(shadow) != rounds->own_touch)
		due = MIN(due, rounds->behind_since + AWAKE_LAG);
	return MAX(due, rounds->retry_at);
}

static nanos run_round(struct shadow *shadow, nanos now)
{
	struct catching_up *rounds = &shadow->rounds;
	struct write_activity before = write_activity(shadow);
	uint64_t round = ++rounds->begun;

	shadow_area_adjust(shadow->space, &shadow->used);

	int err = catch_up(shadow);

	/* Merging gets rid of the deletions that a checkpoint has to carry. */
	if (err == -ENOSPC && store_figures(shadow->store).unmerged_count &&
	    !store_failure(shadow->store)) {
		store_request_merge(shadow->store);
		rounds->wanted = round + 1;
		return now_of(shadow) + MERGE_DELAY;
	}
	if (err && err != rounds->result)
		log_failure(shadow, err);
	if (!err)
		rounds->behind_since = shadow_is_behind(shadow) ? now : 0;
	rounds->retry_at = err ? now_of(shadow) + RETRY_DELAY : 0;

	/*
	 * If file contents were written during the round, the disk is awake for them too, even if
	 * the shadow wrote last.
	 */
	bool was_alone =
		!before.is_pending && write_activity(shadow).batches_begun == before.batches_begun;

	rounds->own_touch = was_alone ? disk_touched_at(shadow) : 0;
	rounds->finished = round;
	rounds->result = err;
	event_signal(&rounds->round_done);
	return AT_ONCE;
}

static nanos shadow_step(void *context)
{
	struct shadow *shadow = context;
	nanos now = now_of(shadow), due = when_due(shadow, now);

	if (due <= now)
		return run_round(shadow, now);
	return due != NEVER && scheduler_is_awake(disk_scheduler(shadow->disk)) ?
		       MIN(due, now + AWAKE_POLL) :
		       due;
}

int shadow_start(struct shadow *shadow, const struct shadow_schedule *schedule)
{
	shadow->rounds.schedule = *schedule;
	scheduler_wake_on_activity(disk_scheduler(shadow->disk), &shadow->rounds.task);
	return task_start(&shadow->rounds.task, disk_runtime(shadow->disk), "metafs-shadow",
			  shadow_step, shadow);
}

void shadow_stop(struct shadow *shadow)
{
	task_stop(&shadow->rounds.task);
}

void shadow_wake(struct shadow *shadow)
{
	task_wake(&shadow->rounds.task);
}

int shadow_sync(struct shadow *shadow)
{
	struct catching_up *rounds = &shadow->rounds;
	uint64_t round = rounds->begun + 1;

	if (!rounds->task.runtime)
		return catch_up(shadow);
	rounds->wanted = round;
	shadow_wake(shadow);
	while (rounds->finished < round)
		runtime_wait(disk_runtime(shadow->disk), &rounds->round_done);
	return rounds->result;
}

int shadow_move_far_end(struct shadow *shadow)
{
	shadow->ends_damaged = true;
	return shadow_sync(shadow);
}

int shadow_finish(struct shadow *shadow)
{
	shadow_stop(shadow);
	if (shadow_is_behind(shadow)) {
		shadow_area_adjust(shadow->space, &shadow->used);
		if (shadow_area_is_too_small(shadow->space))
			store_compact(shadow->store);
	}
	int err = store_finish(shadow->store);

	if (!shadow_is_behind(shadow))
		return err;

	int shadow_err = catch_up(shadow);

	if (shadow_err)
		log_failure(shadow, shadow_err);
	return err ? err : shadow_err ? shadow_err : store_failure(shadow->store);
}

struct shadow_health shadow_health(const struct shadow *shadow)
{
	return (struct shadow_health){ shadow->rounds.behind_since,
				       shadow->rounds.result || shadow->cannot_heal };
}
