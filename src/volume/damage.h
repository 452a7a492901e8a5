/*
 * Damage to file contents: telling it from a passing fault, and remembering the latest across
 * mounts. All of these may wait.
 */
#ifndef METAFS_VOLUME_DAMAGE_H
#define METAFS_VOLUME_DAMAGE_H

#include "disk/verify.h"
#include "schema/extent.h"
#include "volume/volume.h"

#define DAMAGE_REMEMBERED 32

struct damage {
	uint64_t ino;
	struct range bytes; /* of the file */
	enum metafs_damage_cause cause;
	uint64_t disk_offset, checksum; /* of the unit, so that its replacement is noticed */
	int64_t seconds;
	bool is_logged; /* in this mount */
};

struct damage_list {
	struct damage entries[DAMAGE_REMEMBERED]; /* oldest first */
	size_t count;
	uint64_t encounters; /* in this mount, repeated ones too */
};

/* What a bad verdict means for a slice of a file. */
struct damage damage_of(uint64_t ino, const struct slice *slice, int verdict);
/* -ENOENT if the file no longer needs that unit: it has been overwritten, or its space reused. */
int damage_confirm(struct fs *fs, const struct damage *damage);
/* Logs it with the file's path, once in a mount, and remembers it. */
void damage_note(struct fs *fs, struct damage damage);
/* Bytes that their writer believes written could not be stored, for the reason `err`. */
void damage_note_lost_write(struct fs *fs, uint64_t ino, struct range bytes, int err);

/* Forget what was amiss with bytes that have now been read well, or have been replaced. */
void damage_forget_read(struct fs *fs, uint64_t ino, struct range bytes);
void damage_forget_replaced(struct fs *fs, uint64_t ino, struct range bytes);
/* Forgets what has gone with its file, or with that part of it. */
void damage_prune(struct fs *fs);

/* A list that cannot be read counts as empty: the next read or scrub finds the damage again. */
void damage_load(struct fs *fs);

#endif
