#include "cli.h"

#include <err.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/text.h"

#define PROGRESS_INTERVAL (200 * MILLISECOND)

void cli_help(const char *text)
{
	fputs(text, stdout);
	exit(EXIT_SUCCESS);
}

void cli_version(const char *program)
{
	printf("%s %s\n", program, METAFS_VERSION);
	exit(EXIT_SUCCESS);
}

void cli_bad_option(void)
{
	fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
	exit(EXIT_USAGE);
}

void cli_usage_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vwarnx(format, arguments);
	va_end(arguments);
	cli_bad_option();
}

void *allocated(void *memory)
{
	if (!memory)
		errx(EXIT_TROUBLE, "out of memory");
	return memory;
}

uint64_t cli_size(const char *option, const char *text)
{
	struct error error;
	uint64_t bytes;

	if (parse_size(option, text, &bytes, &error))
		cli_usage_error("%s", error.text);
	if (!bytes)
		cli_usage_error("%s: a size of 0 makes no sense; write it like 512K, 4M or 1.5GiB",
				option);
	return bytes;
}

void cli_show_progress(void *context, uint64_t done, uint64_t total)
{
	struct cli_progress *progress = context;
	nanos now = monotonic_now();

	if (!isatty(STDERR_FILENO) ||
	    (done < total && now - progress->shown_at < PROGRESS_INTERVAL))
		return;
	progress->shown_at = now;
	fprintf(stderr, "\r\033[K");
	if (done < total)
		fprintf(stderr, "%s: %.0f %% (%s of %s)", progress->activity,
			100.0 * (double)done / (double)total, size_text(done).text,
			size_text(total).text);
}
