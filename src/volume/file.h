/* What memory holds for a regular file while its payload is on the move. */
#ifndef METAFS_VOLUME_FILE_H
#define METAFS_VOLUME_FILE_H

#include "volume/internal.h"

enum batch_state {
	BATCH_OPEN,    /* takes writes */
	BATCH_SEALED,  /* waits for a place on the disk */
	BATCH_WRITING, /* is being placed, or is with the scheduler */
	BATCH_WRITTEN, /* is flushed, and waits to land in the records */
};

/* Consecutive writes to one file, which become durable together. */
struct batch {
	TAILQ_ENTRY(batch) in_file, in_queue;
	struct fs *fs;
	struct file *file;
	enum batch_state state;
	uint64_t number;
	nanos born;
	struct urgency urgency;
	bool awaited;
	unsigned failed_tries;	 /* for lack of memory */
	bool met_bad_free_space; /* which is no fault of its file */

	struct window_set windows;
	uint64_t file_size;
	uint64_t cost;
	struct claim claim; /* its `placed` are those units that were not preallocated */

	uint64_t placed_up_to; /* in the file */
	struct writer units;   /* struct unit */
	struct writer pieces;  /* struct iovec, one for each unit */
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

struct file {
	struct inode *inode;
	TAILQ_ENTRY(file) in_all, in_unused, in_warm;
	struct file_list *unused_list; /* NULL while it has users or batches */
	unsigned users, declarations;
	nanos used_at;

	/* Held by whoever changes the contents, also while waiting. Readers do not need it. */
	bool locked;
	struct event unlocked;

	struct batch_list batches; /* oldest first; only the last can be open */
	uint64_t size;		   /* with them; 0 if there are none */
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

/* file.c */

int file_acquire(struct fs *fs, uint64_t ino, struct file **file);
void file_release(struct fs *fs, struct file *file);
/* Acquires and locks a file, for a change of its contents. May wait. */
int file_begin_change(struct fs *fs, uint64_t ino, struct file **file);
void file_end_change(struct fs *fs, struct file *file);

void file_set_last(struct fs *fs, struct file *file, struct window *window);
/* Call it when a file may have become unused. It may be freed. */
void file_settle(struct fs *fs, struct file *file);
/* Frees files that have been unused for long, and returns when to call again. */
nanos files_expire(struct fs *fs);
void files_drop_all(struct fs *fs);

/* The sectors of a window that some batch has. */
sector_mask file_buffered_sectors(const struct file *file, uint64_t window_offset);

/* read.c */

/* Reads within one window; past the end of the file there are zeros. May wait. */
int file_read_window(struct fs *fs, struct file *file, struct range range, uint8_t *out,
		     struct urgency urgency);

/* write.c */

/* Both want the file locked. May wait. */
int file_write(struct fs *fs, struct file *file, struct range range, const uint8_t *data,
	       enum write_origin origin, size_t *done);
/* Rewrites the window that holds `offset` if it has more dead bytes than live. */
void file_compact(struct fs *fs, struct file *file, uint64_t offset);

/* resize.c */

/* Changes the size of a locked file, and the other attributes with it. May wait. */
int file_truncate(struct fs *fs, struct file *file, const struct fs_attr_change *change);

/* attr.c */

/* All but the size. */
int attr_apply(struct fs *fs, struct txn *txn, struct node *node,
	       const struct fs_attr_change *change);

/* writeback.c */

int writeback_start(struct fs *fs);
/* Gets open batches moving if the write buffer is nearly full. */
void writeback_relieve(struct fs *fs);
int batch_open(struct fs *fs, struct file *file, struct batch **batch);
/*
 * Adds to an open batch's cost, and seals what is then due. It would rather do that `at_seam`,
 * where both a call and a window end, so that neither is split.
 */
void batch_charge(struct fs *fs, struct batch *batch, uint64_t cost, bool at_seam);
/* Releases all that it holds. The file may be freed with it. */
void batch_free(struct fs *fs, struct batch *batch);
/* Drops the batches of a deleted file that are not yet on their way. */
void writeback_discard(struct fs *fs, struct file *file);
/* Return once what has been written so far is in the records. May wait. */
int writeback_drain(struct fs *fs, uint64_t ino);
int writeback_drain_all(struct fs *fs);
/* -EIO if buffered writes have been given up: of this file, or of any since the last call. */
int writeback_check_whole(struct fs *fs, uint64_t ino);
int writeback_report_loss(struct fs *fs);
bool writeback_is_empty(const struct fs *fs);

/* landing.c */

struct batch_request {
	struct request request;
	struct batch *batch;
};

/* Gives a batch its place on the disk, and hands it to the scheduler. May wait. */
int batch_place(struct fs *fs, struct batch *batch);
/* Enters a written batch in the records. May wait. */
int batch_land(struct fs *fs, struct batch *batch);
/* Takes back the place of a batch that is not with the scheduler, and will not land there. */
void batch_unplace(struct fs *fs, struct batch *batch);

/* stream.c */

/* The declaration that covers a transfer, which counts as its activity; or NULL. Thread 0 is any.
 */
struct declaration *stream_declared(struct fs *fs, struct file *file,
				    enum metafs_direction direction, pid_t thread);
/* Counts a write against the declaration that covers it, if any. */
void stream_note_write(struct fs *fs, struct file *file, uint64_t bytes);
/* Bytes a second if the file is being recorded, 0 if it is bulk work. */
uint64_t stream_record_rate(struct fs *fs, struct file *file);
/* Withdraws those that have gone idle, or whose process has ended. */
void streams_expire(struct fs *fs);
void streams_withdraw_all(struct fs *fs, struct file *file);

#endif
