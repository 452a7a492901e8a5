/*
 * How umount(8) waits for the daemon of one mount. A device's lock will not do: its node may be
 * gone, and the next daemon takes the same lock.
 *
 * The daemon listens on two abstract sockets that are named after the mount. It closes one when it
 * begins to end, and the other when it is done. The kernel then hangs up on whoever has connected,
 * as it does if the daemon is killed.
 *
 * Any user can take an abstract name, or connect to one. So the names end in a random number, and
 * the daemon keeps the backlog free by accepting, and drops all but root and its own user.
 */
#ifndef METAFS_FUSE_EXIT_WATCH_H
#define METAFS_FUSE_EXIT_WATCH_H

#include <sys/types.h>

#define EXIT_WATCH_MAX_WATCHERS 32

struct exit_socket {
	int fd;				       /* negative if there is none */
	int watchers[EXIT_WATCH_MAX_WATCHERS]; /* the connections that the daemon has accepted */
	size_t watcher_count;
};

struct exit_watch {
	struct exit_socket staying, running;
};

#define EXIT_WATCH_NONE ((struct exit_watch){ .staying.fd = -1, .running.fd = -1 })

/* For the daemon. `number` and `source` are as in the table of mounts. */
int exit_watch_offer(struct exit_watch *watch, dev_t number, const char *source);
/* To be called when either `fd` is readable. */
void exit_watch_admit(struct exit_watch *watch);
void exit_watch_announce_ending(struct exit_watch *watch);

/* For the other side, before the unmount. Fails unless a process of `owner` is listening. */
int exit_watch_join(struct exit_watch *watch, dev_t number, const char *source, uid_t owner);
/*
 * Waits for the daemon to end. Returns -EBUSY if it does not begin to, and -ETIMEDOUT if it takes
 * more than `milliseconds`, which is -1 for no limit.
 */
int exit_watch_await(const struct exit_watch *watch, int milliseconds);

void exit_watch_close(struct exit_watch *watch);

#endif
