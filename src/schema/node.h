/* Nodes and directory entries, to and from records. Decoders return -EUCLEAN for nonsense. */
#ifndef METAFS_SCHEMA_NODE_H
#define METAFS_SCHEMA_NODE_H

#include <sys/stat.h>

#include "schema/schema.h"
#include "store/txn.h"

/* Enough for a first segment that lies in one piece. */
#define INLINE_MAP_MAX_BYTES 320
#define LINK_MAX_COUNT INT32_MAX

/* Cookies 0 to 2 are the start of a listing, "." and "..". */
#define FIRST_COOKIE 3
#define COOKIE_COLLISIONS 256

/* The first three say that a key space may have records for this node; they are never cleared. */
enum {
	NODE_HAS_EXTENTS = 1 << 0,
	NODE_HAS_PREALLOCATED = 1 << 1,
	NODE_HAS_XATTRS = 1 << 2,
	NODE_TRIMMING = 1 << 3, /* it has an UNFINISHED_TRIM record */
	NODE_IMMUTABLE = 1 << 4,
	NODE_APPEND_ONLY = 1 << 5,
};

/* Bytes of a record, which live as long as the attempt that read it. */
struct span {
	const uint8_t *data;
	size_t length;
};

static inline struct span span_of(const char *text)
{
	return (struct span){ (const uint8_t *)text, strlen(text) };
}

/* `text` needs room for the NUL too. */
static inline void span_to_text(struct span span, char *text)
{
	memcpy(text, span.data, span.length);
	text[span.length] = '\0';
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.length == b.length && !memcmp(a.data, b.data, a.length);
}

struct node {
	uint64_t ino;
	struct key key;	  /* of its record: an entry, a node or an orphan */
	struct span name; /* if that is an entry */

	uint32_t mode, uid, gid, nlink, flags, generation;
	uint64_t size; /* of a directory: its number of entries */
	uint64_t allocated_sectors, rdev;
	struct timespec atime, mtime, ctime;
	uint64_t birth; /* nanoseconds since 1970; 0 if unknown */
	uint64_t home;	/* of a directory: see file/placement.h; 0 if it has none */
	struct span target;
	struct span later_fields; /* of a later release: kept as they are */
	size_t inline_map_bytes;
	uint8_t inline_map[INLINE_MAP_MAX_BYTES]; /* the extents of segment 0, if they are few */
};

/* Adding an entry to a directory counts as ACCESS_APPEND. */
enum node_access { ACCESS_APPEND, ACCESS_CHANGE };

/* The kernel enforces chattr's flags for other filesystems, but not for FUSE. */
static inline int node_permits(const struct node *node, enum node_access access)
{
	uint32_t forbidding = NODE_IMMUTABLE | (access == ACCESS_CHANGE ? NODE_APPEND_ONLY : 0);

	return node->flags & forbidding ? -EPERM : 0;
}

struct entry {
	struct key key;
	struct span name;
	uint64_t ino;
	uint32_t type; /* the S_IFMT bits */
	bool embeds_node;
	struct reader body;
};

static inline uint64_t birth_at(struct timespec now)
{
	return now.tv_sec < 0 ? 0 : (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Not empty, "." or "..", not too long, and without '/' or NUL. */
bool name_is_valid(struct span name);
/* The first of the COOKIE_COLLISIONS cookies that a name may have. */
uint64_t name_cookie(uint64_t seed, uint64_t directory, struct span name);

int entry_decode(const struct record *record, struct entry *entry);
/* The record is an entry that embeds its node, a node or an orphan. */
int node_decode(const struct record *record, struct node *node);
/* The directory that a back record names. */
int back_decode(const struct record *record, uint64_t *directory);

/* The value of the record at its key. */
void node_encode(const struct node *node, struct writer *out);
/* Write the node at its key. */
void node_put(struct txn *txn, const struct node *node);
void node_insert(struct txn *txn, const struct node *node);
/* An entry for a node that has a record of its own. */
void link_insert(struct txn *txn, struct key key, struct span name, const struct node *node);
void back_encode(struct key entry_key, struct writer *out);
void back_insert(struct txn *txn, uint64_t ino, struct key entry_key);

#endif
