/* What the programs' mains share. */
#ifndef METAFS_TOOLS_CLI_H
#define METAFS_TOOLS_CLI_H

#include <getopt.h>
#include <stdio.h>

#include "base/log.h"
#include "base/runtime.h"

/* As fsck(8) has them; the other programs use the same numbers where they apply. */
enum { EXIT_REPAIRED = 1, EXIT_DAMAGE = 4, EXIT_TROUBLE = 8, EXIT_USAGE = 16, EXIT_STOPPED = 32 };

/* Print and exit. */
_Noreturn void cli_help(const char *text);
_Noreturn void cli_version(const char *program);
_Noreturn void cli_usage_error(const char *format, ...) PRINTF_LIKE(1, 2);
/* For an option that getopt_long has already complained about. */
_Noreturn void cli_bad_option(void);

/* Returns `memory`, or exits if it is NULL. */
void *allocated(void *memory);

/* A size above 0, or a usage error. */
uint64_t cli_size(const char *option, const char *text);

/* A line on a terminal that is rewritten as work goes on; nothing otherwise. */
struct cli_progress {
	const char *activity;
	nanos shown_at;
};

/* `context` is a struct cli_progress. The line ends when `done` reaches `total`. */
void cli_show_progress(void *context, uint64_t done, uint64_t total);

#endif
