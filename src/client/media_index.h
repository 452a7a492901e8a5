/*
 * Builds the index (moov) of a file that has been written. Each track is a copy of a model, which
 * is a trak box: only the times and the sample tables are made anew, so any kind of track is kept.
 */
#ifndef METAFS_CLIENT_MEDIA_INDEX_H
#define METAFS_CLIENT_MEDIA_INDEX_H

#include "client/media_box.h"

struct index_sample {
	uint64_t offset;
	int64_t dts, pts;
	uint32_t bytes, duration;
	uint32_t description; /* from 0 */
	bool key, hidden;
};

struct index_track {
	uint32_t id, time_scale;
	struct span model;
	uint32_t model_movie_scale; /* the unit of the durations in the model's edit list */
	bool model_is_fragmented;
	bool unedited; /* the samples' times are as stored, so the model's edit list still applies
			*/
	/* Raw audio: each tick is a sample to the tables, and each index_sample is many of them. */
	bool has_sample_per_tick;
	uint32_t bytes_per_tick; /* of such audio; 0 if it is compressed */
	struct index_sample *samples;
	size_t sample_count;
};

struct index_movie {
	struct span model;     /* the content of a moov box, whose tracks are ignored; or empty */
	int64_t creation_time; /* Unix time, or 0; used if there is no model */
	const struct index_track *tracks;
	size_t track_count;
};

/* media_index.c. `*moov` is for av_free(), on failure too. */
int index_build(const struct index_movie *movie, uint8_t **moov, size_t *bytes);

/* media_tables.c: writes the stbl box. */
int index_write_tables(AVIOContext *out, const struct index_track *track, struct span model_stbl);
/* From the first sample's decoding to the last one's end, in the track's ticks. */
int64_t index_media_duration(const struct index_track *track);
/* The time, in the samples' terms, that the stored presentation times count from. */
int64_t index_media_origin(const struct index_track *track);

/* media_edits.c: a time scale in which the edit lists of all tracks are exact. */
uint32_t index_movie_scale(const struct index_movie *movie);
/* The track's length in the movie's ticks, with its delay; negative if it is out of range. */
int64_t index_edited_duration(const struct index_track *track, uint32_t movie_scale);
/* Writes the edts box, if the track needs one. */
void index_write_edits(AVIOContext *out, const struct index_track *track, uint32_t movie_scale);

#endif
