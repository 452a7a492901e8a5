#include "check/probe.h"

#include "check/timing.h"
#include "device/ondisk.h"

/* Small writes straddle every 4 KiB boundary of a stretch that holds six of the largest pages. */
#define LARGEST_PAGE_BYTES (64 * KiB)
#define STRADDLES (6 * LARGEST_PAGE_BYTES / IO_ALIGN)
#define STRADDLE_BYTES ((size_t)2 * IO_ALIGN)
#define STRADDLE_ROUNDS 11
#define PAGE_PATIENCE (10 * SECOND)

/* The sweep's step grows with the distance covered, so large erase blocks take little longer. */
#define SWEEP_GROWTH 384
#define SWEEP_MAX_WRITES 4096
#define SWEEP_MAX_BYTES (32 * BLOCK_MAX_BYTES)
#define SWEEP_PATIENCE (35 * SECOND)
/* A write is slow if it takes this many times the median of the recent ones. */
#define SLOW_FACTOR 3
#define RECENT_WRITES 31
/* A size is worth a trial once most of the last boundaries that it predicts were slow to cross. */
#define BOUNDARIES 12
#define BOUNDARIES_SLOW 10
#define TRIAL_BLOCKS 10
#define TRIAL_BLOCKS_RIGHT 7

struct sample {
	uint64_t offset;
	nanos time;
	bool slow;
};

struct probe {
	struct device *device;
	struct runtime *runtime;
	uint64_t bytes;
	uint8_t *data;
	int failure; /* the first; nothing is written after it */
	nanos deadline;
	size_t count;
	struct sample sweep[SWEEP_MAX_WRITES];
};

static bool may_go_on(const struct probe *probe)
{
	return !probe->failure && runtime_now(probe->runtime) < probe->deadline;
}

/* With a flush, or a write cache would hide all. */
static nanos time_write(struct probe *probe, uint64_t offset, size_t length)
{
	nanos start = runtime_now(probe->runtime);

	assert(offset + length <= probe->bytes);
	if (!probe->failure)
		probe->failure = device_write(probe->device, probe->data, length, offset);
	if (!probe->failure)
		probe->failure = device_flush(probe->device);
	return runtime_now(probe->runtime) - start;
}

/* Pages and erase blocks are counted from the start of the whole device, not of a partition. */
static uint64_t unit_at(const struct probe *probe, uint64_t offset, uint64_t unit_bytes)
{
	return (probe->device->start_bytes + offset) / unit_bytes;
}

/* Where the first write that lies wholly in an erase block starts. */
static uint64_t start_of(const struct probe *probe, uint64_t block, uint64_t erase_bytes)
{
	return round_up(block * erase_bytes - probe->device->start_bytes, IO_ALIGN);
}

/* Whether the writes that would touch two such pages are slower, but by no more than a page. */
static bool page_fits(const struct probe *probe, const nanos *times, uint64_t page_bytes)
{
	nanos across[STRADDLES], within[STRADDLES];
	size_t across_count = 0, within_count = 0;

	for (size_t i = 0; i < STRADDLES; i++) {
		if (unit_at(probe, i * IO_ALIGN, page_bytes) ==
		    unit_at(probe, i * IO_ALIGN + STRADDLE_BYTES - 1, page_bytes))
			within[within_count++] = times[i];
		else
			across[across_count++] = times[i];
	}
	nanos slow = timing_percentile(across, across_count, 10);
	nanos fast = timing_percentile(within, within_count, 75);

	return slow > fast + fast / 10 && slow < fast * 5 / 2;
}

/* Returns 0 if no page boundary shows. Interference only adds time, so the fastest round counts. */
static uint64_t find_page(struct probe *probe)
{
	nanos times[STRADDLES];

	if (probe->bytes < STRADDLES * IO_ALIGN + STRADDLE_BYTES)
		return 0;
	probe->deadline = runtime_now(probe->runtime) + PAGE_PATIENCE;

	size_t done = 0;

	for (; done < STRADDLE_ROUNDS * STRADDLES && may_go_on(probe); done++) {
		size_t i = done % STRADDLES;
		nanos time = time_write(probe, i * IO_ALIGN, STRADDLE_BYTES);

		times[i] = done < STRADDLES ? time : MIN(times[i], time);
	}
	/* Multiples of the page fit too, so the smallest is the one. */
	for (uint64_t bytes = STRADDLE_BYTES; done >= STRADDLES && bytes <= LARGEST_PAGE_BYTES;
	     bytes += IO_ALIGN)
		if (page_fits(probe, times, bytes))
			return bytes;
	return 0;
}

static nanos usual_time(const struct probe *probe)
{
	size_t count = MIN(probe->count, RECENT_WRITES);
	nanos times[RECENT_WRITES];

	for (size_t i = 0; i < count; i++)
		times[i] = probe->sweep[probe->count - 1 - i].time;
	return timing_percentile(times, count, 50);
}

static bool enters_block(const struct probe *probe, size_t index, uint64_t erase_bytes)
{
	return unit_at(probe, probe->sweep[index].offset + IO_ALIGN - 1, erase_bytes) !=
	       unit_at(probe, probe->sweep[index - 1].offset + IO_ALIGN - 1, erase_bytes);
}

/* The slow writes that a size predicts, less those that it does not; INT32_MIN if too few. */
static int32_t score_of(const struct probe *probe, uint64_t erase_bytes)
{
	int32_t boundaries = 0, predicted = 0, unexplained = 0;

	for (size_t i = probe->count - 1; i && boundaries < BOUNDARIES; i--) {
		bool enters = enters_block(probe, i, erase_bytes), slow = probe->sweep[i].slow;

		boundaries += enters;
		predicted += enters && slow;
		unexplained += !enters && slow;
		if (boundaries - predicted > BOUNDARIES - BOUNDARIES_SLOW)
			break;
	}
	return predicted >= BOUNDARIES_SLOW ? predicted - unexplained : INT32_MIN;
}

/*
 * Of the sizes that have a boundary at the last write. Where the sweep is too coarse to tell
 * neighbours apart, the rounder number wins.
 */
static uint64_t likeliest_size(const struct probe *probe, uint64_t page_bytes)
{
	uint64_t most =
		MIN(probe->sweep[probe->count - 1].offset / (BOUNDARIES_SLOW - 1), BLOCK_MAX_BYTES);
	int32_t best_score = INT32_MIN;
	uint64_t best = 0;

	for (uint64_t bytes = round_up(BLOCK_MIN_BYTES, page_bytes); bytes <= most;
	     bytes += page_bytes) {
		int32_t score = enters_block(probe, probe->count - 1, bytes) ?
					score_of(probe, bytes) :
					INT32_MIN;

		if (score > best_score || (best && score == best_score &&
					   __builtin_ctzll(bytes) > __builtin_ctzll(best))) {
			best = bytes;
			best_score = score;
		}
	}
	return best;
}

/*
 * In blocks that the sweep has not reached, the first page must be slow and then the last one fast.
 * With too small a size the former fails, and with too large a one the latter.
 */
static bool passes_trial(struct probe *probe, uint64_t erase_bytes)
{
	uint64_t first = unit_at(probe, 0, erase_bytes) + 1;
	uint64_t count = unit_at(probe, probe->bytes, erase_bytes) - first;
	uint64_t next = unit_at(probe, probe->sweep[probe->count - 1].offset, erase_bytes) + 2;
	nanos usual = usual_time(probe);
	unsigned wrong = 0;

	for (unsigned i = 0; i < TRIAL_BLOCKS; i++) {
		uint64_t block = first + (next + i - first) % count;
		uint64_t end = round_down((block + 1) * erase_bytes - probe->device->start_bytes,
					  IO_ALIGN);
		nanos opening = time_write(probe, start_of(probe, block, erase_bytes), IO_ALIGN);
		nanos following = time_write(probe, end - IO_ALIGN, IO_ALIGN);

		wrong += opening <= SLOW_FACTOR * MAX(usual, following);
		if (wrong > TRIAL_BLOCKS - TRIAL_BLOCKS_RIGHT)
			return false;
	}
	return true;
}

/* Pages are skipped, since a block that is filled in order costs nothing to close. */
static uint64_t find_erase_block(struct probe *probe, uint64_t page_bytes)
{
	uint64_t end = MIN(probe->bytes, SWEEP_MAX_BYTES);

	probe->deadline = runtime_now(probe->runtime) + SWEEP_PATIENCE;
	for (uint64_t offset = 0;
	     offset + IO_ALIGN <= end && probe->count < SWEEP_MAX_WRITES && may_go_on(probe);
	     offset += MAX(2 * page_bytes, round_down(offset / SWEEP_GROWTH, page_bytes))) {
		struct sample *sample = &probe->sweep[probe->count++];

		*sample = (struct sample){ offset, time_write(probe, offset, IO_ALIGN), false };
		sample->slow = sample->time > SLOW_FACTOR * usual_time(probe);

		uint64_t erase_bytes = sample->slow ? likeliest_size(probe, page_bytes) : 0;

		if (erase_bytes && passes_trial(probe, erase_bytes))
			return erase_bytes;
	}
	return 0;
}

int probe_geometry(struct device *device, uint64_t bytes, struct runtime *runtime,
		   struct flash_geometry *found, struct error *error)
{
	struct probe *probe = calloc(1, sizeof *probe);
	uint64_t *data = io_alloc(STRADDLE_BYTES);
	int err = -ENOMEM;

	*found = (struct flash_geometry){ 0 };
	if (probe && data) {
		/* Some controllers skip zeros, or compress. */
		for (uint64_t i = 0; i < STRADDLE_BYTES / sizeof *data; i++)
			data[i] = checksum(&i, sizeof i);
		probe->device = device;
		probe->runtime = runtime;
		probe->bytes = bytes;
		probe->data = (uint8_t *)data;
		found->page_bytes = find_page(probe);
		found->erase_bytes = find_erase_block(probe, MAX(found->page_bytes, IO_ALIGN));
		if (found->erase_bytes && !found->page_bytes)
			found->page_bytes = PAGE_MIN_BYTES;
		err = probe->failure;
	}
	free(data);
	free(probe);
	return err ? FAIL(error, err, "probing %s failed: %s; check its connection, or use another",
			  device->name, strerror(-err)) :
		     0;
}
