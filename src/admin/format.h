/* Making a volume, or a new stick for one. Neither checks what the devices hold: see provision.h.
 */
#ifndef METAFS_ADMIN_FORMAT_H
#define METAFS_ADMIN_FORMAT_H

#include "volume/volume.h"

#define DEFAULT_BLOCK_BYTES (4 * MiB)
#define DEFAULT_PAGE_BYTES (16 * KiB)
#define DISK_MIN_BYTES (8 * MiB)

/* Zero stands for the default, and for all of a device. */
struct format_options {
	const char *label;
	uint64_t block_bytes, page_bytes, sector_bytes;
	uint64_t stick_bytes, disk_bytes, journal_bytes;
	uint32_t uid, gid; /* of the root directory */
	/* Only `runtime`, `progress` and `context` matter. */
	struct fs_options volume;
};

struct layout {
	struct superblocks superblocks;
	uint64_t stick_bytes, disk_bytes, journal_bytes;
	uint32_t sector_bytes;
	uint64_t metadata_capacity_bytes;
};

/* Checks the options against the devices' sizes, and works out the geometry. It does no I/O. */
int format_plan(const struct devices *devices, const struct format_options *options,
		struct layout *layout, struct error *error);

int fs_format(const struct devices *devices, const struct format_options *options,
	      struct layout *layout, struct error *error);

struct restoration {
	struct layout layout;
	int64_t shadow_seconds; /* when the shadow was written */
	uint64_t nodes;
	uint64_t losses; /* pieces of the shadow that were damaged, and are left out */
	bool fell_back;	 /* the newest shadow was unreadable, and the one before it was used */
};

/* Refuses all that fs_restore would, and writes nothing. */
int restore_plan(const struct devices *devices, const struct format_options *options,
		 struct restoration *restoration, struct error *error);
/* Fills a stick from the disk's shadow. The sticks before it are refused from then on. */
int fs_restore(const struct devices *devices, const struct format_options *options,
	       struct restoration *restoration, struct error *error);

#endif
