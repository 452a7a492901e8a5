/*
 * The edit list of a written track, which holds its start delay and says what part is presented.
 * An edit's duration is in the movie's ticks, and its start in the track's.
 */
#include <libavutil/common.h>
#include <libavutil/mathematics.h>

#include "client/media_index.h"

#define EMPTY_EDIT (-1) /* as a start: nothing is presented for the duration */
#define NORMAL_RATE 0x10000
#define DEFAULT_MOVIE_SCALE 1000

struct edit {
	int64_t duration, start;
	uint32_t rate;
};

/* Edits pass through this twice: to be measured, and then, with `out` set, to be written. */
struct edit_list {
	const struct index_track *track;
	uint32_t movie_scale;
	AVIOContext *out;
	uint32_t count;
	int64_t duration;
	bool wide, out_of_range;
};

/* The presentation times from `start` up to `end`. */
struct period {
	int64_t start, end;
};

static int64_t to_movie_ticks(struct edit_list *list, int64_t ticks, uint32_t time_scale)
{
	int64_t result = ticks < 0 ? -1 : av_rescale(ticks, list->movie_scale, time_scale);

	list->out_of_range |= result < 0;
	return MAX(result, 0);
}

static void add_edit(struct edit_list *list, struct edit edit)
{
	list->count++;
	list->out_of_range |=
		__builtin_add_overflow(list->duration, edit.duration, &list->duration);
	list->wide |= edit.duration > INT32_MAX || edit.start > INT32_MAX;
	if (!list->out)
		return;
	if (list->wide) {
		avio_wb64(list->out, edit.duration);
		avio_wb64(list->out, edit.start);
	} else {
		avio_wb32(list->out, edit.duration);
		avio_wb32(list->out, edit.start);
	}
	avio_wb32(list->out, edit.rate);
}

static void add_delay(struct edit_list *list, int64_t duration)
{
	if (duration > 0)
		add_edit(list, (struct edit){ duration, EMPTY_EDIT, NORMAL_RATE });
}

/* A sample of no duration counts for a tick, or an edit would end just before it. */
static struct period shown_period(const struct index_track *track)
{
	struct period shown = { INT64_MAX, INT64_MIN };

	for (size_t i = 0; i < track->sample_count; i++) {
		const struct index_sample *sample = &track->samples[i];

		if (sample->hidden && !track->unedited)
			continue;
		shown.start = MIN(shown.start, sample->pts);
		shown.end = MAX(shown.end, sample->pts + MAX(sample->duration, 1));
	}
	if (shown.start > shown.end)
		shown.start = shown.end = index_media_origin(track);
	return shown;
}

/* Presents the samples at their own times, except for what lies before time 0. */
static void add_edits_from_samples(struct edit_list *list)
{
	const struct index_track *track = list->track;
	struct period shown = shown_period(track);
	int64_t start = MAX(shown.start, 0), length = MAX(shown.end - start, 0);

	add_delay(list, to_movie_ticks(list, start, track->time_scale));
	add_edit(list, (struct edit){ to_movie_ticks(list, length, track->time_scale),
				      start - index_media_origin(track), NORMAL_RATE });
}

/*
 * Fragments can start at any time, but sample tables start at 0, so the time before the first
 * sample becomes a delay. And with fragments, an edit of no duration lasts to the end.
 */
static void add_fitted_edit(struct edit_list *list, struct edit edit, struct period shown)
{
	const struct index_track *track = list->track;
	int64_t origin = index_media_origin(track);

	if (!edit.duration && track->model_is_fragmented && shown.end > edit.start)
		edit.duration = to_movie_ticks(list, shown.end - edit.start, track->time_scale);
	if (origin && edit.start < shown.start) {
		int64_t delay = to_movie_ticks(list, shown.start - edit.start, track->time_scale);

		delay = MIN(delay, edit.duration);
		add_delay(list, delay);
		edit.duration -= delay;
		edit.start = shown.start;
	}
	edit.start = MAX(edit.start - origin, 0);
	add_edit(list, edit);
}

static struct span model_edits(const struct index_track *track, size_t *count)
{
	struct span elst = box_find(track->model, "edts/elst");

	*count = box_entry_count(elst, box_has_wide_times(elst) ? 20 : 12);
	return elst;
}

static struct edit model_edit_at(struct span elst, size_t at)
{
	bool wide = box_has_wide_times(elst);
	struct span entry = span_from(elst, BOX_TABLE_START + at * (wide ? 20 : 12));

	if (wide)
		return (struct edit){ (int64_t)span_u64(entry, 0), (int64_t)span_u64(entry, 8),
				      span_u32(entry, 16) };
	return (struct edit){ span_u32(entry, 0), (int32_t)span_u32(entry, 4), span_u32(entry, 8) };
}

static void add_edits(struct edit_list *list)
{
	const struct index_track *track = list->track;
	struct period shown = shown_period(track);
	size_t count;
	struct span elst = model_edits(track, &count);

	if (!track->sample_count)
		return;
	if (!track->unedited || (!count && index_media_origin(track))) {
		add_edits_from_samples(list);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		struct edit edit = model_edit_at(elst, i);

		edit.duration = to_movie_ticks(list, edit.duration, track->model_movie_scale);
		if (edit.start < 0)
			add_delay(list, edit.duration);
		else
			add_fitted_edit(list, edit, shown);
	}
}

static struct edit_list measure(const struct index_track *track, uint32_t movie_scale)
{
	struct edit_list list = { .track = track, .movie_scale = movie_scale };

	add_edits(&list);
	return list;
}

int64_t index_edited_duration(const struct index_track *track, uint32_t movie_scale)
{
	struct edit_list list = measure(track, movie_scale);

	if (list.out_of_range)
		return -1;
	if (list.count)
		return list.duration;
	return av_rescale_rnd(index_media_duration(track), movie_scale, track->time_scale,
			      AV_ROUND_UP);
}

void index_write_edits(AVIOContext *out, const struct index_track *track, uint32_t movie_scale)
{
	struct edit_list list = measure(track, movie_scale);
	int64_t edts, elst;

	if (!list.count)
		return;
	edts = box_begin(out, "edts");
	elst = box_begin(out, "elst");
	avio_w8(out, list.wide); /* the version */
	avio_wb24(out, 0);
	avio_wb32(out, list.count);
	list.out = out;
	add_edits(&list);
	box_end(out, elst);
	box_end(out, edts);
}

/* Stops growing once it is beyond what the file can hold. */
static int64_t common_multiple(int64_t scale, uint32_t other)
{
	return scale > INT32_MAX || !other ? scale : scale / av_gcd(scale, other) * other;
}

uint32_t index_movie_scale(const struct index_movie *movie)
{
	struct span mvhd = box_find(movie->model, "mvhd");
	int64_t scale = common_multiple(1, span_u32(mvhd, box_after_dates(mvhd)));

	for (size_t i = 0; i < movie->track_count; i++) {
		const struct index_track *track = &movie->tracks[i];

		if (track->unedited)
			scale = common_multiple(scale, track->model_movie_scale);
		if (!track->unedited || track->model_is_fragmented || index_media_origin(track))
			scale = common_multiple(scale, track->time_scale);
	}
	/* No track has finer ticks than INT32_MAX, so a time still rounds back to its own tick. */
	return scale > 1 ? MIN(scale, INT32_MAX) : DEFAULT_MOVIE_SCALE;
}
