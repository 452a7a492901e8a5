#include <metafs/stream.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake_mount.h"

static int file;

static int open_file(void **state)
{
	(void)state;
	fake_mount = (struct fake_mount){ 0 };
	file = memfd_create("film", 0);
	return file < 0;
}

static int close_file(void **state)
{
	(void)state;
	return close(file);
}

static void hints_reach_the_mount(void **state)
{
	(void)state;
	assert_int_equal(metafs_stream_declare(file, METAFS_PLAY, 5 * GiB, -400), 0);
	assert_last_hint(METAFS_PLAY, 5 * GiB, -400);
	assert_int_equal(metafs_stream_declare(file, METAFS_RECORD, MiB, 100), 0);
	assert_last_hint(METAFS_RECORD, MiB, 100);
	assert_int_equal(metafs_stream_withdraw(file, METAFS_RECORD), 0);
	assert_last_hint(METAFS_RECORD, 0, 100);
}

static void refusals_are_passed_on(void **state)
{
	(void)state;
	fake_mount.answer = EBUSY;
	assert_int_equal(metafs_stream_declare(file, METAFS_PLAY, MiB, 100), -EBUSY);
	assert_int_equal(metafs_stream_declare(-1, METAFS_PLAY, MiB, 100), -EBADF);
}

static void other_filesystems_accept_everything(void **state)
{
	static const int answers[] = { ENOTTY, ENOSYS, EOPNOTSUPP, EINVAL };

	(void)state;
	for (size_t i = 0; i < COUNT_OF(answers); i++) {
		fake_mount.answer = answers[i];
		assert_int_equal(metafs_stream_declare(file, METAFS_PLAY, MiB, 100), 0);
		assert_int_equal(metafs_stream_withdraw(file, METAFS_PLAY), 0);
	}
}

static void only_regular_files_get_the_ioctl(void **state)
{
	int ends[2];

	(void)state;
	assert_int_equal(pipe(ends), 0);
	assert_int_equal(metafs_stream_declare(ends[0], METAFS_PLAY, MiB, 100), 0);
	assert_int_equal(fake_mount.calls, 0);
	close(ends[0]);
	close(ends[1]);
}

static void bad_hints_fail_on_any_filesystem(void **state)
{
	static const int32_t speeds[] = { 0, METAFS_MAX_SPEED_PERCENT + 1, INT32_MIN };

	(void)state;
	for (size_t i = 0; i < COUNT_OF(speeds); i++)
		assert_int_equal(metafs_stream_declare(file, METAFS_PLAY, MiB, speeds[i]), -EINVAL);
	assert_int_equal(metafs_stream_declare(file, METAFS_RECORD, MiB, 200), -EINVAL);
	assert_int_equal(metafs_stream_declare(file, 0, MiB, 100), -EINVAL);
	assert_int_equal(fake_mount.calls, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_file, close_file)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(hints_reach_the_mount),
		TEST(refusals_are_passed_on),
		TEST(other_filesystems_accept_everything),
		TEST(only_regular_files_get_the_ioctl),
		TEST(bad_hints_fail_on_any_filesystem),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
