/* What the filesystem keeps in the record store. docs/format.md gives the bytes. */
#ifndef METAFS_SCHEMA_SCHEMA_H
#define METAFS_SCHEMA_SCHEMA_H

#include "base/rangeset.h"
#include "store/store.h"

#define ROOT_INO 1
#define NAME_MAX_BYTES 255
#define SYMLINK_MAX_BYTES 4095
#define XATTR_MAX_BYTES (64 * KiB)
#define FILE_MAX_BYTES (UINT64_C(1) << 62)

/* An aligned stretch of a file. A checksum unit lies within one. */
#define WINDOW_BYTES (128 * KiB)
#define SECTOR_MIN_BYTES (4 * KiB)
#define SECTOR_MAX_BYTES WINDOW_BYTES
#define WINDOW_MAX_SECTORS 32

/* The top byte of a key; the rest of its major part is an id. Small, busy spaces lie together. */
enum key_space {
	SPACE_FREE = 1,	    /* (0, end sector): sectors */
	SPACE_FREE_BY_SIZE, /* (size class, end sector): sectors */
	SPACE_SHADOW_AREA,  /* (0, end sector): sectors */
	SPACE_UNFINISHED,   /* (inode, enum unfinished) */
	SPACE_NODE,	    /* (inode, 0): the root, and nodes that have had several names */
	SPACE_ENTRY,	    /* (directory, cookie): a name, and most often its node */
	SPACE_BACK,	    /* (inode, cookie): the directory that has this name of the node */
	SPACE_EXTENT,	    /* (inode, segment << 8 | part): extents */
	SPACE_PREALLOCATED, /* (inode, end sector in the file): a run set aside */
	SPACE_XATTR,	    /* (inode, hash << 16 | collision << 8 | fragment) */
	SPACE_DAMAGE,	    /* (0, 0): the latest damage to files */
};

enum unfinished {
	UNFINISHED_ORPHAN, /* the node itself: it has no name, and is freed once unused */
	UNFINISHED_TRIM,   /* empty: the file may have extents past its size, which must go */
};

enum total {
	TOTAL_NEXT_INO,
	TOTAL_NODES,	  /* orphans included */
	TOTAL_GENERATION, /* rises whenever inode numbers could come round again */
	TOTAL_HASH_SEED,
	TOTAL_SECTOR_BYTES,
	TOTAL_DISK_BYTES, /* 0 without a disk */
	TOTAL_FREE_BYTES,
	TOTAL_SCRUB_INO, /* where a scrub goes on; 0 if none is under way */
	TOTAL_SCRUB_OFFSET,
	TOTAL_SCRUB_BYTES,
	TOTAL_SCRUB_DAMAGE,
	TOTAL_SCRUB_FINISHED_SECONDS,
	TOTAL_SCRUB_FINISHED_DAMAGE, /* stands until the next scrub has finished */
	TOTAL_PREALLOCATED_BYTES,    /* recounted at each mount, since not every writer keeps it */
	TOTALS,
};

static_assert(TOTALS <= STORE_TOTALS, "too many totals");

#define ID_BITS 56
#define INO_MAX ((UINT64_C(1) << ID_BITS) - 1)

static inline struct key key_of(enum key_space space, uint64_t id, uint64_t minor)
{
	return (struct key){ (uint64_t)space << ID_BITS | id, minor };
}

static inline unsigned key_space(struct key key)
{
	return (unsigned)(key.major >> ID_BITS);
}

static inline uint64_t key_id(struct key key)
{
	return key.major & INO_MAX;
}

/* The keys of one id, from `minor` on. */
static inline struct key_range keys_from(enum key_space space, uint64_t id, uint64_t minor)
{
	return (struct key_range){ key_of(space, id, minor), key_of(space, id, UINT64_MAX) };
}

static inline struct key_range keys_of_space(enum key_space space)
{
	return (struct key_range){ key_of(space, 0, 0), key_of(space, INO_MAX, UINT64_MAX) };
}

/* For a record that must exist, given others. */
static inline int required(int err)
{
	return err == -ENOENT ? -EUCLEAN : err;
}

/* The part of the disk that extents may use. */
struct disk_geometry {
	uint32_t sector_bytes;
	struct range usable;
};

static inline struct range disk_usable_range(uint64_t disk_bytes)
{
	if (!disk_bytes)
		return (struct range){ 0 };
	return (struct range){ DISK_END_BYTES,
			       round_down(disk_bytes, DISK_END_BYTES) - DISK_END_BYTES };
}

/* Converts a record's sectors to bytes; fails the reader unless they are in the usable range. */
static inline struct range disk_run(const struct disk_geometry *disk, struct reader *in,
				    uint64_t first, uint64_t count)
{
	uint64_t end = disk->usable.end / disk->sector_bytes;

	if (first >= disk->usable.start / disk->sector_bytes && first < end && count &&
	    count <= end - first)
		return (struct range){ first * disk->sector_bytes,
				       (first + count) * disk->sector_bytes };
	reader_fail(in);
	return (struct range){ 0 };
}

#endif
