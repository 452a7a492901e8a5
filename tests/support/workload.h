/* Random operations, done to a model and then to a volume, which must answer alike. */
#ifndef METAFS_TESTS_WORKLOAD_H
#define METAFS_TESTS_WORKLOAD_H

#include "support/model.h"

struct workload {
	struct rig *rig;
	struct model model;
	struct chance chance;
	size_t most_entries;
	uint64_t most_file_bytes;
	unsigned sync_percent; /* how often an operation is followed by some kind of sync */
	/* Of a file that has contents on these, only what needs none of them is asked,
	 * unless parity stands in for all of it. */
	disk_mask absent;
	bool is_short_of_room; /* so no contents are added */
	uint64_t held;	       /* a file that is kept open, or 0 */

	/* Instead of failing the test, an error ends the workload and is kept here. */
	bool tolerates_errors;
	int error;
};

void workload_init(struct workload *workload, struct rig *rig, uint64_t seed);
void workload_step(struct workload *workload);
/* Tells the model that the volume has been closed and opened. */
void workload_remounted(struct workload *workload);

/* For further kinds of operation. Returns whether the volume and the model both succeeded. */
bool workload_agree(struct workload *workload, int found, int expected);
/* 0 if there is none. */
uint64_t workload_some_file(struct workload *workload);
uint64_t workload_some_directory(struct workload *workload);
/* Has the volume write and protect all; with parity, mostly by the fewest shadows that will do. */
void workload_sync_shadow(struct workload *workload);
/* At most 300 KiB, of random bytes. */
void workload_write(struct workload *workload, uint64_t ino, struct range range);
void workload_resize(struct workload *workload, uint64_t ino, uint64_t size);

#endif
