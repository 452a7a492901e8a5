/* Filling a stick from a shadow: a new one on request, or the old one if behind or damaged. */
#ifndef METAFS_VOLUME_RELOAD_H
#define METAFS_VOLUME_RELOAD_H

#include "volume/parts.h"

/* Disks, opened as a read-only volume of their own. It shares the lock of the target. */
struct source {
	struct fs *fs;
	unsigned newest_disk;
	struct shadow_stamp newest;
	int64_t loaded_seconds; /* when the shadow was written that has been loaded */
	bool fell_back;		/* the newest shadow was unreadable, and this is an older one */
};

/* Close it whatever this returns. */
int source_open(struct fs *target, const struct devices *disks, const struct superblocks *labels,
		const struct fs_options *options, struct source *source, struct error *error);
void source_close(struct fs *target, struct source *source);

int source_check_fit(const struct fs *target, const struct source *source, struct error *error);
/* The target's store must be replayed before it is used. */
int source_fill_stick(struct fs *target, const struct source *source, struct error *error);

#endif
