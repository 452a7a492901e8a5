#include "admin/discover.h"

#include <stdio.h>
#include <unistd.h>

#include "admin/gather.h"
#include "admin/search.h"
#include "base/text.h"

#define RETRY_TIME (250 * MILLISECOND)

/* A wait that is longer than this is announced. */
#define QUIET_TIME (1 * SECOND)

/*
 * How long the other devices get to answer once all that is wanted has been found. One of them
 * could be a copy; if it was asleep, it has been spinning up for as long as the original.
 */
#define STRAGGLER_TIME (5 * SECOND)

/* What lasts from one attempt to the next. */
struct quest {
	struct discovery *discovery;
	struct device_paths given;
	struct survey survey;
	struct roster roster;
	char roster_stick[PATH_MAX]; /* where it was read */
};

/* The first device that may yet appear, whether its absence is an error or not. */
struct absence {
	enum role role; /* 0: there is none */
	unsigned disk;	/* its number, if that is known and the volume is a pool */
};

bool discover_is_query(const char *name)
{
	struct wanted wanted;
	struct error unused;

	return search_parse_name(name, &wanted, &unused) != -ENOENT;
}

bool discover_query_matches(const char *name, const uint8_t uuid[UUID_BYTES], const char *label)
{
	struct wanted wanted = { 0 };
	struct error unused;

	return !search_parse_name(name, &wanted, &unused) &&
	       search_means_volume(&wanted, uuid, label);
}

static int find_flash(struct quest *quest, const struct wanted *wanted, const char *volume,
		      const char **path, struct absence *absence, struct error *error)
{
	char *kept =
		wanted->role == ROLE_STICK ? quest->discovery->stick : quest->discovery->journal;
	const struct sighting *found;
	int err = search_one(&quest->survey, wanted, volume, &found, error);

	if (err == -ENODEV)
		absence->role = absence->role ?: wanted->role;
	if (err)
		return err;
	snprintf(kept, PATH_MAX, "%s", found->path);
	*path = kept;
	return 0;
}

/* For a stick or a journal that the user has named, in either way. */
static int resolve_flash(struct quest *quest, enum role role, const char **path,
			 struct absence *absence, struct error *error)
{
	struct wanted wanted = { .role = role };
	int err = search_parse_name(*path, &wanted, error);

	if (err != -ENOENT)
		return err ?: find_flash(quest, &wanted, *path, path, absence, error);
	if (access(*path, F_OK) && errno == ENOENT)
		absence->role = absence->role ?: role;
	return 0;
}

static int find_journal(struct quest *quest, struct device_paths *paths,
			const struct superblock *stick, struct absence *absence,
			struct error *error)
{
	struct wanted wanted = { .role = ROLE_JOURNAL };

	if (paths->journal)
		return resolve_flash(quest, ROLE_JOURNAL, &paths->journal, absence, error);
	if (!stick || !(stick->parts & PART_JOURNAL) || !search_starts_from(paths->stick))
		return 0;
	memcpy(wanted.uuid, stick->uuid, UUID_BYTES);
	return find_flash(quest, &wanted, paths->stick, &paths->journal, absence, error);
}

static int attempt(struct quest *quest, struct device_paths *paths, struct gathering *disks,
		   struct absence *absence, struct error *error)
{
	struct superblock stick;

	*paths = quest->given;
	*absence = (struct absence){ 0 };
	*disks = (struct gathering){ .survey = &quest->survey, .discovery = quest->discovery };

	int err =
		paths->stick ? resolve_flash(quest, ROLE_STICK, &paths->stick, absence, error) : 0;
	bool knows_stick = !err && paths->stick && !survey_peek(paths->stick, &stick) &&
			   stick.role == ROLE_STICK;

	if (!err)
		err = find_journal(quest, paths, knows_stick ? &stick : NULL, absence, error);
	if (err || absence->role)
		return err;
	if (knows_stick && strcmp(quest->roster_stick, paths->stick) != 0) {
		roster_read(paths, &stick, &quest->roster);
		snprintf(quest->roster_stick, sizeof quest->roster_stick, "%s", paths->stick);
	}
	disks->roster = knows_stick ? &quest->roster : NULL;
	err = gather_disks(disks, paths, error);
	if (disks->may_get_more)
		*absence = (struct absence){ ROLE_DISK, disks->first_missing };
	return err;
}

static void announce_wait(const struct device_paths *given, struct absence absence, nanos patience)
{
	const char *own = absence.role == ROLE_STICK		  ? given->stick :
			  absence.role == ROLE_JOURNAL		  ? given->journal :
			  given->disk_count == 1 && !absence.disk ? given->disks[0] :
								    NULL;
	char name[1024], what[32], limit[48] = "";

	if (patience != NEVER)
		snprintf(limit, sizeof limit, " up to %" PRId64 " s", patience / SECOND);
	if (absence.disk)
		snprintf(what, sizeof what, "disk %u", absence.disk);
	log_line(LOG_NOTICE, "waiting%s for %s%s %s", limit,
		 absence.disk ? what : role_name(absence.role), own ? "," : " of",
		 escape_name(name, sizeof name,
			     own		  ?:
				     given->stick ?:
						    given->disks[0]));
}

int discover_devices(struct device_paths *paths, struct discovery *discovery, struct error *error)
{
	struct quest quest = { .discovery = discovery, .given = *paths };
	struct survey *survey = &quest.survey;
	const nanos start = monotonic_now();
	nanos found_at = NEVER, retry_at = start + RETRY_TIME;
	struct gathering disks;
	bool is_announced = false;
	int err;

	for (;; survey_await(survey, retry_at)) {
		struct absence absence;

		err = attempt(&quest, paths, &disks, &absence, error);

		nanos now = monotonic_now();
		bool is_hopeless = err && err != -ENODEV && err != -ENOTUNIQ;
		bool waits_for_more = absence.role && now - start < discovery->patience;
		bool needs_all_answers = absence.role || disks.is_open_ended;

		found_at = needs_all_answers ? NEVER : MIN(found_at, now);

		nanos answers_due =
			needs_all_answers ? start + SURVEY_ANSWER_TIME : found_at + STRAGGLER_TIME;

		if (is_hopeless ||
		    (!waits_for_more && (!survey->outstanding || now >= answers_due)))
			break;
		if (now < retry_at)
			continue;
		retry_at = now + RETRY_TIME;
		if (waits_for_more && !is_announced && now - start >= QUIET_TIME) {
			announce_wait(&quest.given, absence, discovery->patience);
			is_announced = true;
		}
		if (waits_for_more && (err = survey_repeat(survey, error)))
			break;
	}
	if (!err || err == -ENODEV || err == -ENOTUNIQ)
		survey_warn_of_silence(survey);
	if (!err)
		gather_warn_of_left_out(&disks);
	survey_free(survey);
	return err;
}
