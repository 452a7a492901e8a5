/*
 * A failure in every read, write, flush and allocation in turn. Each must come back as an error or
 * be absorbed: never a crash, a hang, a wrong answer, or an acknowledgement that does not hold.
 * METAFS_STRIDE tries only every so many.
 */
#include "support/inside.h"
#include "support/verify.h"
#include "support/workload.h"

#define STEPS 90
#define ALLOCATION MEMDEV_OPERATIONS

static struct {
	struct rig *rig;
	unsigned kind;	    /* enum memdev_operation, or ALLOCATION */
	uint64_t countdown; /* 0: disarmed */
	bool kills_device, only_in_writeback, struck;
	const struct memdev *dead;
} fault;

static bool strikes(unsigned kind)
{
	if (kind != fault.kind || !fault.countdown || --fault.countdown)
		return false;
	return fault.struck = true;
}

static int fail_request(void *context, const struct memdev_request *request)
{
	(void)context;
	if (!strikes(request->operation))
		return request->memdev == fault.dead ? -EIO : 0;
	fault.dead = fault.kills_device ? request->memdev : NULL;
	return -EIO;
}

static bool is_at_work(struct memdev *memdev)
{
	return pthread_mutex_trylock(&memdev->lock) || pthread_mutex_unlock(&memdev->lock);
}

static bool allocation_fails(void)
{
	if (fault.countdown && fault.only_in_writeback &&
	    !fault.rig->fs->files->writeback.task.running)
		return false;
	return fault.countdown && !model_is_allocating && !is_at_work(fault.rig->stick) &&
	       !is_at_work(fault.rig->disk) && strikes(ALLOCATION);
}

/* NOLINTBEGIN: the linker's --wrap dictates the names. */
#define WRAP(name, parameters, arguments)                                   \
	void *__real_##name parameters;                                     \
	void *__wrap_##name parameters;                                     \
	void *__wrap_##name parameters                                      \
	{                                                                   \
		return allocation_fails() ? NULL : __real_##name arguments; \
	}

WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(realloc, (void *memory, size_t bytes), (memory, bytes))
WRAP(reallocarray, (void *memory, size_t count, size_t bytes), (memory, count, bytes))
WRAP(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
/* NOLINTEND */

/* Returns whether every call succeeded. */
static bool one_mount(struct workload *workload)
{
	if (rig_open(workload->rig))
		return false;
	for (int step = 0; step < STEPS && !workload->error; step++)
		workload_step(workload);
	if (rig_close(workload->rig) || workload->error)
		return false;
	workload_remounted(workload);
	return true;
}

/* Returns false once the run has fewer than `number` such operations. */
static bool run_with_fault(const struct rig *blank, uint64_t seed, uint64_t number,
			   uint64_t *merges)
{
	struct workload workload;
	struct rig rig, after;

	rig_copy(&rig, blank, NULL);
	rig_set_hook(&rig, fail_request, NULL);
	workload_init(&workload, &rig, seed);
	workload.most_entries = 60;
	workload.most_file_bytes = 160 * KiB;
	workload.sync_percent = 20;
	workload.tolerates_errors = true;
	log_taken();
	fault.rig = &rig;
	fault.dead = NULL;
	fault.struck = false;
	fault.countdown = number;

	bool succeeded = one_mount(&workload) && one_mount(&workload);

	fault.countdown = 0;
	assert_true(succeeded || fault.struck);
	/* A volume that has turned read-only owes only what it acknowledged. */
	workload.model.now = 0;
	rig_copy(&after, &rig, &workload.chance);
	rig_remount(&after);
	*merges = after.fs->store->state.next_serial;

	const char *verdict = model_compare(&workload.model, after.fs,
					    succeeded ? EXPECT_PRESENT : EXPECT_AFTER_CUT);

	assert_ok(rig_close(&after));
	if (verdict || rig_problems(&after))
		fail_msg("fault %" PRIu64 ": %s\n%s", number,
			 verdict ? verdict : "the checker finds problems", log_taken());
	model_destroy(&workload.model);
	rig_destroy(&after);
	rig_destroy(&rig);
	return fault.struck;
}

static void fail_each(unsigned kind, bool kills_device)
{
	uint64_t seed = test_seed(), stride = number_from_environment("METAFS_STRIDE", 1);
	uint64_t number = 1, merges;
	struct rig blank;

	rig_format(&blank, (struct rig_shape){ .disk_bytes = 16 * MiB }, seed);
	fault.kind = kind;
	fault.kills_device = kills_device;
	while (run_with_fault(&blank, seed, number, &merges))
		number += stride;
	print_message("%" PRIu64 " places, with %" PRIu64 " directory blocks\n", number - 1,
		      merges);
	assert_true(number > 20 && merges);
	rig_destroy(&blank);
}

TEST(each_read_fails)
{
	fail_each(MEMDEV_READ, false);
}

TEST(each_write_fails)
{
	fail_each(MEMDEV_WRITE, false);
}

TEST(each_flush_fails)
{
	fail_each(MEMDEV_FLUSH, false);
}

TEST(a_device_dies_at_each_write)
{
	fail_each(MEMDEV_WRITE, true);
}

TEST(each_allocation_fails)
{
	fail_each(ALLOCATION, false);
}

/* Only write-back's allocations fail. It must wait for memory, and lose nothing. */
TEST(write_back_outlasts_each_failed_allocation)
{
	struct range range = { 0, 3 * WINDOW_BYTES };
	uint64_t number = 1;

	fault.kind = ALLOCATION;
	fault.only_in_writeback = true;
	for (fault.struck = true; fault.struck; number++) {
		struct rig rig;

		rig_start(&rig, (struct rig_shape){ 0 }, 1);

		uint64_t file = rig_create(&rig, ROOT_INO, "file", S_IFREG);

		assert_ok(rig_write(&rig, file, 1, range, NULL));
		fault.rig = &rig;
		fault.struck = false;
		fault.countdown = number;
		assert_ok(fs_fsync(rig.fs, file));
		fault.countdown = 0;
		rig_remount(&rig);
		assert_ok(rig_verify(&rig, file, 1, range));
		assert_ok(rig_close(&rig));
		assert_int_equal(rig_problems(&rig), 0);
		rig_destroy(&rig);
	}
	fault.only_in_writeback = false;
	assert_true(number > 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_read_fails),
		cmocka_unit_test(each_write_fails),
		cmocka_unit_test(each_flush_fails),
		cmocka_unit_test(a_device_dies_at_each_write),
		cmocka_unit_test(each_allocation_fails),
		cmocka_unit_test(write_back_outlasts_each_failed_allocation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
