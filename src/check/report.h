/* How full a stick's blocks are, and how long each takes to read. Nothing is written. */
#ifndef METAFS_CHECK_REPORT_H
#define METAFS_CHECK_REPORT_H

#include "check/timing.h"
#include "volume/volume.h"

/* Numbered as on the command line. */
enum report_kind {
	REPORT_HEADERS = 1,
	REPORT_IN_ORDER,
	REPORT_HEADER_THEN_CONTENT, /* the content as far as the block is filled */
	REPORT_AT_RANDOM,
};

struct block_reading {
	uint32_t block, fill_bytes, record_count;
	bool is_journal; /* or else a directory block */
	/* The header's time is 0 where the whole block is read at once. */
	nanos header_time, content_time;
	bool damaged; /* it cannot be read, or what was read fails its checksums */
};

struct report {
	enum report_kind kind;
	struct superblock superblock; /* with the current number of blocks */
	bool is_clean, journal_damaged;
	uint32_t free_blocks, journal_blocks, directory_blocks;
	uint64_t nodes, written_bytes;
	uint64_t disk_count, disk_bytes; /* of all of them together */
	/* Metadata lies in directory blocks, and in the journal until it is merged into them. */
	uint64_t block_fill_bytes, unmerged_bytes, unmerged_count, capacity_bytes;

	size_t count, damaged_count;
	struct block_reading *readings; /* in the order in which they were read */
	nanos *sorted_times;
	struct timing_summary summary;
};

static inline nanos reading_time(const struct block_reading *reading)
{
	return reading->header_time + reading->content_time;
}

/* Of `options`, only `runtime`, `progress` and `context` matter. No disk is needed. */
int report_take(const struct devices *devices, enum report_kind kind,
		const struct fs_options *options, struct report *report, struct error *error);
void report_free(struct report *report);

#endif
