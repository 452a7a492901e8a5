#include "outcome.h"

static void remember(void *context, const struct problem *problem)
{
	struct outcome *outcome = context;
	size_t length = strlen(outcome->lines);

	snprintf(outcome->lines + length, sizeof outcome->lines - length, "%d %s\n", problem->stage,
		 problem->text);
	/* Losses are told in the middle of a read, which must not wait. */
	if (outcome->commits_each_remedy && problem->stage == STAGE_REPAIRED &&
	    problem->kind != PROBLEM_RECORDS_LOST)
		runtime_sleep(&outcome->rig->runtime, DEFAULT_COMMIT_INTERVAL);
}

int try_check(struct rig *rig, struct check_options options, struct outcome *outcome)
{
	struct devices devices = rig_devices(rig);

	outcome->rig = rig;
	options.volume = rig->options;
	options.on_problem = remember;
	options.context = outcome;
	return check_volume(&devices, &options, &outcome->report, &rig->error);
}

struct outcome check(struct rig *rig, struct check_options options)
{
	struct outcome outcome = { 0 };

	if (try_check(rig, options, &outcome))
		fail_msg("%s\n%s", rig->error.text, outcome.lines);
	return outcome;
}

uint64_t writes_to(const struct rig *rig)
{
	uint64_t writes = rig->stick->counts[MEMDEV_WRITE];

	for (size_t i = 0; i < rig->disk_count; i++)
		writes += rig->disks[i]->counts[MEMDEV_WRITE];
	return writes;
}

struct outcome look(struct rig *rig, bool scrub)
{
	uint64_t writes = writes_to(rig);
	struct outcome outcome = check(rig, (struct check_options){ .scrub = scrub });

	assert_int_equal(writes_to(rig), writes);
	return outcome;
}

void assert_clean(struct rig *rig, bool scrub)
{
	struct outcome outcome = look(rig, scrub);

	if (outcome.report.problems)
		fail_msg("not clean:\n%s", outcome.lines);
}

struct outcome repair(struct rig *rig)
{
	struct outcome outcome = check(rig, (struct check_options){ .repair = true });

	if (outcome.report.left || outcome.report.unclean || outcome.report.shadow_lags)
		fail_msg("not repaired:\n%s", outcome.lines);
	assert_int_equal(outcome.report.repaired, outcome.report.problems);
	return outcome;
}
