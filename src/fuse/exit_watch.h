/*
 * How umount(8) waits for the daemon of one mount. A device's lock will not do: its node may be
 * gone, and the next daemon takes the same lock.
 *
 * The daemon listens on two abstract sockets that are named after the mount, and never accepts. It
 * closes one when it begins to end, and the other when it is done. The kernel then hangs up on
 * whoever has connected, as it does if the daemon is killed.
 */
#ifndef METAFS_FUSE_EXIT_WATCH_H
#define METAFS_FUSE_EXIT_WATCH_H

#include <sys/types.h>

/* Descriptors; negative if there is none. */
struct exit_watch {
	int staying, running;
};

#define EXIT_WATCH_NONE ((struct exit_watch){ -1, -1 })

/* For the daemon. `number` and `source` are as in the table of mounts. */
int exit_watch_offer(struct exit_watch *watch, dev_t number, const char *source);
void exit_watch_announce_ending(struct exit_watch *watch);

/* For the other side, before the unmount. Fails unless a process of `owner` is listening. */
int exit_watch_join(struct exit_watch *watch, dev_t number, const char *source, uid_t owner);
/* Waits for as long as the daemon takes to end. Returns -EBUSY if it does not begin to. */
int exit_watch_await(const struct exit_watch *watch);

void exit_watch_close(struct exit_watch *watch);

#endif
