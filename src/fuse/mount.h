/* Serving a volume through FUSE: what the program's main needs. */
#ifndef METAFS_FUSE_MOUNT_H
#define METAFS_FUSE_MOUNT_H

#include "volume/volume.h"

struct mount_request {
	const char *mountpoint;
	struct device_paths paths;
	struct fs_options volume;
	bool foreground, debug;
	bool no_xattrs, no_acls;
	bool dirsync; /* changes to names and attributes are committed before the reply */
	bool cookie_bits_given;
	char *fuse_options; /* for libfuse, separated by commas; on the heap */
};

/* Takes the argument of one -o, and keeps pointers into it. */
int mount_parse_options(struct mount_request *request, char *text, struct error *error);

/*
 * Mounts and serves until the unmount or a signal. Unless in the foreground, it does so in a child,
 * and returns once the mount is usable.
 */
int mount_serve(struct mount_request *request, struct error *error);

#endif
