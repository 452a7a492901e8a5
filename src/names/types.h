/* Nodes as the callers of volume/volume.h see them. */
#ifndef METAFS_NAMES_TYPES_H
#define METAFS_NAMES_TYPES_H

#include <sys/stat.h>

#include "base/common.h"

struct fs_attr {
	struct stat stat;
	uint32_t generation;
	struct timespec birth; /* zero if it is unknown */
	unsigned protection;
};

/* What chattr calls i and a. */
enum { PROTECT_IMMUTABLE = 1 << 0, PROTECT_APPEND_ONLY = 1 << 1 };

struct fs_new_node {
	uint32_t mode, umask; /* the umask gives way to an inherited ACL */
	uint32_t uid, gid;
	uint64_t rdev;
	const char *target; /* of a symlink */
};

enum {
	SET_MODE = 1 << 0,
	SET_UID = 1 << 1,
	SET_GID = 1 << 2,
	SET_SIZE = 1 << 3,
	SET_ATIME = 1 << 4,
	SET_MTIME = 1 << 5,
	SET_PROTECTION = 1 << 6, /* by itself */
};

struct fs_attr_change {
	unsigned which;
	uint32_t mode, uid, gid;
	unsigned protection;
	uint64_t size;
	struct timespec atime, mtime; /* UTIME_NOW works */
};

/* Beside XATTR_CREATE and XATTR_REPLACE: setting an access ACL also clears set-group-ID. */
#define XATTR_CLEAR_SETGID 0x100

bool acl_is_name(const char *name);

/* Hears of one entry of a listing, and returns whether it has taken it. */
typedef bool fs_emit(void *context, const char *name, const struct fs_attr *attr, uint64_t cookie);

struct viewer {
	uint32_t uid, gid;
};

#endif
