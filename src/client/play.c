#include "client/play.h"

#include "base/runtime.h"

#define MAX_NAP_SECONDS 60.0

struct player {
	struct metafs_media *media;
	double speed; /* positive */
	nanos started;
	double due_seconds; /* since the start; it never falls, though tracks interleave loosely */
	void (*on_late)(const struct metafs_sample *sample, double late_seconds);
	struct play_report *report;
};

static double seconds_of(const struct metafs_track *track, int64_t ticks)
{
	return (double)ticks / track->time_scale;
}

static double elapsed_seconds(const struct player *player)
{
	return (double)(monotonic_now() - player->started) / SECOND;
}

/* Accounts for a sample that is `distance` seconds of the film from the start, and awaits it. */
static void present(struct player *player, const struct metafs_sample *sample, double distance)
{
	struct play_report *report = player->report;
	double early, late;

	player->due_seconds = MAX(player->due_seconds, distance / player->speed);
	report->samples++;
	report->bytes += sample->bytes;
	late = elapsed_seconds(player) - player->due_seconds - PLAY_BUFFER_SECONDS;
	if (late > 0) {
		report->late_samples++;
		report->worst_late_seconds = MAX(report->worst_late_seconds, late);
		player->on_late(sample, late);
	}
	while ((early = player->due_seconds - elapsed_seconds(player)) > 0) {
		nanos nap = (nanos)(MIN(early, MAX_NAP_SECONDS) * SECOND);

		nanosleep(&(struct timespec){ .tv_sec = nap / SECOND, .tv_nsec = nap % SECOND },
			  NULL);
	}
}

static int play_forwards(struct player *player)
{
	struct metafs_sample sample;
	double origin = 0;
	int more;

	while ((more = metafs_media_read(player->media, &sample)) > 0) {
		double time = seconds_of(metafs_media_track_by_id(player->media, sample.track_id),
					 sample.dts);

		if (!player->report->samples)
			origin = time;
		present(player, &sample, time - origin);
	}
	return more;
}

/* How far back a track has been played: the samples from `dts` on are done. */
struct frontier {
	const struct metafs_track *track;
	int64_t dts;
};

static double frontier_seconds(const struct frontier *frontier)
{
	return seconds_of(frontier->track, frontier->dts);
}

/* The track that has the most left to play; NULL when all are done. */
static struct frontier *latest(struct frontier *frontiers, size_t count)
{
	struct frontier *found = NULL;

	for (struct frontier *at = frontiers; at < frontiers + count; at++)
		if (at->track->sample_count && at->dts > at->track->first_dts &&
		    (!found || frontier_seconds(at) > frontier_seconds(found)))
			found = at;
	return found;
}

/* Decoders only run forwards, so this goes back to a key sample and reads up to the frontier. */
static int step_back(struct player *player, struct frontier *frontier, double origin)
{
	const struct metafs_track *track = frontier->track;
	double distance = origin - frontier_seconds(frontier);
	int64_t end = frontier->dts;
	struct metafs_sample sample;
	int more, err = metafs_media_select(player->media, track->id);

	if (!err)
		err = metafs_media_seek(player->media, track->id, end - track->time_scale / 2 - 1);
	if (err)
		return err;
	while ((more = metafs_media_read(player->media, &sample)) > 0 && sample.dts < end) {
		frontier->dts = MIN(frontier->dts, sample.dts);
		present(player, &sample, distance + seconds_of(track, sample.dts - frontier->dts));
	}
	if (frontier->dts == end)
		frontier->dts = track->first_dts; /* no earlier sample can be reached */
	return MIN(more, 0);
}

static int play_backwards(struct player *player)
{
	size_t count = metafs_media_track_count(player->media);
	struct frontier *frontiers = calloc(count + 1, sizeof *frontiers), *next;
	double origin;
	int err = 0;

	if (!frontiers)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		frontiers[i].track = metafs_media_track_at(player->media, i);
		frontiers[i].dts = frontiers[i].track->last_dts + 1;
	}
	next = latest(frontiers, count);
	origin = next ? frontier_seconds(next) : 0;
	for (; next && !err; next = latest(frontiers, count))
		err = step_back(player, next, origin);
	free(frontiers);
	return err;
}

int play(struct metafs_media *media, int32_t speed_percent,
	 void (*on_late)(const struct metafs_sample *sample, double late_seconds),
	 struct play_report *report)
{
	struct player player = {
		.media = media,
		.speed = (double)abs(speed_percent) / METAFS_NORMAL_SPEED,
		.started = monotonic_now(),
		.on_late = on_late,
		.report = report,
	};
	int err;

	*report = (struct play_report){ 0 };
	err = speed_percent > 0 ? play_forwards(&player) : play_backwards(&player);
	report->seconds = elapsed_seconds(&player);
	return err;
}
