/* Devices that go away while a workload runs, and come back. Each leaves the volume whole. */
#ifndef METAFS_TESTS_VOLUME_OUTAGES_H
#define METAFS_TESTS_VOLUME_OUTAGES_H

#include "support/disk_work.h"

/* These two do nothing to a volume of one disk. */
void mount_without_some_disks(struct disk_work *work);
void pull_a_disk(struct disk_work *work);

void pull_the_stick(struct disk_work *work);

#endif
