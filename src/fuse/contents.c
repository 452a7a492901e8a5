/* Requests for file contents, and what the kernel's cache needs in order to stay true. */
#include <fcntl.h>
#include <unistd.h>

#include "fuse/internal.h"

/* Dropping pages takes microseconds, unless one is locked by the write that is being answered. */
#define DROP_PATIENCE (20 * MILLISECOND)

void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *file)
{
	char *data = malloc(MAX(size, 1));
	size_t done = 0;
	int err = data ? fs_read(fs_of(req), ino, data, size, (uint64_t)offset,
				 fuse_req_ctx(req)->pid, &done) :
			 -ENOMEM;

	reply_bytes(req, err, data, done);
}

struct refused {
	struct fuse_session *session;
	fuse_ino_t ino;
	off_t offset, length;
};

static void *drop_pages(void *argument)
{
	const struct refused *refused = argument;

	fuse_lowlevel_notify_inval_inode(refused->session, refused->ino, refused->offset,
					 refused->length);
	return NULL;
}

static void reply_write(fuse_req_t req, int err, size_t done)
{
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_write(req, done);
}

/*
 * The kernel copies a write into its cache before it asks, and Linux 7 leaves refused bytes there.
 * They are dropped before the reply, while the writer keeps other writes out. Its last page may be
 * locked until the reply, though; hence a second thread, and a wait that ends.
 */
static void refuse_write(fuse_req_t req, int err, size_t done, struct refused refused)
{
	struct timespec limit;
	pthread_t thread;

	workers_before_wait();
	if (pthread_create(&thread, NULL, drop_pages, &refused)) {
		reply_write(req, err, done);
		drop_pages(&refused);
		return;
	}
	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += (limit.tv_nsec + DROP_PATIENCE) / SECOND;
	limit.tv_nsec = (limit.tv_nsec + DROP_PATIENCE) % SECOND;

	bool ends_within_page = (refused.offset + refused.length) % getpagesize();
	bool is_stuck = ends_within_page ? pthread_timedjoin_np(thread, NULL, &limit) :
					   pthread_join(thread, NULL);

	reply_write(req, err, done);
	if (is_stuck)
		pthread_join(thread, NULL);
}

void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
	      struct fuse_file_info *file)
{
	enum write_origin origin = file->writepage	  ? WRITE_FROM_MAPPING :
				   file->flags & O_DIRECT ? WRITE_FROM_DIRECT_CALL :
							    WRITE_FROM_CALL;
	size_t done;
	int err = fs_write_from(fs_of(req), ino, data, size, (uint64_t)offset, origin, &done);

	if (done == size || origin == WRITE_FROM_MAPPING)
		reply_write(req, err, done);
	else
		refuse_write(req, err, done,
			     (struct refused){ mount_of(req)->session, ino, offset + (off_t)done,
					       (off_t)(size - done) });
}

/* A page stays cached if a hole takes only a part of it, and may thus become all hole unread. */
static int note_page_if_split(fuse_req_t req, fuse_ino_t ino, uint64_t offset)
{
	uint64_t page = (uint64_t)getpagesize();

	return fs_note_cached_hole(
		fs_of(req), ino,
		(struct range){ round_down(offset, page), round_up(offset, page) });
}

void on_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
		  struct fuse_file_info *file)
{
	int err = 0;

	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		err = note_page_if_split(req, ino, (uint64_t)offset) ?:
			      note_page_if_split(req, ino, (uint64_t)offset + (uint64_t)length);
	if (!err)
		err = fs_fallocate(fs_of(req), ino, mode, (uint64_t)offset, (uint64_t)length);
	fuse_reply_err(req, -err);
}
