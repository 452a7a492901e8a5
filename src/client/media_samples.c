/* Reads and seeks among the samples of an open file. No parser or decoder sees them. */
#include "client/media_reader.h"

/* The demuxer steps over the samples of the other tracks without reading them. */
static void demux_only(struct metafs_media *media, uint32_t track_id)
{
	for (size_t i = 0; i < media->track_count; i++) {
		struct media_track *track = &media->tracks[i];
		bool wanted = track_id == METAFS_ALL_TRACKS || track_id == track->info.id;

		track->stream->discard = wanted ? AVDISCARD_DEFAULT : AVDISCARD_ALL;
	}
}

static int note_config(struct media_track *track, const AVPacket *packet)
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

static bool is_at(const struct media_track *track, int position, const AVPacket *packet)
{
	const AVIndexEntry *entry = avformat_index_get_entry(track->stream, position);

	return entry && entry->pos == packet->pos && entry->timestamp == packet->dts;
}

/* The position of the first sample that is decoded at or after `dts`, or the count of samples. */
static int first_from(const struct media_track *track, int64_t dts)
{
	int low = 0, high = (int)track->info.sample_count;

	while (low < high) {
		int middle = low + (high - low) / 2;

		if (media_dts_at(track, middle) < dts)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Sets track->last_read. Times can fall back where edits meet, so bisection is only a start. */
static int locate(struct media_track *track, const AVPacket *packet)
{
	int64_t count = (int64_t)track->info.sample_count;
	int start = track->last_read + 1;

	if (!is_at(track, start, packet))
		start = first_from(track, packet->dts);
	for (int64_t i = 0; i < count; i++) {
		track->last_read = (int)((start + i) % count);
		if (is_at(track, track->last_read, packet))
			return 0;
	}
	return MEDIA_DAMAGED;
}

/* Fills media->packet. At the end, `*track` is NULL. */
static int demux(struct metafs_media *media, struct media_track **track)
{
	AVPacket *packet = media->packet;
	const AVStream *stream;
	int result, err;

	*track = NULL;
	media->moved = true;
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
	*track = media_find_track(media, stream->id);
	err = *track ? locate(*track, packet) : MEDIA_DAMAGED;
	return err ? err : note_config(*track, packet);
}

static void forget_positions(struct metafs_media *media)
{
	media->must_rewind = false;
	for (size_t i = 0; i < media->track_count; i++) {
		media->tracks[i].last_read = -1;
		media->tracks[i].first_wanted = 0;
	}
}

static int move_to(struct metafs_media *media, const struct media_track *track, int64_t time)
{
	int result = av_seek_frame(media->format, track->stream->index, time, AVSEEK_FLAG_BACKWARD);

	media->moved = true;
	forget_positions(media);
	return media_io_outcome(&media->io, result, MEDIA_DAMAGED);
}

/* No seek will do: the demuxer seeks by time, and several samples may have the first time. */
static int rewind_tracks(struct metafs_media *media)
{
	int err = media->moved ? media_restart(media) : 0;

	if (err)
		return err;
	forget_positions(media);
	demux_only(media, media->selected_id);
	return 0;
}

int metafs_media_select(struct metafs_media *media, uint32_t track_id)
{
	if (track_id != METAFS_ALL_TRACKS && !media_find_track(media, track_id))
		return MEDIA_NO_TRACK;
	media->selected_id = track_id;
	media->must_rewind = true;
	demux_only(media, track_id);
	return 0;
}

/* Whether the demuxer, asked for `target`, stops at a sample that is presented after `time`. */
static int overshoots(struct metafs_media *media, const struct media_track *track, int64_t target,
		      int64_t time)
{
	struct media_track *found = NULL;
	int err = move_to(media, track, target);

	demux_only(media, track->info.id);
	if (!err)
		err = demux(media, &found);
	demux_only(media, media->selected_id);
	return err ? err : found && media->packet->pts > time;
}

static int64_t in_ticks_of(const struct media_track *track, int64_t time,
			   const struct media_track *source)
{
	int64_t ticks = av_rescale_q(time, source->stream->time_base, track->stream->time_base);

	/* INT64_MIN stands for an overflow in either direction. */
	if (ticks == INT64_MIN)
		return time < 0 ? -2 * MAX_TICKS : 2 * MAX_TICKS;
	return ticks;
}

/* Whether any track has several samples that are decoded at `dts`, in the ticks of `lead`. */
static bool is_shared_time(const struct metafs_media *media, const struct media_track *lead,
			   int64_t dts)
{
	for (size_t i = 0; i < media->track_count; i++) {
		const struct media_track *track = &media->tracks[i];
		int64_t time = in_ticks_of(track, dts, lead);
		uint64_t second = (uint64_t)first_from(track, time) + 1;

		if (second < track->info.sample_count && media_dts_at(track, (int)second) == time)
			return true;
	}
	return false;
}

/* The last key sample decoded by `dts` that is the first sample with its time, or else 0. */
static int first_key_for(const struct media_track *track, int64_t dts)
{
	for (int i = first_from(track, av_sat_add64(dts, 1)) - 1; i > 0; i--) {
		const AVIndexEntry *entry = avformat_index_get_entry(track->stream, i);

		if (entry->flags & AVINDEX_KEYFRAME &&
		    entry->timestamp != media_dts_at(track, i - 1))
			return i;
	}
	return 0;
}

/*
 * Of the samples that share a time, the demuxer stops at any one. So this moves it to a second
 * before them, which is a tick or more in every track, and has the next reads skip forwards.
 */
static int move_to_shared_time(struct metafs_media *media, const struct media_track *lead,
			       int64_t dts)
{
	int64_t earlier = dts - lead->info.time_scale;
	int err = earlier > lead->info.first_dts ? move_to(media, lead, earlier) :
						   rewind_tracks(media);

	for (size_t i = 0; i < media->track_count && !err; i++) {
		struct media_track *track = &media->tracks[i];

		track->first_wanted = first_key_for(track, in_ticks_of(track, dts, lead));
	}
	return err;
}

/*
 * The demuxer only estimates presentation times, and with reordered samples it errs by a few of
 * them either way. So this tries a later target, then the time itself, then the key sample before.
 */
int metafs_media_seek(struct metafs_media *media, uint32_t track_id, int64_t time)
{
	const struct media_track *track = media_find_track(media, track_id);
	int64_t target, found_dts;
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
	if (over > 0) {
		target = media->packet->dts - 1;
		over = overshoots(media, track, target, time);
	}
	if (over < 0)
		return over;
	found_dts = media_dts_at(track, MAX(track->last_read, 0));
	if (is_shared_time(media, track, found_dts))
		return move_to_shared_time(media, track,
					   media_dts_at(track, first_key_for(track, found_dts)));
	return move_to(media, track, target);
}

static int64_t duration_of(const struct metafs_media *media, const struct media_track *track)
{
	const AVPacket *packet = media->packet;
	bool is_last = (uint64_t)track->last_read + 1 == track->info.sample_count;

	/*
	 * The demuxer lets the last sample end with the track's header, which need not agree. Some
	 * muxers store a negative duration, though, and read as unsigned that would be hours.
	 */
	if (is_last && media->unedited && track->header.sample_count == track->info.sample_count &&
	    track->header.last_duration <= INT32_MAX)
		return track->header.last_duration;
	return packet->duration > 0 ? packet->duration : media_duration_at(track, track->last_read);
}

/* The demuxer would drop the fragments in another codec. Encryption has an error of its own. */
static int check_selected_tracks(const struct metafs_media *media)
{
	for (size_t i = 0; media->boxes.fragmented && i < media->track_count; i++) {
		const struct media_track *track = &media->tracks[i];

		if (track->header.mixes_codecs && !track->header.encrypted &&
		    track->stream->discard != AVDISCARD_ALL)
			return MEDIA_MIXED_CODECS;
	}
	return 0;
}

int metafs_media_read(struct metafs_media *media, struct metafs_sample *sample)
{
	const AVPacket *packet = media->packet;
	struct media_track *track;
	int err = media->must_rewind ? rewind_tracks(media) : 0;

	if (!err)
		err = check_selected_tracks(media);
	if (err)
		return err;
	do {
		err = demux(media, &track);
		if (err || !track)
			return err;
	} while (track->last_read < track->first_wanted);
	*sample = (struct metafs_sample){
		.track_id = track->info.id,
		.flags = (packet->flags & AV_PKT_FLAG_KEY ? METAFS_SAMPLE_KEY : 0) |
			 (packet->flags & AV_PKT_FLAG_DISCARD ? METAFS_SAMPLE_HIDDEN : 0),
		.dts = packet->dts,
		.pts = packet->pts,
		.duration = duration_of(media, track),
		.offset = packet->pos,
		.data = packet->data,
		.bytes = packet->size,
		.config = track->config,
		.config_bytes = track->config_bytes,
	};
	sample->description = mp4_description_at(&track->header, packet->pos);
	return 1;
}
