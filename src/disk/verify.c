#include "disk/verify.h"

#include <stdalign.h>

#include "disk/internal.h"

/* One is being checked, one is with the disk, and one is queued, so that the disk never waits. */
#define RUNS_IN_FLIGHT 3
/* Reading through a gap is quicker than seeking over it, up to about this. */
#define GAP_MAX_BYTES (SEEK_COST_BYTES / 2)
/* Beside other work, the head has most likely moved anyway. */
#define YIELDING_GAP_MAX_BYTES (256 * KiB)

static bool checksum_holds(struct disk *disk, const struct unit *unit, const uint8_t *data)
{
	runtime_unlock(disk->runtime);

	bool holds = checksum(data, range_length(unit->disk)) == unit->checksum;

	runtime_lock(disk->runtime);
	return holds;
}

static int read_alone(struct disk *disk, const struct unit *unit, uint8_t *data, enum lane lane)
{
	alignas(IO_ALIGN) uint8_t again[WINDOW_BYTES];
	size_t length = range_length(unit->disk);
	int err = scheduler_read(&disk->scheduler, lane, (struct transfer){ unit->disk, again });

	if (err) {
		memset(data, 0, length);
		return err == -ENOMEM || err == -ENODEV ? err : -EIO;
	}
	memcpy(data, again, length);
	return checksum(data, length) == unit->checksum ? 0 : -EBADMSG;
}

/* The verdict on a unit, by D1. A first read has ended with `read_err`, and has filled `data`. */
static int verify_unit(struct disk *disk, const struct unit *unit, uint8_t *data, int read_err,
		       enum lane lane)
{
	return !read_err && checksum_holds(disk, unit, data) ? 0 :
							       read_alone(disk, unit, data, lane);
}

int pool_read_unit(struct pool *pool, const struct unit *unit, uint8_t *data,
		   struct urgency urgency)
{
	struct disk *disk = pool_disk_at(pool, unit->disk.start);
	int err = buffers_read(&pool->buffers, (struct transfer){ unit->disk, data }, urgency);

	return verify_unit(disk, unit, data, err, urgency.lane);
}

/* One read, of units that lie close together. */
struct unit_run {
	struct request request;
	struct iovec memory;
	size_t first, end; /* among the verification's units */
	bool is_pending;
	int err;
	struct event done;
};

static bool follows_within(struct range before, struct range next, uint64_t gap_bytes)
{
	return next.start >= before.start && next.start <= before.end + gap_bytes;
}

bool verification_reads_through(struct range before, struct range next)
{
	return follows_within(before, next, YIELDING_GAP_MAX_BYTES);
}

static void run_done(struct request *request, int err)
{
	struct unit_run *run = (struct unit_run *)request;

	run->is_pending = false;
	run->err = err;
	event_signal(&run->done);
}

/* Takes as many units from `first` on as one read can. */
static void start_run(struct disk *disk, const struct verification *verification, size_t first,
		      struct unit_run *run)
{
	uint64_t gap_bytes = verification->yields ? YIELDING_GAP_MAX_BYTES : GAP_MAX_BYTES;
	struct range range = verification->unit_at(verification->context, first).disk;

	run->first = first;
	for (run->end = first + 1; run->end < verification->count; run->end++) {
		struct range next = verification->unit_at(verification->context, run->end).disk;

		if (!follows_within(range, next, gap_bytes) ||
		    next.end - range.start > TRANSFER_MAX_BYTES)
			break;
		range.end = MAX(range.end, next.end);
	}
	run->memory.iov_len = range_length(range);
	run->is_pending = true;
	run->request = (struct request){
		.urgency = { verification->yields ? LANE_IDLE : LANE_READ,
			     runtime_now(disk->runtime) },
		.range = range,
		.iov = &run->memory,
		.iov_count = 1,
		.done = run_done,
	};
	scheduler_submit(&disk->scheduler, &run->request);
}

static int judge_run(struct disk *disk, const struct verification *verification,
		     const struct unit_run *run)
{
	int err = 0;

	for (size_t i = run->first; !err && i < run->end; i++) {
		struct unit unit = verification->unit_at(verification->context, i);
		uint8_t *data = (uint8_t *)run->memory.iov_base +
				(unit.disk.start - run->request.range.start);
		int verdict = verify_unit(disk, &unit, data, run->err, run->request.urgency.lane);

		err = verdict && !is_damage(verdict) ?
			      verdict :
			      verification->on_verdict(verification->context, i, verdict);
	}
	return err;
}

int disk_verify_units(struct disk *disk, const struct verification *verification)
{
	size_t depth = verification->yields ? 1 : RUNS_IN_FLIGHT, next = 0, started = 0,
	       finished = 0;
	uint8_t *memory = io_alloc(depth * TRANSFER_MAX_BYTES);
	struct unit_run runs[RUNS_IN_FLIGHT];
	int err = memory ? 0 : -ENOMEM;

	for (size_t i = 0; !err && i < depth; i++)
		runs[i] = (struct unit_run){ .memory.iov_base = memory + i * TRANSFER_MAX_BYTES,
					     .done = EVENT_INIT };
	/* After an error, the runs that are with the disk must still be waited for. */
	while (finished < started || (!err && next < verification->count)) {
		if (!err && next < verification->count && started - finished < depth) {
			struct unit_run *run = &runs[started++ % depth];

			start_run(disk, verification, next, run);
			next = run->end;
		} else {
			struct unit_run *run = &runs[finished++ % depth];

			while (run->is_pending)
				runtime_wait(disk->runtime, &run->done);
			err = err ? err : judge_run(disk, verification, run);
		}
	}
	free(memory);
	return err;
}
