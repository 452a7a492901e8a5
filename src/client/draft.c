#include "client/draft.h"

#include <fcntl.h>
#include <libavutil/random_seed.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/media_io.h"

static int open_directory(struct draft *draft, const char *path)
{
	const char *name = basename(path);
	char *directory;
	int err;

	if (!*name)
		return *path ? -EISDIR : -ENOENT;
	draft->name = strdup(name);
	directory = name == path ? strdup(".") : strndup(path, name - path);
	if (draft->name && directory)
		draft->directory_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	err = draft->directory_fd < 0 ? -errno : 0;
	free(directory);
	return err;
}

/* A file is replaced only where it could be overwritten, and its successor is no more public. */
static int choose_mode(const struct draft *draft, mode_t *mode)
{
	struct stat old;

	*mode = 0666;
	if (fstatat(draft->directory_fd, draft->name, &old, 0))
		return errno == ENOENT ? 0 : -errno;
	if (!S_ISREG(old.st_mode))
		return MEDIA_NOT_REGULAR;
	*mode &= old.st_mode;
	return faccessat(draft->directory_fd, draft->name, W_OK, AT_EACCESS) ? -errno : 0;
}

int draft_create(struct draft *draft, const char *path)
{
	/* If there is a symbolic link, its target is replaced. */
	char *target = realpath(path, NULL);
	mode_t mode;
	int err, fd;

	*draft = (struct draft){ .directory_fd = -1 };
	err = open_directory(draft, target ? target : path);
	free(target);
	if (!err)
		err = choose_mode(draft, &mode);
	if (err)
		return err;
	do {
		snprintf(draft->hidden_name, sizeof draft->hidden_name, ".metafs-media-%08" PRIx32,
			 av_get_random_seed());
		fd = openat(draft->directory_fd, draft->hidden_name,
			    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	} while (fd < 0 && errno == EEXIST);
	if (fd < 0) {
		draft->hidden_name[0] = '\0';
		return -errno;
	}
	return fd;
}

int draft_publish(struct draft *draft, int fd)
{
	if (fsync(fd) ||
	    renameat(draft->directory_fd, draft->hidden_name, draft->directory_fd, draft->name))
		return -errno;
	draft->hidden_name[0] = '\0';
	/* EINVAL: this filesystem cannot sync a directory. */
	return fsync(draft->directory_fd) && errno != EINVAL ? -errno : 0;
}

void draft_release(struct draft *draft)
{
	if (draft->hidden_name[0])
		unlinkat(draft->directory_fd, draft->hidden_name, 0);
	if (draft->directory_fd >= 0)
		close(draft->directory_fd);
	free(draft->name);
}
