/*
 * Writes an MP4 file, index last. A sample or track that is refused here changes nothing; once a
 * codec or the disk has failed, the file cannot be finished.
 */
#include <libavcodec/avcodec.h>

#include "client/draft.h"
#include "client/media_codec.h"
#include "client/media_index.h"
#include "client/media_metadata.h"

#define FIRST_SAMPLE_CAPACITY 256
#define MAX_SAMPLE_BYTES (INT_MAX - AV_INPUT_BUFFER_PADDING_SIZE)

struct track {
	struct index_track index;
	size_t sample_capacity;
	uint8_t *model_memory;	   /* for a track like another */
	struct media_codec *codec; /* for the others */
	uint32_t description_count;
	bool is_text, all_keys;
	bool has_previous, previous_is_held;
	struct index_sample previous; /* as the caller gave it */
};

struct metafs_media_writer {
	struct draft draft;
	struct media_io io;
	struct track *tracks;
	size_t track_count;
	struct media_metadata metadata;
	uint8_t *ftyp;
	size_t ftyp_bytes;
	int64_t creation_time; /* of the first track that has one */
	bool declared, started;
	int failure;
};

static int latch(struct metafs_media_writer *writer, int err)
{
	writer->failure = writer->io.error ? writer->io.error : err;
	return writer->failure;
}

static struct track *find_track(const struct metafs_media_writer *writer, uint32_t id)
{
	for (size_t i = 0; i < writer->track_count; i++)
		if (writer->tracks[i].index.id == id)
			return &writer->tracks[i];
	return NULL;
}

static void free_track(struct track *track)
{
	media_codec_close(track->codec);
	free(track->model_memory);
	free(track->index.samples);
}

int metafs_media_create(const char *path, uint64_t bytes_per_second,
			struct metafs_media_writer **created)
{
	struct metafs_media_writer *writer = calloc(1, sizeof *writer);
	int err;

	*created = NULL;
	if (!writer)
		return -ENOMEM;
	writer->io.fd = draft_create(&writer->draft, path);
	err = writer->io.fd < 0 ? writer->io.fd : media_io_open(&writer->io, true);
	if (!err && bytes_per_second) {
		err = metafs_stream_declare(writer->io.fd, METAFS_RECORD, bytes_per_second,
					    METAFS_NORMAL_SPEED);
		writer->declared = !err;
	}
	if (err) {
		metafs_media_abandon(writer);
		return err;
	}
	*created = writer;
	return 0;
}

static int check_track(const struct metafs_media_writer *writer, const struct metafs_track *track)
{
	if (writer->failure)
		return writer->failure;
	if (writer->started || !track->id || track->id > INT_MAX || !track->time_scale ||
	    track->time_scale > INT_MAX)
		return -EINVAL;
	return find_track(writer, track->id) ? -EEXIST : 0;
}

/* Takes `track` over, and frees it on failure. */
static int append_track(struct metafs_media_writer *writer, struct track *track,
			const struct metafs_track *info)
{
	struct track *tracks =
		reallocarray(writer->tracks, writer->track_count + 1, sizeof *tracks);

	if (!tracks) {
		free_track(track);
		return -ENOMEM;
	}
	writer->tracks = tracks;
	tracks[writer->track_count++] = *track;
	if (!writer->creation_time)
		writer->creation_time = info->creation_time;
	return 0;
}

/* 0 unless the codec is uncompressed audio. */
static uint32_t bytes_per_audio_frame(const AVCodecParameters *codec)
{
	int bits = av_get_exact_bits_per_sample(codec->codec_id);

	return bits % 8 ? 0 : (uint32_t)bits / 8 * codec->ch_layout.nb_channels;
}

int metafs_media_add_track(struct metafs_media_writer *writer, const struct metafs_track *info)
{
	struct track track = { .index = { .id = info->id, .time_scale = info->time_scale } };
	const AVCodecParameters *codec;
	int err = check_track(writer, info);

	if (!err)
		err = media_codec_open(info, &track.codec);
	if (err)
		return err;
	codec = media_codec_parameters(track.codec);
	track.is_text = codec->codec_id == AV_CODEC_ID_MOV_TEXT;
	track.all_keys =
		codec->codec_type != AVMEDIA_TYPE_VIDEO && codec->codec_id != AV_CODEC_ID_TRUEHD;
	if (info->time_scale == info->sample_rate)
		track.index.bytes_per_tick = bytes_per_audio_frame(codec);
	track.index.has_sample_per_tick = track.index.bytes_per_tick;
	return append_track(writer, &track, info);
}

/* By this rule the demuxer joins the samples of raw audio, a thousand or so at a time. */
static bool has_sample_per_tick(const struct media_track *model)
{
	struct span stts = box_find(model->header.trak, SAMPLE_TABLES "/stts");
	struct span stsz = box_find(model->header.trak, SAMPLE_TABLES "/stsz");

	return model->info.kind == METAFS_TRACK_AUDIO && span_u32(stts, BOX_VERSION_BYTES) == 1 &&
	       model->header.last_duration == 1 && span_u32(stsz, BOX_VERSION_BYTES);
}

/* Builds an index of the empty track, so that a damaged model is refused before any sample. */
static int check_model(const struct index_track *track)
{
	struct index_movie movie = { .tracks = track, .track_count = 1 };
	uint8_t *moov;
	size_t bytes;
	int err = index_build(&movie, &moov, &bytes);

	av_free(moov);
	if (!box_find(track->model, SAMPLE_TABLES "/stsd").data ||
	    !box_find(track->model, "mdia/mdhd").data)
		return MEDIA_DAMAGED;
	return err;
}

static struct track imitate(const struct metafs_media *media, const struct media_track *model)
{
	struct span mvhd = box_find(media->boxes.moov, "mvhd");
	bool is_raw = has_sample_per_tick(model);

	return (struct track){
		.index.id = model->info.id,
		.index.time_scale = model->info.time_scale,
		.index.model = model->header.trak,
		.index.model_movie_scale = MAX(span_u32(mvhd, box_after_dates(mvhd)), 1),
		.index.model_is_fragmented = media->boxes.fragmented,
		.index.unedited = media->unedited,
		.index.has_sample_per_tick = is_raw,
		.index.bytes_per_tick = is_raw ? bytes_per_audio_frame(model->codec) : 0,
		.description_count = model->header.description_count,
		.is_text = model->codec->codec_id == AV_CODEC_ID_MOV_TEXT && !media->unedited,
	};
}

int metafs_media_add_track_like(struct metafs_media_writer *writer,
				const struct metafs_media *media, uint32_t track_id)
{
	const struct media_track *model = media_find_track(media, track_id);
	struct track track;
	int err = model ? check_track(writer, &model->info) : MEDIA_NO_TRACK;

	if (err)
		return err;
	/* In a compressed index, only the demuxer can see the track's boxes. */
	if (!media->boxes.track_count)
		return metafs_media_add_track(writer, &model->info);
	if (model->header.encrypted)
		return MEDIA_ENCRYPTED;
	track = imitate(media, model);
	err = check_model(&track.index);
	if (!err && !writer->ftyp)
		err = media_file_type(media, &writer->ftyp, &writer->ftyp_bytes);
	if (err)
		return err;
	track.model_memory = malloc(track.index.model.bytes);
	if (!track.model_memory)
		return -ENOMEM;
	track.index.model.data =
		memcpy(track.model_memory, track.index.model.data, track.index.model.bytes);
	return append_track(writer, &track, &model->info);
}

int metafs_media_add_metadata_like(struct metafs_media_writer *writer,
				   const struct metafs_media *media,
				   metafs_media_left_out_fn *on_left_out, void *context)
{
	struct media_metadata metadata = { 0 };
	int err = writer->failure;

	if (!err)
		err = media_metadata_gather(media, &metadata, on_left_out, context);
	media_metadata_free(err ? &metadata : &writer->metadata);
	if (!err)
		writer->metadata = metadata;
	return err;
}

/* The size of mdat is filled in at the end, and may need 64 bits. */
static int start(struct metafs_media_writer *writer)
{
	AVIOContext *out = writer->io.context;
	int err;

	if (writer->failure || writer->started)
		return writer->failure;
	if (!writer->track_count)
		return MEDIA_NO_TRACK;
	err = writer->ftyp ? 0 : media_file_type(NULL, &writer->ftyp, &writer->ftyp_bytes);
	if (err)
		return err;
	writer->started = true;
	span_write(out, (struct span){ writer->ftyp, writer->ftyp_bytes });
	avio_wb32(out, BOX_HEADER_BYTES);
	avio_write(out, (const uint8_t *)"free", 4);
	box_begin(out, "mdat");
	return latch(writer, 0);
}

/* A large header takes the place of the empty box that start() put before the small one. */
static void end_samples(struct metafs_media_writer *writer)
{
	AVIOContext *out = writer->io.context;
	int64_t begin = (int64_t)writer->ftyp_bytes, end = avio_tell(out);

	if (end - begin - BOX_HEADER_BYTES <= UINT32_MAX) {
		box_end(out, begin + BOX_HEADER_BYTES);
		return;
	}
	avio_seek(out, begin, SEEK_SET);
	avio_wb32(out, 1);
	avio_write(out, (const uint8_t *)"mdat", 4);
	avio_wb64(out, end - begin);
	avio_seek(out, end, SEEK_SET);
}

static bool has_good_times(const struct track *track, const struct metafs_sample *sample)
{
	const struct index_sample *previous = &track->previous;
	/* The demuxer lets a few negative offsets through, and a stored track may keep them. */
	int64_t lowest_offset = track->index.unedited ? INT32_MIN : 0;

	if (sample->dts < -MAX_TICKS || sample->dts > MAX_TICKS || sample->pts > MAX_TICKS ||
	    sample->pts < sample->dts + lowest_offset || sample->pts - sample->dts > INT32_MAX ||
	    sample->duration < 0 || sample->duration > UINT32_MAX)
		return false;
	if (!track->has_previous)
		return true;
	if (sample->dts == previous->dts)
		return previous->duration == 0;
	return sample->dts > previous->dts && sample->dts - previous->dts <= UINT32_MAX;
}

/* The tables of raw audio only count ticks, so a gap would shift all that follows it. */
static bool breaks_raw_audio(const struct track *track, const struct metafs_sample *sample)
{
	const struct index_track *index = &track->index;

	if (!index->has_sample_per_tick || !index->sample_count)
		return false;

	const struct index_sample *last = &index->samples[index->sample_count - 1];
	uint32_t ticks =
		index->bytes_per_tick ? last->bytes / index->bytes_per_tick : last->duration;

	return sample->dts != last->dts + ticks;
}

static bool has_known_config(const struct track *track, const struct metafs_sample *sample)
{
	if (track->codec || !sample->description)
		return !sample->config;
	return sample->description < track->description_count;
}

static int store(struct metafs_media_writer *writer, struct track *track,
		 struct index_sample sample, struct span data)
{
	struct index_track *index = &track->index;

	if (index->sample_count == track->sample_capacity) {
		size_t capacity = MAX(2 * track->sample_capacity, FIRST_SAMPLE_CAPACITY);
		struct index_sample *samples =
			reallocarray(index->samples, capacity, sizeof sample);

		if (!samples)
			return -ENOMEM;
		index->samples = samples;
		track->sample_capacity = capacity;
	}
	sample.offset = avio_tell(writer->io.context);
	sample.bytes = data.bytes;
	index->samples[index->sample_count++] = sample;
	span_write(writer->io.context, data);
	return 0;
}

/* A subtitle stays until the next sample, so a pause needs a sample with no text. */
static int end_subtitle(struct metafs_media_writer *writer, struct track *track, int64_t next_dts)
{
	static const uint8_t no_text[2];
	struct index_sample pause = track->previous;

	if (!track->has_previous || !pause.duration || pause.dts + pause.duration >= next_dts)
		return 0;
	pause.pts = pause.dts += pause.duration;
	pause.duration = next_dts - pause.dts;
	return store(writer, track, pause, (struct span){ no_text, sizeof no_text });
}

static int append_sample(struct metafs_media_writer *writer, struct track *track,
			 const struct metafs_sample *given)
{
	struct span data = { given->data, given->bytes };
	struct index_sample sample = {
		.dts = given->dts,
		.pts = given->pts,
		.duration = given->duration,
		.description = track->codec ? 0 : given->description,
		.key = track->all_keys || (given->flags & METAFS_SAMPLE_KEY),
		.hidden = given->flags & METAFS_SAMPLE_HIDDEN,
	};
	int err = track->is_text ? end_subtitle(writer, track, given->dts) : 0;

	if (!err && track->codec)
		err = media_codec_convert(track->codec, given, &data);
	if (err)
		return err;
	/* Audio frames that are joined into one sample start with the first of them. */
	if (track->previous_is_held && track->all_keys) {
		sample.duration += sample.dts - track->previous.dts;
		sample.dts = track->previous.dts;
		sample.pts = track->previous.pts;
	}
	track->previous = sample;
	track->has_previous = true;
	track->previous_is_held = given->bytes && !data.bytes;
	return track->previous_is_held ? 0 : store(writer, track, sample, data);
}

int metafs_media_write(struct metafs_media_writer *writer, const struct metafs_sample *sample)
{
	struct track *track = find_track(writer, sample->track_id);
	int err;

	if (!track)
		return MEDIA_NO_TRACK;
	if (!has_known_config(track, sample) || sample->bytes > MAX_SAMPLE_BYTES)
		return MEDIA_UNWRITABLE;
	if (!has_good_times(track, sample))
		return MEDIA_BAD_TIME;
	if (breaks_raw_audio(track, sample))
		return MEDIA_AUDIO_GAP;
	err = start(writer);
	return err ? err : latch(writer, append_sample(writer, track, sample));
}

/* Fills `tracks` and counts them. A codec cannot describe a track that got no sample. */
static int list_tracks(const struct metafs_media_writer *writer, struct index_track *tracks,
		       size_t *count)
{
	for (size_t i = 0; i < writer->track_count; i++) {
		struct track *track = &writer->tracks[i];
		int err;

		if (track->codec && !track->index.sample_count)
			continue;
		err = track->codec ? media_codec_finish(track->codec, &track->index.model) : 0;
		if (err)
			return err;
		tracks[(*count)++] = track->index;
	}
	return 0;
}

static int write_index(struct metafs_media_writer *writer)
{
	const struct media_metadata *metadata = &writer->metadata;
	struct index_track *tracks = calloc(writer->track_count, sizeof *tracks);
	struct index_movie movie = {
		.model = { metadata->movie, metadata->movie_bytes },
		.creation_time = writer->creation_time,
		.tracks = tracks,
	};
	AVIOContext *out = writer->io.context;
	uint8_t *moov = NULL;
	size_t bytes;
	int err = tracks ? list_tracks(writer, tracks, &movie.track_count) : -ENOMEM;

	if (!err)
		err = index_build(&movie, &moov, &bytes);
	if (!err) {
		end_samples(writer);
		span_write(out, (struct span){ metadata->outer, metadata->outer_bytes });
		span_write(out, (struct span){ moov, bytes });
		avio_flush(out);
	}
	av_free(moov);
	free(tracks);
	return err;
}

int metafs_media_finish(struct metafs_media_writer *writer)
{
	int err = start(writer);

	if (!err)
		err = latch(writer, write_index(writer));
	if (!err)
		err = draft_publish(&writer->draft, writer->io.fd);
	metafs_media_abandon(writer);
	return err;
}

void metafs_media_abandon(struct metafs_media_writer *writer)
{
	if (!writer)
		return;
	if (writer->declared)
		metafs_stream_withdraw(writer->io.fd, METAFS_RECORD);
	for (size_t i = 0; i < writer->track_count; i++)
		free_track(&writer->tracks[i]);
	free(writer->tracks);
	free(writer->ftyp);
	media_metadata_free(&writer->metadata);
	media_io_release(&writer->io);
	draft_release(&writer->draft);
	free(writer);
}
