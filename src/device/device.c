#include "device/device.h"

int device_read(struct device *device, void *data, size_t length, uint64_t offset)
{
	assert(length % IO_ALIGN == 0 && offset % IO_ALIGN == 0);
	return device->ops->read(device, &(struct iovec){ data, length }, 1, offset);
}

int device_write(struct device *device, const void *data, size_t length, uint64_t offset)
{
	assert(length % IO_ALIGN == 0 && offset % IO_ALIGN == 0);
	return device->ops->write(device, &(struct iovec){ (void *)data, length }, 1, offset);
}

int device_flush(struct device *device)
{
	return device->ops->flush(device);
}

void device_close(struct device *device)
{
	if (device)
		device->ops->close(device);
}
