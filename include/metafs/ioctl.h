/* The ioctl by which applications talk to a MetaFS mount. Its layout is the same on every ABI. */
#ifndef METAFS_IOCTL_H
#define METAFS_IOCTL_H

#include <stdint.h>
#include <sys/ioctl.h>

#define METAFS_IOC_TYPE 0xD7

enum metafs_direction {
	METAFS_PLAY = 1,
	METAFS_RECORD = 2,
};

/*
 * One process's use of one file in one direction. A later declaration replaces the earlier, and a
 * rate of 0 withdraws it. It lapses after 10 s without a transfer, or when the process ends.
 */
struct metafs_stream_hint {
	uint64_t bytes_per_second; /* at normal speed */
	uint32_t direction;	   /* enum metafs_direction */
	int32_t speed_percent;	   /* 100 is normal, negative is backwards; 100 when recording */
	uint64_t reserved[2];	   /* zero */
};

#define METAFS_MAX_SPEED_PERCENT 12800

/*
 * On a regular file. EBUSY: the disk cannot carry the rate beside those already declared, and an
 * earlier declaration stands. EINVAL: a field is out of range, or the speed is 0.
 */
#define METAFS_IOC_DECLARE_STREAM _IOW(METAFS_IOC_TYPE, 1, struct metafs_stream_hint)

#endif
