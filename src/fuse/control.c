/* The ioctls of a mount. */
#include <stdio.h>

#include "fuse/internal.h"

/* A request names its thread, but a declaration belongs to the process. */
static pid_t process_of(pid_t thread)
{
	static const char label[] = "Tgid:";
	char path[64], line[256];
	pid_t process = thread;

	snprintf(path, sizeof path, "/proc/%d/status", thread);

	FILE *status = fopen(path, "re");

	while (status && fgets(line, sizeof line, status))
		if (!strncmp(line, label, strlen(label)))
			process = (pid_t)strtol(line + strlen(label), NULL, 10);
	if (status)
		fclose(status);
	return process;
}

void on_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned int command, void *argument,
	      struct fuse_file_info *file, unsigned flags, const void *in, size_t in_bytes,
	      size_t out_bytes)
{
	struct metafs_stream_hint hint;
	int err = -ENOTTY;

	if (command == METAFS_IOC_DECLARE_STREAM && in_bytes == sizeof hint) {
		memcpy(&hint, in, sizeof hint);
		err = fs_declare_stream(mount_of(req)->fs, ino, process_of(fuse_req_ctx(req)->pid),
					&hint);
	}
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_ioctl(req, 0, NULL, 0);
}
