/*
 * When a shadow catches up: soon if its disk is awake anyway. Otherwise only the newest one does,
 * after a long delay, so that a sleeping pool has one disk woken rather than all. So do the parity
 * disks, since as many disks as there are of those may die with the stick.
 */
#include "shadow/internal.h"

/* The lag allowed while the disk is in use. Of the 30 s promised, it leaves 10 for writing. */
#define AWAKE_LAG (20 * SECOND)
#define AWAKE_POLL (2 * SECOND)
/* Of new blocks, which wait in memory for their copy. */
#define IMAGES_MAX_BYTES (64 * MiB)

/* What the rounds that are under way may hold together. */
#define ROUNDS_MAX_BYTES (64 * MiB)
/* A round that takes longer has a stalled disk, which must not hold up the others. */
#define ROUND_PATIENCE (10 * SECOND)

bool shadow_is_behind(const struct shadow *shadow)
{
	return shadow->ends_damaged || shadow->copies_damaged || root_is_bare(&shadow->root) ||
	       shadow->root.version != store_state(shadow->store)->version;
}

static bool is_awake(const struct shadow *shadow)
{
	return scheduler_is_awake(disk_scheduler(shadow->disk));
}

/* Whether it is among those to wake. If no data disk works, each goes on trying. */
static bool is_keeper(const struct shadow *shadow)
{
	const struct shadows *shadows = shadow->shadows;
	unsigned newest =
		shadows_newest(shadows, shadows_working(shadows) & pool_data_disks(shadows->pool));

	return !newest || shadow->label->is_parity || newest == shadow_number(shadow);
}

static bool should_take_images(const struct shadow *shadow)
{
	const struct shadows *shadows = shadow->shadows;

	if (store_figures(shadow->store).image_bytes <=
	    MIN(IMAGES_MAX_BYTES, shadows->schedule.cache_bytes / 2))
		return false;
	FOR_EACH_DISK(number, shadows_working(shadows))
		if (is_awake(shadows->all[number]))
			return number == shadow_number(shadow);
	return is_keeper(shadow);
}

static bool cannot_wait(const struct shadow *shadow)
{
	bool is_only_disk = disks_in(pool_members(shadow->shadows->pool)) == 1;

	/* Once the stick has failed, it waits only for the contents that are still on their way. */
	if (store_failure(shadow->store))
		return !shadow_write_activity(shadow).is_pending;
	return shadow->rounds.is_urgent || shadow->ends_damaged || shadow->copies_damaged ||
	       ((is_only_disk || is_awake(shadow)) &&
		space_needs_unpinning(shadow->space, shadow_number(shadow))) ||
	       should_take_images(shadow);
}

static nanos when_due(struct shadow *shadow, nanos now)
{
	struct catching_up *rounds = &shadow->rounds;

	if (rounds->wanted > rounds->begun)
		return AT_ONCE;
	if (!shadow->shadows->is_scheduled || !shadow_is_behind(shadow) ||
	    disk_failure(shadow->disk)) {
		rounds->behind_since = 0;
		return NEVER;
	}
	if (!rounds->behind_since)
		rounds->behind_since = now;
	if (cannot_wait(shadow))
		return rounds->retry_at;

	nanos due =
		is_keeper(shadow) ? rounds->behind_since + shadow->shadows->schedule.delay : NEVER;

	/* The shadow's own writes must not be what keeps the disk awake. */
	if (is_awake(shadow) &&
	    scheduler_counters(disk_scheduler(shadow->disk))->touched_at != rounds->own_touch)
		due = MIN(due, rounds->behind_since + AWAKE_LAG);
	return MAX(due, rounds->retry_at);
}

/* A round holds a checkpoint, and a block at a time. The end of any round wakes all tasks. */
static nanos when_memory_allows(const struct shadow *shadow, nanos now)
{
	const struct shadows *shadows = shadow->shadows;
	uint64_t round_bytes = store_figures(shadow->store).unmerged_bytes +
			       store_stick(shadow->store)->superblock.block_bytes;
	uint64_t bytes = round_bytes;
	nanos soonest = NEVER;

	FOR_EACH_DISK(number, shadows->attached) {
		const struct shadow *other = shadows->all[number];
		nanos stalled_at = other->rounds.began_at + ROUND_PATIENCE;

		if (other->is_being_written && now < stalled_at) {
			bytes += round_bytes;
			soonest = MIN(soonest, stalled_at);
		}
	}
	return bytes > ROUNDS_MAX_BYTES && soonest != NEVER ? soonest : AT_ONCE;
}

static nanos shadow_step(void *context)
{
	struct shadow *shadow = context;

	if (shadow->rounds.is_going_bare)
		return round_continue(shadow);

	nanos now = runtime_now(disk_runtime(shadow->disk)), due = when_due(shadow, now);

	if (due <= now && (due = when_memory_allows(shadow, now)) <= now)
		return round_begin(shadow);
	return shadow->rounds.behind_since && is_awake(shadow) ? MIN(due, now + AWAKE_POLL) : due;
}

int shadow_start(struct shadow *shadow)
{
	scheduler_wake_on_activity(disk_scheduler(shadow->disk), &shadow->rounds.task);
	return task_start(&shadow->rounds.task, disk_runtime(shadow->disk), "metafs-shadow",
			  shadow_step, shadow);
}

struct shadow_health shadow_health(const struct shadow *shadow)
{
	return (struct shadow_health){ shadow->rounds.behind_since,
				       shadow->rounds.result || shadow->cannot_heal };
}
