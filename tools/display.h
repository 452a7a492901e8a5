/* What several programs print for people. All goes to standard output. */
#ifndef METAFS_TOOLS_DISPLAY_H
#define METAFS_TOOLS_DISPLAY_H

#include <libsmartcols.h>
#include <limits.h>

#include "check/timing.h"
#include "device/superblock.h"

struct name_text {
	char text[4 * PATH_MAX];
};

/* Use as name_text(name).text, within one expression. */
struct name_text name_text(const char *name);

struct text {
	char text[64];
};

struct text time_text(int64_t time);
/* "3 minutes", "2 days". */
struct text duration_text(int64_t seconds);

/* A line such as "Label:     photos". */
void display_field(const char *name, const char *format, ...) PRINTF_LIKE(2, 3);
/* The UUID, and the label if there is one. */
void display_identity(const struct superblock *superblock);
/* A stick or a journal, with its blocks and pages. */
void display_flash(const char *field, const char *path, const struct superblock *superblock);

/* Whether a picture should stand for `count` lines: on a terminal, if they would not fit. */
bool display_wants_picture(size_t count);
/* One character for a share from 0 to 1. */
const char *display_level(double share);
void display_histogram(const nanos *sorted_times, size_t count);
void display_timing_summary(const struct timing_summary *summary);

struct column {
	const char *title;
	int flags;
};

/* These exit if memory runs out. Names in cells must have been escaped. */
struct libscols_table *table_of(const struct column *columns, size_t count);
struct libscols_line *table_add_line(struct libscols_table *table);
void table_set(struct libscols_line *line, size_t column, const char *format, ...)
	PRINTF_LIKE(3, 4);
void table_print_and_free(struct libscols_table *table);

#endif
