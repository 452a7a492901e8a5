/*
 * The mount's entry in utab, libmount's table of what the kernel does not keep.
 *
 * For a mount without one, umount(8) takes the type from statfs(2), which says only "fuse". It then
 * finds no helper, and returns while the daemon is still writing. Only root may write the table,
 * but only root's umount takes that shortcut.
 */
#include "fuse/utab.h"

#include <libmount.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuse/internal.h"

/* How long the start and the end of a mount wait for the table. */
#define PATIENCE_MILLISECONDS 1000
#define RETRY_MILLISECONDS 2000

/* The thread owns this, since it may outlast the mount. */
struct utab_writer {
	int fd; /* a socket: gets a byte after the first try; a shutdown ends the thread */
	dev_t number;
	char mountpoint[PATH_MAX];
};

static int update_table(const char *leaving, struct libmnt_fs *arriving)
{
	struct libmnt_update *update = mnt_new_update();
	int err = update ? mnt_update_set_fs(update, 0, leaving, arriving) : -ENOMEM;

	if (!err)
		err = mnt_update_table(update, NULL);
	mnt_free_update(update);
	return err;
}

static bool enter(const char *mountpoint)
{
	struct libmnt_fs *entry = mnt_new_fs();
	bool entered = entry && !mnt_fs_set_target(entry, mountpoint) &&
		       !mnt_fs_set_attributes(entry, "metafs") && !update_table(NULL, entry);

	mnt_unref_fs(entry);
	return entered;
}

static struct libmnt_monitor *watch_table(void)
{
	struct libmnt_monitor *monitor = mnt_new_monitor();

	if (monitor && !mnt_monitor_enable_userspace(monitor, true, NULL) &&
	    mnt_monitor_get_fd(monitor) >= 0)
		return monitor;
	mnt_unref_monitor(monitor);
	return NULL;
}

/*
 * libmount shows utab only merged with the kernel's table, which hides an entry without a source.
 */
static bool lacks_entry(const char *utab, const char *mountpoint)
{
	char *target = mnt_mangle(mountpoint), *line = NULL, field[4 * PATH_MAX + 16];
	FILE *file = target ? fopen(utab, "re") : NULL;
	bool lacks = file;
	size_t size = 0;

	snprintf(field, sizeof field, "TARGET=%s ", target ?: "");
	while (lacks && getline(&line, &size, file) > 0)
		lacks = !strstr(line, field);
	if (file)
		fclose(file);
	free(line);
	free(target);
	return lacks;
}

static bool is_still_mounted(const char *mountpoint, dev_t number)
{
	struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
	struct libmnt_fs *top = mnt_table_find_target(table, mountpoint, MNT_ITER_BACKWARD);
	bool is_mounted = top && mnt_fs_get_devno(top) == number;

	mnt_unref_table(table);
	return is_mounted;
}

static bool await_input(int fd, int milliseconds)
{
	return TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds)) > 0;
}

/* Returns false at the end of the mount. `*utab` becomes the table's path, if that has changed. */
static bool await_change(const struct utab_writer *writer, struct libmnt_monitor *monitor,
			 const char **utab)
{
	struct pollfd events[] = { { writer->fd, POLLIN, 0 },
				   { monitor ? mnt_monitor_get_fd(monitor) : -1, POLLIN, 0 } };

	TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1));
	for (const char *changed;
	     events[1].revents && !mnt_monitor_next_change(monitor, &changed, NULL);)
		*utab = changed;
	return !events[0].revents;
}

static void *keep_entry(void *context)
{
	struct utab_writer *writer = context;
	const char *mountpoint = writer->mountpoint;
	struct libmnt_monitor *monitor = watch_table();
	bool is_entered = enter(mountpoint), was_entered = is_entered;

	send(writer->fd, "", 1, MSG_NOSIGNAL);
	for (;;) {
		const char *utab = NULL;

		/* A failed update counts as a change too, so to wait for one would be to spin. */
		if (is_entered ? !await_change(writer, monitor, &utab) :
				 await_input(writer->fd, RETRY_MILLISECONDS))
			break;
		if (is_entered && !(utab && lacks_entry(utab, mountpoint)))
			continue;
		if (is_still_mounted(mountpoint, writer->number))
			is_entered = enter(mountpoint);
		was_entered |= is_entered;
	}
	if (was_entered)
		update_table(mountpoint, NULL);
	mnt_unref_monitor(monitor);
	close(writer->fd);
	free(writer);
	return NULL;
}

static int start_writer(const char *mountpoint, dev_t number, int fd)
{
	struct utab_writer *writer = malloc(sizeof *writer);
	pthread_t thread;

	if (!writer)
		return -ENOMEM;
	*writer = (struct utab_writer){ .fd = fd, .number = number };
	snprintf(writer->mountpoint, sizeof writer->mountpoint, "%s", mountpoint);

	int err = -pthread_create(&thread, NULL, keep_entry, writer);

	if (err)
		free(writer);
	else
		pthread_detach(thread);
	return err;
}

int utab_keep(const char *mountpoint, dev_t number)
{
	int ends[2];

	if (geteuid())
		return -1;

	int err = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -errno : 0;

	if (!err && (err = start_writer(mountpoint, number, ends[1]))) {
		close(ends[0]);
		close(ends[1]);
	}
	if (err) {
		log_line(LOG_WARNING,
			 "cannot enter the mount in utab: %s; unmount it with umount -c",
			 strerror(-err));
		return -1;
	}
	if (!await_input(ends[0], PATIENCE_MILLISECONDS))
		log_line(LOG_WARNING, "utab is locked; until it is free, unmount with umount -c");
	return ends[0];
}

void utab_leave(int writer_fd)
{
	if (writer_fd < 0)
		return;
	shutdown(writer_fd, SHUT_WR);
	/* With no event asked for, only the hangup ends the wait. */
	TEMP_FAILURE_RETRY(poll(&(struct pollfd){ writer_fd, 0, 0 }, 1, PATIENCE_MILLISECONDS));
	close(writer_fd);
}
