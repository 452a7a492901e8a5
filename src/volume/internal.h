/* What the files of this folder share. */
#ifndef METAFS_VOLUME_INTERNAL_H
#define METAFS_VOLUME_INTERNAL_H

#include "volume/parts.h"

struct fs {
	struct runtime *runtime, own_runtime;
	struct fs_options options;
	struct devices devices;
	struct {
		struct superblock stick, journal; /* the disk has its own */
	} superblocks;

	/* As in struct volume_parts. */
	struct store *store;
	struct disk *disk;
	struct space *space;
	struct shadow *shadow;
	struct names *names;
	struct files *files;

	struct findings findings;
	nanos opened_at;
	uint64_t stick_written_before; /* this mount */
	uint64_t metadata_errors;      /* calls that met damaged records */
};

/* volume.c */

struct store_devices volume_store_devices(const struct fs *fs);
/* Does nothing without a disk, or if the volume is read-only. May wait. */
int volume_sync_shadow(struct fs *fs);

/* recover.c */

/* Leaves the store with the newest state that is whole, and says in `findings` what was amiss. */
int recover(struct fs *fs, struct error *error);
/* Call it if commits may be lost, so that no file handle from them matches a new file. */
void recover_leap_generation(struct fs *fs);

/* reload.c */

/* Makes the shadow the volume's store. */
int reload_store_from_shadow(struct fs *fs, bool *fell_back, struct error *error);
/* Rewrites the stick from the shadow. The store must then be replayed. */
int reload_stick(struct fs *fs, struct error *error);
/* Whether the stick's filling from the shadow's newest root has at least begun. */
bool reload_was_interrupted(const struct fs *fs);

#endif
