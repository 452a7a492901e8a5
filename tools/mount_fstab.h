/* What mount(8) does not pass to its helper, and so has to be looked up in fstab. */
#ifndef METAFS_TOOLS_MOUNT_FSTAB_H
#define METAFS_TOOLS_MOUNT_FSTAB_H

#include "base/runtime.h"

/* The options in the mount point's line, on the heap; empty if there is none. */
char *fstab_options(const char *mountpoint);

/* How long to wait for devices: x-systemd.device-timeout in `options` or in fstab, or a default. */
nanos fstab_device_timeout(const char *mountpoint, const char *options);

#endif
