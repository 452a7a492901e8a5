/* A check from start to end: look for problems; if asked to, repair them; then look again. */
#include "check/internal.h"

/* Far more than any damage takes: each round repairs all that one pass finds. */
#define ROUNDS_MAX 64

static int (*const passes[])(struct check *) = {
	check_snapshot_list, check_name_versions, check_census,	      check_root,
	check_names,	     check_back_records,  check_owners,	      check_tree,
	check_rows,	     check_contents,	  check_map_versions, check_held,
	check_leaving,	     check_waiting,	  check_shadow_areas, check_free_space,
};

static void on_loss(void *context, struct key_range keys)
{
	found(context, PROBLEM_RECORDS_LOST, 0,
	      "keys %u:%" PRIu64 ":%" PRIx64 " to %u:%" PRIu64 ":%" PRIx64, key_space(keys.first),
	      key_id(keys.first), keys.first.minor, key_space(keys.last), key_id(keys.last),
	      keys.last.minor);
}

static void on_reload(void *context, uint64_t done, uint64_t total)
{
	show_progress(context, "Reloading the stick", done, total);
}

/*
 * The later stages go without those that the first has refused, so the log gives the reason once.
 * They need all the others, since the decision to repair has relied on them (C4).
 */
static int set_refused_disks_aside(struct check *check, struct error *error)
{
	const struct devices given = check->devices;
	struct check_report *report = check->report;

	for (size_t i = 0; i < given.disk_count; i++) {
		if (volume_disk_number(check->fs, given.disks[i]))
			continue;
		if (check->stage != STAGE_FOUND)
			return FAIL(
				error, -EIO,
				"%s has failed, so the repair could not be finished; check its connection, or disconnect it to repair without it",
				given.disks[i]->name);
		report->refused[report->refused_count++] = given.disks[i];
		devices_drop_disk(&check->devices, given.disks[i]);
		check->outages = devices_outages(&check->devices);
	}
	return 0;
}

/* Returns with the lock held. */
static int begin_stage(struct check *check, enum problem_stage stage, struct error *error)
{
	const struct fs_options *asked = &check->options->volume;
	struct fs_options options = {
		.runtime = asked->runtime,
		.cache_bytes = asked->cache_bytes,
		.buffer_bytes = asked->buffer_bytes ? asked->buffer_bytes : BUFFERS_MIN_BYTES,
		.read_only = stage != STAGE_REPAIRED,
		.for_repair = stage == STAGE_REPAIRED,
		.accept_loss = true,
		.on_loss = on_loss,
		.progress = on_reload,
		.context = check,
	};

	check->stage = stage;
	check->problems = 0;
	check->stray_shadows = 0;
	memset(check->dropped_members, 0, sizeof check->dropped_members);

	int err = fs_open(&check->devices, &options, &check->fs, error);

	if (err)
		return err;
	fs_lock(check->fs);
	check->volume = volume_parts(check->fs);
	if (is_repairing(check))
		parity_pause(check->volume.parity);
	err = set_refused_disks_aside(check, error);
	if (err)
		volume_free(check->fs);
	else
		check_findings(check);
	return err;
}

/* After a failure nothing more is written: by C3, closing might not be safe. */
static int end_stage(struct check *check, int err, struct error *error)
{
	const struct devices *devices = &check->devices;
	const char *name = devices_first(devices)->name;

	census_drop(check);
	rangeset_clear(&check->covered);
	rangeset_clear(&check->places);
	rangeset_clear(&check->used);
	show_progress(check, "Done", 0, 0);
	if (devices_check_present(devices, check->outages, error)) {
		volume_free(check->fs);
		return -ENODEV;
	}
	if (!err && is_repairing(check)) {
		parity_unpause(check->volume.parity);
		fs_unlock(check->fs, ROOT_INO, 0);
		err = fs_close(check->fs);
	} else {
		volume_free(check->fs);
	}
	check->fs = NULL;
	if (err && is_repairing(check))
		return FAIL(
			error, err,
			"%s: the repair could not be finished: %s; run it again, or save the files with metafsctl extract",
			name, strerror(-err));
	return err ? FAIL(error, err, "%s: the check could not be finished: %s", name,
			  strerror(-err)) :
		     0;
}

static int refuse_without_disks(struct check *check, struct error *error)
{
	const char *name = check->devices.stick->name;

	volume_free(check->fs);
	return FAIL(error, -EINVAL, "the volume on %s has %s, which %s needs; add --data", name,
		    disks_in(check->report->disks) > 1 ? "data disks" : "a data disk",
		    check->options->repair ? "--repair" : "--scrub");
}

static int look(struct check *check, enum problem_stage stage, bool scrub, struct error *error)
{
	struct check_report *report = check->report;
	int err = begin_stage(check, stage, error);

	if (err)
		return err;

	disk_mask attached = pool_attached(check->volume.pool);

	report->unclean = volume_findings(check->fs)->unclean;
	report->disks = pool_members(check->volume.pool);
	report->missing_disks = report->disks & ~attached;
	report->parity_disks = geometry_of(check)->parity;
	if (report->disks && !attached && (check->options->scrub || check->options->repair))
		return refuse_without_disks(check, error);
	err = check_blocks(check);
	for (size_t i = 0; !err && i < COUNT_OF(passes); i++)
		err = passes[i](check);
	/*
	 * Free the census to leave memory for the scrub, which needs it only to tell apart nodes
	 * that have the same number.
	 */
	if (!report->found[PROBLEM_DUPLICATE_INODE])
		census_drop(check);
	if (!err && scrub && attached)
		err = scrub_volume(check, SCRUB_ALL);
	if (!err)
		err = check_shadows(check);
	report->left = check->problems;
	return end_stage(check, err, error);
}

/* The shadows come first: until they are up to date, they may point to free space. */
static int separate_shared_units(struct check *check)
{
	int err = repair_media(check);

	check->may_copy = true;
	if (!err)
		err = check_contents(check);
	check->may_copy = false;
	return err;
}

/* Runs the passes, and starts over after each that repairs something (C1). */
static int repair_records(struct check *check)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		uint64_t before = check->problems;
		int err = 0;

		for (size_t i = 0; !err && check->problems == before && i < COUNT_OF(passes); i++)
			err = passes[i](check);
		if (!err && check->problems == before && check->shared_units)
			err = separate_shared_units(check);
		if (err || check->problems == before)
			return err;
	}
	return -EUCLEAN;
}

static int repair(struct check *check, struct error *error)
{
	int err = begin_stage(check, STAGE_REPAIRED, error);

	if (err)
		return err;
	err = check_blocks(check);
	if (!err)
		err = repair_records(check);
	if (!err)
		err = repair_media(check);
	if (!err)
		report_repaired_media(check);
	return end_stage(check, err, error);
}

/*
 * A missing disk's shadow may have what these remedies give up, or be newer than the others (C4).
 */
static bool repair_needs_disks(const struct check *check)
{
	const struct check_report *report = check->report;

	return report->missing_disks && !check->options->may_lose_metadata &&
	       (report->found[PROBLEM_RECORDS_LOST] || report->found[PROBLEM_COMMITS_LOST] ||
		report->found[PROBLEM_STICK_BEHIND]);
}

static bool may_repair(const struct check *check)
{
	for (enum problem_kind kind = 0; check->options->only_healing && kind < PROBLEM_KINDS;
	     kind++)
		if (check->report->found[kind] && !problem_types[kind].heals)
			return false;
	return !check->report->repair_needs_disks;
}

static uint64_t healable_problems(const struct check_report *report)
{
	return report->found[PROBLEM_HEALABLE] + report->found[PROBLEM_PARITY];
}

/* Nothing counts as healed until it has been read back. */
static int verify_healing(struct check *check, struct error *error)
{
	struct check_report *report = check->report;
	int err = begin_stage(check, STAGE_LEFT, error);

	if (err)
		return err;
	err = scrub_volume(check, SCRUB_AGAIN);
	if (!err) {
		report->repaired += minus_or_zero(healable_problems(report), check->problems);
		report->left = report->found[PROBLEM_CONTENTS] + check->problems;
	}
	return end_stage(check, err, error);
}

static int act_on_scrub(struct check *check, struct error *error)
{
	bool heals = healable_problems(check->report);
	int err = begin_stage(check, STAGE_REPAIRED, error);

	if (err)
		return err;
	err = heals ? scrub_volume(check, SCRUB_HEALING) : 0;
	if (!err)
		record_scrub(check);
	err = end_stage(check, err, error);
	return !err && heals ? verify_healing(check, error) : err;
}

static int run(struct check *check, struct error *error)
{
	const struct check_options *options = check->options;
	struct check_report *report = check->report;
	int err = look(check, STAGE_FOUND, options->scrub && !options->repair, error);

	report->repair_needs_disks = repair_needs_disks(check);

	uint64_t before = report->problems;
	bool has_work = (before || report->unclean || report->shadow_lags) && may_repair(check);

	if (err || !options->repair || (!has_work && !options->scrub))
		return err;
	if (has_work)
		err = repair(check, error);
	if (!err)
		err = look(check, STAGE_LEFT, options->scrub, error);
	if (err)
		return err;

	uint64_t of_metadata =
		report->left - report->found[PROBLEM_CONTENTS] - healable_problems(report);

	report->repaired = minus_or_zero(before, of_metadata);
	/* What the scrub has found is healed and recorded only if the metadata is sound (C3). */
	return !of_metadata && (check->scrub_is_news || healable_problems(report)) ?
		       act_on_scrub(check, error) :
		       0;
}

int check_volume(const struct devices *devices, const struct check_options *options,
		 struct check_report *report, struct error *error)
{
	*report = (struct check_report){ 0 };
	if (options->repair && !devices->stick)
		return FAIL(
			error, -EINVAL,
			"%s is only the data disk, and --repair needs the stick; add --meta, or make a new one with create_metafs --restore",
			devices_first(devices)->name);

	struct check *check = calloc(1, sizeof *check);

	if (!check)
		return FAIL(error, -ENOMEM, "out of memory");
	check->options = options;
	check->report = report;
	check->devices = *devices;
	check->outages = devices_outages(devices);

	int err = run(check, error);

	rangeset_clear(&check->damaged_rows);
	free(check);
	return err;
}
