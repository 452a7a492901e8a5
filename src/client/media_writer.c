/*
 * Writes an MP4 file, index last, through libavformat's muxer. A sample or track that is refused
 * here changes nothing; once the muxer or the disk has failed, the file cannot be finished.
 */
#include <libavcodec/avcodec.h>
#include <libavutil/opt.h>
#include <time.h>

#include "client/draft.h"
#include "client/media_io.h"
#include "client/media_reader.h"
#include "client/mp4_boxes.h"

struct track {
	uint32_t id;
	AVRational tick; /* the caller's; the muxer may choose another for the file */
	int64_t last_dts;
	AVStream *stream;
};

struct metafs_media_writer {
	struct draft draft;
	struct media_io io;
	AVFormatContext *format;
	AVPacket *packet;
	struct track *tracks;
	size_t track_count;
	bool declared, started;
	int failure;
};

static int latch(struct metafs_media_writer *writer, int av_result, int otherwise)
{
	writer->failure = media_io_outcome(&writer->io, av_result, otherwise);
	return writer->failure;
}

static struct track *find_track(const struct metafs_media_writer *writer, uint32_t id)
{
	for (size_t i = 0; i < writer->track_count; i++)
		if (writer->tracks[i].id == id)
			return &writer->tracks[i];
	return NULL;
}

static int open_muxer(struct metafs_media_writer *writer)
{
	int err;

	writer->packet = av_packet_alloc();
	if (!writer->packet)
		return -ENOMEM;
	err = avformat_alloc_output_context2(&writer->format, NULL, "mp4", NULL);
	if (err >= 0)
		err = av_opt_set_int(writer->format->priv_data, "use_stream_ids_as_track_ids", 1,
				     0);
	if (latch(writer, err, MEDIA_UNWRITABLE))
		return writer->failure;
	/* Otherwise the muxer refuses FLAC, and drops the boxes for Dolby Vision and 3D. */
	writer->format->strict_std_compliance = FF_COMPLIANCE_EXPERIMENTAL;
	return media_io_attach(&writer->io, writer->format, true);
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
	err = writer->io.fd < 0 ? writer->io.fd : open_muxer(writer);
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

static bool is_positive_int(uint32_t value)
{
	return value > 0 && value <= INT_MAX;
}

static int check_track(const struct metafs_media_writer *writer, const struct metafs_track *track,
		       enum AVCodecID codec)
{
	if (writer->failure)
		return writer->failure;
	if (writer->started || !is_positive_int(track->id) || !is_positive_int(track->time_scale))
		return -EINVAL;
	if (find_track(writer, track->id))
		return -EEXIST;
	if (codec == AV_CODEC_ID_NONE ||
	    !av_codec_get_tag(writer->format->oformat->codec_tag, codec))
		return MEDIA_UNWRITABLE;
	if (codec == AV_CODEC_ID_VP9 && track->config_bytes < VP9_CONFIG_BYTES)
		return MEDIA_UNWRITABLE;
	return 0;
}

/* The muxer keeps one time for the whole file: that of the first track that has one. */
static int note_creation_time(AVFormatContext *format, int64_t unix_time)
{
	time_t seconds = unix_time;
	struct tm date;
	char text[32];

	if (!seconds || !gmtime_r(&seconds, &date) || !strftime(text, sizeof text, "%FT%TZ", &date))
		return 0;
	return av_dict_set(&format->metadata, "creation_time", text, AV_DICT_DONT_OVERWRITE);
}

/* NULL if memory ran out. */
static AVStream *add_stream(struct metafs_media_writer *writer, const struct metafs_track *track)
{
	struct track *tracks =
		reallocarray(writer->tracks, writer->track_count + 1, sizeof *tracks);
	AVStream *stream;

	if (!tracks)
		return NULL;
	writer->tracks = tracks;
	stream = avformat_new_stream(writer->format, NULL);
	if (!stream || note_creation_time(writer->format, track->creation_time) < 0)
		return NULL;
	stream->id = (int)track->id;
	stream->time_base = (AVRational){ 1, (int)track->time_scale };
	tracks[writer->track_count++] =
		(struct track){ track->id, stream->time_base, INT64_MIN, stream };
	return stream;
}

/* The muxer builds VP9's configuration from these parameters, and writes a broken one without. */
static void unpack_vp9_config(AVCodecParameters *parameters, const uint8_t *config)
{
	static const enum AVPixelFormat formats[3][3] = {
		{ AV_PIX_FMT_YUV420P, AV_PIX_FMT_YUV422P, AV_PIX_FMT_YUV444P },
		{ AV_PIX_FMT_YUV420P10, AV_PIX_FMT_YUV422P10, AV_PIX_FMT_YUV444P10 },
		{ AV_PIX_FMT_YUV420P12, AV_PIX_FMT_YUV422P12, AV_PIX_FMT_YUV444P12 },
	};
	int bit_depth = config[6] >> 4, chroma = config[6] >> 1 & 7, full_range = config[6] & 1;

	parameters->profile = config[4];
	parameters->level = config[5];
	parameters->format = formats[CLAMP(bit_depth, 8, 12) / 2 - 4][CLAMP(chroma, 1, 3) - 1];
	parameters->chroma_location = chroma ? AVCHROMA_LOC_TOPLEFT : AVCHROMA_LOC_LEFT;
	parameters->color_range = full_range ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
	parameters->color_primaries = config[7];
	parameters->color_trc = config[8];
	parameters->color_space = config[9];
}

static int set_codec(AVCodecParameters *parameters, const AVCodecDescriptor *codec,
		     const struct metafs_track *track)
{
	parameters->codec_type = codec->type;
	parameters->codec_id = codec->id;
	parameters->width = (int)track->width;
	parameters->height = (int)track->height;
	parameters->sample_rate = (int)track->sample_rate;
	if (track->channels)
		av_channel_layout_default(&parameters->ch_layout, (int)track->channels);
	if (codec->id == AV_CODEC_ID_VP9)
		unpack_vp9_config(parameters, track->config);
	if (!track->config_bytes)
		return 0;
	parameters->extradata = av_mallocz(track->config_bytes + AV_INPUT_BUFFER_PADDING_SIZE);
	if (!parameters->extradata)
		return AVERROR(ENOMEM);
	memcpy(parameters->extradata, track->config, track->config_bytes);
	parameters->extradata_size = (int)track->config_bytes;
	return 0;
}

static bool is_complete(const struct metafs_track *track, enum AVMediaType type)
{
	if (track->config_bytes > INT_MAX - AV_INPUT_BUFFER_PADDING_SIZE)
		return false;
	if (type == AVMEDIA_TYPE_VIDEO)
		return is_positive_int(track->width) && is_positive_int(track->height);
	if (type == AVMEDIA_TYPE_AUDIO)
		return is_positive_int(track->sample_rate) && is_positive_int(track->channels);
	return true;
}

int metafs_media_add_track(struct metafs_media_writer *writer, const struct metafs_track *track)
{
	const AVCodecDescriptor *codec =
		track->codec ? avcodec_descriptor_get_by_name(track->codec) : NULL;
	AVStream *stream;
	int err = codec ? check_track(writer, track, codec->id) : MEDIA_UNWRITABLE;

	if (err)
		return err;
	if (!is_complete(track, codec->type))
		return -EINVAL;
	stream = add_stream(writer, track);
	return latch(writer, stream ? set_codec(stream->codecpar, codec, track) : AVERROR(ENOMEM),
		     MEDIA_UNWRITABLE);
}

static int imitate(AVStream *stream, const AVStream *model, const AVOutputFormat *muxer)
{
	int err = avcodec_parameters_copy(stream->codecpar, model->codecpar);

	if (err < 0)
		return err;
	if (av_codec_get_id(muxer->codec_tag, model->codecpar->codec_tag) !=
	    model->codecpar->codec_id)
		stream->codecpar->codec_tag = 0;
	stream->disposition = model->disposition;
	stream->sample_aspect_ratio = model->sample_aspect_ratio;
	if (model->sample_aspect_ratio.num)
		stream->codecpar->sample_aspect_ratio = model->sample_aspect_ratio;
#if LIBAVCODEC_VERSION_INT < AV_VERSION_INT(60, 30, 100) /* later, it is among the parameters */
	for (int i = 0; i < model->nb_side_data; i++) {
		const AVPacketSideData *side = &model->side_data[i];
		uint8_t *copy = av_stream_new_side_data(stream, side->type, side->size);

		if (!copy)
			return AVERROR(ENOMEM);
		memcpy(copy, side->data, side->size);
	}
#endif
	err = av_dict_copy(&stream->metadata, model->metadata, 0);
	/* For a time code, the muxer would add a track of its own, whose id may be taken. */
	return err < 0 ? err : av_dict_set(&stream->metadata, "timecode", NULL, 0);
}

int metafs_media_add_track_like(struct metafs_media_writer *writer,
				const struct metafs_media *media, uint32_t track_id)
{
	const struct metafs_track *track = metafs_media_track_by_id(media, track_id);
	const AVStream *model = media_stream_by_id(media, track_id);
	AVStream *stream;
	int err = model ? check_track(writer, track, model->codecpar->codec_id) : MEDIA_NO_TRACK;

	if (err)
		return err;
	stream = add_stream(writer, track);
	err = stream ? imitate(stream, model, writer->format->oformat) : AVERROR(ENOMEM);
	if (err >= 0 && stream->codecpar->codec_id == AV_CODEC_ID_VP9)
		unpack_vp9_config(stream->codecpar, track->config);
	return latch(writer, err, MEDIA_UNWRITABLE);
}

static int start(struct metafs_media_writer *writer)
{
	if (writer->failure || writer->started)
		return writer->failure;
	if (!writer->track_count)
		return MEDIA_NO_TRACK;
	writer->started = true;
	return latch(writer, avformat_write_header(writer->format, NULL), MEDIA_UNWRITABLE);
}

static bool has_good_times(const struct track *track, const struct metafs_sample *sample)
{
	return sample->dts > track->last_dts && sample->dts >= -MAX_TICKS &&
	       sample->pts >= sample->dts && sample->pts <= MAX_TICKS && sample->duration >= 0 &&
	       sample->duration <= INT_MAX;
}

int metafs_media_write(struct metafs_media_writer *writer, const struct metafs_sample *sample)
{
	struct track *track = find_track(writer, sample->track_id);
	AVPacket *packet = writer->packet;
	int err;

	if (!track)
		return MEDIA_NO_TRACK;
	if (sample->config || sample->bytes > INT_MAX - AV_INPUT_BUFFER_PADDING_SIZE)
		return MEDIA_UNWRITABLE;
	if (!has_good_times(track, sample))
		return MEDIA_BAD_TIME;
	err = start(writer);
	if (err)
		return err;
	/* Copied, because libavformat may read a little past the end. */
	if (av_new_packet(packet, (int)sample->bytes) < 0)
		return -ENOMEM;
	if (sample->bytes)
		memcpy(packet->data, sample->data, sample->bytes);
	packet->stream_index = track->stream->index;
	packet->flags = (sample->flags & METAFS_SAMPLE_KEY ? AV_PKT_FLAG_KEY : 0) |
			(sample->flags & METAFS_SAMPLE_HIDDEN ? AV_PKT_FLAG_DISCARD : 0);
	packet->dts = track->last_dts = sample->dts;
	packet->pts = sample->pts;
	packet->duration = sample->duration;
	av_packet_rescale_ts(packet, track->tick, track->stream->time_base);
	err = av_write_frame(writer->format, packet);
	av_packet_unref(packet);
	return latch(writer, err, err == AVERROR(EINVAL) ? MEDIA_BAD_TIME : MEDIA_UNWRITABLE);
}

int metafs_media_finish(struct metafs_media_writer *writer)
{
	int err = start(writer);

	if (!err)
		err = latch(writer, av_write_trailer(writer->format), MEDIA_UNWRITABLE);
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
	avformat_free_context(writer->format);
	av_packet_free(&writer->packet);
	free(writer->tracks);
	media_io_release(&writer->io);
	draft_release(&writer->draft);
	free(writer);
}
