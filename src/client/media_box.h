/* Takes apart and puts together the boxes of an MP4 file (ISO/IEC 14496-12), in memory. */
#ifndef METAFS_CLIENT_MEDIA_BOX_H
#define METAFS_CLIENT_MEDIA_BOX_H

#include <libavformat/avio.h>

#include "base/common.h"

#define BOX_HEADER_BYTES 8
#define BOX_LARGE_HEADER_BYTES 16
#define BOX_VERSION_BYTES 4 /* one of version and three of flags */
#define BOX_TABLE_START 8   /* a table's entries follow its version and their count */
#define SECONDS_FROM_1904_TO_1970 INT64_C(2082844800)

/* Bytes that something else owns. `data` is NULL for a box that is absent. */
struct span {
	const uint8_t *data;
	size_t bytes;
};

struct box_header {
	char type[5];
	uint64_t header_bytes, total_bytes;
};

struct box {
	char type[5];
	struct span content, whole;
};

/* These three never read past the end: what lies there counts as empty, or as zero. */
struct span span_from(struct span span, size_t at);
uint32_t span_u32(struct span span, size_t at);
uint64_t span_u64(struct span span, size_t at);

/* Whether a box that starts with a version has 64-bit times. */
bool box_has_wide_times(struct span content);
/* The offset of what follows the two dates in mvhd, tkhd and mdhd. */
size_t box_after_dates(struct span content);
/* A table's count of entries, or as many as the box really holds if those are fewer. */
size_t box_entry_count(struct span table, size_t entry_bytes);

/*
 * Decodes the header at `start`, where the parent has `bytes_left`. Returns 1, or 0 if no header
 * is left. A box that overruns its parent is an error, but still gives its type.
 */
int box_read_header(struct span start, uint64_t bytes_left, struct box_header *header);
/* Takes the first box off `parent`. Returns 1, or 0 at the end. */
int box_next(struct span *parent, struct box *box);
/* The content of the first box at `path`, such as "mdia/minf". */
struct span box_find(struct span parent, const char *path);
/* `types` is four letters for each type, with a space between them. */
bool box_type_in(const char *type, const char *types);

/* Returns the position for box_end(), which fills in the size. */
int64_t box_begin(AVIOContext *out, const char *type);
void box_end(AVIOContext *out, int64_t begin);
void span_write(AVIOContext *out, struct span span);

#endif
