/*
 * Locking a device against other MetaFS programs.
 *
 * umount(8) returns while the daemon is still writing, so "in use" and "about to be free" must be
 * told apart. A user of a device locks two bytes: OWNED until it closes the device, STAYING until
 * it begins to finish.
 */
#include <fcntl.h>
#include <unistd.h>

#include "base/runtime.h"
#include "device/file.h"

enum lock_byte { OWNED, STAYING };

/* How long a daemon may take to notice its unmount, and then to finish. */
#define NOTICE_TIME (2 * SECOND)
#define FINISH_TIME (600 * SECOND)
#define POLL_MICROSECONDS 2000

static struct flock lock_of(enum lock_byte byte, short type)
{
	return (struct flock){ .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };
}

/* Gives -EBUSY if somebody else holds the byte, in either mode. */
static int test_byte(int fd, enum lock_byte byte)
{
	struct flock lock = lock_of(byte, F_WRLCK);

	if (fcntl(fd, F_OFD_GETLK, &lock))
		return -errno;
	return lock.l_type == F_UNLCK ? 0 : -EBUSY;
}

/*
 * Waits for OWNED to be released. It checks STAYING on every poll, since another daemon may take
 * the device between two polls.
 */
static int await_release(int fd)
{
	nanos start = monotonic_now(), staying_since = start;

	for (;; usleep(POLL_MICROSECONDS)) {
		int err = test_byte(fd, OWNED);
		nanos now = monotonic_now();

		if (err != -EBUSY)
			return err;
		if (!test_byte(fd, STAYING))
			staying_since = now;
		if (now - staying_since >= NOTICE_TIME || now - start >= FINISH_TIME)
			return -EBUSY;
	}
}

int device_lock(int fd, enum device_access access)
{
	struct flock both = lock_of(OWNED, access == DEVICE_WRITE ? F_WRLCK : F_RDLCK);
	int err = await_release(fd);

	both.l_len = 2;
	if (!err && fcntl(fd, F_OFD_SETLK, &both))
		err = errno == EAGAIN ? -EBUSY : -errno;
	return err;
}

void device_announce_closing(struct device *device)
{
	struct flock unlock = lock_of(STAYING, F_UNLCK);

	fcntl(file_device_of(device)->fd, F_OFD_SETLK, &unlock);
}

int device_await_release(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return -errno;
	int err = await_release(fd);

	close(fd);
	return err;
}

bool device_is_in_use(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return false;
	bool in_use = test_byte(fd, OWNED) == -EBUSY;

	close(fd);
	return in_use;
}
