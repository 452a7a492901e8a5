#include <metafs/stream.h>

#include <errno.h>
#include <stdbool.h>
#include <sys/stat.h>

static bool is_valid(enum metafs_direction direction, int32_t speed_percent)
{
	if (direction == METAFS_RECORD)
		return speed_percent == METAFS_NORMAL_SPEED;
	return direction == METAFS_PLAY && speed_percent != 0 &&
	       speed_percent >= -METAFS_MAX_SPEED_PERCENT &&
	       speed_percent <= METAFS_MAX_SPEED_PERCENT;
}

/* The hint has been checked, so even EINVAL can only be another filesystem's word for ENOTTY. */
static bool means_unknown_ioctl(int error)
{
	return error == ENOTTY || error == ENOSYS || error == EOPNOTSUPP || error == EINVAL;
}

int metafs_stream_declare(int fd, enum metafs_direction direction, uint64_t bytes_per_second,
			  int32_t speed_percent)
{
	struct metafs_stream_hint hint = {
		.bytes_per_second = bytes_per_second,
		.direction = direction,
		.speed_percent = speed_percent,
	};
	struct stat status;

	if (!is_valid(direction, speed_percent))
		return -EINVAL;
	if (fstat(fd, &status))
		return -errno;
	/* A device driver could take the number for a command of its own. */
	if (!S_ISREG(status.st_mode))
		return 0;
	while (ioctl(fd, METAFS_IOC_DECLARE_STREAM, &hint))
		if (errno != EINTR)
			return means_unknown_ioctl(errno) ? 0 : -errno;
	return 0;
}

int metafs_stream_withdraw(int fd, enum metafs_direction direction)
{
	return metafs_stream_declare(fd, direction, 0, METAFS_NORMAL_SPEED);
}
