/* Units and small arithmetic that every layer uses. */
#ifndef METAFS_BASE_COMMON_H
#define METAFS_BASE_COMMON_H

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KiB UINT64_C(1024)
#define MiB (1024 * KiB)
#define GiB (1024 * MiB)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

/* Offsets, lengths and memory of every transfer are multiples of this, as O_DIRECT asks. */
#define IO_ALIGN 4096

/* Erase blocks need not be powers of two, so these divide instead of masking. */
static inline uint64_t div_up(uint64_t value, uint64_t unit)
{
	return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return div_up(value, unit) * unit;
}

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
	return value - value % unit;
}

static inline uint64_t minus_or_zero(uint64_t value, uint64_t less)
{
	return value > less ? value - less : 0;
}

static inline bool is_power_of_two(uint64_t value)
{
	return value && !(value & (value - 1));
}

/* Memory for a transfer, rounded up to IO_ALIGN and not cleared. */
static inline void *io_alloc(size_t bytes)
{
	return aligned_alloc(IO_ALIGN, round_up(MAX(bytes, 1), IO_ALIGN));
}

#endif
