/*
 * An open volume, for the files of this layer and for the checker. See runtime.h for the lock, and
 * txn.h for what a function that takes a transaction may do.
 *
 * V1. Records point to payload only once it has been flushed.
 * V2. A file's writes reach its records in batches, each whole and in order; a change of size or a
 *     hole waits for the batches before it. So a cut leaves each file a prefix of its writes.
 * V3. What write() accepts has claimed its space on the disk, on the stick and in the shadow.
 */
#ifndef METAFS_VOLUME_INTERNAL_H
#define METAFS_VOLUME_INTERNAL_H

#include "disk/disk.h"
#include "file/windows.h"
#include "schema/extent.h"
#include "schema/xattr.h"
#include "shadow/shadow.h"

#include "volume/damage.h"
#include "volume/volume.h"

/* A node that is referenced, or has a file. Its attributes stay in the store. */
struct inode {
	RB_ENTRY(inode) link;
	uint64_t ino, references;
	struct key hint; /* where its record was last seen */
	struct file *file;
	nanos mtime_set_at; /* when it was given a time of somebody's choice; 0 if written since */
	struct rangeset *cached_holes;
	bool is_orphan;
	bool is_linkable;     /* an orphan from birth, which may yet get a name */
	bool has_lost_writes; /* fsync says so until the file is emptied or forgotten */
};

/* What fs_open found wrong. A writable volume has mended it, or will have when it is closed. */
struct findings {
	bool stick_superblock, journal_superblock, disk_label; /* one of the two copies */
	bool anchor;					       /* one of the two blocks */
	bool stick_behind;
	bool journal_damaged;
	bool commits_lost; /* neither the journal nor the shadow has them */
	bool unclean;	   /* no fault: the last mount was cut short */
};

/* What is left to remove from a file. Only a range that is open-ended may start within a sector. */
struct cut {
	uint64_t ino;
	struct range slices, preallocated;
};

TAILQ_HEAD(file_list, file);
TAILQ_HEAD(batch_list, batch);

struct fs {
	struct runtime *runtime, own_runtime;
	struct fs_options options;
	struct devices devices;
	struct superblocks superblocks;
	struct findings findings;
	nanos opened_at;
	uint64_t stick_written_before; /* this mount */
	struct store *store;
	struct space *space;
	struct event progress; /* of landing, reaping and the shadow */
	int payload_failure;   /* buffered payload can no longer reach the records */

	RB_HEAD(inode_tree, inode) inodes;
	struct inode *spare_inode;
	size_t inode_count;

	/* These are in use only with a disk. */
	struct disk *disk;
	struct shadow *shadow;

	struct {
		struct file_list all;
		struct file_list idle, resting; /* unused, oldest first; resting ones are streams */
		struct file_list warm;		/* those with a `last` window */
		size_t idle_count, warm_count;
		LIST_HEAD(, declaration) declarations;
	} files;

	struct {
		struct task task;
		struct batch_list open, sealed, written;
		struct reservation pack; /* shared by files that are written one after another */
		uint64_t packable_cost;
		uint64_t last_writer, batches_begun;
		bool starved; /* a writer is waiting for a frame */
		nanos retry_at;
		bool has_unreported_loss;
	} writeback;

	struct {
		struct task task;
		struct key_range left; /* of SPACE_UNFINISHED, in this round */
		struct cut cut;	       /* how far the first of those has got */
		bool busy, again;
	} reaper;

	struct damage_list damage;
	uint64_t metadata_errors; /* calls that met damaged records */
};

/* volume.c */

/* Returns with the lock held. */
int volume_new(const struct devices *devices, const struct fs_options *options, struct fs **fs);
/* Takes the lock with it, and writes nothing. */
void volume_free(struct fs *fs);
struct store_devices volume_store_devices(const struct fs *fs);
int volume_add_disk(struct fs *fs, const struct superblock *label, bool is_blank);
/* Does nothing without a disk, or if the volume is read-only. These two may wait. */
int volume_sync_shadow(struct fs *fs);
/* Ends the store cleanly, and has the shadow catch up. */
int volume_finish(struct fs *fs);

void volume_fail_payload(struct fs *fs, const char *what, int err);
/* A node's path, or else its number, fit for the log. May wait. */
const char *volume_path_text(struct fs *fs, uint64_t ino, char text[static PATH_MAX]);

void fs_lock(struct fs *fs);
/* Returns `err` as callers of fs.h see it: records that make no sense are logged, and are -EIO,
 * as is a device that is gone. */
int fs_unlock(struct fs *fs, uint64_t ino, int err);

static inline struct timespec volume_now(struct fs *fs)
{
	return runtime_wall_clock(fs->runtime);
}

/* open.c, format.c and restore.c */

/*
 * Refuses features that only a later release may write, and a device that another program has
 * formatted since. `device` may be NULL.
 */
int open_check_writable(struct device *device, const struct superblock *superblock,
			struct error *error);
int open_refuse_shrunk(const struct device *device, uint64_t needed_bytes, struct error *error);
int format_erase_leftovers(const struct devices *devices);
/* Gives the stick a new salt and an empty store, and writes its superblocks. */
int format_begin_store(struct fs *fs, uint64_t salt);
/* Makes the shadow the volume's store. */
int restore_load_shadow(struct fs *fs, bool *fell_back, struct error *error);
/* Rewrites the stick from the shadow. The store must then be replayed. */
int restore_reload(struct fs *fs, struct error *error);
/* Whether the stick's filling from the shadow's newest root has at least begun. */
bool restore_was_interrupted(const struct fs *fs);
/* Gives a new stick or journal all that the disk's label says about the volume. */
void restore_inherit_identity(struct superblock *superblock, const struct superblock *label,
			      uint64_t generation);

/* recover.c */

/* Leaves the store with the newest state that is whole, and says in `findings` what was amiss. */
int recover(struct fs *fs, struct error *error);
/* After commits may have been lost, so that no file handle of theirs fits a new file. */
void recover_leap_generation(struct fs *fs);

/* inode.c */

struct inode *inode_find(struct fs *fs, uint64_t ino);
/* Makes sure that the next inode_obtain cannot fail, as long as the lock is kept. */
int inode_prepare(struct fs *fs);
struct inode *inode_obtain(struct fs *fs, uint64_t ino);
/* Frees an inode that has neither references nor a file. */
void inode_release_if_unused(struct fs *fs, struct inode *inode);
/* Call it once a transaction has taken a node's last name. May wait. */
void inode_orphaned(struct fs *fs, uint64_t ino);
void inodes_drop_all(struct fs *fs);

int node_load(struct fs *fs, struct txn *txn, uint64_t ino, struct node *node);
/* As node_load, but -EISDIR or -EINVAL for anything but a regular file. */
int node_load_file(struct fs *fs, struct txn *txn, uint64_t ino, struct node *node);
int node_of_entry(struct txn *txn, const struct entry *entry, struct node *node);
/*
 * -EUCLEAN if a directory that is referenced has another entry as well. Whoever descends holds the
 * directories above, so this ends a loop, and costs a sound volume no read.
 */
int entry_check_sole(struct fs *fs, struct txn *txn, const struct entry *entry);
/* The key of one of the node's entries; -ENOENT for the root and for orphans. */
int node_first_name(struct txn *txn, uint64_t ino, struct key *entry_key);
/* With what is still buffered. */
uint64_t node_size(struct fs *fs, const struct node *node);
void node_attr(struct fs *fs, const struct node *node, struct fs_attr *attr);
/* Takes a reference, after inode_prepare. The node's spans may be stale by now. */
void node_hand_out(struct fs *fs, const struct node *node, struct fs_attr *attr);
/* As fs_path. May wait. */
int node_path(struct fs *fs, uint64_t ino, char *path, size_t size);

/* cached_holes.c */

int inode_note_cached_hole(struct fs *fs, struct inode *inode, struct range hole);
void inode_forget_cached_holes(struct inode *inode);

/* cookie.c */

/* The short cookie of an entry, and the entries that come after one. */
int cookie_shorten(struct txn *txn, struct key entry_key, uint64_t *cookie);
int cookie_resume(struct txn *txn, uint64_t directory, uint64_t cookie, struct key_range *keys);

/* directory.c */

/* -ENAMETOOLONG or -EINVAL. */
int name_check(const char *name);
/* -ENOTDIR, or -ENOENT if it has been removed. */
int directory_load(struct fs *fs, struct txn *txn, uint64_t ino, struct node *directory);
int entry_find(struct txn *txn, uint64_t directory, struct span name, struct entry *entry);
/*
 * Gives a node a name that is not in use. If the node's key is not in SPACE_NODE, the node moves
 * into the entry, and its old record is the caller's to delete. Both leave the directory's node
 * alone.
 */
int entry_add(struct txn *txn, uint64_t directory, struct span name, struct node *node);
void entry_remove(struct txn *txn, const struct entry *entry);
/* Counts an entry of the given type in (1), out (-1) or neither, and stamps the directory. */
int directory_note(struct fs *fs, struct txn *txn, uint64_t ino, uint32_t type, int change);

/* xattr.c */

/* -ENODATA if there is none. */
int xattr_get(struct txn *txn, const struct node *node, const char *name, struct writer *value);
/* A NULL value removes it. Changes the node's flags, which the caller saves. */
int xattr_set(struct txn *txn, struct node *node, const char *name, const void *value,
	      size_t length);

/* acl.c */

/* Sets `*name` to that of an ACL of the node which makes no sense, or to NULL. */
int acl_find_unsound(struct txn *txn, const struct node *node, const char **name);

/* These change the node's mode and flags, which the caller saves. */

int acl_set(struct txn *txn, struct node *node, const char *name, const void *value, size_t length);
int acl_follow_mode(struct txn *txn, struct node *node);
int acl_inherit(struct txn *txn, const struct node *directory, struct node *node, uint32_t umask);

/* reaper.c */

int reaper_start(struct fs *fs);
void reaper_wake(struct fs *fs);
/* Frees an orphan that has just gone out of use, or hands it to the reaper. May wait. */
void reaper_take(struct fs *fs, uint64_t ino);
/* Returns once all that can be freed is. */
void reaper_await(struct fs *fs);
/* What it has yet to free. It does not wait for that, though it may wait for the stick. */
struct reaper_debt {
	uint64_t nodes, bytes;
};

struct reaper_debt reaper_debt(struct fs *fs);
/* Finishes a truncation that is still under way. May wait. */
int reaper_finish_trim(struct fs *fs, uint64_t ino);

/* filemap.c */

/* Loads the segment that holds `offset`. */
int segment_load(struct fs *fs, struct txn *txn, const struct node *node, uint64_t offset,
		 struct segment *segment);
/* The first segment with slices from that of `offset` on; -ENOENT if there is none. */
int segment_load_next(struct fs *fs, struct txn *txn, const struct node *node, uint64_t offset,
		      struct segment *segment);
/* The slices of one window, or of all that lies after `offset`, start at this index. */
size_t segment_index_after(const struct segment *segment, uint64_t offset);

/* The following change the node, which the caller saves. */

int segment_store(struct fs *fs, struct txn *txn, struct node *node, const struct segment *segment);
/* Maps units, which ascend, in place of what was there. */
int filemap_add(struct fs *fs, struct txn *txn, struct node *node, const struct unit *units,
		size_t count);

struct cut cut_of(const struct fs *fs, uint64_t ino, struct range range);
bool cut_is_done(const struct cut *cut);
/* Removes as much as one transaction should, and says in `rest` what remains. */
int filemap_cut(struct fs *fs, struct txn *txn, struct node *node, const struct cut *cut,
		struct cut *rest);
/* The first run of slices that ends after `offset`, as far as it goes within its segment. */
int filemap_next_run(struct fs *fs, struct txn *txn, const struct node *node, uint64_t offset,
		     struct fs_extent *run);

/* prealloc.c */

/* The first that ends after `offset`, or -ENOENT. */
int prealloc_next(struct fs *fs, struct txn *txn, const struct node *node, uint64_t offset,
		  struct preallocation *run);
int prealloc_add(struct fs *fs, struct txn *txn, struct node *node, struct preallocation run);
/* Takes `part` out of a run. Its space is the caller's to use or to free. */
void prealloc_remove(struct fs *fs, struct txn *txn, struct node *node,
		     const struct preallocation *run, struct range part);

#endif
