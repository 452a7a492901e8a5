#include "fs/discover.h"

#include <fcntl.h>
#include <glob.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid.h>

#include "base/text.h"

#define PATTERNS_VARIABLE "METAFS_DEVICES"
#define SYSFS_DEVICES "/sys/class/block/"
#define RETRY_MICROSECONDS 250000

/* A device that belongs to some volume. */
struct sighting {
	char *path;
	struct superblock superblock;
};

struct survey {
	bool is_done;
	struct sighting *sightings;
	size_t count;
	size_t forbidden, too_new; /* devices that might have been the one */
};

struct wanted {
	enum role role;
	bool by_label;
	uint8_t uuid[UUID_BYTES];
	char label[LABEL_MAX_BYTES + 1];
};

/* The start of a device, in memory. It is too short to have a second superblock. */
struct head {
	struct device device;
	const uint8_t *bytes;
};

static int head_read(struct device *device, const struct iovec *pieces, int count, uint64_t offset)
{
	assert(count == 1 && offset + pieces->iov_len <= device->size_bytes);
	memcpy(pieces->iov_base, ((struct head *)device)->bytes + offset, pieces->iov_len);
	return 0;
}

/* Unlike device_open, this takes no lock, so it disturbs nobody and sees mounted devices too. */
static int peek(const char *path, struct superblock *superblock)
{
	static const struct device_ops ops = { .read = head_read };
	alignas(IO_ALIGN) uint8_t bytes[sizeof(struct ondisk_superblock)];
	struct head head = { { .ops = &ops, .name = path, .size_bytes = sizeof bytes }, bytes };
	struct error unused;
	struct stat status;

	if (stat(path, &status) || !(S_ISBLK(status.st_mode) || S_ISREG(status.st_mode)))
		return -ENODATA;

	/* A block device's page cache may be stale, and would read ahead. */
	int fd = open(path,
		      O_RDONLY | O_CLOEXEC | O_NONBLOCK | (S_ISBLK(status.st_mode) ? O_DIRECT : 0));

	if (fd < 0)
		return errno == EACCES ? -EACCES : -ENODATA;

	ssize_t got = pread(fd, bytes, sizeof bytes, 0);

	close(fd);
	return got == sizeof bytes ? superblock_read(&head.device, superblock, &unused) : -ENODATA;
}

static int survey_device(struct survey *survey, const char *path)
{
	struct sighting sighting;

	for (size_t i = 0; i < survey->count; i++)
		if (device_paths_coincide(path, survey->sightings[i].path))
			return 0;

	int err = peek(path, &sighting.superblock);

	survey->forbidden += err == -EACCES;
	survey->too_new += err == -EPROTONOSUPPORT;
	if (err)
		return 0;

	struct sighting *all = reallocarray(survey->sightings, survey->count + 1, sizeof *all);

	if (!all)
		return -ENOMEM;
	survey->sightings = all;
	sighting.path = strdup(path);
	if (!sighting.path)
		return -ENOMEM;
	all[survey->count++] = sighting;
	return 0;
}

/* A member of a mirror, or one path of several, shows the superblock of the device above it. */
static bool is_held(const char *sysfs_path)
{
	char pattern[PATH_MAX];
	glob_t holders;

	snprintf(pattern, sizeof pattern, "%s/holders/*", sysfs_path);

	bool held = !glob(pattern, GLOB_NOSORT, NULL, &holders);

	globfree(&holders);
	return held;
}

static int survey_block_device(struct survey *survey, const char *sysfs_path)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "/dev/%s", sysfs_path + strlen(SYSFS_DEVICES));
	for (char *slash = path; (slash = strchr(slash, '!'));)
		*slash = '/';
	return is_held(sysfs_path) ? 0 : survey_device(survey, path);
}

static int survey_matches(struct survey *survey, const char *pattern,
			  int (*visit)(struct survey *, const char *))
{
	glob_t matches;
	int err = glob(pattern, 0, NULL, &matches) == GLOB_NOSPACE ? -ENOMEM : 0;

	for (size_t i = 0; !err && i < matches.gl_pathc; i++)
		err = visit(survey, matches.gl_pathv[i]);
	globfree(&matches);
	return err;
}

static int survey_take(struct survey *survey)
{
	const char *setting = getenv(PATTERNS_VARIABLE);

	survey->is_done = true;
	if (!setting)
		return survey_matches(survey, SYSFS_DEVICES "*", survey_block_device);

	char *patterns = strdup(setting), *rest = patterns;
	int err = patterns ? 0 : -ENOMEM;

	while (!err && rest)
		err = survey_matches(survey, strsep(&rest, ":"), survey_device);
	free(patterns);
	return err;
}

static void survey_free(struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		free(survey->sightings[i].path);
	free(survey->sightings);
}

static const char *after_prefix(const char *text, const char *prefix)
{
	return strncasecmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Returns -ENOENT if the name is a path. */
static int parse_name(const char *name, struct wanted *wanted, struct error *error)
{
	const char *tag = after_prefix(name, "metafs:") ?: name;
	const char *label = after_prefix(tag, "LABEL=");
	const char *value = label ?: after_prefix(tag, "UUID=");

	if (!value)
		return -ENOENT;

	size_t length = strlen(value);

	/* blkid(8) prints quotes, and they get pasted into fstab. */
	if (length >= 2 && value[0] == '"' && value[length - 1] == '"') {
		value++;
		length -= 2;
	}
	wanted->by_label = label;
	if (!label && uuid_parse_range(value, value + length, wanted->uuid))
		return FAIL(
			error, -EINVAL,
			"%s is not a UUID; copy all 36 characters, as create_metafs printed them",
			name);
	if (label && (!length || length > LABEL_MAX_BYTES))
		return FAIL(error, -EINVAL, "%s is not a label; one has 1 to %d bytes", name,
			    LABEL_MAX_BYTES);
	if (label)
		memcpy(wanted->label, value, length);
	return 0;
}

bool discover_is_query(const char *name)
{
	struct wanted wanted;
	struct error unused;

	return parse_name(name, &wanted, &unused) != -ENOENT;
}

static bool is_wanted(const struct wanted *wanted, const struct superblock *superblock)
{
	return superblock->role == wanted->role &&
	       (wanted->by_label ? !strcmp(superblock->label, wanted->label) :
				   !memcmp(superblock->uuid, wanted->uuid, UUID_BYTES));
}

/* A stick or a journal that --restore has replaced is out of the running. */
static bool is_candidate(const struct survey *survey, const struct wanted *wanted,
			 const struct superblock *superblock)
{
	if (!is_wanted(wanted, superblock))
		return false;
	for (size_t i = 0; i < survey->count && wanted->role != ROLE_DISK; i++) {
		const struct superblock *other = &survey->sightings[i].superblock;

		if (other->role == superblock->role && other->generation > superblock->generation &&
		    !memcmp(other->uuid, superblock->uuid, UUID_BYTES))
			return false;
	}
	return true;
}

static int refuse_missing(const struct survey *survey, enum role role, const char *volume,
			  struct error *error)
{
	const char *way_out =
		role == ROLE_DISK ? "; without it, a read-only mount of the stick lists the names" :
				    "; if it is lost, see create_metafs --restore";

	if (survey->forbidden)
		way_out = "; only root may search all devices";
	else if (survey->too_new)
		way_out = "; some device has a newer format, for which MetaFS must be upgraded";
	return FAIL(error, -ENODEV, "cannot find %s of %s; connect it, or give its path with %s%s",
		    role_name(role), volume, role_option(role), way_out);
}

/* `volume` is what the user called it. */
static int search(struct survey *survey, const struct wanted *wanted, const char *volume,
		  char found[static PATH_MAX], struct error *error)
{
	char list[sizeof error->text / 2] = "";
	size_t candidates = 0;

	if (!survey->is_done && survey_take(survey))
		return FAIL(error, -ENOMEM, "out of memory");
	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *sighting = &survey->sightings[i];
		size_t used = strlen(list);
		char name[sizeof list];

		if (!is_candidate(survey, wanted, &sighting->superblock))
			continue;
		snprintf(found, PATH_MAX, "%s", sighting->path);
		snprintf(list + used, sizeof list - used, "%s%s", candidates++ ? ", " : "",
			 escape_name(name, sizeof name, sighting->path));
	}
	if (candidates > 1)
		return FAIL(
			error, -ENOTUNIQ,
			"%s of %s could be any of %s; name one with %s, or disconnect the others",
			role_name(wanted->role), volume, list, role_option(wanted->role));
	return candidates ? 0 : refuse_missing(survey, wanted->role, volume, error);
}

/* Whether a device that is not named is to be searched for, and if so, of which volume. */
static bool stick_needs(const char *stick, struct wanted *wanted)
{
	struct superblock superblock;
	struct stat status;

	if (!stick || stat(stick, &status) ||
	    (!S_ISBLK(status.st_mode) && !getenv(PATTERNS_VARIABLE)) || peek(stick, &superblock) ||
	    superblock.role != ROLE_STICK)
		return false;
	memcpy(wanted->uuid, superblock.uuid, UUID_BYTES);
	return superblock.parts & (wanted->role == ROLE_DISK ? PART_DISK : PART_JOURNAL);
}

/* Sets `complete` to false for a device that may yet appear, but whose absence is no error here. */
static int attempt(struct survey *survey, struct device_paths *paths, struct discovery *discovery,
		   bool *complete, struct error *error)
{
	const char **all[] = { [ROLE_STICK] = &paths->stick,
			       [ROLE_DISK] = &paths->disk,
			       [ROLE_JOURNAL] = &paths->journal };

	for (enum role role = ROLE_STICK; role <= ROLE_JOURNAL; role++) {
		const char *name = *all[role];
		struct wanted wanted = { .role = role };
		int err = name ? parse_name(name, &wanted, error) : 0;

		if (name && err == -ENOENT) {
			*complete &= !access(name, F_OK);
			continue;
		}
		if (!name && !stick_needs(paths->stick, &wanted))
			continue;
		if (!err)
			err = search(survey, &wanted, name ?: paths->stick, discovery->found[role],
				     error);
		if (err == -ENODEV && !name && role == ROLE_DISK && discovery->disk_is_optional)
			*complete = false;
		else if (err)
			return err;
		else
			*all[role] = discovery->found[role];
	}
	return 0;
}

int discover_devices(struct device_paths *paths, struct discovery *discovery, struct error *error)
{
	const struct device_paths given = *paths;

	for (nanos end = monotonic_now() + discovery->patience;; usleep(RETRY_MICROSECONDS)) {
		struct survey survey = { 0 };
		bool complete = true;

		*paths = given;

		int err = attempt(&survey, paths, discovery, &complete, error);

		survey_free(&survey);
		if ((err ? err != -ENODEV : complete) || monotonic_now() >= end)
			return err;
	}
}
