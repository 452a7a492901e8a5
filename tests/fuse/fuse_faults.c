/*
 * Preloaded into the daemon, this makes libfuse fail or pause. Each fault lasts for as long as a
 * file of its name exists in the directory METAFS_FAULTS.
 */
#define FUSE_USE_VERSION 35
#include <dlfcn.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static pid_t first_group;

__attribute__((constructor)) static void note_group(void)
{
	first_group = getpgrp();
}

static bool is_on(const char *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "%s/%s", getenv("METAFS_FAULTS") ?: "", fault);
	return !access(path, F_OK);
}

/* autofs would make any other process group wait for ever. */
int fuse_session_mount(struct fuse_session *session, const char *mountpoint)
{
	if (is_on("autofs") && getpgrp() != first_group)
		return -1;
	return REAL(fuse_session_mount)(session, mountpoint);
}

/* A thread's first call allocates its buffer. */
int fuse_session_receive_buf(struct fuse_session *session, struct fuse_buf *buffer)
{
	if (!buffer->mem && is_on("no memory"))
		return -ENOMEM;
	return is_on("read error") ? -EIO : REAL(fuse_session_receive_buf)(session, buffer);
}

/* The daemon still has its devices here. */
void fuse_session_unmount(struct fuse_session *session)
{
	while (is_on("slow end"))
		usleep(1000);
	REAL(fuse_session_unmount)(session);
}

/* For umount.metafs: a limit of minutes passes in a moment. */
int poll(struct pollfd *events, nfds_t count, int milliseconds)
{
	if (milliseconds > 60 * 1000 && is_on("fast clock"))
		milliseconds /= 1000;
	return REAL(poll)(events, count, milliseconds);
}
