/* A volume on devices in memory, on a stepped runtime. */
#ifndef METAFS_TESTS_RIG_H
#define METAFS_TESTS_RIG_H

#include "admin/restore.h"
#include "support/memdev.h"

/* Zero stands for a tiny volume, on which merges, checkpoints and evictions happen all the time. */
struct rig_shape {
	uint64_t stick_bytes, disk_bytes, journal_bytes; /* no journal device unless given */
	uint64_t block_bytes, page_bytes, sector_bytes;
	uint64_t cache_bytes, buffer_bytes;
	bool no_disk, threaded;
};

/* It must not move while its volume is open. */
struct rig {
	struct runtime runtime;
	struct rig_shape shape;
	struct memdev *stick, *disk, *journal;
	struct fs_options options; /* for the next rig_open */
	struct fs *fs;		   /* NULL while closed */
	struct error error;
};

/* Formats, and leaves the volume closed. */
void rig_format(struct rig *rig, struct rig_shape shape, uint64_t seed);
/* The same, and opens it. */
void rig_start(struct rig *rig, struct rig_shape shape, uint64_t seed);
/* A closed copy: as it is or, given a chance, as after a power cut. */
void rig_copy(struct rig *copy, const struct rig *rig, struct chance *cut);
/* Closes the volume if it is open, and frees the devices. */
void rig_destroy(struct rig *rig);

struct devices rig_devices(const struct rig *rig);
void rig_set_hook(struct rig *rig, int (*hook)(void *, const struct memdev_request *),
		  void *context);

int rig_open(struct rig *rig);
int rig_close(struct rig *rig);
void rig_remount(struct rig *rig);
/* Replaces the stick, and the journal if there is one, by blank ones restored from the disk. */
int rig_restore(struct rig *rig, uint64_t stick_bytes, uint64_t block_bytes,
		struct restoration *restoration);

/* Lets time pass, and the tasks run. */
void rig_idle(struct rig *rig, nanos duration);

/* Shorthands that assert success, and keep no reference. */
uint64_t rig_create(struct rig *rig, uint64_t directory, const char *name, uint32_t mode);
uint64_t rig_lookup(struct rig *rig, uint64_t directory, const char *name);

/* Contents that depend on the file's tag and the offset. */
void pattern_fill(uint64_t tag, uint64_t offset, uint8_t *data, size_t length);
/* Returns the first error, and how far it got in `*done` unless that is NULL. */
int rig_write(struct rig *rig, uint64_t ino, uint64_t tag, struct range range, uint64_t *done);
/* -EILSEQ for wrong bytes, or too few. */
int rig_verify(struct rig *rig, uint64_t ino, uint64_t tag, struct range range);

/* What has been logged since the last call. The first call stops the log from reaching stderr. */
const char *log_taken(void);

#endif
