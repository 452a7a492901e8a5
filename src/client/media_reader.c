/* Reads an MP4 file through libavformat's demuxer. No parser or decoder sees the samples. */
#include "client/media_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/media_io.h"
#include "client/mp4_boxes.h"

struct track {
	struct metafs_track info;
	AVStream *stream;
	struct mp4_track header;
	uint8_t *config; /* the last one that the demuxer announced, if any */
	size_t config_bytes;
};

struct metafs_media {
	struct media_io io;
	struct mp4_boxes boxes;
	AVFormatContext *format;
	AVPacket *packet;
	struct track *tracks;
	size_t track_count;
	uint64_t file_bytes, bytes_per_second;
	uint32_t selected_id;
	bool must_rewind; /* put off, since a seek often follows */
	bool declared;
};

static struct track *find_track(const struct metafs_media *media, uint32_t id)
{
	for (size_t i = 0; i < media->track_count; i++)
		if (media->tracks[i].info.id == id)
			return &media->tracks[i];
	return NULL;
}

static int64_t dts_at(const struct track *track, uint64_t index)
{
	return avformat_index_get_entry(track->stream, (int)index)->timestamp;
}

/* The demuxer gives reordered samples no duration. The last gets that of the one before it. */
static int64_t duration_from_index(const struct track *track, int64_t dts)
{
	uint64_t low = 1, high;

	if (track->info.sample_count < 2)
		return track->info.duration;
	for (high = track->info.sample_count - 1; low < high;) {
		uint64_t middle = (low + high) / 2;

		if (dts_at(track, middle) > dts)
			high = middle;
		else
			low = middle + 1;
	}
	return MAX(dts_at(track, low) - dts_at(track, low - 1), 0);
}

static int open_file(struct metafs_media *media, const char *path)
{
	struct stat status;

	/* O_NONBLOCK, or opening a FIFO would wait for a writer. */
	media->io.fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (media->io.fd < 0 || fstat(media->io.fd, &status))
		return -errno;
	if (!S_ISREG(status.st_mode))
		return MEDIA_NOT_REGULAR;
	media->file_bytes = status.st_size;
	return mp4_boxes_read(media->io.fd, media->file_bytes, &media->boxes);
}

static int open_demuxer(struct metafs_media *media)
{
	AVDictionary *options = NULL;
	int err;

	media->packet = av_packet_alloc();
	media->format = avformat_alloc_context();
	if (!media->packet || !media->format)
		return -ENOMEM;
	err = media_io_attach(&media->io, media->format, false);
	if (err)
		return err;
	media->format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
	/* A chapter track is then a track like any other. */
	err = av_dict_set(&options, "ignore_chapters", "1", 0);
	if (err >= 0)
		err = avformat_open_input(&media->format, "", av_find_input_format("mp4"),
					  &options);
	av_dict_free(&options);
	return media_io_outcome(&media->io, err, MEDIA_DAMAGED);
}

static enum metafs_track_kind kind_of(enum AVMediaType type)
{
	switch (type) {
	case AVMEDIA_TYPE_VIDEO:
		return METAFS_TRACK_VIDEO;
	case AVMEDIA_TYPE_AUDIO:
		return METAFS_TRACK_AUDIO;
	case AVMEDIA_TYPE_SUBTITLE:
		return METAFS_TRACK_SUBTITLE;
	default:
		return METAFS_TRACK_DATA;
	}
}

static int check_index(AVStream *stream, uint64_t file_bytes)
{
	for (int i = 0; i < avformat_index_get_entries_count(stream); i++) {
		const AVIndexEntry *entry = avformat_index_get_entry(stream, i);

		if (entry->pos < 0 || entry->size < 0 || entry->timestamp < -MAX_TICKS ||
		    entry->timestamp > MAX_TICKS)
			return MEDIA_DAMAGED;
		if ((uint64_t)entry->pos + entry->size > file_bytes)
			return MEDIA_TRUNCATED;
	}
	return 0;
}

static void describe(struct track *track, AVStream *stream, const struct mp4_boxes *boxes)
{
	const struct mp4_track *header = &track->header;
	AVCodecParameters *codec = stream->codecpar;
	struct metafs_track *info = &track->info;

	track->stream = stream;
	track->header = mp4_boxes_track(boxes, stream->id);
	/* For MPEG-4 and H.263, the demuxer leaves the size to a decoder. */
	if (codec->codec_type == AVMEDIA_TYPE_VIDEO && !codec->width) {
		codec->width = header->width;
		codec->height = header->height;
	}
	*info = (struct metafs_track){
		.id = stream->id,
		.time_scale = stream->time_base.den,
		.creation_time = header->creation_time,
		.modification_time = header->modification_time,
		.duration = CLAMP(stream->duration, 0, MAX_TICKS),
		.sample_count = avformat_index_get_entries_count(stream),
		.kind = kind_of(codec->codec_type),
		.width = codec->width,
		.height = codec->height,
		.sample_rate = codec->sample_rate,
		.channels = codec->ch_layout.nb_channels,
		.codec = avcodec_get_name(codec->codec_id),
		.config = codec->extradata,
		.config_bytes = codec->extradata_size,
	};
	if (header->has_vp9_config) {
		info->config = header->vp9_config;
		info->config_bytes = sizeof header->vp9_config;
	}
	if (info->sample_count) {
		info->first_dts = dts_at(track, 0);
		info->last_dts = dts_at(track, info->sample_count - 1);
	}
}

static int load_tracks(struct metafs_media *media)
{
	media->tracks = calloc(media->format->nb_streams + 1, sizeof *media->tracks);
	if (!media->tracks)
		return -ENOMEM;
	for (unsigned i = 0; i < media->format->nb_streams; i++) {
		AVStream *stream = media->format->streams[i];
		int err;

		/* Cover art is a stream to libavformat, but no track. */
		if (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) {
			stream->discard = AVDISCARD_ALL;
			continue;
		}
		if (stream->id == METAFS_ALL_TRACKS || find_track(media, stream->id) ||
		    stream->time_base.num != 1 || stream->time_base.den <= 0)
			return MEDIA_DAMAGED;
		err = check_index(stream, media->file_bytes);
		if (err)
			return err;
		describe(&media->tracks[media->track_count++], stream, &media->boxes);
	}
	return 0;
}

/* From the samples, since the durations in the headers of a fragmented file may be 0. */
static uint64_t mean_bytes_per_second(const struct metafs_media *media)
{
	int64_t longest_ms = 0;

	for (size_t i = 0; i < media->track_count; i++) {
		const struct track *track = &media->tracks[i];
		const struct metafs_track *info = &track->info;
		int64_t end = info->last_dts + duration_from_index(track, info->last_dts);
		int64_t ms = av_rescale(end - info->first_dts, 1000, info->time_scale);

		longest_ms = MAX(longest_ms, ms);
	}
	return longest_ms ? av_rescale_rnd(media->file_bytes, 1000, longest_ms, AV_ROUND_UP) : 0;
}

int metafs_media_open(const char *path, int32_t speed_percent, struct metafs_media **opened)
{
	struct metafs_media *media = calloc(1, sizeof *media);
	int err;

	*opened = NULL;
	if (!media)
		return -ENOMEM;
	err = open_file(media, path);
	if (!err)
		err = open_demuxer(media);
	if (!err)
		err = load_tracks(media);
	if (!err) {
		media->bytes_per_second = mean_bytes_per_second(media);
		err = metafs_media_set_speed(media, speed_percent);
	}
	if (err) {
		metafs_media_close(media);
		return err;
	}
	*opened = media;
	return 0;
}

void metafs_media_close(struct metafs_media *media)
{
	if (!media)
		return;
	metafs_media_set_speed(media, 0);
	for (size_t i = 0; i < media->track_count; i++)
		av_free(media->tracks[i].config);
	free(media->tracks);
	av_packet_free(&media->packet);
	avformat_close_input(&media->format);
	mp4_boxes_free(&media->boxes);
	media_io_release(&media->io);
	free(media);
}

int metafs_media_set_speed(struct metafs_media *media, int32_t speed_percent)
{
	int err = 0;

	if (speed_percent)
		err = metafs_stream_declare(media->io.fd, METAFS_PLAY, media->bytes_per_second,
					    speed_percent);
	else if (media->declared)
		err = metafs_stream_withdraw(media->io.fd, METAFS_PLAY);
	if (!err)
		media->declared = speed_percent != 0;
	return err;
}

uint64_t metafs_media_bytes_per_second(const struct metafs_media *media)
{
	return media->bytes_per_second;
}

size_t metafs_media_track_count(const struct metafs_media *media)
{
	return media->track_count;
}

const struct metafs_track *metafs_media_track_at(const struct metafs_media *media, size_t index)
{
	return index < media->track_count ? &media->tracks[index].info : NULL;
}

const struct metafs_track *metafs_media_track_by_id(const struct metafs_media *media, uint32_t id)
{
	const struct track *track = find_track(media, id);

	return track ? &track->info : NULL;
}

const AVStream *media_stream_by_id(const struct metafs_media *media, uint32_t track_id)
{
	const struct track *track = find_track(media, track_id);

	return track ? track->stream : NULL;
}

const void *metafs_media_iod(const struct metafs_media *media, size_t *bytes)
{
	*bytes = media->boxes.iod_bytes;
	return media->boxes.iod;
}

/* The demuxer steps over the samples of the other tracks without reading them. */
static void demux_only(struct metafs_media *media, uint32_t track_id)
{
	for (size_t i = 0; i < media->track_count; i++) {
		struct track *track = &media->tracks[i];
		bool wanted = track_id == METAFS_ALL_TRACKS || track_id == track->info.id;

		track->stream->discard = wanted ? AVDISCARD_DEFAULT : AVDISCARD_ALL;
	}
}

static int note_config(struct track *track, const AVPacket *packet)
{
	size_t bytes;
	const uint8_t *config = av_packet_get_side_data(packet, AV_PKT_DATA_NEW_EXTRADATA, &bytes);

	if (!config)
		return 0;
	av_freep(&track->config);
	track->config_bytes = 0;
	if (!bytes ||
	    (bytes == track->info.config_bytes && !memcmp(config, track->info.config, bytes)))
		return 0;
	track->config = av_memdup(config, bytes);
	if (!track->config)
		return -ENOMEM;
	track->config_bytes = bytes;
	return 0;
}

/* Fills media->packet. At the end, `*track` is NULL. */
static int demux(struct metafs_media *media, struct track **track)
{
	AVPacket *packet = media->packet;
	const AVStream *stream;
	int result, err;

	*track = NULL;
	do {
		av_packet_unref(packet);
		result = av_read_frame(media->format, packet);
		err = media_io_outcome(&media->io, result == AVERROR_EOF ? 0 : result,
				       MEDIA_DAMAGED);
		if (err || result == AVERROR_EOF)
			return err;
		stream = media->format->streams[packet->stream_index];
	} while (stream->disposition & AV_DISPOSITION_ATTACHED_PIC);

	if (packet->flags & AV_PKT_FLAG_CORRUPT)
		return MEDIA_TRUNCATED;
	if (av_packet_get_side_data(packet, AV_PKT_DATA_ENCRYPTION_INFO, NULL))
		return MEDIA_ENCRYPTED;
	*track = find_track(media, stream->id);
	return *track ? note_config(*track, packet) : MEDIA_DAMAGED;
}

static int move_to(struct metafs_media *media, const struct track *track, int64_t time)
{
	int result = av_seek_frame(media->format, track->stream->index, time, AVSEEK_FLAG_BACKWARD);

	media->must_rewind = false;
	return media_io_outcome(&media->io, result, MEDIA_DAMAGED);
}

/* Every track follows the one that is moved, so that must be the one that starts first. */
static int rewind_tracks(struct metafs_media *media)
{
	const struct track *first = NULL;

	for (size_t i = 0; i < media->track_count; i++) {
		const struct track *track = &media->tracks[i];

		if (track->info.sample_count &&
		    (!first || av_compare_ts(track->info.first_dts, track->stream->time_base,
					     first->info.first_dts, first->stream->time_base) < 0))
			first = track;
	}
	return first ? move_to(media, first, -2 * MAX_TICKS) : 0;
}

int metafs_media_select(struct metafs_media *media, uint32_t track_id)
{
	if (track_id != METAFS_ALL_TRACKS && !find_track(media, track_id))
		return MEDIA_NO_TRACK;
	media->selected_id = track_id;
	media->must_rewind = true;
	demux_only(media, track_id);
	return 0;
}

/* Whether the demuxer, asked for `target`, stops at a sample that is presented after `time`. */
static int overshoots(struct metafs_media *media, const struct track *track, int64_t target,
		      int64_t time)
{
	struct track *found = NULL;
	int err = move_to(media, track, target);

	demux_only(media, track->info.id);
	if (!err)
		err = demux(media, &found);
	demux_only(media, media->selected_id);
	return err ? err : found && media->packet->pts > time;
}

/*
 * The demuxer only estimates presentation times, and with reordered samples it errs by a few of
 * them either way. So this tries a later target, then the time itself, then the key sample before.
 */
int metafs_media_seek(struct metafs_media *media, uint32_t track_id, int64_t time)
{
	const struct track *track = find_track(media, track_id);
	int64_t target;
	int over;

	if (!track)
		return MEDIA_NO_TRACK;
	if (!track->info.sample_count)
		return 0;
	time = CLAMP(time, -2 * MAX_TICKS, 2 * MAX_TICKS);
	target = time + track->info.time_scale / 4;
	over = overshoots(media, track, target, time);
	if (over > 0) {
		target = time;
		over = overshoots(media, track, target, time);
	}
	if (over > 0)
		target = media->packet->dts - 1;
	return over < 0 ? over : move_to(media, track, target);
}

int metafs_media_read(struct metafs_media *media, struct metafs_sample *sample)
{
	const AVPacket *packet = media->packet;
	struct track *track;
	int err = media->must_rewind ? rewind_tracks(media) : 0;

	if (!err)
		err = demux(media, &track);
	if (err || !track)
		return err;
	*sample = (struct metafs_sample){
		.track_id = track->info.id,
		.flags = (packet->flags & AV_PKT_FLAG_KEY ? METAFS_SAMPLE_KEY : 0) |
			 (packet->flags & AV_PKT_FLAG_DISCARD ? METAFS_SAMPLE_HIDDEN : 0),
		.dts = packet->dts,
		.pts = packet->pts,
		.duration = packet->duration > 0 ? packet->duration :
						   duration_from_index(track, packet->dts),
		.offset = packet->pos,
		.data = packet->data,
		.bytes = packet->size,
		.config = track->config,
		.config_bytes = track->config_bytes,
	};
	return 1;
}
