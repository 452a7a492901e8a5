/*
 * Where a file's bytes lie, to and from records. Decoders return -EUCLEAN for nonsense.
 *
 * E1. A unit is whole sectors, within one window of the file, in one piece on the disk. It is
 *     written once, and has one checksum.
 * E2. A slice is a part of a unit that is still live. It starts on a sector; no sector is in two.
 * E3. A unit's space is freed with its last slice, and all its slices are in its window.
 * E4. No sector is both in a slice and preallocated.
 */
#ifndef METAFS_SCHEMA_EXTENT_H
#define METAFS_SCHEMA_EXTENT_H

#include "schema/node.h"

/* A file's map is read and written by the segment, so no lookup has to search backwards. */
#define SEGMENT_BYTES (32 * WINDOW_BYTES)
#define SEGMENT_MAX_SLICES (SEGMENT_BYTES / SECTOR_MIN_BYTES)
#define PART_MAX_SLICES 128
#define PART_BITS 8
#define SEGMENT_PARTS (SEGMENT_MAX_SLICES / PART_MAX_SLICES)

struct unit {
	uint64_t file_offset;
	struct range disk; /* addresses */
	uint64_t checksum;
};

struct slice {
	struct unit unit;
	struct range live; /* in the file */
};

static inline struct range unit_in_file(const struct unit *unit)
{
	return (struct range){ unit->file_offset, unit->file_offset + range_length(unit->disk) };
}

/* Of its first live byte. */
static inline uint64_t slice_address(const struct slice *slice)
{
	return slice->unit.disk.start + (slice->live.start - slice->unit.file_offset);
}

struct segment {
	uint64_t offset; /* in the file */
	size_t count;
	struct slice slices[SEGMENT_MAX_SLICES]; /* in order */
};

/* The slices of one window, or of all that lies after `offset`, start at this index. */
size_t segment_index_after(const struct segment *segment, uint64_t offset);
/* By its place on the disk, from start to end. */
bool segment_has_unit(const struct segment *segment, const struct unit *unit);
bool units_are_equal(const struct unit *a, const struct unit *b);
/* Returns whether it has the unit. */
bool segment_move_unit(struct segment *segment, struct unit unit, struct range place);

/* Units of one segment, each once. */
struct units {
	size_t count;
	struct unit at[SEGMENT_MAX_SLICES];
};

void segment_units(const struct segment *segment, struct units *units);

/* In a walk through all files, by inode number. Inode 0 is the end. */
struct file_position {
	uint64_t ino, offset;
};

static inline struct key extent_key(uint64_t ino, uint64_t file_offset, unsigned part)
{
	return key_of(SPACE_EXTENT, ino, file_offset / SEGMENT_BYTES << PART_BITS | part);
}

/* The keys of all parts of the segment that holds `offset`. */
static inline struct key_range part_keys(uint64_t ino, uint64_t offset)
{
	return (struct key_range){ extent_key(ino, offset, 0),
				   extent_key(ino, offset, SEGMENT_PARTS - 1) };
}

/* The offset of the segment that an extent record belongs to. */
int extent_key_decode(struct key key, uint64_t *segment_offset);

/* Appends the slices of one part, or of an inline map, to a segment whose offset is set. */
int extents_decode(const struct disk_geometry *disk, struct span part, struct segment *segment);
void extents_encode(const struct disk_geometry *disk, const struct segment *segment, size_t first,
		    size_t count, struct writer *out);

/* Reads the segment that holds `offset`. */
int segment_read(const struct disk_geometry *disk, struct txn *txn, const struct node *node,
		 uint64_t offset, struct segment *segment);

/* Sectors that fallocate has set aside. They read as zeros. */
struct preallocation {
	struct range file;
	uint64_t address;
};

static inline struct range preallocation_on_disk(const struct preallocation *run, struct range part)
{
	uint64_t start = run->address + (part.start - run->file.start);

	return (struct range){ start, start + range_length(part) };
}

int preallocation_decode(const struct disk_geometry *disk, const struct record *record,
			 struct preallocation *run);

/* A free run's class is the base-2 logarithm of its length, rounded down. */
#define SIZE_CLASSES 64

static inline unsigned size_class(uint64_t length)
{
	return 63 - (unsigned)__builtin_clzll(length);
}

/* A record of SPACE_FREE, SPACE_FREE_BY_SIZE or SPACE_SHADOW_AREA. */
int run_decode(const struct disk_geometry *disk, const struct record *record, struct range *run);
struct key run_key(const struct disk_geometry *disk, enum key_space space, struct range run);
/* The keys of a disk's runs that end after `address`. Only SPACE_FREE_BY_SIZE goes by `class`. */
struct key_range run_keys_after(const struct disk_geometry *disk, enum key_space space,
				unsigned class, uint64_t address);
void run_insert(const struct disk_geometry *disk, struct txn *txn, enum key_space space,
		struct range run);

#endif
