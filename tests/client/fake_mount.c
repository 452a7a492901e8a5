#include "fake_mount.h"

struct fake_mount fake_mount;

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;

	assert_true(fd >= 0);
	assert_int_equal(request, METAFS_IOC_DECLARE_STREAM);
	va_start(arguments, request);
	/* NOLINTNEXTLINE(clang-analyzer-valist.*): a false alarm in a file that is built twice */
	fake_mount.hint = *va_arg(arguments, struct metafs_stream_hint *);
	va_end(arguments);
	fake_mount.calls++;
	errno = fake_mount.answer;
	return fake_mount.answer ? -1 : 0;
}

void assert_last_hint(enum metafs_direction direction, uint64_t bytes_per_second,
		      int32_t speed_percent)
{
	assert_int_equal(fake_mount.hint.direction, direction);
	assert_int_equal(fake_mount.hint.bytes_per_second, bytes_per_second);
	assert_int_equal(fake_mount.hint.speed_percent, speed_percent);
	assert_int_equal(fake_mount.hint.reserved[0] | fake_mount.hint.reserved[1], 0);
}
