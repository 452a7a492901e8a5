/* What the targets need of a memdev, by its device. Copying and protecting take NULL. */
#ifndef METAFS_FUZZ_IMAGE_H
#define METAFS_FUZZ_IMAGE_H

#include "base/bytes.h"
#include "device/device.h"

struct device *image_new(const char *name, uint64_t size_bytes);
struct device *image_copy(struct device *device);
void image_resize(struct device *device, uint64_t size_bytes);
/* A write to a protected image aborts the program. */
void image_protect(struct device *device, bool is_protected);

/* Appends to `bytes`. */
void image_get(struct device *device, uint64_t offset, size_t length, struct writer *bytes);
void image_put(struct device *device, uint64_t offset, const struct writer *bytes);

#endif
