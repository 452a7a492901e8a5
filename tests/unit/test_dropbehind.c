/* Which parts of a file leave the kernel's cache, on a stepped clock. */
#include "fuse/dropbehind.h"
#include "support/testing.h"

#define FILM_BYTES (512 * MiB)
#define CALL_BYTES (128 * KiB)
#define COPY_RATE (150 * MiB)
#define BLU_RAY_RATE (16 * MiB)
#define FILES (DROP_FILES + 1)

struct kernel {
	struct runtime runtime;
	struct dropbehind behind;
	struct range dropped[FILES]; /* by inode, from 1 */
	uint64_t dropped_bytes;
};

static void drop(void *context, uint64_t ino, struct range range)
{
	struct kernel *kernel = context;
	struct range *all = &kernel->dropped[ino - 1];

	*all = (struct range){ all->end ? all->start : range.start, range.end };
	kernel->dropped_bytes += range_length(range);
}

static void kernel_start(struct kernel *kernel)
{
	*kernel = (struct kernel){
		.behind = { .runtime = &kernel->runtime, .drop = drop, .context = kernel }
	};
	runtime_init_stepped(&kernel->runtime, 1);
	assert_ok(dropbehind_start(&kernel->behind));
}

static void call(struct kernel *kernel, uint64_t ino, uint64_t offset, uint64_t rate)
{
	dropbehind_note(&kernel->behind, ino, (struct range){ offset, offset + CALL_BYTES });
	runtime_lock(&kernel->runtime);
	runtime_sleep(&kernel->runtime, (nanos)(CALL_BYTES * SECOND / rate));
	runtime_unlock(&kernel->runtime);
}

/* Neighbours change places, as the kernel's reads may. */
static void pass_over(struct kernel *kernel, uint64_t ino, uint64_t bytes, uint64_t rate)
{
	for (uint64_t at = 0; at < bytes; at += CALL_BYTES)
		call(kernel, ino, at ^ CALL_BYTES, rate);
}

TEST(a_copy_leaves_its_start_and_its_last_steps_and_a_second_pass_leaves_all)
{
	struct kernel kernel;

	kernel_start(&kernel);
	pass_over(&kernel, 1, FILM_BYTES, COPY_RATE);

	struct range dropped = kernel.dropped[0];

	assert_in_range(dropped.start, DROP_FROM_BYTES, DROP_FROM_BYTES + CALL_BYTES);
	assert_in_range(FILM_BYTES - dropped.end, DROP_STEP_BYTES, 2 * DROP_STEP_BYTES);
	assert_int_equal(kernel.dropped_bytes, range_length(dropped));
	pass_over(&kernel, 1, FILM_BYTES, COPY_RATE);
	assert_int_equal(kernel.dropped_bytes, range_length(dropped));
	dropbehind_stop(&kernel.behind);
}

TEST(streams_small_files_and_random_work_stay_cached)
{
	struct chance chance = chance_from(test_seed());
	struct kernel kernel;

	kernel_start(&kernel);
	pass_over(&kernel, 1, FILM_BYTES, BLU_RAY_RATE);
	pass_over(&kernel, 2, DROP_FROM_BYTES, COPY_RATE);
	for (int i = 0; i < 10000; i++)
		call(&kernel, 3, chance_below(&chance, FILM_BYTES), COPY_RATE);
	assert_int_equal(kernel.dropped_bytes, 0);
	dropbehind_stop(&kernel.behind);
}

TEST(the_oldest_file_is_forgotten_first)
{
	const uint64_t bytes = DROP_FROM_BYTES + 3 * DROP_STEP_BYTES;
	struct kernel kernel;

	kernel_start(&kernel);
	for (uint64_t ino = 1; ino <= FILES; ino++) {
		pass_over(&kernel, ino, bytes, COPY_RATE);
		assert_false(range_is_empty(kernel.dropped[ino - 1]));
	}
	kernel.dropped_bytes = 0;
	pass_over(&kernel, 2, bytes, COPY_RATE);
	assert_int_equal(kernel.dropped_bytes, 0);
	pass_over(&kernel, 1, bytes, COPY_RATE);
	assert_int_equal(kernel.dropped_bytes, range_length(kernel.dropped[0]));
	dropbehind_stop(&kernel.behind);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_copy_leaves_its_start_and_its_last_steps_and_a_second_pass_leaves_all),
		cmocka_unit_test(streams_small_files_and_random_work_stay_cached),
		cmocka_unit_test(the_oldest_file_is_forgotten_first),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
