/* Tells MetaFS how fast a file will be played or recorded. See libmetafs-stream(3). */
#ifndef METAFS_STREAM_H
#define METAFS_STREAM_H

#include <metafs/ioctl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define METAFS_NORMAL_SPEED 100

/*
 * Both calls return 0 or a negative errno, and may be made from any thread. Where `fd` is not a
 * file on MetaFS, they check their arguments and do nothing more.
 */

/*
 * Replaces this process's earlier declaration for the file and direction. `bytes_per_second` is
 * the rate at normal speed; 0 withdraws. A negative speed is backwards; a recording's speed is
 * METAFS_NORMAL_SPEED.
 *
 * -EBUSY: the disk cannot carry the rate beside the other streams; an earlier declaration stands.
 * -EINVAL: no such direction, or the speed is 0 or beyond METAFS_MAX_SPEED_PERCENT.
 */
int metafs_stream_declare(int fd, enum metafs_direction direction, uint64_t bytes_per_second,
			  int32_t speed_percent);

/* Gives the rate back at once, instead of letting it lapse. */
int metafs_stream_withdraw(int fd, enum metafs_direction direction);

#ifdef __cplusplus
}
#endif

#endif
