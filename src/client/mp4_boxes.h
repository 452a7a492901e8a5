/* What libavformat does not tell about an MP4 file, read from its boxes (ISO/IEC 14496-12). */
#ifndef METAFS_CLIENT_MP4_BOXES_H
#define METAFS_CLIENT_MP4_BOXES_H

#include "client/media_box.h"

/* The content of a vpcC box: VP9 has no initialisation data, so its size is fixed. */
#define VP9_CONFIG_BYTES 12

#define SAMPLE_TABLES "mdia/minf/stbl"

struct mp4_chunk {
	uint64_t offset;
	uint32_t description; /* from 0 */
};

/* Its pointers last as long as the `struct mp4_boxes`. */
struct mp4_track {
	uint32_t id;
	struct span trak;
	int64_t creation_time, modification_time; /* Unix time; 0 if not recorded */
	uint16_t width, height;			  /* meaningless unless it is video */
	const uint8_t *vp9_config;		  /* NULL for other codecs */
	bool holds_chapters, encrypted, mixes_codecs;
	uint32_t description_count;
	uint32_t sample_count, last_duration; /* of the samples outside fragments */
	struct mp4_chunk *chunks;	      /* by offset; only with several descriptions */
	size_t chunk_count;
};

struct mp4_boxes {
	uint8_t *moov_memory; /* the box as the demuxer is to see it, header and all */
	uint64_t moov_offset;
	size_t moov_bytes;
	struct span moov, iod;
	bool fragmented;
	struct mp4_track *tracks;
	size_t track_count;
};

/* A walk over the outermost boxes of a file. Start with `fd` and `file_bytes`, the rest zero. */
struct mp4_walk {
	int fd;
	uint64_t file_bytes;
	uint64_t offset, next_offset;
	struct box_header header;
};

/* Moves to the next box. Returns as box_read_header() does, or an error from the file. */
int mp4_walk_next(struct mp4_walk *walk);
/* Reads the box that the walk is at, header and all. */
int mp4_walk_read(const struct mp4_walk *walk, uint8_t *data);

/*
 * Also tells apart files that are foreign, truncated or not self-contained, where libavformat
 * would give one error for all or none. `found` starts zeroed, and is to be freed on failure too.
 */
int mp4_boxes_read(int fd, uint64_t file_bytes, struct mp4_boxes *found);
void mp4_boxes_free(struct mp4_boxes *found);

/* All zero if there is no such track. */
struct mp4_track mp4_boxes_track(const struct mp4_boxes *found, uint32_t id);

/* Which of the track's sample descriptions, counted from 0, the sample at `offset` uses. */
uint32_t mp4_description_at(const struct mp4_track *track, uint64_t offset);

#endif
