/*
 * Testing a stick by filling it. Zeros alone would pass on a counterfeit that maps many addresses
 * to the same cells, so data that depends on its address goes first, and is read back.
 */
#ifndef METAFS_CHECK_FILL_H
#define METAFS_CHECK_FILL_H

#include "check/timing.h"
#include "device/device.h"

struct fill_plan {
	uint64_t bytes, block_bytes;
	uint64_t boundary_offset; /* of any block; the first and the last may be partial */
	struct runtime *runtime;  /* for time and random numbers; its lock is not needed */
	/* Optional. Each of the four passes counts up to `total`. */
	void (*progress)(void *context, const char *activity, uint64_t done, uint64_t total);
	void *context;
};

struct filled_block {
	uint64_t offset;
	nanos write_time; /* of the zeros, with a flush */
	bool bad;
};

struct fill_result {
	size_t count;
	struct filled_block *blocks;
	nanos *sorted_times;
	struct timing_summary summary;
};

/*
 * Leaves zeros in the device's first `bytes`. Returns -ENOSPC if it is smaller than it claims, and
 * -EIO if some blocks do not keep what is written. Free the result whatever it returns.
 */
int fill_device(struct device *device, const struct fill_plan *plan, struct fill_result *result,
		struct error *error);
void fill_result_free(struct fill_result *result);

#endif
