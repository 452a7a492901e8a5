#include "fuse/exit_watch.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/checksum.h"

/* How long a daemon may take to notice its unmount. */
#define NOTICE_MILLISECONDS 2000

enum side { DAEMON, WATCHER };

/*
 * Returns a descriptor or a negative errno. The name includes the source because the kernel gives
 * the number to the next mount at once, while this one's daemon is still ending.
 */
static int open_socket(enum side side, dev_t number, const char *source, const char *purpose)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
			      "metafs/%u:%u/%016" PRIx64 "/%s", major(number), minor(number),
			      checksum(source, strlen(source)), purpose);
	socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;
	if (side == DAEMON ?
		    !bind(fd, (struct sockaddr *)&address, size) && !listen(fd, SOMAXCONN) :
		    !connect(fd, (struct sockaddr *)&address, size))
		return fd;

	int err = -errno;

	close(fd);
	return err;
}

static void close_socket(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

int exit_watch_offer(struct exit_watch *watch, dev_t number, const char *source)
{
	watch->staying = open_socket(DAEMON, number, source, "staying");
	watch->running = open_socket(DAEMON, number, source, "running");

	int err = MIN(MIN(watch->staying, watch->running), 0);

	if (err)
		exit_watch_close(watch);
	return err;
}

void exit_watch_announce_ending(struct exit_watch *watch)
{
	close_socket(&watch->staying);
}

/* Any user can listen on any abstract name. */
static bool is_held_by(int fd, uid_t owner)
{
	struct ucred peer;

	return fd >= 0 &&
	       !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) &&
	       peer.uid == owner;
}

int exit_watch_join(struct exit_watch *watch, dev_t number, const char *source, uid_t owner)
{
	watch->running = open_socket(WATCHER, number, source, "running");
	watch->staying = open_socket(WATCHER, number, source, "staying");

	/* After a signal, the daemon is ending while it is still mounted. */
	if (is_held_by(watch->running, owner) &&
	    (watch->staying == -ECONNREFUSED || is_held_by(watch->staying, owner)))
		return 0;
	exit_watch_close(watch);
	return -ESRCH;
}

static bool await_hangup(int fd, int milliseconds)
{
	return fd < 0 ||
	       TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds));
}

int exit_watch_await(const struct exit_watch *watch)
{
	if (!await_hangup(watch->staying, NOTICE_MILLISECONDS))
		return -EBUSY;
	await_hangup(watch->running, -1);
	return 0;
}

void exit_watch_close(struct exit_watch *watch)
{
	close_socket(&watch->staying);
	close_socket(&watch->running);
}
