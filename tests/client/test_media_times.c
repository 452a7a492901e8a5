/* The media library keeps times exact, and loses no sample where several share a time. */
#include <metafs/media.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/common.h"

#include <cmocka.h>

#define TICKS 1000

static const struct metafs_track video = {
	.id = 1,
	.time_scale = TICKS,
	.width = 64,
	.height = 48,
	.codec = "mpeg4",
	.config = "setup",
	.config_bytes = 5,
};

/* Samples share times at the start, in the middle and at the end. */
static const int64_t shared_dts[] = { 0,    0,	  0,	500,  1000, 2000, 3000,
				      3000, 3000, 3000, 3500, 4000, 4000, 4000 };

static char *path, *copy_path;

static int make_paths(void **state)
{
	const char *parent = getenv("TMPDIR");
	int fd;

	(void)state;
	if (asprintf(&path, "%s/metafs-times-XXXXXX", parent ? parent : "/tmp") < 0)
		return -1;
	fd = mkstemp(path);
	return fd < 0 || close(fd) || asprintf(&copy_path, "%s-copy", path) < 0;
}

static int remove_files(void **state)
{
	(void)state;
	unlink(path);
	unlink(copy_path);
	free(path);
	free(copy_path);
	return 0;
}

static struct metafs_media_writer *create(const char *at)
{
	struct metafs_media_writer *writer;

	assert_int_equal(metafs_media_create(at, 0, &writer), 0);
	return writer;
}

static struct metafs_media *finish_and_open(struct metafs_media_writer *writer, const char *at)
{
	struct metafs_media *media;

	assert_int_equal(metafs_media_finish(writer), 0);
	assert_int_equal(metafs_media_open(at, 0, &media), 0);
	return media;
}

/* A sample is told from the others by its size. */
static void put(struct metafs_media_writer *writer, uint32_t track_id, size_t number, int64_t dts,
		int64_t duration, uint32_t flags)
{
	static const uint8_t data[100];
	struct metafs_sample sample = { .track_id = track_id,
					.flags = flags,
					.dts = dts,
					.pts = dts,
					.duration = duration,
					.data = data,
					.bytes = 10 + number };

	assert_int_equal(metafs_media_write(writer, &sample), 0);
}

static struct metafs_sample next(struct metafs_media *media)
{
	struct metafs_sample sample;

	assert_int_equal(metafs_media_read(media, &sample), 1);
	return sample;
}

static int64_t shared_duration(size_t number)
{
	return number + 1 < COUNT_OF(shared_dts) ? shared_dts[number + 1] - shared_dts[number] : 40;
}

static struct metafs_media *two_tracks_with_shared_times(void)
{
	struct metafs_media_writer *writer = create(path);
	struct metafs_track track = video;

	for (track.id = 1; track.id <= 2; track.id++)
		assert_int_equal(metafs_media_add_track(writer, &track), 0);
	for (size_t i = 0; i < COUNT_OF(shared_dts); i++)
		for (uint32_t id = 1; id <= 2; id++)
			put(writer, id, i, shared_dts[i], shared_duration(i), METAFS_SAMPLE_KEY);
	return finish_and_open(writer, path);
}

/* Reads to the end, and expects each of the two tracks to start at the given sample. */
static void assert_rest_from(struct metafs_media *media, size_t in_first, size_t in_second)
{
	size_t numbers[] = { in_first, in_second };
	struct metafs_sample sample;
	int more;

	while ((more = metafs_media_read(media, &sample)) > 0) {
		size_t number = numbers[sample.track_id - 1]++;

		assert_int_equal(sample.bytes, 10 + number);
		assert_int_equal(sample.dts, shared_dts[number]);
		assert_int_equal(sample.duration, shared_duration(number));
	}
	assert_int_equal(more, 0);
	assert_int_equal(numbers[0], COUNT_OF(shared_dts));
	assert_int_equal(numbers[1], COUNT_OF(shared_dts));
}

static void selecting_starts_at_the_first_of_equal_times(void **state)
{
	struct metafs_media *media = two_tracks_with_shared_times();
	const struct metafs_track *track = metafs_media_track_at(media, 0);
	const void *config = track->config;

	(void)state;
	assert_int_equal(metafs_media_select(media, 2), 0);
	assert_rest_from(media, COUNT_OF(shared_dts), 0);
	assert_int_equal(metafs_media_select(media, METAFS_ALL_TRACKS), 0);
	assert_rest_from(media, 0, 0);
	assert_memory_equal(config, video.config, video.config_bytes);
	metafs_media_close(media);
}

static void seeking_stops_at_the_first_of_equal_times(void **state)
{
	static const struct {
		int64_t time;
		size_t number;
	} seeks[] = { { 3000, 6 }, { 0, 0 },	 { 3499, 6 }, { -5, 0 },  { 4000, 11 },
		      { 2999, 5 }, { 3500, 10 }, { 499, 0 },  { 500, 3 }, { INT64_MAX, 11 } };
	struct metafs_media *media = two_tracks_with_shared_times();

	(void)state;
	for (size_t i = 0; i < COUNT_OF(seeks); i++) {
		assert_int_equal(metafs_media_seek(media, 1 + i % 2, seeks[i].time), 0);
		assert_rest_from(media, seeks[i].number, seeks[i].number);
	}
	metafs_media_close(media);
}

static void a_track_that_follows_a_seek_loses_no_sample(void **state)
{
	struct metafs_media_writer *writer = create(path);
	struct metafs_track lead = video;
	struct metafs_media *media;

	(void)state;
	lead.id = 3;
	lead.time_scale = 90000;
	assert_int_equal(metafs_media_add_track(writer, &lead), 0);
	assert_int_equal(metafs_media_add_track(writer, &video), 0);
	for (size_t i = 0; i < 5; i++)
		put(writer, lead.id, i, (int64_t)i * 90000, 90000, METAFS_SAMPLE_KEY);
	for (size_t i = 0; i < COUNT_OF(shared_dts); i++)
		put(writer, video.id, i, shared_dts[i], shared_duration(i), METAFS_SAMPLE_KEY);
	media = finish_and_open(writer, path);
	assert_int_equal(metafs_media_select(media, video.id), 0);
	assert_int_equal(metafs_media_seek(media, lead.id, 3 * 90000), 0);
	assert_rest_from(media, 6, COUNT_OF(shared_dts));
	metafs_media_close(media);
}

/* Each track has two samples, from tick 12347 on. */
static void assert_exact_delays(struct metafs_media *media, const uint32_t *scales, size_t count)
{
	for (uint32_t id = 1; id <= count; id++) {
		assert_int_equal(metafs_media_track_by_id(media, id)->time_scale, scales[id - 1]);
		assert_int_equal(metafs_media_select(media, id), 0);
		assert_int_equal(next(media).pts, 12347);
		assert_int_equal(next(media).pts, 12347 + 1001);
	}
}

static void check_delays(const uint32_t *scales, size_t count)
{
	struct metafs_media_writer *writer = create(path);
	struct metafs_track track = { .codec = "aac",
				      .sample_rate = 44100,
				      .channels = 1,
				      .config = "\x12\x08",
				      .config_bytes = 2 };
	struct metafs_media *media, *copy;
	struct metafs_sample sample;

	for (track.id = 1; track.id <= count; track.id++) {
		track.time_scale = scales[track.id - 1];
		assert_int_equal(metafs_media_add_track(writer, &track), 0);
	}
	for (uint32_t id = 1; id <= count; id++)
		for (size_t i = 0; i < 2; i++)
			put(writer, id, i, 12347 + (int64_t)i * 1001, 1001, METAFS_SAMPLE_KEY);
	media = finish_and_open(writer, path);

	writer = create(copy_path);
	for (uint32_t id = 1; id <= count; id++)
		assert_int_equal(metafs_media_add_track_like(writer, media, id), 0);
	while (metafs_media_read(media, &sample) > 0)
		assert_int_equal(metafs_media_write(writer, &sample), 0);
	copy = finish_and_open(writer, copy_path);
	assert_exact_delays(media, scales, count);
	assert_exact_delays(copy, scales, count);
	metafs_media_close(copy);
	metafs_media_close(media);
}

static void start_delays_are_kept_to_the_tick(void **state)
{
	static const uint32_t usual[] = { 90000, 44100, 25 };
	static const uint32_t without_a_32_bit_multiple[] = { 90000, 44101, 10000019 };

	(void)state;
	check_delays(usual, COUNT_OF(usual));
	check_delays(without_a_32_bit_multiple, COUNT_OF(without_a_32_bit_multiple));
}

static void hidden_samples_at_both_ends_stay_hidden(void **state)
{
	static const uint32_t flags[] = { METAFS_SAMPLE_KEY | METAFS_SAMPLE_HIDDEN, 0, 0,
					  METAFS_SAMPLE_HIDDEN };
	struct metafs_media_writer *writer = create(path);
	struct metafs_media *media;

	(void)state;
	assert_int_equal(metafs_media_add_track(writer, &video), 0);
	for (size_t i = 0; i < COUNT_OF(flags); i++)
		put(writer, video.id, i, (int64_t)i * 40 - 40, 40, flags[i]);
	media = finish_and_open(writer, path);
	for (size_t i = 0; i < COUNT_OF(flags); i++) {
		struct metafs_sample sample = next(media);

		assert_int_equal(sample.flags, flags[i]);
		assert_int_equal(sample.pts, (int64_t)i * 40 - 40);
	}
	metafs_media_close(media);

	assert_int_equal(metafs_media_open_unedited(path, 0, &media), 0);
	for (size_t i = 0; i < COUNT_OF(flags); i++) {
		struct metafs_sample sample = next(media);

		assert_false(sample.flags & METAFS_SAMPLE_HIDDEN);
		assert_int_equal(sample.pts, i * 40);
	}
	metafs_media_close(media);
}

static void a_subtitle_ends_on_time(void **state)
{
	struct metafs_track text = { .id = 1, .time_scale = TICKS, .codec = "mov_text" };
	struct metafs_media_writer *writer = create(path);
	struct metafs_sample pause;
	struct metafs_media *media;

	(void)state;
	assert_int_equal(metafs_media_add_track(writer, &text), 0);
	put(writer, text.id, 0, 0, 300, 0);
	put(writer, text.id, 1, 1000, 300, 0);
	media = finish_and_open(writer, path);
	assert_int_equal(next(media).duration, 300);
	pause = next(media);
	assert_int_equal(pause.bytes, 2);
	assert_int_equal(pause.duration, 700);
	assert_int_equal(next(media).pts, 1000);
	metafs_media_close(media);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_paths, remove_files)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(selecting_starts_at_the_first_of_equal_times),
		TEST(seeking_stops_at_the_first_of_equal_times),
		TEST(a_track_that_follows_a_seek_loses_no_sample),
		TEST(start_delays_are_kept_to_the_tick),
		TEST(hidden_samples_at_both_ends_stay_hidden),
		TEST(a_subtitle_ends_on_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
