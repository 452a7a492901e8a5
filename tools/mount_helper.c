#include "mount_helper.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

void helper_enter_namespace(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || setns(fd, CLONE_NEWNS))
		err(EXIT_MOUNT_FAILURE, "cannot enter the mount namespace %s", path);
	close(fd);
}
