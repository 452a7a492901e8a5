/* Takes the place of ioctl() in a test program, so that every file seems to be on MetaFS. */
#ifndef METAFS_TESTS_FAKE_MOUNT_H
#define METAFS_TESTS_FAKE_MOUNT_H

#include <metafs/ioctl.h>
#include <setjmp.h>
#include <stdarg.h>

#include "base/common.h"

#include <cmocka.h>

extern struct fake_mount {
	int answer; /* an errno, or 0 */
	unsigned calls;
	struct metafs_stream_hint hint; /* the last */
} fake_mount;

void assert_last_hint(enum metafs_direction direction, uint64_t bytes_per_second,
		      int32_t speed_percent);

#endif
