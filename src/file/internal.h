/* What the files of this folder share. */
#ifndef METAFS_FILE_INTERNAL_H
#define METAFS_FILE_INTERNAL_H

#include "file/damage.h"
#include "file/files.h"
#include "file/map.h"
#include "file/windows.h"
#include "names/inode.h"
#include "names/nodes.h"

TAILQ_HEAD(file_list, file);
TAILQ_HEAD(batch_list, batch);

enum batch_state {
	BATCH_OPEN,    /* takes writes */
	BATCH_SEALED,  /* waits for a place on the disk */
	BATCH_WRITING, /* is being placed, or is with the scheduler */
	BATCH_WRITTEN, /* is flushed, and waits to land in the records */
};

/* Consecutive writes to one file, which become durable together. */
struct batch {
	TAILQ_ENTRY(batch) in_file, in_queue;
	struct files *files;
	struct file *file;
	enum batch_state state;
	uint64_t number;
	nanos born;
	struct urgency urgency;
	bool awaited;
	unsigned failed_tries;	 /* for lack of memory */
	bool met_bad_free_space; /* the free-space records failed it, not its file */

	struct window_set windows;
	uint64_t file_size;
	uint64_t cost;
	struct claim claim; /* its `placed` are those units that were not preallocated */

	uint64_t placed_up_to; /* in the file */
	struct writer units;   /* struct unit */
	struct writer iov;     /* struct iovec, one for each unit */
	struct batch_request *requests;
	size_t request_count, requests_left;
};

struct declaration {
	LIST_ENTRY(declaration) link;
	struct file *file;
	pid_t process;
	enum metafs_direction direction;
	uint64_t bytes_per_second; /* at the declared speed */
	bool backwards;
	nanos active_at;
	nanos written_until; /* when what it has recorded would be due, at its rate */
};

/* What is kept with an inode, and so for as long as the kernel knows it. */
struct file_notes {
	struct file *file;
	struct rangeset *cached_holes;
	nanos mtime_set_at;   /* when its mtime was set explicitly; 0 if written since */
	bool has_lost_writes; /* fsync says so until the file is emptied or forgotten */
};

/* A regular file that is being read or written, or has been lately. It holds its inode. */
struct file {
	uint64_t ino;
	struct inode *inode;
	struct file_notes *notes;
	TAILQ_ENTRY(file) in_all, in_unused, in_warm;
	struct file_list *unused_list; /* NULL while it has users or batches */
	unsigned users, declarations;
	nanos used_at;

	/* Held by whoever changes the contents, also while waiting. Readers do not need it. */
	bool locked;
	struct event unlocked;

	struct batch_list batches; /* oldest first; only the last can be open */
	uint64_t size;		   /* including the batches; 0 if there are none */
	/* One batch has failed, so by V2 all are dropped. Until they are, it takes no more. */
	bool is_failing;
	unsigned failures;
	/* The window written last, kept if it ends within a sector: the next append needs that. */
	struct window *last;

	struct reservation reservation;
	struct pace write_pace;
	struct throttle_share share;
	uint64_t written_bytes, write_end;
	nanos written_at;
	bool interleaved; /* it is being written at the same time as others */

	struct cursor cursors[CURSORS_PER_FILE];
};

struct files {
	struct runtime *runtime;
	struct store *store;
	struct space *space;
	struct names *names;
	struct disk *disk;
	struct shadow *shadow;
	nanos commit_interval;
	bool read_only, reads_are_cached, salvage, for_repair;

	struct event progress; /* of landing and reaping */
	int failure;	       /* buffered contents can no longer reach the records */
	bool met_damaged_records;

	struct file_list all;
	struct file_list idle, resting; /* unused, oldest first; resting ones are streams */
	struct file_list warm;		/* those with a `last` window */
	size_t idle_count, warm_count;
	LIST_HEAD(, declaration) declarations;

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
		struct key_range left;	/* of SPACE_UNFINISHED, in this round */
		struct removal removal; /* how far the first of those has got */
		bool busy, again;
	} reaper;

	struct damage_list damage;
};

static inline uint32_t sector_bytes(const struct files *files)
{
	return space_geometry(files->space)->sector_bytes;
}

/* file.c */

/* Both give NULL if there is none. */
struct file_notes *notes_find(struct files *files, uint64_t ino);
struct file *file_find(struct files *files, uint64_t ino);
/* With what is still buffered. */
uint64_t file_size_of(struct files *files, const struct node *node);

int file_acquire(struct files *files, uint64_t ino, struct file **file);
void file_release(struct files *files, struct file *file);
/* Acquires and locks a file, for a change of its contents. May wait. */
int file_begin_change(struct files *files, uint64_t ino, struct file **file);
void file_end_change(struct files *files, struct file *file);

void file_set_last(struct files *files, struct file *file, struct window *window);
/* Call it when a file may have become unused. It may be freed. */
void file_settle(struct files *files, struct file *file);
/* Frees files that have been unused for long, and returns when to call again. */
nanos files_expire(struct files *files);
void files_drop_all(struct files *files);

/* The sectors of a window that some batch has. */
sector_mask file_buffered_sectors(const struct file *file, uint64_t window_offset);

/* read.c */

/* Reads within one window; past the end of the file there are zeros. May wait. */
int file_read_window(struct files *files, struct file *file, struct range range, uint8_t *out,
		     struct urgency urgency);

/* write.c */

/* Both want the file locked. May wait. */
int file_write(struct files *files, struct file *file, struct range range, const uint8_t *data,
	       enum write_origin origin, size_t *done);
/* Rewrites the window that holds `offset` if it has more dead bytes than live. */
void file_compact(struct files *files, struct file *file, uint64_t offset);

/* truncate.c */

/* Makes a locked file longer, or as long as it is. May wait. */
int file_extend(struct files *files, struct file *file, const struct fs_attr_change *change);

/* seek.c. Both give -ENOENT if nothing ends after `offset`. */

/* The first run that is written; and the first that is written or preallocated. */
int file_next_run(struct files *files, struct txn *txn, uint64_t ino, uint64_t offset,
		  struct fs_extent *run);
int file_next_extent(struct files *files, struct txn *txn, uint64_t ino, uint64_t offset,
		     struct fs_extent *extent);

/* cached_holes.c */

int cached_holes_add(struct files *files, struct file_notes *notes, struct range hole);
void cached_holes_forget(struct file_notes *notes);

/* reaper.c */

void reaper_wake(struct files *files);
/* Frees an orphan that has just gone out of use, or hands it to the reaper. May wait. */
void reaper_take(struct files *files, uint64_t ino);
/* Finishes a truncation that is still under way. May wait. */
int reaper_finish_trim(struct files *files, uint64_t ino);

/* damage.c */

/* Bytes that their writer believes written could not be stored, for the reason `err`. */
void damage_note_lost_write(struct files *files, uint64_t ino, struct range bytes, int err);
/* Forgets lost writes whose bytes have been replaced. */
void damage_forget_replaced(struct files *files, uint64_t ino, struct range bytes);
/* Forgets what has gone with its file, or with that part of it. */
void damage_prune(struct files *files);
/* A list that cannot be read counts as empty: the next read or scrub finds the damage again. */
void damage_load(struct files *files);

/* writeback.c */

/*
 * Nothing more is written, and the volume turns read-only. `what` completes "DEVICE: ... failed".
 */
void writeback_fail(struct files *files, const char *what, int err);
/* Gets open batches moving if the write buffer is nearly full. */
void writeback_relieve(struct files *files);
int batch_open(struct files *files, struct file *file, struct batch **batch);
/*
 * Adds to an open batch's cost, and seals what is then due. It would rather do that `at_seam`,
 * where both a call and a window end, so that neither is split.
 */
void batch_charge(struct files *files, struct batch *batch, uint64_t cost, bool at_seam);
/* Releases all that it holds. The file may be freed with it. */
void batch_free(struct files *files, struct batch *batch);
/* Drops the batches of a deleted file that are not yet on their way. */
void writeback_discard(struct files *files, struct file *file);

/* landing.c */

struct batch_request {
	struct request request;
	struct batch *batch;
};

/* Gives a batch its place on the disk, and hands it to the scheduler. May wait. */
int batch_place(struct files *files, struct batch *batch);
/* Enters a written batch in the records. May wait. */
int batch_land(struct files *files, struct batch *batch);
/* Takes back the place of a batch that is not with the scheduler, and will not land there. */
void batch_unplace(struct files *files, struct batch *batch);

/* stream.c */

/*
 * The declaration that covers a transfer, which counts as its activity; or NULL. Thread 0 is any.
 */
struct declaration *stream_declared(struct files *files, struct file *file,
				    enum metafs_direction direction, pid_t thread);
/* Counts a write against the declaration that covers it, if any. */
void stream_note_write(struct files *files, struct file *file, uint64_t bytes);
/* Bytes a second if the file is being recorded, 0 if it is bulk work. */
uint64_t stream_record_rate(struct files *files, struct file *file);
/* Withdraws those that have gone idle, or whose process has ended. */
void streams_expire(struct files *files);
void streams_withdraw_all(struct files *files, struct file *file);

#endif
