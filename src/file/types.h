/* File contents as the callers of volume/volume.h see them. */
#ifndef METAFS_FILE_TYPES_H
#define METAFS_FILE_TYPES_H

#include "base/rangeset.h"

enum write_origin {
	WRITE_FROM_CALL,
	/* For these two a write that gets only part of the way fails, with `*done` set. */
	WRITE_FROM_DIRECT_CALL, /* O_DIRECT: the kernel would turn a short one into EIO */
	WRITE_FROM_MAPPING,	/* its writer is long gone, so a failure counts as damage */
};

struct fs_extent {
	struct range file;
	uint64_t disk_offset;
	bool preallocated;
};

#endif
