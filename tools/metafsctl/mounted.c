/* Talking to a mounted volume. */
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "metafsctl.h"
#include "volume/volume.h"

#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

static _Noreturn void refuse_stranger(const struct mounted *mounted)
{
	errx(EXIT_TROUBLE,
	     "%s is not on a mounted MetaFS volume; findmnt -t fuse.metafs lists them",
	     mounted->name);
}

static _Noreturn void refuse_unreachable(const struct mounted *mounted)
{
	errx(EXIT_TROUBLE, "%s: %m%s", mounted->name,
	     errno == ENOTCONN ? "; the daemon has gone: unmount, and mount again" :
	     errno == EACCES   ? "; without allow_other, only the user who mounted has access" :
				 "");
}

/* Refuses anything not on FUSE before it is opened: a device could take an ioctl for its own. */
static struct mounted examine(const char *path, struct stat *status)
{
	struct mounted mounted = { .fd = -1 };
	struct statfs filesystem;

	escape_name(mounted.name, sizeof mounted.name, path);
	if (stat(path, status) || statfs(path, &filesystem))
		refuse_unreachable(&mounted);
	if (filesystem.f_type != FUSE_SUPER_MAGIC)
		refuse_stranger(&mounted);
	return mounted;
}

struct mounted open_file(const char *path)
{
	struct stat status;
	struct mounted file = examine(path, &status);

	if (!S_ISREG(status.st_mode))
		errx(EXIT_TROUBLE, "%s is not a regular file, so nothing of it is on the disk",
		     file.name);
	file.fd = open(path, OPEN_FLAGS);
	if (file.fd < 0)
		err(EXIT_TROUBLE, "%s", file.name);
	return file;
}

/* Takes the topmost directory that can be opened: paths are told only on the root. */
struct mounted open_volume(const char *path)
{
	struct stat status;
	struct mounted volume = examine(path, &status);
	dev_t device = status.st_dev;
	char resolved[PATH_MAX], *at = realpath(path, resolved);

	for (; at && !stat(at, &status) && status.st_dev == device; at = dirname(at)) {
		int fd = S_ISDIR(status.st_mode) || S_ISREG(status.st_mode) ? open(at, OPEN_FLAGS) :
									      -1;

		if (fd >= 0 && volume.fd >= 0)
			close(volume.fd);
		if (fd >= 0)
			volume.fd = fd;
		if (status.st_ino == ROOT_INO || !strcmp(at, "/"))
			break;
	}
	if (volume.fd < 0)
		err(EXIT_TROUBLE, "%s", volume.name);
	return volume;
}

static const char *explain(int error)
{
	switch (error) {
	case EPERM:
		return "only root and the user who mounted it may";
	case EBUSY:
		return "another scrub is running; metafsctl status shows how far it is";
	case ENODEV:
		return "a device is missing; metafsctl status says which, and no file is blamed for that";
	case EROFS:
		return "it is read-only; metafsctl status shows whether a device has failed";
	case EIO:
		return "a device has failed, or the metadata is damaged; see the log, and run check_metafs";
	default:
		return strerror(error);
	}
}

void ask(const struct mounted *mounted, unsigned long command, void *message, const char *what)
{
	if (!TEMP_FAILURE_RETRY(ioctl(mounted->fd, command, message)))
		return;
	if (errno == ENOTTY || errno == ENOSYS || errno == EINVAL || errno == EOPNOTSUPP)
		refuse_stranger(mounted);
	errx(EXIT_TROUBLE, "cannot %s %s: %s", what, mounted->name, explain(errno));
}

json_t *path_json(const struct mounted *volume, uint64_t ino)
{
	struct metafs_path query = { .ino = ino };

	if (ioctl(volume->fd, METAFS_IOC_PATH, &query))
		return json_null();
	query.path[sizeof query.path - 1] = '\0';
	return name_json(query.path);
}
