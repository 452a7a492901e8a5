/* An open MP4 file, as the files of the media library share it. */
#ifndef METAFS_CLIENT_MEDIA_READER_H
#define METAFS_CLIENT_MEDIA_READER_H

#include <metafs/media.h>

#include "client/media_io.h"
#include "client/mp4_boxes.h"

/* Time stamps lie within this of zero, so that sums and differences of them cannot overflow. */
#define MAX_TICKS (INT64_MAX / 4)

struct media_track {
	struct metafs_track info;
	AVStream *stream;
	AVCodecParameters *codec; /* a copy, since media_restart() replaces the stream */
	struct mp4_track header;
	uint8_t *config; /* the last one that the demuxer announced, if any */
	size_t config_bytes;
	/* Positions in the stream's index. */
	int last_read;
	int first_wanted; /* the samples before it are skipped */
};

struct metafs_media {
	struct media_io io;
	struct mp4_boxes boxes;
	AVFormatContext *format;
	AVPacket *packet;
	struct media_track *tracks;
	size_t track_count;
	uint64_t file_bytes, bytes_per_second;
	uint32_t selected_id;
	bool unedited;	  /* the edit lists are not applied */
	bool moved;	  /* the demuxer has read or sought since it was opened */
	bool must_rewind; /* put off, since a seek often follows */
	bool declared;
};

/* NULL if there is no such track. */
struct media_track *media_find_track(const struct metafs_media *media, uint32_t id);

int64_t media_dts_at(const struct media_track *track, int position);

/* The duration of a sample by the index, for the demuxer gives reordered samples none. */
int64_t media_duration_at(const struct media_track *track, int position);

/* Replaces the demuxer by one that stands before the first sample of every track. */
int media_restart(struct metafs_media *media);

#endif
