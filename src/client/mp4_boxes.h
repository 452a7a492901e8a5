/* What libavformat does not tell about an MP4 file, read from its boxes (ISO/IEC 14496-12). */
#ifndef METAFS_CLIENT_MP4_BOXES_H
#define METAFS_CLIENT_MP4_BOXES_H

#include "base/common.h"

/* The content of a vpcC box: VP9 has no initialisation data, so its size is fixed. */
#define VP9_CONFIG_BYTES 12

struct mp4_track {
	uint32_t id;
	int64_t creation_time, modification_time; /* Unix time; 0 if not recorded */
	uint16_t width, height;			  /* meaningless unless it is video */
	bool has_vp9_config;
	uint8_t vp9_config[VP9_CONFIG_BYTES];
};

struct mp4_boxes {
	struct mp4_track *tracks;
	size_t track_count;
	uint8_t *iod; /* NULL if there is none */
	size_t iod_bytes;
};

/*
 * Also tells apart files that are foreign, truncated or not self-contained, where libavformat
 * would give one error for all or none. `found` starts zeroed, and is to be freed on failure too.
 */
int mp4_boxes_read(int fd, uint64_t file_bytes, struct mp4_boxes *found);
void mp4_boxes_free(struct mp4_boxes *found);

/* All zero if there is no such track. */
struct mp4_track mp4_boxes_track(const struct mp4_boxes *found, uint32_t id);

#endif
