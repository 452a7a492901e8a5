/*
 * Tells a stream from bulk work. Under load both get few bytes a second, so what counts is the rate
 * over the time that the application itself spends between its calls.
 */
#ifndef METAFS_DISK_PACE_H
#define METAFS_DISK_PACE_H

#include "base/runtime.h"

#define PACE_MAX_BYTES_PER_SECOND (32 * MiB)
#define PACE_MIN_EVIDENCE (80 * MILLISECOND)
/* A new reader or writer is treated as a possible stream until it has moved this much. */
#define PACE_PROBATION_BYTES (1 * MiB)
#define PACE_MEMORY_BYTES (32 * MiB)
#define PACE_MAX_GAP (10 * SECOND)
/* Every application buffers this much, however small its calls are. */
#define PACE_GRACE (100 * MILLISECOND)

struct pace {
	uint64_t bytes, late_calls;
	nanos away, inside; /* time between calls, and in them */
	nanos entered_at, left_at;
	unsigned calls_in_progress;
};

static inline void pace_enter(struct pace *pace, nanos now)
{
	if (pace->calls_in_progress++)
		return;
	pace->entered_at = now;
	if (pace->left_at)
		pace->away += MIN(now - pace->left_at, PACE_MAX_GAP);
}

/* A player does not catch up on the time that a stall has cost it: it starts or goes on later. */
static inline void pace_excuse(struct pace *pace, nanos until)
{
	pace->entered_at = MAX(pace->entered_at, until);
}

static inline void pace_leave(struct pace *pace, uint64_t bytes, nanos now)
{
	if (!--pace->calls_in_progress)
		pace->inside += MIN(now - pace->entered_at, PACE_MAX_GAP);
	pace->left_at = now;
	pace->bytes += bytes;
	if (pace->bytes > PACE_MEMORY_BYTES || pace->away > 6 * PACE_MAX_GAP) {
		pace->bytes /= 2;
		pace->away /= 2;
		pace->inside /= 2;
	}
}

/* Bytes a second, or 0 for bulk work. */
static inline uint64_t pace_rate(const struct pace *pace)
{
	if (pace->away < PACE_MIN_EVIDENCE ||
	    pace->bytes * SECOND / (uint64_t)pace->away > PACE_MAX_BYTES_PER_SECOND)
		return 0;
	/* A stream catches up after a delay, so its true rate includes the time in its calls. */
	return MAX(pace->bytes * SECOND / (uint64_t)(pace->away + pace->inside), pace->bytes > 0);
}

/* A stream's call is late if it took longer than `bytes` take at `rate` (0 for bulk work). */
static inline void pace_judge(struct pace *pace, uint64_t bytes, uint64_t rate, nanos took)
{
	if (rate && took > PACE_GRACE && (uint64_t)took > bytes * SECOND / rate)
		pace->late_calls++;
}

#endif
