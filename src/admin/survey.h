/*
 * Reading the first superblock of every device on the machine. Nothing is locked or written.
 *
 * A read from a stalled device cannot be interrupted, and keeps its whole process from exiting. So
 * each device is read by a child process, all at once, and one that does not answer is left behind.
 * Use it only before threads start and before devices are opened.
 */
#ifndef METAFS_ADMIN_SURVEY_H
#define METAFS_ADMIN_SURVEY_H

#include "base/runtime.h"
#include "device/foreign.h"

/* Glob patterns, separated by colons, to look at in place of all block devices. */
#define SURVEY_VARIABLE "METAFS_DEVICES"

/* Enough for a large disk to spin up. */
#define SURVEY_ANSWER_TIME (30 * SECOND)

struct answer {
	/*
	 * -ENODATA if it is not MetaFS's or has yet to answer; -EACCES; -EPROTONOSUPPORT; and for
	 * one that is examined, -EIO if it cannot be read, and -EINVAL if device_open refuses it.
	 */
	int err;
	struct superblock superblock;
	struct membership membership;
	bool is_in_use; /* by a MetaFS program */
};

struct sighting {
	char *path;
	pid_t reader; /* 0 unless an answer is outstanding */
	bool is_present;
	bool is_examined, has_answered;
	struct answer answer;
};

/* Start with all zeros, but for the first two. */
struct survey {
	/* Optional. survey_start does not read the devices for which it returns true. */
	bool (*leaves_out)(const char *path, void *context);
	void *context;

	struct sighting *sightings;
	size_t count;
	size_t outstanding;
	bool has_begun, has_searched;
	int pipe[2]; /* from the readers */
};

/* Starts to read all devices. If called again, each keeps its answer until it gives a new one. */
int survey_start(struct survey *survey, struct error *error);
/* After that, adds a device or an image by name. */
int survey_add(struct survey *survey, const char *path, struct error *error);
/*
 * Adds a device that the user has named, with or without a search, and reads its second superblock
 * if need be. `sighting` lasts until another is added.
 */
int survey_examine(struct survey *survey, const char *path, const struct sighting **sighting,
		   struct error *error);
/* Repeats the search, if there was one, and examines anew what could not be read. */
int survey_repeat(struct survey *survey, struct error *error);
/* Returns when answers have arrived, or at the deadline. */
void survey_await(struct survey *survey, nanos deadline);
/* Logs each device whose answer is outstanding. */
void survey_warn_of_silence(const struct survey *survey);
void survey_free(struct survey *survey);

/* Whether it can stand for its volume: a member of an array only mirrors such a device. */
bool sighting_is_usable(const struct sighting *sighting);
/* Whether it is a stick or a journal whose successor, made by --restore, is here too. */
bool survey_is_replaced(const struct survey *survey, const struct superblock *superblock);

/* Reads one device in this process. Fails as `err` above says. */
int survey_peek(const char *path, struct superblock *superblock);

#endif
