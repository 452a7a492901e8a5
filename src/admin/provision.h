/* From paths to devices that may be formatted. Every refusal comes before the first write. */
#ifndef METAFS_ADMIN_PROVISION_H
#define METAFS_ADMIN_PROVISION_H

#include "admin/restore.h"

struct provision {
	struct device_paths paths;
	/* A size makes an image file if there is none, and limits what is used of a device. */
	struct format_options format;
	bool force;   /* overwrite what the devices hold */
	bool restore; /* the disks are the source, and are left as they are */
};

/*
 * Opens the devices, checks them and the options, and then erases their signatures. `layout` is
 * what the volume will be like.
 */
int provision_devices(const struct provision *request, struct devices *devices,
		      struct layout *layout, struct error *error);

/* Those two steps for a device that is to become a disk of a mounted volume. */
int provision_check_disk(struct device *device, bool force, struct error *error);
int provision_erase_signatures(struct device *device, struct error *error);

/*
 * Uses the probed sizes that are not 0. Returns false, and changes nothing, if the volume would
 * then not fit.
 */
bool provision_adopt_geometry(struct provision *request, const struct devices *devices,
			      uint64_t erase_bytes, uint64_t page_bytes);

/* Makes the finished volume's devices look taken to other programs. */
int provision_mark(const struct devices *devices, struct error *error);

/* How many more files a stick can describe, or else how many more bytes of file contents. */
struct stick_capacity {
	uint64_t files, contents_bytes;
	uint64_t disk_free_bytes;
};

/* Asks the finished volume, so it also shows that the stick has kept what was written. */
int provision_read_capacity(const struct devices *devices, struct stick_capacity *capacity,
			    struct error *error);

#endif
