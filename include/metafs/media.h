/*
 * MP4 files by track and sample, with their rate declared to MetaFS. See libmetafs-media(3).
 *
 * A call that can fail returns a negative errno, which metafs_media_strerror() explains. A handle
 * serves one thread at a time.
 */
#ifndef METAFS_MEDIA_H
#define METAFS_MEDIA_H

#include <stddef.h>

#include <metafs/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct metafs_media;
struct metafs_media_writer;

#define METAFS_ALL_TRACKS 0

enum metafs_track_kind {
	METAFS_TRACK_DATA = 0,
	METAFS_TRACK_VIDEO = 1,
	METAFS_TRACK_AUDIO = 2,
	METAFS_TRACK_SUBTITLE = 3,
};

/* Durations and time stamps are in ticks, of which `time_scale` make a second. */
struct metafs_track {
	uint32_t id;
	uint32_t time_scale;
	int64_t creation_time, modification_time; /* Unix time; 0 if not recorded */
	int64_t duration;
	int64_t first_dts, last_dts;
	uint64_t sample_count;
	uint32_t kind;			/* enum metafs_track_kind */
	uint32_t width, height;		/* video */
	uint32_t sample_rate, channels; /* audio */
	const char *codec;		/* FFmpeg's name for it: "h264", "aac" */
	const void *config;		/* what the decoder needs first, such as avcC's content */
	size_t config_bytes;
	uint64_t reserved[4]; /* zero */
};

#define METAFS_SAMPLE_KEY 0x1u	  /* decoding can start here */
#define METAFS_SAMPLE_HIDDEN 0x2u /* to be decoded but not presented, says the edit list */

struct metafs_sample {
	uint32_t track_id;
	uint32_t flags;
	int64_t dts, pts, duration; /* decoding and presentation time, in the track's ticks */
	uint64_t offset;	    /* in the file; ignored when writing */
	const void *data;
	size_t bytes;
	const void *config; /* NULL unless this sample needs another than the track's */
	size_t config_bytes;
	__extension__ union {
		uint64_t reserved[2]; /* zero, apart from the field below */
		uint32_t description; /* which of the track's sample descriptions applies, from 0 */
	};
};

const char *metafs_media_strerror(int code);

/* Reading. What these calls point to lasts until the file is closed, unless they say otherwise. */

/* Opens a local file with all tracks selected, then does as metafs_media_set_speed(). */
int metafs_media_open(const char *path, int32_t speed_percent, struct metafs_media **media);
/* The same, but with every stored sample at its stored time: the edit lists are not applied. */
int metafs_media_open_unedited(const char *path, int32_t speed_percent,
			       struct metafs_media **media);
void metafs_media_close(struct metafs_media *media);

/* Declares play at the file's own rate, or gives -EBUSY. A speed of 0 declares nothing. */
int metafs_media_set_speed(struct metafs_media *media, int32_t speed_percent);
uint64_t metafs_media_bytes_per_second(const struct metafs_media *media);

size_t metafs_media_track_count(const struct metafs_media *media);
/* Both give NULL if there is no such track. */
const struct metafs_track *metafs_media_track_at(const struct metafs_media *media, size_t index);
const struct metafs_track *metafs_media_track_by_id(const struct metafs_media *media, uint32_t id);

/* The initial object descriptor, from its tag on; NULL if the file has none. */
const void *metafs_media_iod(const struct metafs_media *media, size_t *bytes);

/* Reading starts again from the beginning, in one track or in METAFS_ALL_TRACKS. */
int metafs_media_select(struct metafs_media *media, uint32_t track_id);

/*
 * Moves a track to the key sample from which `time`, in its ticks, can be presented, or to its
 * first sample if that is later. The other tracks follow. It never stops between samples that
 * share a decoding time.
 */
int metafs_media_seek(struct metafs_media *media, uint32_t track_id, int64_t time);

/*
 * The next selected sample, in decoding order within each track. Returns 1, or 0 at the end. The
 * sample's pointers last until the next read or seek.
 */
int metafs_media_read(struct metafs_media *media, struct metafs_sample *sample);

/* Writing. Add every track, then write samples, then finish or abandon. */

/*
 * Declares a recording of `bytes_per_second`, unless that is 0, or gives -EBUSY. Nothing appears
 * at `path`, and a file there is not replaced, until metafs_media_finish().
 */
int metafs_media_create(const char *path, uint64_t bytes_per_second,
			struct metafs_media_writer **writer);

/* Uses id, time_scale, creation_time, codec, config, and the video or audio fields. */
int metafs_media_add_track(struct metafs_media_writer *writer, const struct metafs_track *track);

/*
 * Adds an empty track like one of `media`, of any kind and with all its settings. If `media` was
 * opened unedited, the track keeps its edit list and expects times as they are stored.
 */
int metafs_media_add_track_like(struct metafs_media_writer *writer,
				const struct metafs_media *media, uint32_t track_id);

/* `what` names, in English, a part of a file that cannot be carried over to another. */
typedef void metafs_media_left_out_fn(const char *what, void *context);

/* Takes the tags, cover art and other metadata of `media`. `on_left_out` may be NULL. */
int metafs_media_add_metadata_like(struct metafs_media_writer *writer,
				   const struct metafs_media *media,
				   metafs_media_left_out_fn *on_left_out, void *context);

/*
 * Samples lie in the file in the order of the calls. Within a track, dts must rise, but may stay
 * the same after a sample whose duration is 0.
 */
int metafs_media_write(struct metafs_media_writer *writer, const struct metafs_sample *sample);

/* Makes the file durable and gives it its name. Frees the writer, whether or not it succeeds. */
int metafs_media_finish(struct metafs_media_writer *writer);

/* Removes what was written, and frees the writer. */
void metafs_media_abandon(struct metafs_media_writer *writer);

#ifdef __cplusplus
}
#endif

#endif
