#include "client/media_codec.h"

#include <libavcodec/avcodec.h>
#include <time.h>

#include "client/media_io.h"
#include "client/mp4_boxes.h"

struct media_codec {
	AVFormatContext *muxer;
	AVPacket *packet;
	AVRational tick; /* the caller's; the muxer may choose another */
	int64_t next_dts;
	AVIOContext *file; /* in memory, and without the samples */
	uint8_t *stored;   /* the last sample, as the muxer would store it */
};

static int outcome(int av_result)
{
	if (av_result >= 0)
		return 0;
	return av_result == AVERROR(ENOMEM) ? -ENOMEM : MEDIA_UNWRITABLE;
}

static bool is_positive_int(uint32_t value)
{
	return value > 0 && value <= INT_MAX;
}

static int note_creation_time(AVFormatContext *format, int64_t unix_time)
{
	time_t seconds = unix_time;
	struct tm date;
	char text[32];

	if (!seconds || !gmtime_r(&seconds, &date) || !strftime(text, sizeof text, "%FT%TZ", &date))
		return 0;
	return av_dict_set(&format->metadata, "creation_time", text, AV_DICT_DONT_OVERWRITE);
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

static int start_muxer(struct media_codec *codec, const struct metafs_track *track)
{
	const AVCodecDescriptor *descriptor =
		track->codec ? avcodec_descriptor_get_by_name(track->codec) : NULL;
	AVStream *stream;
	int err = outcome(avformat_alloc_output_context2(&codec->muxer, NULL, "mp4", NULL));

	if (err)
		return err;
	if (!descriptor || !av_codec_get_tag(codec->muxer->oformat->codec_tag, descriptor->id) ||
	    (descriptor->id == AV_CODEC_ID_VP9 && track->config_bytes < VP9_CONFIG_BYTES))
		return MEDIA_UNWRITABLE;
	if (!is_complete(track, descriptor->type))
		return -EINVAL;
	codec->packet = av_packet_alloc();
	stream = avformat_new_stream(codec->muxer, NULL);
	if (!codec->packet || !stream || set_codec(stream->codecpar, descriptor, track) < 0 ||
	    note_creation_time(codec->muxer, track->creation_time) < 0 ||
	    avio_open_dyn_buf(&codec->file) < 0)
		return -ENOMEM;
	stream->time_base = codec->tick = (AVRational){ 1, (int)track->time_scale };
	/* Otherwise the muxer refuses FLAC. */
	codec->muxer->strict_std_compliance = FF_COMPLIANCE_EXPERIMENTAL;
	codec->muxer->pb = codec->file;
	return outcome(avformat_write_header(codec->muxer, NULL));
}

int media_codec_open(const struct metafs_track *track, struct media_codec **opened)
{
	struct media_codec *codec = calloc(1, sizeof *codec);
	int err = codec ? start_muxer(codec, track) : -ENOMEM;

	if (err)
		media_codec_close(codec);
	else
		*opened = codec;
	return err;
}

void media_codec_close(struct media_codec *codec)
{
	if (!codec)
		return;
	avformat_free_context(codec->muxer);
	av_packet_free(&codec->packet);
	av_freep(&codec->stored);
	if (codec->file)
		avio_close_dyn_buf(codec->file, &codec->stored);
	av_free(codec->stored);
	free(codec);
}

const AVCodecParameters *media_codec_parameters(const struct media_codec *codec)
{
	return codec->muxer->streams[0]->codecpar;
}

/* The muxer's times serve only its bit rates, so it gets gapless ones, which it cannot refuse. */
static int fill_packet(struct media_codec *codec, const struct metafs_sample *sample)
{
	AVPacket *packet = codec->packet;
	int64_t duration =
		av_rescale_q(sample->duration, codec->tick, codec->muxer->streams[0]->time_base);

	/* Copied, because libavformat may read a little past the end. */
	if (av_new_packet(packet, (int)sample->bytes) < 0)
		return -ENOMEM;
	if (sample->bytes)
		memcpy(packet->data, sample->data, sample->bytes);
	packet->flags = sample->flags & METAFS_SAMPLE_KEY ? AV_PKT_FLAG_KEY : 0;
	packet->dts = packet->pts = codec->next_dts;
	packet->duration = CLAMP(duration, 1, INT_MAX - 1);
	codec->next_dts += packet->duration;
	return 0;
}

int media_codec_convert(struct media_codec *codec, const struct metafs_sample *sample,
			struct span *stored)
{
	AVIOContext *out;
	int bytes, err = outcome(avio_open_dyn_buf(&out));

	if (err)
		return err;
	err = fill_packet(codec, sample);
	codec->muxer->pb = out;
	if (!err)
		err = outcome(av_write_frame(codec->muxer, codec->packet));
	codec->muxer->pb = codec->file;
	av_packet_unref(codec->packet);
	av_freep(&codec->stored);
	bytes = avio_close_dyn_buf(out, &codec->stored);
	if (!err && (!codec->stored || bytes < 0))
		err = -ENOMEM;
	*stored = (struct span){ codec->stored, err ? 0 : bytes };
	return err;
}

int media_codec_finish(struct media_codec *codec, struct span *trak)
{
	size_t header_bytes = avio_tell(codec->file);
	int bytes, err = outcome(av_write_trailer(codec->muxer));
	const uint8_t *type;
	uint8_t *file;

	if (err)
		return err;
	bytes = avio_get_dyn_buf(codec->file, &file);
	if (!bytes)
		return -ENOMEM;
	/* The boxes cannot be walked, since the size of mdat counts samples that are not there. */
	type = memmem(file + header_bytes, bytes - header_bytes, "moov", 4);
	if (!type)
		return MEDIA_UNWRITABLE;
	*trak = box_find(span_from((struct span){ file, bytes }, type - 4 - file), "moov/trak");
	return trak->data ? 0 : MEDIA_UNWRITABLE;
}
