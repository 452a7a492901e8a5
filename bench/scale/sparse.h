/* An image that stores zeros as holes, so that a volume of any size fits in memory. */
#ifndef METAFS_BENCH_SPARSE_H
#define METAFS_BENCH_SPARSE_H

#include "device/device.h"

/* Takes over an image from device_open. Exits on failure. */
struct device *sparse_wrap(struct device *image);
/* Makes a hole. */
int sparse_discard(struct device *device, uint64_t offset, uint64_t length);
/* While it is set, all that is written between a disk's two ends is dropped. */
void sparse_set_forgetful(struct device *device, bool is_forgetful);

#endif
