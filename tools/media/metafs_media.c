/* metafs_media: lists, plays and copies MP4 files by track and sample. */
#include <err.h>
#include <jansson.h>
#include <libavutil/log.h>
#include <libsmartcols.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "cli.h"
#include "client/copy.h"
#include "client/play.h"

static const char usage[] =
	"Usage: metafs_media tracks FILE [--json]\n"
	"       metafs_media samples FILE TRACK_ID\n"
	"       metafs_media play FILE [--speed N]\n"
	"       metafs_media copy IN OUT\n"
	"\n"
	"Read and write MP4 files by track and sample.\n"
	"\n"
	"  tracks   list the tracks and the initial object descriptor\n"
	"  samples  print a line for each sample of a track: OFFSET SIZE DTS KEY(0|1)\n"
	"  play     read the file in real time, and report late samples\n"
	"  copy     write the samples to a new file\n"
	"\n"
	"      --json     print JSON\n"
	"      --speed N  play N times as fast (0.01 to 128), backwards if N is negative\n"
	"  -h, --help     print this help\n"
	"  -V, --version  print the version\n";

struct arguments {
	char **operands;
	bool json;
	int32_t speed_percent; /* 0 unless given */
};

static volatile sig_atomic_t caught_signal;

static _Noreturn void misuse(const char *word, const char *problem)
{
	char text[256];

	cli_usage_error("'%s' %s", escape_name(text, sizeof text, word), problem);
}

static int32_t parse_speed(const char *text)
{
	char *end;
	double percent = strtod(text, &end) * METAFS_NORMAL_SPEED;
	double size = percent < 0 ? -percent : percent;

	if ((*end && strcasecmp(end, "x")) || !(size >= 1 && size <= METAFS_MAX_SPEED_PERCENT))
		misuse(text, "is no --speed: give 0.01 to 128, or -0.01 to -128");
	return (int32_t)(percent < 0 ? percent - 0.5 : percent + 0.5);
}

static uint32_t parse_track_id(const char *text)
{
	char *end;
	long long id = strtoll(text, &end, 10);

	if (*end || id < 1 || id > UINT32_MAX)
		misuse(text, "is no TRACK_ID: give one that 'tracks' lists");
	return (uint32_t)id;
}

static const char *kind_name(const struct metafs_track *track)
{
	static const char *const names[] = {
		[METAFS_TRACK_DATA] = "data",
		[METAFS_TRACK_VIDEO] = "video",
		[METAFS_TRACK_AUDIO] = "audio",
		[METAFS_TRACK_SUBTITLE] = "subtitle",
	};

	return names[track->kind < COUNT_OF(names) ? track->kind : METAFS_TRACK_DATA];
}

/* On the heap; NULL if there is no descriptor. */
static char *iod_in_hex(const struct metafs_media *media)
{
	size_t bytes;
	const uint8_t *iod = metafs_media_iod(media, &bytes);
	char *hex = iod ? allocated(calloc(bytes + 1, 2)) : NULL;

	for (size_t i = 0; iod && i < bytes; i++)
		snprintf(hex + 2 * i, 3, "%02x", iod[i]);
	return hex;
}

static json_t *time_json(int64_t unix_time)
{
	return unix_time ? json_integer(unix_time) : json_null();
}

static json_t *track_json(const struct metafs_track *track)
{
	return json_pack("{sI ss ss so so sI sI sI}", "id", (json_int_t)track->id, "kind",
			 kind_name(track), "codec", track->codec, "creation_time",
			 time_json(track->creation_time), "modification_time",
			 time_json(track->modification_time), "duration",
			 (json_int_t)track->duration, "time_scale", (json_int_t)track->time_scale,
			 "samples", (json_int_t)track->sample_count);
}

static void print_tracks_json(const struct metafs_media *media, const char *iod)
{
	json_t *tracks = allocated(json_array()), *root;

	for (size_t i = 0; i < metafs_media_track_count(media); i++)
		json_array_append_new(tracks,
				      allocated(track_json(metafs_media_track_at(media, i))));
	root = allocated(json_pack("{so sI ss?}", "tracks", tracks, "bytes_per_second",
				   (json_int_t)metafs_media_bytes_per_second(media),
				   "initial_object_descriptor", iod));
	json_dumpf(root, stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(root);
}

static PRINTF_LIKE(3, 4) void set_cell(struct libscols_line *line, size_t column,
				       const char *format, ...)
{
	char text[64];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof text, format, values);
	va_end(values);
	scols_line_set_data(line, column, text);
}

static void set_time_cell(struct libscols_line *line, size_t column, time_t unix_time)
{
	char text[64];
	struct tm date;
	bool known = unix_time && gmtime_r(&unix_time, &date) &&
		     strftime(text, sizeof text, "%FT%TZ", &date);

	scols_line_set_data(line, column, known ? text : "-");
}

static void print_tracks_table(const struct metafs_media *media, const char *iod)
{
	static const struct {
		const char *name;
		int flags;
	} columns[] = {
		{ "ID", SCOLS_FL_RIGHT },
		{ "KIND", 0 },
		{ "CODEC", 0 },
		{ "SAMPLES", SCOLS_FL_RIGHT },
		{ "SECONDS", SCOLS_FL_RIGHT },
		{ "TIME_SCALE", SCOLS_FL_RIGHT },
		{ "CREATED", 0 },
		{ "MODIFIED", 0 },
	};
	struct libscols_table *table = allocated(scols_new_table());

	for (size_t i = 0; i < COUNT_OF(columns); i++)
		allocated(scols_table_new_column(table, columns[i].name, 0, columns[i].flags));
	for (size_t i = 0; i < metafs_media_track_count(media); i++) {
		const struct metafs_track *track = metafs_media_track_at(media, i);
		struct libscols_line *line = allocated(scols_table_new_line(table, NULL));
		size_t column = 0;

		set_cell(line, column++, "%" PRIu32, track->id);
		set_cell(line, column++, "%s", kind_name(track));
		set_cell(line, column++, "%s", track->codec);
		set_cell(line, column++, "%" PRIu64, track->sample_count);
		set_cell(line, column++, "%.3f", (double)track->duration / track->time_scale);
		set_cell(line, column++, "%" PRIu32, track->time_scale);
		set_time_cell(line, column++, track->creation_time);
		set_time_cell(line, column++, track->modification_time);
	}
	scols_print_table(table);
	scols_unref_table(table);
	printf("\nRate: %s/s\n", size_text(metafs_media_bytes_per_second(media)).text);
	printf("Initial object descriptor: %s\n", iod ? iod : "none");
}

static int run_tracks(const struct arguments *arguments, struct error *error)
{
	const char *path = arguments->operands[0];
	struct metafs_media *media;
	int code = metafs_media_open(path, 0, &media);
	char *iod;

	if (code)
		return media_fail(error, path, code);
	iod = iod_in_hex(media);
	if (arguments->json)
		print_tracks_json(media, iod);
	else
		print_tracks_table(media, iod);
	free(iod);
	metafs_media_close(media);
	return 0;
}

static int print_samples(struct metafs_media *media, uint32_t track_id)
{
	struct metafs_sample sample;
	int more = metafs_media_select(media, track_id);

	while (more >= 0 && (more = metafs_media_read(media, &sample)) > 0)
		printf("%" PRIu64 " %zu %" PRId64 " %d\n", sample.offset, sample.bytes, sample.dts,
		       !!(sample.flags & METAFS_SAMPLE_KEY));
	return more;
}

static int run_samples(const struct arguments *arguments, struct error *error)
{
	const char *path = arguments->operands[0];
	uint32_t track_id = parse_track_id(arguments->operands[1]);
	struct metafs_media *media;
	int code = metafs_media_open(path, 0, &media);

	if (!code)
		code = print_samples(media, track_id);
	metafs_media_close(media);
	if (code == -ESRCH)
		return FAIL(error, code, "no track %" PRIu32 "; 'metafs_media tracks' lists them",
			    track_id);
	return code ? media_fail(error, path, code) : 0;
}

static void print_late(const struct metafs_sample *sample, double late_seconds)
{
	printf("late: track %" PRIu32 ", dts %" PRId64 ", by %.3f s\n", sample->track_id,
	       sample->dts, late_seconds);
}

static int run_play(const struct arguments *arguments, struct error *error)
{
	const char *path = arguments->operands[0];
	int32_t speed = arguments->speed_percent ? arguments->speed_percent : METAFS_NORMAL_SPEED;
	struct metafs_media *media;
	struct play_report report;
	int code = metafs_media_open(path, speed, &media);

	setlinebuf(stdout);
	if (!code)
		code = play(media, speed, print_late, &report);
	metafs_media_close(media);
	if (code)
		return media_fail(error, path, code);
	printf("%" PRIu64 " samples, %s in %.2f s; %" PRIu64 " late", report.samples,
	       size_text(report.bytes).text, report.seconds, report.late_samples);
	if (report.late_samples)
		printf(", the worst by %.3f s", report.worst_late_seconds);
	putchar('\n');
	return 0;
}

static void print_left_out(const char *what, void *context)
{
	(void)context;
	warnx("left out of the copy: %s", what);
}

static void catch_signal(int number)
{
	caught_signal = number;
}

static int run_copy(const struct arguments *arguments, struct error *error)
{
	static const int fatal_signals[] = { SIGHUP, SIGINT, SIGTERM };
	struct copy_job job = { arguments->operands[0], arguments->operands[1], print_left_out,
				&caught_signal };
	int code;

	/* The unfinished file is removed first. A signal that is ignored, as by nohup, stays so. */
	for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
		if (signal(fatal_signals[i], catch_signal) == SIG_IGN)
			signal(fatal_signals[i], SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	code = copy_media(&job, error);
	if (caught_signal) {
		signal(caught_signal, SIG_DFL);
		raise(caught_signal);
	}
	return code;
}

static const struct command {
	const char *name, *needs;
	int operand_count;
	int (*run)(const struct arguments *arguments, struct error *error);
} commands[] = {
	{ "tracks", "takes one FILE", 1, run_tracks },
	{ "samples", "takes FILE and TRACK_ID", 2, run_samples },
	{ "play", "takes one FILE", 1, run_play },
	{ "copy", "takes IN and OUT", 2, run_copy },
};

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (strcmp(commands[i].name, name) == 0)
			return &commands[i];
	misuse(name, "is not a command");
}

static const struct command *parse_arguments(int argc, char **argv, struct arguments *arguments)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "json", no_argument, NULL, 'j' },
		{ "speed", required_argument, NULL, 's' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	const struct command *command;
	int option;

	while ((option = getopt_long(argc, argv, "hV", options, NULL)) != -1) {
		switch (option) {
		case 'h':
			cli_help(usage);
		case 'V':
			cli_version("metafs_media");
		case 'j':
			arguments->json = true;
			break;
		case 's':
			arguments->speed_percent = parse_speed(optarg);
			break;
		default:
			cli_bad_option();
		}
	}
	if (optind >= argc)
		cli_usage_error("give a command: tracks, samples, play or copy");
	command = find_command(argv[optind++]);
	if (argc - optind != command->operand_count)
		misuse(command->name, command->needs);
	if (arguments->json && command->run != run_tracks)
		misuse(command->name, "does not take --json");
	if (arguments->speed_percent && command->run != run_play)
		misuse(command->name, "does not take --speed");
	arguments->operands = argv + optind;
	return command;
}

int main(int argc, char **argv)
{
	struct arguments arguments = { 0 };
	const struct command *command = parse_arguments(argc, argv, &arguments);
	struct error error;

	av_log_set_level(AV_LOG_QUIET);
	if (command->run(&arguments, &error))
		errx(EXIT_FAILURE, "%s", error.text);
	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_FAILURE, "cannot write to standard output");
	return EXIT_SUCCESS;
}
