/*
 * libblkid does not know MetaFS, so mkfs and installers would take its devices for blank. The mark
 * is a page that libblkid does know, as something that nothing mounts or activates. MetaFS itself
 * never depends on it.
 */
#ifndef METAFS_DEVICE_MARK_H
#define METAFS_DEVICE_MARK_H

#include "device/devices.h"

/* What libblkid calls it. */
#define MARK_TYPE "xfs_external_log"

bool mark_is_present(struct device *device);

/*
 * Marks each device that is not marked yet; they must have passed fs_open for writing, or just have
 * been formatted. It logs what fails. It does not flush, since a flush reports a failed write only
 * once, and that write could be the volume's.
 */
void mark_devices(const struct devices *devices);

#endif
