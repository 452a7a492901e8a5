/* Filling honest, counterfeit and failing sticks. */
#include "check/fill.h"
#include "support/testing.h"

#define CLAIMED_BYTES (2 * MiB)
#define BLOCK_BYTES (96 * KiB)
#define LEFTOVER 0xa5

/* What becomes of an address beyond the cells that exist. */
enum trick { WRAPS, DROPS, FAILS };

struct stick {
	struct device device;
	struct runtime runtime;
	enum trick trick;
	uint64_t real_bytes;
	uint64_t stuck_offset; /* if not 0, a byte that always reads as `stuck_value` */
	uint8_t stuck_value;
	uint8_t cells[CLAIMED_BYTES];
};

static struct stick stick;

static int transfer(const struct iovec *piece, uint64_t offset, bool writes)
{
	assert_true(offset + piece->iov_len <= CLAIMED_BYTES);
	for (size_t done = 0; done < piece->iov_len; done += IO_ALIGN, offset += IO_ALIGN) {
		uint8_t *data = (uint8_t *)piece->iov_base + done;
		uint8_t *cell = stick.cells + offset % stick.real_bytes;
		bool exists = offset < stick.real_bytes || stick.trick == WRAPS;

		if (!exists && stick.trick == FAILS)
			return -EIO;
		if (exists)
			memcpy(writes ? cell : data, writes ? data : cell, IO_ALIGN);
		else if (!writes)
			memset(data, 0, IO_ALIGN);
		if (stick.stuck_offset)
			stick.cells[stick.stuck_offset] = stick.stuck_value;
		stick.runtime.clock += writes ? MILLISECOND : MICROSECOND;
	}
	return 0;
}

static int stick_read(struct device *device, const struct iovec *pieces, int count, uint64_t offset)
{
	assert_true(device == &stick.device && count == 1);
	return transfer(pieces, offset, false);
}

static int stick_write(struct device *device, const struct iovec *pieces, int count,
		       uint64_t offset)
{
	assert_true(device == &stick.device && count == 1);
	return transfer(pieces, offset, true);
}

static int stick_flush(struct device *device)
{
	assert_ptr_equal(device, &stick.device);
	return 0;
}

static struct fill_plan plug(enum trick trick, uint64_t real_bytes)
{
	static const struct device_ops ops = { .read = stick_read,
					       .write = stick_write,
					       .flush = stick_flush };

	stick.device = (struct device){ .ops = &ops, .name = "cheap", .size_bytes = CLAIMED_BYTES };
	stick.trick = trick;
	stick.real_bytes = real_bytes;
	stick.stuck_offset = 0;
	memset(stick.cells, LEFTOVER, sizeof stick.cells);
	runtime_init_stepped(&stick.runtime, test_seed());
	return (struct fill_plan){ .bytes = CLAIMED_BYTES,
				   .block_bytes = BLOCK_BYTES,
				   .runtime = &stick.runtime };
}

static void expect_refusal(const struct fill_plan *plan, int code, const char *words)
{
	struct fill_result result;
	struct error error;

	assert_int_equal(fill_device(&stick.device, plan, &result, &error), code);
	fill_result_free(&result);
	if (!strstr(error.text, words) || !strstr(error.text, "cheap"))
		fail_msg("%s", error.text);
}

TEST(zeroes_and_times_just_the_volume_in_whole_blocks)
{
	struct fill_plan plan = plug(WRAPS, CLAIMED_BYTES);
	struct fill_result result;
	struct error error;

	plan.bytes = 1 * MiB;
	plan.boundary_offset = 2 * BLOCK_BYTES + 32 * KiB;
	assert_ok(fill_device(&stick.device, &plan, &result, &error));
	for (size_t i = 0; i < CLAIMED_BYTES; i++)
		assert_int_equal(stick.cells[i], i < plan.bytes ? 0 : LEFTOVER);
	assert_int_equal(result.count, 12);
	assert_int_equal(result.blocks[1].offset, 32 * KiB);
	assert_int_equal(result.blocks[0].write_time, 8 * MILLISECOND);
	assert_int_equal(result.summary.median, 24 * MILLISECOND);
	assert_int_equal(result.summary.total, 256 * MILLISECOND);
	assert_float_equal(result.summary.mb_per_s, 4.096, 1e-4);
	fill_result_free(&result);
}

TEST(catches_each_kind_of_counterfeit)
{
	for (enum trick trick = WRAPS; trick <= FAILS; trick++) {
		struct fill_plan plan = plug(trick, 8 * BLOCK_BYTES);

		expect_refusal(&plan, -ENOSPC,
			       "smaller than it claims: of 2 MiB, only the first 768 KiB");
	}
}

TEST(catches_a_wrap_in_the_middle_of_a_block)
{
	struct fill_plan plan = plug(WRAPS, 512 * KiB);

	expect_refusal(&plan, -ENOSPC, "only the first 480 KiB");
}

TEST(catches_a_single_stuck_byte)
{
	struct fill_plan plan = plug(WRAPS, CLAIMED_BYTES);

	stick.stuck_offset = 3 * BLOCK_BYTES + 12345;
	stick.stuck_value = 0x10;
	expect_refusal(&plan, -EIO, "in 1 of 22 blocks, first at byte 294912");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(zeroes_and_times_just_the_volume_in_whole_blocks),
		cmocka_unit_test(catches_each_kind_of_counterfeit),
		cmocka_unit_test(catches_a_wrap_in_the_middle_of_a_block),
		cmocka_unit_test(catches_a_single_stuck_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
