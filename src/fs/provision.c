#include "fs/provision.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"

/* A device that is to be overwritten. */
struct target {
	const char *path;
	enum role role;
	uint64_t asked_bytes;
	struct device **device;
	bool created;
};

static int create_image(struct target *target, struct error *error)
{
	if (!target->path || !access(target->path, F_OK) || errno != ENOENT)
		return 0;
	/* A mistyped device name must not become a file in /dev. */
	if (!strncmp(target->path, "/dev/", strlen("/dev/")) &&
	    strncmp(target->path, "/dev/shm/", strlen("/dev/shm/")) != 0)
		return FAIL(error, -ENOENT,
			    "%s: no such device; see lsblk for those that there are", target->path);
	if (!target->asked_bytes)
		return FAIL(error, -ENOENT,
			    "%s does not exist; add %s-size SIZE to make an image file",
			    target->path, role_option(target->role));

	int fd = open(target->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return FAIL(error, -EIO, "%s cannot be created: %m", target->path);
	target->created = true;
	close(fd);
	return 0;
}

/* A stick or journal of the same volume is what a restore is meant to replace. */
static int check_unused(const struct provision *request, const struct target *target,
			const struct superblock *label, struct error *error)
{
	struct device *device = *target->device;
	struct superblock found;
	char content[128];

	if (request->force || !device->size_bytes)
		return 0;

	int err = superblock_read(device, &found, error);

	if (!err && label && found.role == target->role &&
	    !memcmp(found.uuid, label->uuid, UUID_BYTES))
		return 0;
	if (!err || err == -EPROTONOSUPPORT)
		return FAIL(error, -EEXIST, "%s holds a MetaFS volume; add --force to erase it",
			    device->name);
	if (err != -ENODATA)
		return err;
	if (device_find_signature(device, content, sizeof content))
		return FAIL(error, -EIO,
			    "%s cannot be probed for what it holds; add --force to erase it anyway",
			    device->name);
	if (*content)
		return FAIL(error, -EEXIST, "%s holds %s; add --force to erase it", device->name,
			    content);
	return 0;
}

static bool is_resized(const struct target *target)
{
	return (*target->device)->is_image && target->asked_bytes;
}

static int check_plan(const struct provision *request, const struct devices *devices,
		      struct error *error)
{
	struct restoration restoration;

	return request->restore ?
		       restore_plan(devices, &request->format, &restoration, error) :
		       format_plan(devices, &request->format, &restoration.layout, error);
}

/* Images only grow here: that is the step which can fail, and it loses nothing. */
static int enlarge(const struct target *target, struct error *error)
{
	uint64_t bytes;
	struct device *device = *target->device;

	if (!is_resized(target) || device->ops->measure(device, &bytes) ||
	    bytes >= target->asked_bytes || !truncate(target->path, (off_t)target->asked_bytes))
		return 0;
	return FAIL(error, -EFBIG,
		    "%s cannot be made %s long: %m; ask for less, or put it on another filesystem",
		    target->path, size_text(target->asked_bytes).text);
}

static int clear(const struct target *target, struct error *error)
{
	if (is_resized(target) && truncate(target->path, (off_t)target->asked_bytes))
		return FAIL(error, -EIO, "%s cannot be resized: %m", target->path);
	if (!target->created && device_wipe_signatures(*target->device))
		return FAIL(error, -EIO,
			    "%s cannot be written; check that it is not write-protected",
			    target->path);
	return 0;
}

static int prepare(const struct provision *request, struct target *targets, size_t count,
		   struct devices *devices, struct error *error)
{
	struct superblocks source;
	int err = devices_open(&request->paths, DEVICE_WRITE, devices, error);

	if (!err && request->restore)
		err = devices_identify(&(struct devices){ .disk = devices->disk }, &source, error);
	for (size_t i = 0; !err && i < count; i++) {
		err = check_unused(request, &targets[i], request->restore ? &source.disk : NULL,
				   error);
		if (is_resized(&targets[i]))
			(*targets[i].device)->size_bytes = targets[i].asked_bytes;
	}
	if (!err)
		err = check_plan(request, devices, error);
	for (size_t i = 0; !err && i < count; i++)
		err = enlarge(&targets[i], error);
	for (size_t i = 0; !err && i < count; i++)
		err = clear(&targets[i], error);
	return err;
}

int provision_devices(const struct provision *request, struct devices *devices, struct error *error)
{
	const struct device_paths *paths = &request->paths;
	const struct format_options *format = &request->format;
	struct target targets[3];
	size_t count = 0;
	int err = device_paths_check(paths, error);

	*devices = (struct devices){ 0 };
	targets[count++] = (struct target){ paths->stick, ROLE_STICK, format->stick_bytes,
					    &devices->stick, false };
	if (paths->disk && !request->restore)
		targets[count++] = (struct target){ paths->disk, ROLE_DISK, format->disk_bytes,
						    &devices->disk, false };
	if (paths->journal)
		targets[count++] =
			(struct target){ paths->journal, ROLE_JOURNAL, format->journal_bytes,
					 &devices->journal, false };
	for (size_t i = 0; !err && i < count; i++)
		err = create_image(&targets[i], error);
	if (!err)
		err = prepare(request, targets, count, devices, error);
	if (!err)
		return 0;
	devices_close(devices);
	for (size_t i = 0; i < count; i++)
		if (targets[i].created)
			unlink(targets[i].path);
	return err;
}
