/*
 * Random moves of files and changes of disks, to go between the steps of a workload. The model does
 * not hear of them, since nothing that it knows may change.
 */
#ifndef METAFS_TESTS_DISK_WORK_H
#define METAFS_TESTS_DISK_WORK_H

#include "support/workload.h"

#define DISK_WORK_MOST_DISKS 4

enum disk_change_kind {
	NO_DISK_CHANGE,
	DISK_ADDITION,
	DISK_REPLACEMENT,
	DISK_REMOVAL,
	DISK_CHANGE_KINDS
};

struct disk_change {
	enum disk_change_kind kind;
	unsigned number; /* of the disk that comes, is replaced, or goes */
};

struct disk_work {
	struct workload *workload;
	struct range sizes;    /* of new disks */
	uint64_t needed_bytes; /* the capacity with which the workload never runs out of space */

	/* What is under way. A new disk is the rig's last. */
	struct disk_change change;
	bool is_begun; /* in this mount */
	uint64_t moving;
	struct move_order order;

	uint64_t changes[DISK_CHANGE_KINDS], resumptions, moved_bytes;
};

/* Takes one step of something, or does all of it. */
void disk_work_step(struct disk_work *work);
/* Moves a file, or begins to. A move that was under way is given up. */
void disk_work_move(struct disk_work *work);
/* Begins a change, if the pool allows one of that kind and none is under way. */
void disk_work_begin(struct disk_work *work, enum disk_change_kind kind);
/* Finishes the change that is under way, if any. */
void disk_work_finish(struct disk_work *work);
/* Call it while the volume is closed. A change that is under way may be given up for good. */
void disk_work_unmounted(struct disk_work *work);
/* Whether the pool is large enough for the workload without these disks. */
bool disk_work_can_spare(struct disk_work *work, disk_mask disks);
/* Whether there has been a move, and a change of every kind. */
bool disk_work_has_done_all(const struct disk_work *work);
void disk_work_print(const struct disk_work *work);

/*
 * Gives the command again, as its user would after an interruption, unless it turns out to have got
 * to its end. The rig may be a copy.
 */
int disk_change_repeat(struct disk_change change, struct rig *rig);

#endif
