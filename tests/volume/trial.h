/* Cuts the power of a copy of the devices, and judges all that can be made of that copy. */
#ifndef METAFS_TESTS_TRIAL_H
#define METAFS_TESTS_TRIAL_H

#include "ring.h"
#include "stickless.h"
#include "support/snapshot_work.h"

/* A flush's kind is that of the write before it. */
enum flush_kind {
	FLUSH_NONE,
	FLUSH_COMMIT,
	FLUSH_ANCHOR,
	FLUSH_DIRECTORY_BLOCK,
	FLUSH_CONTENTS,
	FLUSH_SHADOW,
	FLUSH_ROOT,
	FLUSH_PARITY,
	FLUSH_KINDS,
};

struct trial {
	struct rig rig;
	struct workload workload;
	struct disk_work work;
	struct stickless stickless;
	const struct ring *ring; /* in the rounds that have one */
	struct chance chance;
	uint64_t seed, salt; /* of the round, and of its stick until that is reloaded */
	uint64_t stride;     /* 0: no request is left out */
	uint64_t cuts, cuts_in_recovery, repeats;
	uint64_t borne_losses, rebuilds_repeated;
	bool is_recovering;	   /* from an earlier cut */
	bool has_snapshots;	   /* in some rounds */
	unsigned snapshot_percent; /* of this round, at the latest once the cuts begin */
	struct snapshot_counts snapshots;
	uint64_t writes[FLUSH_KINDS];
	enum flush_kind left_out, pending[1 + MAX_GIVEN_DISKS]; /* the stick's, then each bay's */
	const struct memdev *unflushed_superblock;		/* the device that has one */
	char violation[2048];
};

/* The first fault that either finds is left in `violation`. */
void trial_cut(struct trial *trial);
/* A hook for the devices of the trial's rig, with the trial as its context. */
int trial_cut_before(void *context, const struct memdev_request *request);

#endif
