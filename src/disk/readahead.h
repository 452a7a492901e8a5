/* What to read before it is asked for, and how urgently. */
#ifndef METAFS_DISK_READAHEAD_H
#define METAFS_DISK_READAHEAD_H

#include "disk/buffers.h"
#include "disk/pace.h"

/* A place in a file from which somebody is reading on. Offsets are the file's. */
struct cursor {
	TAILQ_ENTRY(cursor) link; /* among the active, least recently used first */
	bool active;
	pid_t thread;
	unsigned disk; /* the one that it has last read; 0: none yet */
	uint64_t position;
	uint64_t run_bytes;
	struct range asked; /* what read-ahead has covered */
	struct pace pace;
	nanos used_at;
	uint64_t ticket; /* its place in the line; 0: none */
	bool has_turn;

	uint64_t declared_rate; /* 0: none */
	bool backwards;
};

/* Bytes a second, or 0 for bulk work. */
static inline uint64_t cursor_rate(const struct cursor *cursor)
{
	return cursor->declared_rate ? cursor->declared_rate : pace_rate(&cursor->pace);
}

#define CURSORS_PER_FILE 4

struct readahead;

/* The cursor that a read continues. If there is none, it is a seek, and gets a new cursor. */
struct cursor *readahead_match(struct readahead *readahead, struct cursor *cursors,
			       struct range read, pid_t thread);

/* What was read ahead in the other direction is dropped. */
void readahead_face(struct readahead *readahead, struct cursor *cursor, bool backwards);

/* Delays a bulk reader while others have its disk. Call before readahead_advance. May wait. */
void readahead_await_turn(struct readahead *readahead, struct cursor *cursor, uint64_t file_size);

struct ahead {
	struct range range; /* of the file; may be empty */
	struct urgency urgency;
};

/* Moves the cursor past `read`, and says what to fetch now. Answer with readahead_covered. */
struct ahead readahead_advance(struct readahead *readahead, struct cursor *cursor,
			       struct range read, uint64_t file_size);
void readahead_covered(struct cursor *cursor, struct range covered);

/* For a read that somebody is waiting for. */
struct urgency readahead_demand(const struct readahead *readahead, const struct cursor *cursor);

/* Forgets the cursor, and drops what was read for it. */
void readahead_retire(struct readahead *readahead, struct cursor *cursor);

/* Call it for each range of addresses that bulk work reads. It reads ahead along a trail. */
void readahead_follow(struct readahead *readahead, struct range on_disk, bool starts_file);

#endif
