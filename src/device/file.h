/* A device that is a file descriptor. Private to this layer. */
#ifndef METAFS_DEVICE_FILE_H
#define METAFS_DEVICE_FILE_H

#include <limits.h>

#include "device/device.h"

struct file_device {
	struct device device;
	int fd;	      /* holds the locks */
	int claim_fd; /* the O_EXCL open of a block device, or -1 */
	char path[PATH_MAX];
	char name[];
};

extern const struct device_ops file_device_ops;

static inline struct file_device *file_device_of(struct device *device)
{
	return (struct file_device *)device;
}

/* Returns -EBUSY if another process has the device and is not about to let go. */
int device_lock(int fd, enum device_access access);

#endif
