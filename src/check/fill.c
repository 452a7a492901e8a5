#include "check/fill.h"

#include "base/checksum.h"
#include "base/text.h"

enum pattern { STAMPS, ZEROS };

struct fill {
	struct device *device;
	const struct fill_plan *plan;
	struct fill_result *result;
	uint64_t seed; /* so that an earlier test's stamps do not pass */
	uint64_t *expected, *found;
};

static size_t length_of(const struct fill *fill, size_t index)
{
	const struct fill_result *result = fill->result;
	uint64_t end = index + 1 < result->count ? result->blocks[index + 1].offset :
						   round_down(fill->plan->bytes, IO_ALIGN);

	return (size_t)(end - result->blocks[index].offset);
}

static void make_pattern(struct fill *fill, enum pattern pattern, uint64_t offset, size_t length)
{
	if (pattern == ZEROS) {
		memset(fill->expected, 0, length);
		return;
	}
	for (size_t i = 0; i < length / sizeof(uint64_t); i++, offset += sizeof(uint64_t))
		fill->expected[i] = checksum_seeded(&offset, sizeof offset, fill->seed);
}

static void tell_progress(const struct fill *fill, const char *activity, uint64_t done)
{
	const struct fill_plan *plan = fill->plan;

	if (plan->progress)
		plan->progress(plan->context, activity, done, round_down(plan->bytes, IO_ALIGN));
}

/*
 * Stamps go from the last block to the first. Where addresses wrap round, the lowest then wins, so
 * what reads back right is the part that really exists.
 */
static void write_pass(struct fill *fill, enum pattern pattern)
{
	size_t count = fill->result->count;
	uint64_t done = 0;

	for (size_t step = 0; step < count; step++) {
		size_t index = pattern == STAMPS ? count - 1 - step : step;
		struct filled_block *block = &fill->result->blocks[index];
		size_t length = length_of(fill, index);

		make_pattern(fill, pattern, block->offset, length);

		nanos start = runtime_now(fill->plan->runtime);

		block->bad |= device_write(fill->device, fill->expected, length, block->offset) ||
			      device_flush(fill->device);
		block->write_time = runtime_now(fill->plan->runtime) - start;
		done += length;
		tell_progress(fill,
			      pattern == STAMPS ? "1/4 Writing test data" : "3/4 Writing zeros",
			      done);
	}
}

static void verify_pass(struct fill *fill, enum pattern pattern)
{
	for (size_t index = 0; index < fill->result->count; index++) {
		struct filled_block *block = &fill->result->blocks[index];
		size_t length = length_of(fill, index);

		make_pattern(fill, pattern, block->offset, length);
		block->bad |= device_read(fill->device, fill->found, length, block->offset) ||
			      memcmp(fill->expected, fill->found, length) != 0;
		tell_progress(fill,
			      pattern == STAMPS ? "2/4 Verifying test data" : "4/4 Verifying zeros",
			      block->offset + length);
	}
}

static int judge(const struct fill *fill, struct error *error)
{
	const struct fill_result *result = fill->result;
	size_t bad = 0, first_bad = 0;

	for (size_t i = result->count; i--;)
		if (result->blocks[i].bad) {
			bad++;
			first_bad = i;
		}
	if (!bad)
		return 0;

	uint64_t good_bytes = result->blocks[first_bad].offset;

	if (first_bad && bad > 1 && first_bad + bad == result->count)
		return FAIL(
			error, -ENOSPC,
			"%s is smaller than it claims: of %s, only the first %s keep what is written; it is counterfeit or failing, so use another stick",
			fill->device->name, size_text(fill->plan->bytes).text,
			size_text(good_bytes).text);
	return FAIL(error, -EIO,
		    "%s does not keep what is written in %zu of %zu blocks, first at byte %" PRIu64
		    "; check its connection, or use another stick",
		    fill->device->name, bad, result->count, good_bytes);
}

static int run_passes(struct fill *fill, struct error *error)
{
	struct fill_result *result = fill->result;
	int err = 0;

	for (enum pattern pattern = STAMPS; !err && pattern <= ZEROS; pattern++) {
		write_pass(fill, pattern);
		verify_pass(fill, pattern);
		err = judge(fill, error);
	}
	for (size_t i = 0; i < result->count; i++)
		result->sorted_times[i] = result->blocks[i].write_time;
	result->summary = timing_summarize(result->sorted_times, result->count,
					   round_down(fill->plan->bytes, IO_ALIGN));
	return err;
}

int fill_device(struct device *device, const struct fill_plan *plan, struct fill_result *result,
		struct error *error)
{
	uint64_t block_bytes = plan->block_bytes;
	/* What the first block lacks. */
	uint64_t lead = round_up(plan->boundary_offset, block_bytes) - plan->boundary_offset;
	size_t count = (size_t)div_up(lead + round_down(plan->bytes, IO_ALIGN), block_bytes);
	struct fill fill = { .device = device,
			     .plan = plan,
			     .result = result,
			     .seed = runtime_random(plan->runtime),
			     .expected = io_alloc(block_bytes),
			     .found = io_alloc(block_bytes) };
	int err;

	*result = (struct fill_result){ .blocks = calloc(count, sizeof *result->blocks),
					.sorted_times = calloc(count, sizeof(nanos)) };
	if (fill.expected && fill.found && result->blocks && result->sorted_times) {
		result->count = count;
		for (size_t i = 1; i < count; i++)
			result->blocks[i].offset = i * block_bytes - lead;
		err = run_passes(&fill, error);
	} else {
		err = FAIL(error, -ENOMEM, "%s: out of memory", device->name);
	}
	free(fill.found);
	free(fill.expected);
	return err;
}

void fill_result_free(struct fill_result *result)
{
	free(result->blocks);
	free(result->sorted_times);
	*result = (struct fill_result){ 0 };
}
