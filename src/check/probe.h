/*
 * Finding a stick's geometry from how long it takes to write. Two things give it away: a write that
 * touches two pages takes longer than one that touches one, and a write to an erase block that the
 * controller does not have open makes it close another, which takes far longer.
 */
#ifndef METAFS_CHECK_PROBE_H
#define METAFS_CHECK_PROBE_H

#include "base/runtime.h"
#include "device/device.h"

/* Either is 0 if the times show no pattern. A page of 4 KiB may be a smaller one. */
struct flash_geometry {
	uint64_t erase_bytes, page_bytes;
};

/*
 * Writes over parts of the device's first `bytes`, for under a minute. `runtime` is only the clock;
 * its lock is not needed.
 */
int probe_geometry(struct device *device, uint64_t bytes, struct runtime *runtime,
		   struct flash_geometry *found, struct error *error);

#endif
