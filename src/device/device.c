#include "device/device.h"

#include <stdalign.h>

/*
 * An errno does not tell a pulled cable from a bad sector: Linux answers for a device that has
 * vanished with EIO or ENOSPC, and md or dm-crypt above it stay in place. So read at three places
 * far apart, which no bad spot covers.
 */
static bool answers(struct device *device)
{
	alignas(IO_ALIGN) uint8_t page[IO_ALIGN];
	uint64_t last = minus_or_zero(device->size_bytes, sizeof page);

	for (uint64_t halves = 0; halves <= 2; halves++)
		if (!device->ops->read(device, &(struct iovec){ page, sizeof page }, 1,
				       round_down(last / 2 * halves, IO_ALIGN)))
			return true;
	return false;
}

static int diagnose(struct device *device, int err)
{
	if (device->is_view)
		return err;

	bool is_gone = err && !answers(device);

	if (atomic_exchange(&device->is_gone, is_gone) != is_gone) {
		device->outages += is_gone;
		log_line(
			is_gone ? LOG_ERR : LOG_NOTICE, "%s %s", device->name,
			is_gone ?
				"is disconnected, or does not answer; check its cable and its power" :
				"answers again");
	}
	return is_gone ? -ENODEV : err == -ENODEV ? -EIO : err;
}

int device_readv(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	return diagnose(device, device->ops->read(device, iov, count, offset));
}

int device_writev(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	return diagnose(device, device->ops->write(device, iov, count, offset));
}

int device_read(struct device *device, void *data, size_t length, uint64_t offset)
{
	assert(length % IO_ALIGN == 0 && offset % IO_ALIGN == 0);
	return device_readv(device, &(struct iovec){ data, length }, 1, offset);
}

int device_write(struct device *device, const void *data, size_t length, uint64_t offset)
{
	assert(length % IO_ALIGN == 0 && offset % IO_ALIGN == 0);
	return device_writev(device, &(struct iovec){ (void *)data, length }, 1, offset);
}

/* The kernel may complete a flush by itself, so success does not show that the device is there. */
int device_flush(struct device *device)
{
	int err = device->ops->flush(device);

	return err ? diagnose(device, err) : 0;
}

/* The kernel sets the size of a device that has been unplugged to 0. */
bool device_is_gone(struct device *device)
{
	uint64_t bytes;

	return device && (device->is_gone || device->ops->measure(device, &bytes) || !bytes);
}

void device_close(struct device *device)
{
	if (device)
		device->ops->close(device);
}
