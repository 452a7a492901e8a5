/* The real extractor on one disk, against a reading of that disk through volume.h. */
#include <fcntl.h>
#include <unistd.h>

#include "check/extract.h"
#include "stickless.h"

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct child {
	struct stat status;
	uint64_t cookie;
	char name[NAME_MAX_BYTES + 1];
};

static bool take_one(void *context, const char *name, const struct fs_attr *attr, uint64_t cookie)
{
	struct child *child = context;

	if (*child->name)
		return false;
	child->status = attr->stat;
	child->cookie = cookie;
	snprintf(child->name, sizeof child->name, "%s", name);
	return true;
}

static bool next_child(struct fs *fs, uint64_t directory, struct child *child)
{
	do {
		*child->name = '\0';
		assert_ok(fs_readdir(fs, directory, child->cookie, false, take_one, child));
	} while (!strcmp(child->name, ".") || !strcmp(child->name, ".."));
	return *child->name;
}

/* The workload's modes may shut out the owner. */
static int force_open(int directory_fd, const char *name, int flags)
{
	return fchmodat(directory_fd, name, S_IRWXU, 0) ? -1 : openat(directory_fd, name, flags);
}

/* A file that can be read is there, and is the same. Of one that cannot, nothing is. */
static bool file_agrees(struct fs *fs, uint64_t ino, int directory_fd, const char *name)
{
	struct fs_attr attr;

	assert_ok(fs_getattr(fs, ino, &attr));

	size_t size = (size_t)attr.stat.st_size, got;
	uint8_t *bytes = malloc(2 * size + 1);
	int fd = force_open(directory_fd, name, O_RDONLY | O_CLOEXEC);
	bool agrees = fd < 0;

	assert_non_null(bytes);
	if (!fs_read(fs, ino, bytes, size, 0, 1, &got))
		agrees = fd >= 0 && read(fd, bytes + size, size + 1) == (ssize_t)size &&
			 !memcmp(bytes, bytes + size, size);
	if (fd >= 0)
		close(fd);
	free(bytes);
	return agrees;
}

/* Removes the copies as it goes, since their paths may be too long for anything else. */
static bool directory_agrees(struct fs *fs, uint64_t ino, int parent_fd, const char *name)
{
	int fd = force_open(parent_fd, name, DIRECTORY_FLAGS);
	bool agrees = true;

	if (fd < 0)
		return false;
	for (struct child child = { 0 }; next_child(fs, ino, &child);) {
		uint32_t mode = child.status.st_mode;

		if (S_ISDIR(mode)) {
			agrees &= directory_agrees(fs, child.status.st_ino, fd, child.name);
			continue;
		}
		if (S_ISREG(mode))
			agrees &= file_agrees(fs, child.status.st_ino, fd, child.name);
		agrees &= !unlinkat(fd, child.name, 0) || S_ISREG(mode);
	}
	close(fd);
	return !unlinkat(parent_fd, name, AT_REMOVEDIR) && agrees;
}

/* Files on other disks are reported, and so are xattrs that this machine cannot store. */
static void ignore_failure(void *context, const char *path, const char *reason,
			   disk_mask missing_disks)
{
	(void)context, (void)path, (void)reason, (void)missing_disks;
}

const char *extraction_judge(struct rig *rig)
{
	static struct error error;
	char folder[PATH_MAX / 2], destination[PATH_MAX];
	struct devices devices = rig_devices(rig);
	struct extract_result result;

	snprintf(folder, sizeof folder, "%s/metafs-extraction-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	assert_non_null(mkdtemp(folder));
	snprintf(destination, sizeof destination, "%s/files", folder);

	int err = extract_from(&devices,
			       &(struct extract_request){ .destination = destination,
							  .on_failure = ignore_failure },
			       &result, &error);
	bool agrees = !err && directory_agrees(rig->fs, ROOT_INO, AT_FDCWD, destination);

	rmdir(folder);
	return err ? error.text : agrees ? NULL : "the extracted files differ";
}
