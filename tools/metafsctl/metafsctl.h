/* What the commands of metafsctl share. Helpers that fail print why, and exit. */
#ifndef METAFS_TOOLS_METAFSCTL_H
#define METAFS_TOOLS_METAFSCTL_H

#include <err.h>
#include <jansson.h>

#include "base/text.h"
#include "cli.h"
#include "device/devices.h"
#include "display.h"
#include "metafs/ioctl.h"

struct arguments {
	char **operands;
	size_t operand_count;
	struct device_paths devices;
	bool json, restart, salvage;
};

/* Each returns the exit status. */
int command_list(const struct arguments *arguments);
int command_status(const struct arguments *arguments);
int command_scrub(const struct arguments *arguments);
int command_grow(const struct arguments *arguments);
int command_extents(const struct arguments *arguments);
int command_extract(const struct arguments *arguments);

/* mounted.c */

struct mounted {
	int fd;
	char name[1024]; /* as it was typed, fit for printing */
};

struct mounted open_file(const char *path);
/* Takes any path on the volume. */
struct mounted open_volume(const char *path);
/* `what` completes "cannot ...". */
void ask(const struct mounted *mounted, unsigned long command, void *message, const char *what);
/* Null if the file has no path that the caller may know. */
json_t *path_json(const struct mounted *volume, uint64_t ino);

/* output.c */

json_t *number_json(uint64_t number);
/* Null for 0. */
json_t *time_json(int64_t time);
/* "meta", "data" or "journal". */
const char *role_word(enum role role);
/* Any bytes, escaped. */
json_t *name_json(const char *name);
/* Frees it. */
void print_json(json_t *value);

/* The path of an object that has "path" and "inode", or else its number. */
void table_set_file(struct libscols_line *line, size_t column, const json_t *file);

/* Appends to an array, or lengthens its last element. */
void damage_add(json_t *list, const struct mounted *volume, const struct metafs_damage *damage,
		enum metafs_damage_cause cause);
void print_damage(const json_t *list);

#endif
