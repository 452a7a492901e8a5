/* The media library on files of its own making, and the player on an injected clock. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/runtime.h"
#include "client/play.h"
#include "fake_mount.h"

#define SAMPLES 100
#define SAMPLES_PER_KEY 10
#define SAMPLE_TICKS 3600
#define FILM_SECONDS 4

static const struct metafs_track video = {
	.id = 7,
	.time_scale = 90000,
	.creation_time = 1000000000,
	.width = 64,
	.height = 48,
	.codec = "mpeg4",
	.config = "setup",
	.config_bytes = 5,
};

static char *directory, *path;
static nanos clock_now, next_stall;
static int64_t late_dts[SAMPLES];
static size_t late_count;

nanos monotonic_now(void)
{
	return clock_now;
}

int nanosleep(const struct timespec *duration, struct timespec *left)
{
	(void)left;
	clock_now += duration->tv_sec * SECOND + duration->tv_nsec + 1 + next_stall;
	next_stall = 0;
	return 0;
}

static int make_directory(void **state)
{
	const char *parent = getenv("TMPDIR");

	(void)state;
	fake_mount = (struct fake_mount){ 0 };
	late_count = 0;
	return asprintf(&directory, "%s/metafs-media-XXXXXX", parent ? parent : "/tmp") < 0 ||
	       !mkdtemp(directory) || asprintf(&path, "%s/film.mp4", directory) < 0;
}

/* Fails if the test has left a hidden file behind. */
static int remove_directory(void **state)
{
	int err;

	(void)state;
	unlink(path);
	err = rmdir(directory);
	free(path);
	free(directory);
	return err;
}

static struct metafs_sample sample_number(int number)
{
	static uint8_t data[1000 + SAMPLES];

	memset(data, number, sizeof data);
	return (struct metafs_sample){
		.track_id = video.id,
		.flags = number % SAMPLES_PER_KEY ? 0 : METAFS_SAMPLE_KEY,
		.dts = number * SAMPLE_TICKS,
		.pts = number * SAMPLE_TICKS,
		.duration = SAMPLE_TICKS,
		.data = data,
		.bytes = 1000 + number,
	};
}

static struct metafs_media_writer *record(uint64_t bytes_per_second)
{
	struct metafs_media_writer *writer;

	assert_int_equal(metafs_media_create(path, bytes_per_second, &writer), 0);
	assert_int_equal(metafs_media_add_track(writer, &video), 0);
	for (int i = 0; i < SAMPLES; i++) {
		struct metafs_sample sample = sample_number(i);

		assert_int_equal(metafs_media_write(writer, &sample), 0);
	}
	return writer;
}

static struct metafs_media *open_film(int32_t speed_percent)
{
	struct metafs_media *media;

	assert_int_equal(metafs_media_finish(record(0)), 0);
	assert_int_equal(metafs_media_open(path, speed_percent, &media), 0);
	return media;
}

static void assert_next_is(struct metafs_media *media, int number)
{
	struct metafs_sample got, wanted = sample_number(number);

	assert_int_equal(metafs_media_read(media, &got), 1);
	assert_int_equal(got.track_id, wanted.track_id);
	assert_int_equal(got.flags, wanted.flags);
	assert_int_equal(got.dts, wanted.dts);
	assert_int_equal(got.pts, wanted.pts);
	assert_int_equal(got.duration, wanted.duration);
	assert_int_equal(got.bytes, wanted.bytes);
	assert_memory_equal(got.data, wanted.data, wanted.bytes);
}

static void what_is_written_is_read(void **state)
{
	struct metafs_media *media = open_film(0);
	const struct metafs_track *track = metafs_media_track_at(media, 0);
	struct metafs_sample sample;

	(void)state;
	assert_int_equal(metafs_media_track_count(media), 1);
	assert_null(metafs_media_track_at(media, 1));
	assert_int_equal(track->id, video.id);
	assert_int_equal(track->creation_time, video.creation_time);
	assert_int_equal(track->duration, SAMPLES * SAMPLE_TICKS);
	assert_int_equal(track->width, video.width);
	assert_string_equal(track->codec, video.codec);
	assert_int_equal(track->config_bytes, video.config_bytes);
	assert_memory_equal(track->config, video.config, video.config_bytes);
	for (int i = 0; i < SAMPLES; i++)
		assert_next_is(media, i);
	assert_int_equal(metafs_media_read(media, &sample), 0);

	assert_int_equal(metafs_media_select(media, video.id), 0);
	assert_next_is(media, 0);
	assert_int_equal(metafs_media_seek(media, video.id, 39 * SAMPLE_TICKS), 0);
	assert_next_is(media, 30);
	assert_int_equal(metafs_media_seek(media, video.id, INT64_MAX), 0);
	assert_next_is(media, SAMPLES - SAMPLES_PER_KEY);
	assert_int_equal(metafs_media_seek(media, video.id, INT64_MIN), 0);
	assert_next_is(media, 0);
	assert_int_equal(metafs_media_seek(media, 1, 0), -ESRCH);
	metafs_media_close(media);
	assert_int_equal(fake_mount.calls, 0);
}

static void reading_declares_the_rate_of_the_file(void **state)
{
	struct metafs_media *media = open_film(200), *refused;
	struct stat status;

	(void)state;
	assert_int_equal(stat(path, &status), 0);
	assert_last_hint(METAFS_PLAY, div_up(status.st_size, FILM_SECONDS), 200);
	assert_int_equal(metafs_media_set_speed(media, -800), 0);
	assert_last_hint(METAFS_PLAY, div_up(status.st_size, FILM_SECONDS), -800);

	fake_mount.answer = EBUSY;
	assert_int_equal(metafs_media_open(path, 100, &refused), -EBUSY);
	assert_null(refused);
	assert_int_equal(metafs_media_set_speed(media, 1600), -EBUSY);
	assert_next_is(media, 0);
	fake_mount.answer = 0;
	metafs_media_close(media);
	assert_last_hint(METAFS_PLAY, 0, 100);
}

static void writing_declares_a_recording(void **state)
{
	struct metafs_media_writer *writer = record(MiB);

	(void)state;
	assert_last_hint(METAFS_RECORD, MiB, 100);
	metafs_media_abandon(writer);
	assert_last_hint(METAFS_RECORD, 0, 100);
	fake_mount.answer = EBUSY;
	assert_int_equal(metafs_media_create(path, MiB, &writer), -EBUSY);
	assert_int_equal(access(path, F_OK), -1);
}

static void refused_calls_do_not_spoil_the_file(void **state)
{
	struct metafs_media_writer *writer;
	struct metafs_sample sample = sample_number(0);
	struct metafs_track other = video;
	struct metafs_media *media;

	(void)state;
	assert_int_equal(metafs_media_create(path, 0, &writer), 0);
	assert_int_equal(metafs_media_write(writer, &sample), -ESRCH);
	assert_int_equal(metafs_media_add_track(writer, &video), 0);
	assert_int_equal(metafs_media_add_track(writer, &video), -EEXIST);
	other.id++;
	other.codec = "theora";
	assert_int_equal(metafs_media_add_track(writer, &other), -ENOTSUP);
	other.codec = "aac";
	assert_int_equal(metafs_media_add_track(writer, &other), -EINVAL);
	assert_int_equal(metafs_media_write(writer, &sample), 0);
	assert_int_equal(metafs_media_write(writer, &sample), -EDOM);
	other.codec = video.codec;
	assert_int_equal(metafs_media_add_track(writer, &other), -EINVAL);
	assert_int_equal(metafs_media_finish(writer), 0);

	assert_int_equal(metafs_media_open(path, 0, &media), 0);
	assert_int_equal(metafs_media_track_count(media), 1);
	assert_next_is(media, 0);
	metafs_media_close(media);
}

/* Encoders put start codes between the units of H.264, where MP4 has lengths. */
static void start_codes_become_lengths(void **state)
{
	static const uint8_t config[] = { 0,	0, 0, 1, 0x67, 0x42, 0,	   0x0a, 0xf8, 0x41,
					  0xa2, 0, 0, 0, 1,    0x68, 0xce, 0x38, 0x80 };
	struct metafs_sample sample = sample_number(0);
	struct metafs_media_writer *writer;
	struct metafs_track track = video;
	struct metafs_media *media;

	(void)state;
	track.codec = "h264";
	track.config = config;
	track.config_bytes = sizeof config;
	sample.data = "\0\0\1\x65\x88\x84";
	sample.bytes = 6;
	assert_int_equal(metafs_media_create(path, 0, &writer), 0);
	assert_int_equal(metafs_media_add_track(writer, &track), 0);
	assert_int_equal(metafs_media_write(writer, &sample), 0);
	assert_int_equal(metafs_media_finish(writer), 0);

	assert_int_equal(metafs_media_open(path, 0, &media), 0);
	assert_memory_equal(metafs_media_track_at(media, 0)->config, "\1\x42", 2);
	assert_int_equal(metafs_media_read(media, &sample), 1);
	assert_int_equal(sample.bytes, 7);
	assert_memory_equal(sample.data, "\0\0\0\3\x65\x88\x84", 7);
	metafs_media_close(media);
}

static void note_late(const struct metafs_sample *sample, double late_seconds)
{
	assert_true(late_seconds > 0);
	late_dts[late_count++] = sample->dts;
}

static struct play_report play_film(int32_t speed_percent)
{
	struct metafs_media *media = open_film(speed_percent);
	struct play_report report;

	assert_int_equal(play(media, speed_percent, note_late, &report), 0);
	assert_int_equal(report.samples, SAMPLES);
	assert_int_equal(report.late_samples, late_count);
	metafs_media_close(media);
	return report;
}

static void play_keeps_its_pace(void **state)
{
	static const int32_t speeds[] = { 100, 50, 400, -100, -400 };

	(void)state;
	for (size_t i = 0; i < COUNT_OF(speeds); i++) {
		double film_seconds = play_film(speeds[i]).seconds * abs(speeds[i]) / 100;

		assert_float_equal(film_seconds, FILM_SECONDS, 0.1);
		assert_int_equal(late_count, 0);
	}
}

static void a_stall_beyond_the_buffer_makes_samples_late(void **state)
{
	(void)state;
	next_stall = 400 * MILLISECOND;
	assert_int_equal(play_film(100).late_samples, 0);
	/* It strikes at sample 1, and the samples are 40 ms apart. */
	next_stall = 1000 * MILLISECOND;
	assert_float_equal(play_film(100).worst_late_seconds, 0.46, 0.001);
	assert_int_equal(late_count, 12);
	assert_int_equal(late_dts[0], 2 * SAMPLE_TICKS);
}

static void backward_play_starts_at_the_end(void **state)
{
	(void)state;
	next_stall = 10 * SECOND;
	play_film(-100);
	assert_true(late_dts[0] > late_dts[late_count - 1]);
	assert_true(late_dts[0] >= (SAMPLES - 2 * SAMPLES_PER_KEY) * SAMPLE_TICKS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_directory, remove_directory)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(what_is_written_is_read),
		TEST(reading_declares_the_rate_of_the_file),
		TEST(writing_declares_a_recording),
		TEST(refused_calls_do_not_spoil_the_file),
		TEST(start_codes_become_lengths),
		TEST(play_keeps_its_pace),
		TEST(a_stall_beyond_the_buffer_makes_samples_late),
		TEST(backward_play_starts_at_the_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
