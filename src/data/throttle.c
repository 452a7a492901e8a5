#include "data/throttle.h"

#define MIN_LIMIT_COST (16 * MiB)
#define STREAM_PERCENT 125
#define SAMPLE_TIME (400 * MILLISECOND)

struct throttle_waiter {
	TAILQ_ENTRY(throttle_waiter) link;
	struct event turn;
};

static struct runtime *runtime_of(const struct throttle *throttle)
{
	return throttle->buffers->scheduler->runtime;
}

static uint64_t limit_at(const struct throttle *throttle, uint64_t bytes_per_second)
{
	return MAX(bytes_per_second * (uint64_t)(throttle->span / MILLISECOND) / 1000,
		   MIN_LIMIT_COST);
}

void throttle_init(struct throttle *throttle, struct buffers *buffers, nanos span)
{
	*throttle = (struct throttle){ .buffers = buffers, .span = span, .relieved = EVENT_INIT };
	throttle->limit_cost = limit_at(throttle, buffers->scheduler->bytes_per_second);
	TAILQ_INIT(&throttle->waiters);
}

unsigned throttle_percent(const struct throttle *throttle)
{
	const struct buffers *buffers = throttle->buffers;
	size_t sixteenths = scheduler_is_reading(buffers->scheduler) ? 7 : 11;
	uint64_t by_memory =
		1600 * buffers->counts[FRAME_LENT] / (buffers->frame_count * sixteenths);

	return (unsigned)MAX(by_memory, 100 * throttle->dirty_cost / throttle->limit_cost);
}

static bool must_wait(const struct throttle *throttle, unsigned percent)
{
	return throttle->dirty_cost && !throttle->broken && throttle_percent(throttle) >= percent;
}

static void wake_first(struct throttle *throttle)
{
	if (!TAILQ_EMPTY(&throttle->waiters))
		event_signal(&TAILQ_FIRST(&throttle->waiters)->turn);
}

int throttle_admit(struct throttle *throttle, bool is_stream)
{
	if (is_stream) {
		while (must_wait(throttle, STREAM_PERCENT))
			runtime_wait(runtime_of(throttle), &throttle->relieved);
	} else if (!TAILQ_EMPTY(&throttle->waiters) || must_wait(throttle, 100)) {
		struct throttle_waiter me = { .turn = EVENT_INIT };

		TAILQ_INSERT_TAIL(&throttle->waiters, &me, link);
		while (TAILQ_FIRST(&throttle->waiters) != &me || must_wait(throttle, 100))
			runtime_wait(runtime_of(throttle), &me.turn);
		TAILQ_REMOVE(&throttle->waiters, &me, link);
		wake_first(throttle);
	}
	return throttle->broken ? -EIO : 0;
}

void throttle_charge(struct throttle *throttle, uint64_t cost)
{
	throttle->dirty_cost += cost;
}

/* Only a backlog shows what the disk can do; without one it shows what it was given. */
static void measure(struct throttle *throttle, uint64_t cost)
{
	nanos now = runtime_now(runtime_of(throttle)), took = now - throttle->sample_start;

	if (throttle_percent(throttle) < 40) {
		throttle->sample_start = 0;
		return;
	}
	if (throttle->sample_start && took >= SAMPLE_TIME) {
		uint64_t rate = throttle->sample_cost * 1000 / (uint64_t)(took / MILLISECOND);

		throttle->limit_cost = (throttle->limit_cost + limit_at(throttle, rate)) / 2;
		throttle->sample_start = 0;
	}
	if (!throttle->sample_start) {
		throttle->sample_start = now;
		throttle->sample_cost = 0;
	}
	throttle->sample_cost += cost;
}

void throttle_release(struct throttle *throttle, uint64_t cost, bool written)
{
	if (written)
		measure(throttle, cost);
	throttle->dirty_cost -= cost;
	if (!throttle->dirty_cost)
		throttle->sample_start = 0;
	wake_first(throttle);
	event_signal(&throttle->relieved);
}

void throttle_break(struct throttle *throttle)
{
	throttle->broken = true;
	throttle_release(throttle, 0, false);
}
