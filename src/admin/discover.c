#include "admin/discover.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid.h>

#include "admin/survey.h"
#include "base/text.h"

#define RETRY_TIME (250 * MILLISECOND)

/* A wait that is longer than this is announced. */
#define QUIET_TIME (1 * SECOND)

/*
 * How long the other devices get to answer once all that is wanted has been found. One of them
 * could be a copy; if it was asleep, it has been spinning up for as long as the original.
 */
#define STRAGGLER_TIME (5 * SECOND)

struct wanted {
	enum role role;
	bool by_label;
	uint8_t uuid[UUID_BYTES];
	char label[LABEL_MAX_BYTES + 1];
};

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

static bool is_volume(const struct wanted *wanted, const uint8_t uuid[UUID_BYTES],
		      const char *label)
{
	return wanted->by_label ? !strcmp(label, wanted->label) :
				  !memcmp(uuid, wanted->uuid, UUID_BYTES);
}

bool discover_query_matches(const char *name, const uint8_t uuid[UUID_BYTES], const char *label)
{
	struct wanted wanted = { 0 };
	struct error unused;

	return !parse_name(name, &wanted, &unused) && is_volume(&wanted, uuid, label);
}

static bool is_wanted(const struct wanted *wanted, const struct sighting *sighting)
{
	const struct superblock *superblock = &sighting->answer.superblock;

	return sighting->is_present && !sighting->answer.err && superblock->role == wanted->role &&
	       is_volume(wanted, superblock->uuid, superblock->label);
}

static int refuse_missing(const struct survey *survey, const struct wanted *wanted,
			  const char *volume, struct error *error)
{
	enum role role = wanted->role;
	const char *way_out =
		role == ROLE_DISK ? "; without it, a read-only mount of the stick lists the names" :
				    "; if it is lost, see create_metafs --restore";

	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *sighting = &survey->sightings[i];
		char name[sizeof error->text / 4];
		struct error reason;

		if (is_wanted(wanted, sighting)) {
			foreign_refuse_member(escape_name(name, sizeof name, sighting->path),
					      &sighting->answer.membership, &reason);
			return FAIL(error, -ENODEV, "cannot find %s of %s: %s", role_name(role),
				    volume, reason.text);
		}
		if (sighting->answer.err == -EACCES)
			way_out = "; only root may search all devices";
		if (sighting->answer.err == -EPROTONOSUPPORT)
			way_out =
				"; some device has a newer format, for which MetaFS must be upgraded";
	}
	return FAIL(error, -ENODEV, "cannot find %s of %s; connect it, or give its path with %s%s",
		    role_name(role), volume, role_option(role), way_out);
}

/* Goes by the answers so far. `volume` is what the user called it. */
static int search(struct survey *survey, const struct wanted *wanted, const char *volume,
		  char found[static PATH_MAX], struct error *error)
{
	char list[sizeof error->text / 2] = "";
	size_t candidates = 0;
	int err = survey->has_begun ? 0 : survey_start(survey, error);

	if (err)
		return err;
	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *sighting = &survey->sightings[i];
		size_t used = strlen(list);
		char name[sizeof list];

		if (!is_wanted(wanted, sighting) || !sighting_is_usable(sighting) ||
		    survey_is_replaced(survey, &sighting->answer.superblock))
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
	return candidates ? 0 : refuse_missing(survey, wanted, volume, error);
}

/* Whether a device that is not named is to be searched for, and if so, of which volume. */
static bool stick_needs(const char *stick, struct wanted *wanted)
{
	struct superblock superblock;
	struct stat status;

	if (!stick || stat(stick, &status) ||
	    (!S_ISBLK(status.st_mode) && !getenv(SURVEY_VARIABLE)) ||
	    survey_peek(stick, &superblock) || superblock.role != ROLE_STICK)
		return false;
	memcpy(wanted->uuid, superblock.uuid, UUID_BYTES);
	return superblock.parts & (wanted->role == ROLE_DISK ? PART_DISK : PART_JOURNAL);
}

/* Sets `absent` to the role of a device that may yet appear, whether that is an error or not. */
static int attempt(struct survey *survey, struct device_paths *paths, struct discovery *discovery,
		   enum role *absent, struct error *error)
{
	const char **all[] = { [ROLE_STICK] = &paths->stick,
			       [ROLE_DISK] = &paths->disk,
			       [ROLE_JOURNAL] = &paths->journal };

	for (enum role role = ROLE_STICK; role <= ROLE_JOURNAL; role++) {
		const char *name = *all[role];
		struct wanted wanted = { .role = role };
		int err = name ? parse_name(name, &wanted, error) : 0;

		if (name && err == -ENOENT) {
			if (access(name, F_OK) && errno == ENOENT && !*absent)
				*absent = role;
			continue;
		}
		if (!name && !stick_needs(paths->stick, &wanted))
			continue;
		if (!err)
			err = search(survey, &wanted, name ?: paths->stick, discovery->found[role],
				     error);
		if (err == -ENODEV && !*absent)
			*absent = role;
		if (!err)
			*all[role] = discovery->found[role];
		else if (err != -ENODEV || name || role != ROLE_DISK ||
			 !discovery->disk_is_optional)
			return err;
	}
	return 0;
}

static void announce_wait(const struct device_paths *given, enum role role, nanos patience)
{
	const char *own = role == ROLE_STICK ? given->stick :
			  role == ROLE_DISK  ? given->disk :
					       given->journal;
	char name[1024], limit[48] = "";

	if (patience != NEVER)
		snprintf(limit, sizeof limit, " up to %" PRId64 " s", patience / SECOND);
	log_line(LOG_NOTICE, "waiting%s for %s%s %s", limit, role_name(role), own ? "," : " of",
		 escape_name(name, sizeof name, own ?: given->stick));
}

int discover_devices(struct device_paths *paths, struct discovery *discovery, struct error *error)
{
	const struct device_paths given = *paths;
	const nanos start = monotonic_now();
	nanos found_at = NEVER, retry_at = start + RETRY_TIME;
	struct survey survey = { 0 };
	bool is_announced = false;
	int err;

	for (;; survey_await(&survey, retry_at)) {
		enum role absent = 0;

		*paths = given;
		err = attempt(&survey, paths, discovery, &absent, error);

		nanos now = monotonic_now();
		bool is_hopeless = err && err != -ENODEV && err != -ENOTUNIQ;
		bool waits_for_more = absent && now - start < discovery->patience;

		found_at = absent ? NEVER : MIN(found_at, now);

		nanos answers_due = absent ? start + SURVEY_ANSWER_TIME : found_at + STRAGGLER_TIME;

		if (is_hopeless || (!waits_for_more && (!survey.outstanding || now >= answers_due)))
			break;
		if (now < retry_at)
			continue;
		retry_at = now + RETRY_TIME;
		if (waits_for_more && !is_announced && now - start >= QUIET_TIME) {
			announce_wait(&given, absent, discovery->patience);
			is_announced = true;
		}
		if (waits_for_more && survey.has_begun && (err = survey_start(&survey, error)))
			break;
	}
	if (!err || err == -ENODEV || err == -ENOTUNIQ)
		survey_warn_of_silence(&survey);
	survey_free(&survey);
	return err;
}
