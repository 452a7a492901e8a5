#include "admin/gather.h"

#include <stdio.h>
#include <unistd.h>

#include "admin/search.h"
#include "base/text.h"

struct harvest {
	struct gathering *gathering;
	struct device_paths taken;

	/* The volume, as the stick has it, or else the first disk. */
	const char *volume; /* what the user called it; NULL while it is unknown */
	struct wanted wanted;
	bool is_pool, may_search;

	const char *query;	    /* a UUID= or LABEL= that stands for its disks */
	struct device_paths silent; /* named disks that have yet to answer */
	size_t named_count;	    /* the first of those taken */
	disk_mask members_found;
	bool has_stranger; /* a named device will make the opening fail */
};

static void append(struct device_paths *paths, const char *path)
{
	paths->disks[paths->disk_count++] = path;
}

/* Returns whether the device is of the volume. The first one decides which that is. */
static bool join_volume(struct harvest *harvest, const char *name,
			const struct superblock *superblock)
{
	if (!harvest->volume) {
		harvest->volume = name;
		harvest->may_search = search_starts_from(name);
		memcpy(harvest->wanted.uuid, superblock->uuid, UUID_BYTES);
	}
	if (!search_means_volume(&harvest->wanted, superblock->uuid, superblock->label))
		return false;
	harvest->is_pool |= superblock_is_of_pool(superblock);
	return true;
}

static void count_member(struct harvest *harvest, const struct superblock *label)
{
	const struct roster *roster = harvest->gathering->roster;

	if (roster && roster_lists(roster, label))
		harvest->members_found |= disk_bit(label->disk_number);
}

static disk_mask missing_members(const struct harvest *harvest)
{
	const struct roster *roster = harvest->gathering->roster;

	return roster ? roster->members & ~harvest->members_found : 0;
}

static bool knows_members(const struct harvest *harvest)
{
	return harvest->gathering->roster && harvest->gathering->roster->is_known;
}

/* The disks that the user has named */

static int take_named(struct harvest *harvest, const char *path, struct error *error)
{
	struct gathering *gathering = harvest->gathering;
	const struct sighting *sighting;

	if (access(path, F_OK) && errno == ENOENT) {
		append(&gathering->left_out, path);
		return 0;
	}

	int err = survey_examine(gathering->survey, path, &sighting, error);

	if (err)
		return err;

	const struct superblock *label = &sighting->answer.superblock;

	if (!sighting->has_answered) {
		append(&harvest->silent, path);
	} else if (sighting->answer.err == -EIO) {
		append(&gathering->left_out, path);
	} else {
		append(&harvest->taken, path);
		if (!sighting->answer.err && label->role == ROLE_DISK &&
		    join_volume(harvest, path, label))
			count_member(harvest, label);
		else /* One without a label may be a disk that has died, which a pool does without.
		      */
			harvest->has_stranger |= sighting->answer.err != -ENODATA;
	}
	return 0;
}

static int take_found(struct harvest *harvest, const struct sighting *sighting, struct error *error)
{
	struct device_paths *taken = &harvest->taken;
	int err = device_paths_add_disk(taken, sighting->path, error);

	if (err)
		return err;

	char *kept = harvest->gathering->discovery->disks[taken->disk_count - 1];

	snprintf(kept, PATH_MAX, "%s", sighting->path);
	taken->disks[taken->disk_count - 1] = kept;
	return 0;
}

/* It only says which volume is meant. The search that follows takes its disks. */
static int follow_query(struct harvest *harvest, const char *query, struct error *error)
{
	struct wanted wanted = { .role = ROLE_DISK };
	const struct sighting *found;
	int err = search_parse_name(query, &wanted, error) ?:
			  search_one(harvest->gathering->survey, &wanted, query, &found, error);

	harvest->gathering->may_get_more |= err == -ENODEV;
	if (err)
		return err;
	if (!join_volume(harvest, query, &found->answer.superblock)) {
		harvest->has_stranger = true;
		return take_found(harvest, found, error);
	}
	harvest->query = query;
	return 0;
}

/* The disks that are searched for */

static bool is_same_disk(const struct sighting *a, const struct sighting *b)
{
	return a->answer.superblock.disk_number == b->answer.superblock.disk_number &&
	       a->answer.superblock.disk_id == b->answer.superblock.disk_id;
}

/* Takes a disk, unless it or a copy of it is named. */
static int take_if_unique(struct harvest *harvest, const struct sighting *disk, struct error *error)
{
	const struct survey *survey = harvest->gathering->survey;
	struct rivals rivals = { 0 };
	char what[32];

	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *other = &survey->sightings[i];

		if (!search_accepts(survey, &harvest->wanted, other) || !is_same_disk(disk, other))
			continue;
		if (other->is_examined)
			return 0;
		rivals_add(&rivals, other);
	}
	if (rivals.count == 1)
		return take_found(harvest, disk, error);
	snprintf(what, sizeof what, "disk %u", disk->answer.superblock.disk_number);
	return rivals_refuse(&rivals, ROLE_DISK, harvest->is_pool ? what : role_name(ROLE_DISK),
			     harvest->query ?: harvest->volume, error);
}

static bool may_be_member(const struct harvest *harvest, const struct sighting *disk)
{
	const struct roster *roster = harvest->gathering->roster;
	const struct superblock *label = &disk->answer.superblock;

	return !knows_members(harvest) || roster_lists(roster, label) ||
	       (!disk->answer.is_in_use && roster_is_behind(roster, disk->path, label));
}

static int take_unnamed(struct harvest *harvest, struct error *error)
{
	struct survey *survey = harvest->gathering->survey;
	bool skips_in_use =
		harvest->gathering->discovery->skips_disks_in_use && harvest->named_count;
	int err = survey->has_searched ? 0 : survey_start(survey, error);

	for (size_t i = 0; !err && i < survey->count; i++) {
		const struct sighting *disk = &survey->sightings[i];

		if (disk->is_examined || !search_accepts(survey, &harvest->wanted, disk) ||
		    !may_be_member(harvest, disk) || (disk->answer.is_in_use && skips_in_use))
			continue;
		count_member(harvest, &disk->answer.superblock);
		err = take_if_unique(harvest, disk, error);
	}
	return err;
}

/* A search wakes other disks, so there is none while the named ones may turn out to be all. */
static bool needs_search(const struct harvest *harvest)
{
	if (harvest->query)
		return true;
	if (!harvest->may_search)
		return false;
	if (!knows_members(harvest))
		return harvest->is_pool;
	return harvest->gathering->survey->has_searched ||
	       disks_in(missing_members(harvest)) > harvest->silent.disk_count;
}

/* Whether what has been found will do */

static void judge_wait(const struct harvest *harvest, bool has_searched)
{
	struct gathering *gathering = harvest->gathering;
	bool awaits_named = gathering->left_out.disk_count || harvest->silent.disk_count;

	if (knows_members(harvest)) {
		gathering->may_get_more =
			missing_members(harvest) && (has_searched || awaits_named);
		gathering->first_missing =
			harvest->is_pool ? disk_after(missing_members(harvest), 0) : 0;
	} else {
		gathering->may_get_more =
			awaits_named || (has_searched && !harvest->taken.disk_count);
		gathering->is_open_ended = has_searched && harvest->is_pool;
	}
}

static int conclude(struct harvest *harvest, bool has_searched, struct error *error)
{
	struct gathering *gathering = harvest->gathering;
	bool needs_none = knows_members(harvest) && !gathering->roster->members;
	bool does_without =
		needs_none || (gathering->roster && gathering->discovery->disk_is_optional);

	if (harvest->taken.disk_count || (harvest->is_pool && does_without))
		return 0;
	/* Nothing is left out then, so that the opening says what is wrong with it. */
	for (size_t i = 0; i < gathering->left_out.disk_count; i++)
		append(&harvest->taken, gathering->left_out.disks[i]);
	gathering->left_out.disk_count = 0;
	if (does_without || harvest->taken.disk_count || !has_searched)
		return 0;
	return search_refuse_missing(gathering->survey, &harvest->wanted, harvest->volume, error);
}

static int harvest_disks(struct harvest *harvest, const struct device_paths *given,
			 struct error *error)
{
	int err = 0;

	for (size_t i = 0; !err && i < given->disk_count; i++)
		if (!discover_is_query(given->disks[i]))
			err = take_named(harvest, given->disks[i], error);
	harvest->named_count = harvest->taken.disk_count;
	for (size_t i = 0; !err && i < given->disk_count; i++)
		if (discover_is_query(given->disks[i]))
			err = follow_query(harvest, given->disks[i], error);
	if (err || harvest->has_stranger)
		return err;

	bool searches = needs_search(harvest);

	if (searches && (err = take_unnamed(harvest, error)))
		return err;
	judge_wait(harvest, searches);
	return conclude(harvest, searches, error);
}

/* The only disk of a volume is taken at the user's word, and cannot be done without. */
static bool names_sole_disk(const struct roster *roster, const struct device_paths *paths)
{
	return roster && !superblock_is_of_pool(&roster->stick) && paths->disk_count == 1 &&
	       !discover_is_query(paths->disks[0]);
}

int gather_disks(struct gathering *gathering, struct device_paths *paths, struct error *error)
{
	struct harvest harvest = { .gathering = gathering,
				   .taken = { .stick = paths->stick, .journal = paths->journal },
				   .wanted.role = ROLE_DISK };

	if (names_sole_disk(gathering->roster, paths)) {
		gathering->may_get_more = access(paths->disks[0], F_OK) && errno == ENOENT;
		return 0;
	}
	if (gathering->roster)
		join_volume(&harvest, paths->stick, &gathering->roster->stick);

	int err = harvest_disks(&harvest, paths, error);

	if (!err && !harvest.taken.disk_count && harvest.silent.disk_count && !paths->stick)
		return FAIL(error, -ENODEV, "%s does not answer; check its cable and its power",
			    harvest.silent.disks[0]);
	*paths = harvest.taken;
	return err;
}

void gather_warn_of_left_out(const struct gathering *gathering)
{
	char name[1024];

	for (size_t i = 0; i < gathering->left_out.disk_count; i++) {
		const char *path = gathering->left_out.disks[i];

		log_line(LOG_WARNING, "%s %s, and is left out",
			 escape_name(name, sizeof name, path),
			 access(path, F_OK) ? "does not exist" : "cannot be read");
	}
}
