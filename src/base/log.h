/* Messages for users: the log of a running volume, and the reason why a call failed. */
#ifndef METAFS_BASE_LOG_H
#define METAFS_BASE_LOG_H

#include <syslog.h>

#include "base/common.h"

/* `priority` is one of syslog's. Lines go to stderr unless a sink is set. */
void log_line(int priority, const char *format, ...) PRINTF_LIKE(2, 3);

/* Set it before threads start. */
void log_set_sink(void (*sink)(int priority, const char *line));

/* An error message. It names the device or option at fault, and what to do about it. */
struct error {
	char text[1024];
};

void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* For `return FAIL(error, -EINVAL, "...")`. */
#define FAIL(error, code, ...) (error_set(error, __VA_ARGS__), (code))

#endif
