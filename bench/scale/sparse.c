#include "sparse.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "schema/address.h"

struct sparse {
	struct device device; /* first */
	struct device *image;
	int fd;
	atomic_bool is_forgetful;
};

static struct device *image_of(struct device *device)
{
	return ((struct sparse *)device)->image;
}

static int sparse_read(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	return image_of(device)->ops->read(image_of(device), iov, count, offset);
}

int sparse_discard(struct device *device, uint64_t offset, uint64_t length)
{
	if (fallocate(((struct sparse *)device)->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		      (off_t)offset, (off_t)length))
		return -errno;
	return 0;
}

void sparse_set_forgetful(struct device *device, bool is_forgetful)
{
	((struct sparse *)device)->is_forgetful = is_forgetful;
}

static int sparse_write(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	struct sparse *sparse = (struct sparse *)device;
	struct range between_ends = disk_usable_range(1, device->size_bytes);
	size_t length = 0;

	if (sparse->is_forgetful && offset >= between_ends.start && offset < between_ends.end)
		return 0;
	for (int i = 0; i < count; i++) {
		const uint8_t *data = iov[i].iov_base;

		if (data[0] || memcmp(data, data + 1, iov[i].iov_len - 1) != 0)
			return sparse->image->ops->write(sparse->image, iov, count, offset);
		length += iov[i].iov_len;
	}
	return sparse_discard(device, offset, length);
}

static int sparse_flush(struct device *device)
{
	return device_flush(image_of(device));
}

static int sparse_measure(struct device *device, uint64_t *size_bytes)
{
	return image_of(device)->ops->measure(image_of(device), size_bytes);
}

static void sparse_close(struct device *device)
{
	struct sparse *sparse = (struct sparse *)device;

	close(sparse->fd);
	device_close(sparse->image);
	free(sparse);
}

struct device *sparse_wrap(struct device *image)
{
	static const struct device_ops ops = { sparse_read, sparse_write, sparse_flush,
					       sparse_measure, sparse_close };
	struct sparse *sparse = malloc(sizeof *sparse);

	if (!sparse)
		err(1, "out of memory");
	*sparse = (struct sparse){ .device = *image,
				   .image = image,
				   .fd = open(image->name, O_WRONLY | O_CLOEXEC) };
	if (sparse->fd < 0)
		err(1, "%s", image->name);
	sparse->device.ops = &ops;
	return &sparse->device;
}
