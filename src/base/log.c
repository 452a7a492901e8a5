#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static void to_stderr(int priority, const char *line)
{
	(void)priority;
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}

static void (*current_sink)(int priority, const char *line) = to_stderr;

void log_set_sink(void (*sink)(int priority, const char *line))
{
	current_sink = sink;
}

void log_line(int priority, const char *format, ...)
{
	char line[8192];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	current_sink(priority, line);
}

void error_set(struct error *error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text, sizeof error->text, format, arguments);
	va_end(arguments);
}
