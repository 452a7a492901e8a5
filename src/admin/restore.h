/*
 * Making a new stick for a volume from its disks. It does not check what the stick holds: see
 * provision.h.
 */
#ifndef METAFS_ADMIN_RESTORE_H
#define METAFS_ADMIN_RESTORE_H

#include "admin/format.h"

struct restoration {
	struct layout layout;
	int64_t shadow_seconds; /* when the shadow was written */
	disk_mask
		left_out; /* members that were not given, or were refused; they stay, as missing */
	uint64_t left_out_bytes;    /* of file contents on those */
	bool parity_stands_in;	    /* for all of those */
	uint64_t unprotected_bytes; /* of their contents, which it had not covered yet */
	uint64_t nodes;
	uint64_t losses; /* key ranges that were damaged in the shadow, and are left out */
	bool fell_back;	 /* the newest shadow was unreadable, and the one before it was used */
};

/* Refuses all that fs_restore would, and writes nothing. */
int restore_plan(const struct devices *devices, const struct format_options *options,
		 struct restoration *restoration, struct error *error);
/*
 * Fills a stick from the newest of the disks' shadows. The sticks before it are refused from then
 * on. Unless `may_leave_disks_out`, it gives -ENXIO if a member is not among the disks, and
 * parity cannot stand in for it.
 */
int fs_restore(const struct devices *devices, const struct format_options *options,
	       struct restoration *restoration, struct error *error);

/* Gives a new stick or journal all that the disk's label says about the volume. */
void restore_inherit_identity(struct superblock *superblock, const struct superblock *label,
			      uint64_t generation);

#endif
