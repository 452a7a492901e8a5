/* From paths to devices that may be formatted. Every refusal comes before the first write. */
#ifndef METAFS_FS_PROVISION_H
#define METAFS_FS_PROVISION_H

#include "fs/format.h"

struct provision {
	struct device_paths paths;
	/* A size makes an image file if there is none, and limits what is used of a device. */
	struct format_options format;
	bool force;   /* overwrite what the devices hold */
	bool restore; /* the disk is the source, and is left as it is */
};

/* Opens the devices, checks them and the options, and then erases their signatures. */
int provision_devices(const struct provision *request, struct devices *devices,
		      struct error *error);

#endif
