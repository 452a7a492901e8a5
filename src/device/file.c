/* Transfers on a file descriptor. */
#include "device/file.h"

#include <limits.h>
#include <unistd.h>

typedef ssize_t vector_call(int fd, const struct iovec *iov, int count, off_t offset);

static int transfer(vector_call *call, int fd, const struct iovec *iov, int count, uint64_t offset)
{
	size_t skip = 0; /* of the first iovec, after a short transfer */

	while (count) {
		struct iovec rest = { (char *)iov->iov_base + skip, iov->iov_len - skip };
		ssize_t moved = skip ? call(fd, &rest, 1, (off_t)offset) :
				       call(fd, iov, MIN(count, IOV_MAX), (off_t)offset);

		if (moved < 0 && errno == EINTR)
			continue;
		if (moved <= 0)
			return moved ? -errno : -EIO;
		offset += (uint64_t)moved;
		for (skip += (size_t)moved; count && skip >= iov->iov_len; iov++, count--)
			skip -= iov->iov_len;
	}
	return 0;
}

static int file_read(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	return transfer(preadv, file_device_of(device)->fd, iov, count, offset);
}

static int file_write(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	return transfer(pwritev, file_device_of(device)->fd, iov, count, offset);
}

static int file_flush(struct device *device)
{
	return fdatasync(file_device_of(device)->fd) ? -errno : 0;
}

static int file_measure(struct device *device, uint64_t *size_bytes)
{
	off_t end = lseek(file_device_of(device)->fd, 0, SEEK_END);

	if (end < 0)
		return -errno;
	*size_bytes = (uint64_t)end;
	return 0;
}

static void file_close(struct device *device)
{
	struct file_device *file = file_device_of(device);

	/* Close the O_EXCL descriptor first: whoever waits for the lock opens one next. */
	if (file->claim_fd >= 0)
		close(file->claim_fd);
	if (file->fd >= 0)
		close(file->fd);
	free(file);
}

const struct device_ops file_device_ops = {
	.read = file_read,
	.write = file_write,
	.flush = file_flush,
	.measure = file_measure,
	.close = file_close,
};
