/*
 * A random workload has a power cut before every write and flush. Each time, a copy of the devices
 * must mount, match the model and pass the checker; so must a new stick restored from the disk
 * alone. METAFS_CUTS sets the least number of power cuts.
 */
#include "support/inside.h"
#include "support/verify.h"
#include "support/workload.h"

/* A flush's kind is that of the write before it. */
enum flush_kind {
	FLUSH_NONE,
	FLUSH_COMMIT,
	FLUSH_ANCHOR,
	FLUSH_DIRECTORY_BLOCK,
	FLUSH_CONTENTS,
	FLUSH_SHADOW,
	FLUSH_ROOT,
	FLUSH_KINDS,
};

struct trial {
	struct rig rig;
	struct workload workload;
	struct chance chance;
	uint64_t cuts, cuts_in_recovery;
	uint64_t writes[FLUSH_KINDS];
	enum flush_kind left_out, pending[2];
	char violation[2048];
};

static bool violated(struct trial *trial, const char *when, const char *what)
{
	if (what && !*trial->violation)
		snprintf(trial->violation, sizeof trial->violation, "cut %" PRIu64 ", %s: %s\n%s",
			 trial->cuts, when, what, log_taken());
	return *trial->violation;
}

static const char *mount_and_compare(struct trial *trial, struct rig *copy,
				     enum expectation expectation)
{
	if (rig_open(copy))
		return copy->error.text;

	const char *verdict = model_compare(&trial->workload.model, copy->fs, expectation);

	/* Healing is for damage; a power cut must never need it. */
	if (!verdict && (copy->fs->store->state.healed || copy->fs->findings.journal_damaged))
		verdict = "the stick had to be healed";
	if (rig_close(copy) && !verdict)
		verdict = "closing failed";
	return verdict ? verdict : rig_problems(copy) ? "the checker finds problems" : NULL;
}

static const char *restore_and_compare(struct trial *trial, struct rig *copy)
{
	static const uint8_t zeros[(1 + ROOT_SLOTS) * IO_ALIGN];
	struct restoration restoration;

	/* The far end's root is written first, and must be as good as the near one's. */
	if (!chance_below(&trial->chance, 2))
		memdev_poke(copy->disk, zeros, sizeof zeros, 0);
	if (rig_restore(copy, 0, 0, &restoration))
		return copy->error.text;
	if (restoration.losses || restoration.fell_back)
		return "the shadow is damaged";
	return mount_and_compare(trial, copy, EXPECT_SHADOW);
}

struct second_cut {
	struct trial *trial;
	struct rig rig;
};

static void cut(struct trial *trial, const struct rig *rig, bool cuts_recovery);

static int cut_during_recovery(void *context, const struct memdev_request *request)
{
	struct second_cut *recovery = context;

	if (request->operation != MEMDEV_READ) {
		recovery->trial->cuts_in_recovery++;
		cut(recovery->trial, &recovery->rig, false);
	}
	return 0;
}

static void cut(struct trial *trial, const struct rig *rig, bool cuts_recovery)
{
	struct second_cut recovery = { .trial = trial };
	struct rig stickless;

	if (*trial->violation)
		return;
	trial->cuts++;
	log_taken();
	rig_copy(&recovery.rig, rig, &trial->chance);
	rig_copy(&stickless, &recovery.rig, NULL);
	if (cuts_recovery)
		rig_set_hook(&recovery.rig, cut_during_recovery, &recovery);
	if (!violated(trial, "after the mount",
		      mount_and_compare(trial, &recovery.rig, EXPECT_AFTER_CUT)))
		violated(trial, "after the restore", restore_and_compare(trial, &stickless));
	rig_destroy(&recovery.rig);
	rig_destroy(&stickless);
}

static enum flush_kind kind_of(const struct trial *trial, const struct memdev_request *request)
{
	uint64_t magic = le64_get(*(const le64 *)request->first_page);
	struct range range = { request->offset, request->offset + request->length };

	if (request->memdev != trial->rig.disk)
		return magic == JOURNAL_MAGIC ? FLUSH_COMMIT :
		       magic == ANCHOR_MAGIC  ? FLUSH_ANCHOR :
						FLUSH_DIRECTORY_BLOCK;
	if (magic == ROOT_MAGIC)
		return FLUSH_ROOT;
	return !trial->rig.fs || rangeset_overlaps(shadow_area(trial->rig.fs->space), range) ?
		       FLUSH_SHADOW :
		       FLUSH_CONTENTS;
}

static int cut_before_request(void *context, const struct memdev_request *request)
{
	struct trial *trial = context;
	enum flush_kind *pending = &trial->pending[request->memdev == trial->rig.disk];

	if (request->operation == MEMDEV_READ)
		return 0;
	trial->workload.model.now = trial->rig.runtime.clock;
	cut(trial, &trial->rig, !trial->left_out && !chance_below(&trial->chance, 64));
	if (request->operation == MEMDEV_WRITE) {
		*pending = kind_of(trial, request);
		trial->writes[*pending]++;
		return 0;
	}
	return trial->left_out && *pending == trial->left_out ? MEMDEV_PRETEND : 0;
}

static void run_round(struct trial *trial, uint64_t seed, int steps)
{
	struct rig_shape shape = { .disk_bytes = 16 * MiB,
				   .journal_bytes = seed % 3 ? 0 : 4 * MiB };
	struct workload *workload = &trial->workload;

	rig_start(&trial->rig, shape, seed);
	workload_init(workload, &trial->rig, seed);
	workload->most_entries = 100;
	workload->most_file_bytes = 272 * KiB;
	workload->sync_percent = seed % 2 ? 30 : 8;
	rig_set_hook(&trial->rig, cut_before_request, trial);
	for (int step = 1; step <= steps && !*trial->violation; step++) {
		workload_step(workload);
		if (step % 400)
			continue;
		assert_ok(rig_close(&trial->rig));
		workload_remounted(workload);
		cut(trial, &trial->rig, false);
		rig_remount(&trial->rig);
	}
	rig_destroy(&trial->rig);
	model_destroy(&workload->model);
}

/*
 * Holds M1 and T3: a commit has whole transactions, in order. M2 and M3: a block is flushed before
 * it is named, and kept until its retirement is durable. J3: a power cut never looks like damage.
 * V1 and S1: records point only to flushed contents. V2: a file keeps a prefix of its writes. H1,
 * H2 and A2: a root is written last, and nothing that it leads to is overwritten.
 */
TEST(every_power_cut_leaves_a_prefix_and_a_shadow)
{
	uint64_t seed = test_seed(), least = number_from_environment("METAFS_CUTS", 2000);
	struct trial trial = { .chance = chance_from(seed) };

	for (seed *= 1000000; trial.cuts < least && !*trial.violation; seed++)
		run_round(&trial, seed, 800);
	if (*trial.violation)
		fail_msg("%s", trial.violation);
	print_message("%" PRIu64 " cuts, %" PRIu64 " of them in recoveries; %" PRIu64
		      " commit writes, %" PRIu64 " directory blocks, %" PRIu64 " anchors, %" PRIu64
		      " roots\n",
		      trial.cuts, trial.cuts_in_recovery, trial.writes[FLUSH_COMMIT],
		      trial.writes[FLUSH_DIRECTORY_BLOCK], trial.writes[FLUSH_ANCHOR],
		      trial.writes[FLUSH_ROOT]);
	assert_true(trial.cuts_in_recovery > 0);
	for (enum flush_kind kind = FLUSH_COMMIT; kind < FLUSH_KINDS; kind++)
		assert_true(trial.writes[kind] > 0);
}

/* Shows that the test above can fail: the devices skip one kind of flush at a time. */
TEST(leaving_out_any_kind_of_flush_is_caught)
{
	uint64_t seed = test_seed();

	for (enum flush_kind kind = FLUSH_COMMIT; kind < FLUSH_KINDS; kind++) {
		struct trial trial = { .chance = chance_from(seed), .left_out = kind };

		for (uint64_t round = 0; round < 50 && !*trial.violation; round++)
			run_round(&trial, seed + round, 800);
		print_message("without flush %d: %.*s\n", kind, (int)strcspn(trial.violation, "\n"),
			      trial.violation);
		assert_true(*trial.violation);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_power_cut_leaves_a_prefix_and_a_shadow),
		cmocka_unit_test(leaving_out_any_kind_of_flush_is_caught),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
