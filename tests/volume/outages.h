/* Devices that go away while a workload runs, and come back. */
#ifndef METAFS_TESTS_VOLUME_OUTAGES_H
#define METAFS_TESTS_VOLUME_OUTAGES_H

#include "support/disk_work.h"

enum outage {
	/* These three do nothing to a volume of one disk. */
	DISKS_MISS_A_MOUNT,
	DISK_PULLED_AT_REST,
	DISK_PULLED_UNDER_LOAD, /* the only one that may lose writes */
	STICK_PULLED,
	OUTAGES,
};

/* While disks are away, the workload goes on for up to `most_steps` in each mount. */
void suffer_outage(struct disk_work *work, enum outage outage, uint64_t most_steps);
/* A disk dies when all is protected, and is rebuilt. It does nothing without parity. */
void suffer_death(struct disk_work *work, uint64_t most_steps);

#endif
