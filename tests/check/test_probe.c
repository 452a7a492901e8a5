/* The probe against models of sticks, on a clock that only they advance. */
#include "check/probe.h"
#include "mediasim/model.h"
#include "support/testing.h"

struct timed_stick {
	struct device device;
	struct runtime runtime;
	struct model model;
	struct chance chance;
	bool noisy;
	uint64_t writes, failing_write;
};

/* A busy machine: every request is a little late, and one in twenty by up to 50 ms. */
static nanos interference(struct timed_stick *stick)
{
	uint64_t most = chance_below(&stick->chance, 20) ? 300 * MICROSECOND : 50 * MILLISECOND;

	return stick->noisy ? (nanos)chance_below(&stick->chance, most) : 0;
}

static int timed_write(struct device *device, const struct iovec *pieces, int count,
		       uint64_t offset)
{
	struct timed_stick *stick = (struct timed_stick *)device;

	assert_int_equal(count, 1);
	assert_true(offset + pieces->iov_len <= device->size_bytes);
	if (++stick->writes == stick->failing_write)
		return -EIO;
	stick->runtime.clock +=
		interference(stick) +
		(nanos)(SECOND * model_serve(&stick->model, true, device->start_bytes + offset,
					     pieces->iov_len, AFTER_IDLE));
	return 0;
}

/* The probe reads nothing, but a failure is followed by a look for signs of life. */
static int untimed_read(struct device *device, const struct iovec *pieces, int count,
			uint64_t offset)
{
	(void)device, (void)pieces, (void)count, (void)offset;
	return 0;
}

static int timed_flush(struct device *device)
{
	struct timed_stick *stick = (struct timed_stick *)device;

	stick->runtime.clock += (nanos)(SECOND * stick->model.profile->command_time);
	return 0;
}

static void plug(struct timed_stick *stick, const struct profile *profile, uint64_t bytes,
		 uint64_t seed)
{
	static const struct device_ops ops = { .read = untimed_read,
					       .write = timed_write,
					       .flush = timed_flush };

	*stick = (struct timed_stick){
		.device = { .ops = &ops, .name = "timed", .size_bytes = bytes },
		.model = { .profile = profile, .size = bytes },
		.chance = chance_from(seed),
		.noisy = true
	};
	runtime_init_stepped(&stick->runtime, seed);
}

static struct flash_geometry probe(struct timed_stick *stick)
{
	nanos start = stick->runtime.clock;
	struct flash_geometry found;
	struct error error;

	assert_ok(probe_geometry(&stick->device, stick->device.size_bytes, &stick->runtime, &found,
				 &error));
	assert_in_range(stick->runtime.clock - start, 0, 60 * SECOND);
	return found;
}

static void expect_geometry(struct timed_stick *stick)
{
	struct flash_geometry found = probe(stick);

	assert_int_equal(found.page_bytes, stick->model.profile->page);
	assert_int_equal(found.erase_bytes, stick->model.profile->erase_block);
}

TEST(finds_both_simulated_sticks_fresh_and_used)
{
	const char *names[] = { "stick", "stick2009" };
	uint64_t seed = test_seed();
	struct timed_stick stick;

	for (size_t i = 0; i < 10 * COUNT_OF(names); i++) {
		plug(&stick, profile_named(names[i % COUNT_OF(names)]), 4 * GiB, seed + i);
		expect_geometry(&stick);
		expect_geometry(&stick);
	}
}

TEST(finds_any_geometry_also_from_a_partition)
{
	static const uint64_t pages_kib[] = { 4, 8, 12, 16, 24, 32, 64 };
	static const uint64_t pages_per_block[] = { 64, 86, 96, 128, 129, 192, 256, 384 };
	static const uint64_t starts[] = { 0, 1 * MiB, 5 * MiB + 20 * KiB, 3 * GiB + 1 * MiB };
	uint64_t seed = test_seed();
	struct chance chance = chance_from(seed);
	struct timed_stick stick;

	for (size_t p = 0; p < COUNT_OF(pages_kib); p++)
		for (size_t b = 0; b < COUNT_OF(pages_per_block); b++) {
			struct profile profile = {
				.command_time = 200e-6 + 1e-6 * (double)chance_below(&chance, 500),
				.write_rate = 6e6 + 1e6 * (double)chance_below(&chance, 15),
				.copy_rate = 20e6 + 1e6 * (double)chance_below(&chance, 15),
				.page = pages_kib[p] * KiB,
				.erase_block = pages_kib[p] * KiB * pages_per_block[b],
				.open_erase_blocks = 1 + (unsigned)chance_below(&chance, 8),
			};

			/* Large blocks come with fast chips. */
			profile.copy_rate *= 1 + (double)profile.erase_block / (8 * MiB);
			plug(&stick, &profile, 4 * GiB, seed);
			stick.device.start_bytes = starts[chance_below(&chance, COUNT_OF(starts))];
			expect_geometry(&stick);
		}
}

TEST(sees_no_pattern_where_there_is_none)
{
	const char *names[] = { "instant", "ssd", "hdd" };
	uint64_t seed = test_seed();
	struct timed_stick stick;

	for (size_t i = 0; i < 4 * COUNT_OF(names); i++) {
		plug(&stick, profile_named(names[i % COUNT_OF(names)]), 16 * GiB, seed + i);
		stick.noisy = i >= COUNT_OF(names);
		expect_geometry(&stick);
	}
}

TEST(does_not_guess_from_a_few_blocks)
{
	struct timed_stick stick;

	plug(&stick, profile_named("stick"), 24 * MiB, test_seed());
	assert_int_equal(probe(&stick).erase_bytes, 0);
}

TEST(gives_up_in_time_on_a_stick_that_is_always_slow)
{
	const struct profile slow = { .command_time = 0.4, .write_rate = 1e6 };
	struct timed_stick stick;

	plug(&stick, &slow, 1 * GiB, test_seed());
	expect_geometry(&stick);
}

TEST(stops_at_a_failed_write)
{
	struct flash_geometry found;
	struct timed_stick stick;
	struct error error;

	plug(&stick, profile_named("stick"), 1 * GiB, test_seed());
	stick.failing_write = 1500;
	assert_int_equal(probe_geometry(&stick.device, 1 * GiB, &stick.runtime, &found, &error),
			 -EIO);
	assert_non_null(strstr(error.text, "probing timed failed"));
	assert_int_equal(stick.writes, stick.failing_write);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_both_simulated_sticks_fresh_and_used),
		cmocka_unit_test(finds_any_geometry_also_from_a_partition),
		cmocka_unit_test(sees_no_pattern_where_there_is_none),
		cmocka_unit_test(does_not_guess_from_a_few_blocks),
		cmocka_unit_test(gives_up_in_time_on_a_stick_that_is_always_slow),
		cmocka_unit_test(stops_at_a_failed_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
