/*
 * Snapshots. One is no copy: it is the versions of the records that have changed since. A node in a
 * snapshot has an inode number of its own, and the records with such a number are derived from the
 * versions and the live records whenever a transaction asks for them. So the layers above read a
 * snapshot just as they read the live tree.
 *
 * N1. A snapshot sees the oldest version of a key that is its own or a later snapshot's, and else
 *     the live record. The transaction that first changes a key also saves that version.
 * N2. Maps and xattrs have versions only for snapshots in which their node has a name.
 * N3. A unit belongs to one segment for life, and is in an unbroken series of its versions, of
 *     which the live map counts as the last. It is freed when it is in none. So it needs no count
 *     of references: the neighbouring versions tell.
 * N4. A dying snapshot is seen by nobody, and gets no versions. Those that it has are folded, one
 *     at a time: handed to the snapshot before, if that sees them, or else dropped.
 */
#ifndef METAFS_HISTORY_HISTORY_H
#define METAFS_HISTORY_HISTORY_H

#include "schema/snapshot.h"
#include "space/space.h"

struct history;

struct history_config {
	struct runtime *runtime;
	struct store *store;
	struct space *space;
	/* Returns once all that has been written is in the records. May wait. */
	int (*drain)(void *context);
	/* Whether any of these inode numbers is still in use. */
	bool (*is_in_use)(void *context, struct range inos);
	void *context;
};

/* From now on it takes part in all transactions. */
int history_new(const struct history_config *config, struct history **history);
void history_destroy(struct history *history);
/* If the volume has ever had snapshots. After -EUCLEAN it has those that make sense. May wait. */
int history_load(struct history *history);
/* Starts folding, and the schedule. */
int history_start(struct history *history);
/* May wait. */
void history_stop(struct history *history);

/*
 * Looking at snapshots. None of these waits, and what they point to is valid until the next wait.
 */

/* Those that are not dying. */
size_t history_count(const struct history *history);
/* All three give NULL if there is none, or it is dying. The last is the first from there on. */
const struct snapshot *history_snapshot(const struct history *history, unsigned number);
const struct snapshot *history_named(const struct history *history, const char *name);
const struct snapshot *history_from(const struct history *history, uint64_t sequence);
/* Dying ones too. */
bool history_knows(const struct history *history, unsigned number);
const struct tally *history_tally(const struct history *history);
struct metafs_snapshots history_status(const struct history *history);

/* Changing them. All may wait. include/metafs/ioctl.h has the errors. */

/* The name has been checked. With an empty one, it is named after its time. */
int history_create(struct history *history, const char *name, struct snapshot *created);
int history_delete(struct history *history, const char *name);
int history_set_schedule(struct history *history, const struct metafs_schedule *wanted);
/* These two only look at their argument. */
int history_check_name(const char *name);
int history_check_schedule(const struct metafs_schedule *wanted);
/* Returns once no snapshot is dying, or that cannot come about. */
void history_await_folding(struct history *history);
/* See `give_way` in struct space_hooks. */
bool history_give_way(struct history *history, unsigned disk, uint64_t bytes);

/* What they hold */

/*
 * Call it before a segment of a live file is stored. Of the units that the file is about to lose,
 * it takes those that a snapshot holds; the others are the caller's to free.
 */
int history_before_remap(struct history *history, struct txn *txn, const struct node *node,
			 uint64_t offset, struct units *lost);

#define HISTORY_WALK_START ((struct file_position){ IN_SNAPSHOT, 0 })

/*
 * Loads the next slices that only snapshots hold, of one segment, and moves the position to its
 * end; there may be none. Its inode is their file in the newest snapshot that has them. A walk
 * that follows one through the live files misses no unit, whatever is deleted meanwhile.
 */
int history_walk(struct history *history, struct txn *txn, struct file_position *next,
		 struct segment *segment);
/* The first of these live keys that has a version in any snapshot. */
int history_next_changed(struct txn *txn, struct key_range keys, struct key *key);

/* These may wait, and give -ENOENT if the snapshot goes meanwhile. What deleting it would free. */
int history_measure(struct history *history, unsigned number, uint64_t *bytes);
/* Whether it has contents on a disk that the live files do not have. */
int history_holds_on(struct history *history, unsigned number, unsigned disk, bool *holds);
/* What the tally should be, counted afresh. Nothing may change meanwhile. */
int history_count_afresh(struct history *history, struct tally *tally);

/* Repairs */

/*
 * A snapshot whose record is lost comes back as a dying one, so that older ones inherit the
 * versions that they see. That takes a known snapshot to place it by.
 */
bool history_may_revive(const struct history *history, unsigned number);
int history_revive(const struct history *history, struct txn *txn, unsigned number);
/* That snapshot or, if it is dying, the newest living one before it; NULL if there is none. */
const struct snapshot *history_living_up_to(const struct history *history, unsigned number);
/* With what is certain of it, or with an absence: else the snapshot would show a later state. */
int history_replace_lost(const struct history *history, struct txn *txn, struct version_name name);
/* A live file's unit has been copied, and its versions are to follow. */
int history_move_unit(const struct history *history, struct txn *txn, uint64_t ino,
		      const struct unit *unit, struct range place);

#endif
