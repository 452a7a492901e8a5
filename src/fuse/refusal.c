/*
 * Answering a write that was refused, in whole or in part. The kernel copies a write into its cache
 * before it asks, and newer kernels leave refused bytes there for the next read. So those pages are
 * dropped, before the reply: until then the writer keeps other writes out.
 *
 * The writer may also hold its last page locked, and dropping that would wait for the reply. It
 * does so only if it wrote a part of a page that was not cached, and such a page does no harm.
 */
#include <unistd.h>

#include "fuse/internal.h"

/* Kernels that speak an earlier protocol, up to Linux 6.15, see to it themselves. */
#define FIRST_PROTOCOL_MINOR 44
/* Dropping takes microseconds. */
#define DROP_PATIENCE (50 * MILLISECOND)

struct refusal {
	struct retrieval last_page;
	struct fuse_session *session;
	fuse_req_t req;
	fuse_ino_t ino;
	struct range pages;
	int err;
	size_t done;
};

static void *drop_pages(void *argument)
{
	const struct refusal *refusal = argument;

	if (!range_is_empty(refusal->pages))
		fuse_lowlevel_notify_inval_inode(refusal->session, refusal->ino,
						 (off_t)refusal->pages.start,
						 (off_t)range_length(refusal->pages));
	return NULL;
}

/* In a thread, since some kernels do not tell a locked page from a cached one. */
static void drop_and_reply(struct refusal *refusal)
{
	struct timespec limit;
	pthread_t thread;

	workers_before_wait();
	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += (limit.tv_nsec + DROP_PATIENCE) / SECOND;
	limit.tv_nsec = (limit.tv_nsec + DROP_PATIENCE) % SECOND;

	bool has_thread = !pthread_create(&thread, NULL, drop_pages, refusal);
	bool is_stuck = has_thread && pthread_timedjoin_np(thread, NULL, &limit);

	reply_write(refusal->req, refusal->err, refusal->done);
	if (is_stuck)
		pthread_join(thread, NULL);
	else if (!has_thread)
		drop_pages(refusal);
	free(refusal);
}

static void on_last_page(struct retrieval *retrieval, const uint8_t *bytes, size_t length)
{
	struct refusal *refusal = (struct refusal *)retrieval;

	if (!length)
		refusal->pages.end -= (uint64_t)getpagesize();
	drop_and_reply(refusal);
}

void reply_refused_write(fuse_req_t req, fuse_ino_t ino, struct range bytes, int err, size_t done)
{
	const struct mount *mount = mount_of(req);
	uint64_t page = (uint64_t)getpagesize();
	struct refusal *refusal =
		mount->protocol_minor >= FIRST_PROTOCOL_MINOR ? malloc(sizeof *refusal) : NULL;

	if (!refusal) {
		reply_write(req, err, done);
		return;
	}
	*refusal = (struct refusal){
		.last_page.done = on_last_page,
		.session = mount->session,
		.req = req,
		.ino = ino,
		.pages = { round_down(bytes.start + done, page), round_up(bytes.end, page) },
		.err = err,
		.done = done,
	};

	struct range last = { refusal->pages.end - page, refusal->pages.end };

	if (range_length(range_overlap(bytes, last)) == page ||
	    retrieval_start(&refusal->last_page, req, ino, last))
		drop_and_reply(refusal);
}
