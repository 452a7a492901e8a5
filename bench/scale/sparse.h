/* A disk image that stores zeros as holes, so that a volume of any size fits in memory. */
#ifndef METAFS_BENCH_SPARSE_H
#define METAFS_BENCH_SPARSE_H

#include "device/device.h"

/* Takes over an image from device_open. Exits on failure. */
struct device *sparse_wrap(struct device *image);

#endif
