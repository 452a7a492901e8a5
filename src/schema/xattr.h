/*
 * Extended attributes, as records. A long value is split into fragments, one in each record, so
 * that it fits any block size.
 */
#ifndef METAFS_SCHEMA_XATTR_H
#define METAFS_SCHEMA_XATTR_H

#include "schema/node.h"

struct xattr_head {
	struct span name;
	size_t value_bytes;
	struct span first_fragment;
};

#define XATTR_FRAGMENT_BYTES 4096
#define XATTR_FRAGMENT_BITS 8
#define XATTR_FRAGMENTS (UINT64_C(1) << XATTR_FRAGMENT_BITS)
#define XATTR_COLLISIONS 256

/* Of a record whose fragment number is 0. */
int xattr_head_decode(const struct record *record, struct xattr_head *head);
/* The lowest minor key that an attribute of this name may have. */
uint64_t xattr_first_minor(uint64_t seed, struct span name);

#endif
