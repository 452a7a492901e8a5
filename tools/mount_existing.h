/* What mount.metafs does where a volume is mounted already. None of these reads a device. */
#ifndef METAFS_TOOLS_MOUNT_EXISTING_H
#define METAFS_TOOLS_MOUNT_EXISTING_H

#include "admin/discover.h"
#include "base/log.h"

/* Whether a live daemon serves, there, the volume that `stick` names: a path, UUID= or LABEL=. */
bool is_mounted_already(const char *mountpoint, const char *stick);

/* Asks the daemon for its devices. The paths are static. Returns false if it does not say. */
bool find_mounted_devices(const char *mountpoint, struct device_paths *paths);

/* Changes the flags that the kernel keeps for any filesystem. If `is_fake`, it only checks. */
int remount(const char *mountpoint, const char *options, bool is_fake, struct error *error);

#endif
