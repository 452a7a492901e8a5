/*
 * A random workload has a power cut before every write and flush. Each time, a copy of the devices
 * must mount, match the model and pass the checker; so must a new stick restored from any of the
 * disks. METAFS_CUTS sets the least number of power cuts, half of which hit pools, and
 * METAFS_PARITY_CUTS that of those that hit pools with parity. Those cost many mounts each, so
 * they come before one request in METAFS_STRIDE, which leaves time for more kinds of round.
 * Some rounds have snapshots, all of which are compared after each cut; METAFS_SNAPSHOT_ODDS=1
 * gives them to all. METAFS_ROUND starts at the round that a failure has named.
 */
#include "outages.h"
#include "rules.h"
#include "support/inside.h"
#include "trial.h"

/*
 * One round in so many has snapshots. It shares no factor with the turns that kinds of round take.
 */
#define SNAPSHOT_ODDS 11
/* So do the first of each seed. */
#define FIRST_ROUNDS 1
#define ROUNDS_PER_SEED 1000000

static void begin_round(struct trial *trial, uint64_t seed, struct rig_shape shape)
{
	uint64_t odds = number_from_environment("METAFS_SNAPSHOT_ODDS", SNAPSHOT_ODDS);
	struct workload *workload = &trial->workload;

	shape.journal_bytes = seed % 3 ? 0 : 4 * MiB;
	/* It would make up for what parity, or a flush that is left out, should be blamed for. */
	shape.has_flash_cache = seed % 2 && !shape.parity_count && !trial->left_out;
	log_taken();
	rig_start(&trial->rig, shape, seed);
	workload_init(workload, &trial->rig, seed);
	workload->most_entries = 100;
	workload->most_file_bytes = 272 * KiB;
	workload->sync_percent = seed % 2 ? 30 : 8;
	workload->most_snapshots = 2;
	workload->most_held_bytes = 2 * MiB;
	trial->snapshot_percent = trial->has_snapshots && (seed % odds == 0 ||
							   seed % ROUNDS_PER_SEED < FIRST_ROUNDS) ?
					  12 :
					  0;
	workload->snapshot_percent = seed % 2 ? trial->snapshot_percent : 0;
	trial->unflushed_superblock = NULL;
	trial->seed = seed;
	trial->salt = trial->rig.fs->superblocks.stick.salt;
	trial->chance = chance_from(~seed);
	trial->stickless.stick_was_away = false;
	trial->stickless.losses = (unsigned)shape.parity_count;
	trial->work.workload = workload;
	trial->work.change = (struct disk_change){ 0 };
	trial->work.is_begun = false;
	trial->work.moving = 0;
	trial->stickless.model = &workload->model;
}

/* In every other round that has snapshots, this is the first, which sets a flag on all devices. */
static void begin_snapshots(struct trial *trial)
{
	trial->workload.snapshot_percent = trial->snapshot_percent;
	if (trial->snapshot_percent)
		snapshot_work_take(&trial->workload);
}

static void remount(struct trial *trial)
{
	assert_ok(rig_close(&trial->rig));
	workload_remounted(&trial->workload);
	disk_work_unmounted(&trial->work);
	trial_cut(trial);
	rig_remount(&trial->rig);
}

static void end_round(struct trial *trial)
{
	snapshot_counts_add(&trial->snapshots, &trial->workload.snapshots);
	rig_destroy(&trial->rig);
	model_destroy(&trial->workload.model);
}

static void run_round(struct trial *trial, uint64_t seed, int steps)
{
	begin_round(trial, seed, (struct rig_shape){ .disk_bytes = 16 * MiB });
	rig_set_hook(&trial->rig, trial_cut_before, trial);
	begin_snapshots(trial);
	for (int step = 1; step <= steps && !*trial->violation; step++) {
		workload_step(&trial->workload);
		if (step % 400 == 0)
			remount(trial);
	}
	end_round(trial);
}

static void work_on_pool(struct trial *trial, uint64_t steps)
{
	for (; steps && !*trial->violation; steps--)
		if (chance_below(&trial->workload.chance, 4))
			workload_step(&trial->workload);
		else
			disk_work_step(&trial->work);
}

/*
 * Each cut costs many restores, so the rounds are short, and get their files before the cuts begin.
 */
static void run_pool_round(struct trial *trial, uint64_t seed)
{
	struct chance *chance = &trial->workload.chance;

	begin_round(trial, seed,
		    (struct rig_shape){ .disk_count = 1 + seed % DISK_WORK_MOST_DISKS,
					.sizes = { 16 * MiB, 8 * MiB, 20 * MiB, 11 * MiB } });
	trial->work.sizes = (struct range){ DISK_MIN_BYTES, 20 * MiB };
	trial->work.needed_bytes = 10 * MiB;
	for (uint64_t left = chance_below(chance, 400); left; left--)
		workload_step(&trial->workload);
	if (chance_below(chance, 2))
		work_on_pool(trial, 100);
	rig_set_hook(&trial->rig, trial_cut_before, trial);
	disk_work_begin(&trial->work, DISK_ADDITION + seed % 3);
	/* A disk that has been labelled by now must get the first snapshot's flag too. */
	begin_snapshots(trial);
	for (uint64_t left = chance_below(chance, 10); left; left--)
		workload_step(&trial->workload);
	if (chance_below(chance, 3))
		remount(trial);
	work_on_pool(trial, 20);
	disk_work_finish(&trial->work);

	enum outage outage = chance_below(chance, OUTAGES);

	trial->stickless.stick_was_away = outage == STICK_PULLED;
	if (outage != DISK_PULLED_UNDER_LOAD)
		suffer_outage(&trial->work, outage, 10);
	end_round(trial);
}

enum parity_round { FULL_POOL, REBUILD, CHANGE_OF_DISKS, OUTAGE, PARITY_ROUNDS };

static void reuse_space(struct trial *trial)
{
	struct ring ring;

	ring_start(&ring, &trial->workload);
	trial->ring = &ring;
	rig_set_hook(&trial->rig, trial_cut_before, trial);
	while (ring.written_bytes < ring.unused_bytes + WINDOW_BYTES && !*trial->violation)
		ring_step(&ring);
	/* Then all space comes round, while the shadows name the files that lay in it. */
	workload_sync_shadow(&trial->workload);
	ring.is_hurried = true;
	for (ring.written_bytes = 0; ring.written_bytes < ring.lap_bytes && !*trial->violation;)
		ring_step(&ring);
	trial->ring = NULL;
	ring_end(&ring);
}

static void work_with_parity(struct trial *trial, enum parity_round kind)
{
	struct workload *workload = &trial->workload;
	enum outage outage = chance_below(&workload->chance, OUTAGES);

	for (uint64_t left = 50 + chance_below(&workload->chance, 200); left; left--) {
		workload_step(workload);
		if (left % 8 == 0)
			disk_work_move(&trial->work);
	}
	workload_sync_shadow(workload);
	rig_set_hook(&trial->rig, trial_cut_before, trial);
	begin_snapshots(trial);
	trial->stickless.stick_was_away = kind == OUTAGE && outage == STICK_PULLED;
	if (kind == REBUILD) {
		suffer_death(&trial->work, 8);
	} else if (kind == OUTAGE) {
		suffer_outage(&trial->work,
			      outage == DISK_PULLED_UNDER_LOAD ? DISKS_MISS_A_MOUNT : outage, 16);
	} else {
		disk_work_begin(&trial->work, DISK_ADDITION + chance_below(&workload->chance, 3));
		work_on_pool(trial, 16);
		disk_work_finish(&trial->work);
		workload_sync_shadow(workload);
	}
}

/* The kinds take turns, with one parity disk and with two, on two, three and one data disks. */
static void run_parity_round(struct trial *trial, uint64_t seed)
{
	enum parity_round kind = seed % PARITY_ROUNDS;
	uint64_t turn = seed / PARITY_ROUNDS;
	struct rig_shape shape = { .disk_count = 1 + (turn + 1) % 3,
				   .sizes = { 20 * MiB, 16 * MiB, 11 * MiB },
				   .parity_count = 1 + (turn + kind) % 2 };

	/* So that the room that is left on each lies in the same rows. */
	if (kind == FULL_POOL)
		shape.sizes[1] = shape.sizes[2] = shape.sizes[0];
	begin_round(trial, seed, shape);
	trial->work.sizes = (struct range){ DISK_MIN_BYTES, 20 * MiB };
	trial->work.needed_bytes = 8 * MiB;
	trial->work.most_parity_disks = 2;
	if (kind == FULL_POOL)
		reuse_space(trial);
	else
		work_with_parity(trial, kind);
	end_round(trial);
}

static uint64_t first_round(void)
{
	return number_from_environment("METAFS_ROUND", test_seed() * ROUNDS_PER_SEED);
}

static uint64_t least_cuts(void)
{
	return number_from_environment("METAFS_CUTS", 2000) / 2;
}

/*
 * Holds M1 and T3: a commit has whole transactions, in order. M2 and M3: a block is flushed before
 * it is named, and kept until its retirement is durable. J3: a power cut never looks like damage.
 * V1 and S1: records point only to flushed contents. V2: a file keeps a prefix of its writes. H1,
 * H2 and A2: a root is written last, and nothing that it leads to is overwritten.
 */
TEST(every_power_cut_leaves_a_prefix_and_a_shadow)
{
	uint64_t seed = first_round(), least = least_cuts();
	struct trial trial = { .has_snapshots = true };

	for (; trial.cuts < least && !*trial.violation; seed++)
		run_round(&trial, seed, 800);
	if (*trial.violation)
		fail_msg("%s", trial.violation);
	print_message("%" PRIu64 " cuts, %" PRIu64 " of them in recoveries; %" PRIu64
		      " commit writes, %" PRIu64 " directory blocks, %" PRIu64 " anchors, %" PRIu64
		      " roots\n",
		      trial.cuts, trial.cuts_in_recovery, trial.writes[FLUSH_COMMIT],
		      trial.writes[FLUSH_DIRECTORY_BLOCK], trial.writes[FLUSH_ANCHOR],
		      trial.writes[FLUSH_ROOT]);
	snapshot_counts_print(&trial.snapshots);
	assert_true(trial.cuts_in_recovery > 0 && trial.snapshots.deleted);
	for (enum flush_kind kind = FLUSH_COMMIT; kind < FLUSH_PARITY; kind++)
		assert_true(trial.writes[kind] > 0);
}

/*
 * Holds H4: the newest shadow among any disks is right about each of them. Adding, moving,
 * replacing and removing lose nothing, and can be given again. No disk looks like an old copy after
 * a cut.
 */
TEST(every_power_cut_leaves_each_subset_of_a_pool_whole)
{
	uint64_t seed = first_round(), least = least_cuts(), rounds = 0;
	struct trial trial = { .has_snapshots = true };

	for (; !*trial.violation && (trial.cuts < least || rounds < DISK_WORK_MOST_DISKS ||
				     !disk_work_has_done_all(&trial.work));
	     rounds++)
		run_pool_round(&trial, seed + rounds);
	if (*trial.violation)
		fail_msg("%s", trial.violation);
	print_message("%" PRIu64 " cuts in %" PRIu64 " rounds, %" PRIu64
		      " of them in recoveries; %" PRIu64 " changes given again; %" PRIu64
		      " restores; %" PRIu64 " disks read alone, %" PRIu64 " extracted\n",
		      trial.cuts, rounds, trial.cuts_in_recovery, trial.repeats,
		      trial.stickless.restores, trial.stickless.openings,
		      trial.stickless.extractions);
	disk_work_print(&trial.work);
	snapshot_counts_print(&trial.snapshots);
	assert_true(trial.snapshots.taken && trial.repeats && trial.stickless.extractions);
}

static bool has_tried_parity(const struct trial *trial)
{
	return trial->snapshots.taken && trial->borne_losses > trial->cuts / 4 &&
	       trial->work.rebuilds;
}

/*
 * Holds Q1, Q2 and Q5: after any power cut, as many disks may die as there are parity disks, and
 * the stick with them. All that was protected is there, and nothing else is ever wrong.
 */
TEST(every_power_cut_leaves_what_was_protected)
{
	uint64_t seed = first_round(), rounds = 0;
	uint64_t least = number_from_environment("METAFS_PARITY_CUTS", 50);
	struct trial trial = { .has_snapshots = true,
			       .stride = number_from_environment("METAFS_STRIDE", 24) };

	for (; !*trial.violation && (trial.cuts < least || rounds < PARITY_ROUNDS ||
				     (!has_tried_parity(&trial) && rounds < 10 * PARITY_ROUNDS));
	     rounds++)
		run_parity_round(&trial, seed + rounds);
	if (*trial.violation)
		fail_msg("%s", trial.violation);
	print_message("%" PRIu64 " cuts in %" PRIu64 " rounds, %" PRIu64
		      " of them in recoveries; %" PRIu64
		      " losses of data disks borne with the stick; %" PRIu64 " restores; %" PRIu64
		      " rebuilds given again\n",
		      trial.cuts, rounds, trial.cuts_in_recovery, trial.borne_losses,
		      trial.stickless.restores, trial.rebuilds_repeated);
	disk_work_print(&trial.work);
	snapshot_counts_print(&trial.snapshots);
	assert_true(has_tried_parity(&trial));
}

/* Shows that the tests above can fail: the devices skip one kind of flush at a time. */
TEST(leaving_out_any_kind_of_flush_is_caught)
{
	uint64_t seed = test_seed();

	for (enum flush_kind kind = FLUSH_COMMIT; kind < FLUSH_KINDS; kind++) {
		struct trial trial = { .left_out = kind };

		for (uint64_t round = 0; round < 50 && !*trial.violation; round++)
			if (kind == FLUSH_PARITY)
				run_parity_round(&trial, seed + round);
			else
				run_round(&trial, seed + round, 800);
		print_message("without flush %d: %.*s\n", kind, (int)strcspn(trial.violation, "\n"),
			      trial.violation);
		assert_true(*trial.violation);
	}
}

/* The same for the product, on full pools, where all of its rules come into play. */
TEST(leaving_out_any_rule_of_order_is_caught)
{
	uint64_t seed = test_seed();

	for (enum rule rule = NO_RULE + 1; rule < RULES; rule++) {
		/*
		 * That one is judged at each write, and is seldom needed, so it gets rounds, not
		 * cuts.
		 */
		bool needs_cuts = rule != VACATED_SPACE_WAITS_FOR_THE_NEW_SHADOW;
		struct trial trial = { .stride = needs_cuts ? 8 : UINT64_MAX };

		take_out(rule);
		for (uint64_t turn = 0; turn < 200 && !*trial.violation; turn++)
			run_parity_round(&trial, (seed * 1000 + turn) * PARITY_ROUNDS + FULL_POOL);
		take_out(NO_RULE);
		print_message("without rule %d: %.*s\n", rule, (int)strcspn(trial.violation, "\n"),
			      trial.violation);
		assert_true(*trial.violation);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_power_cut_leaves_a_prefix_and_a_shadow),
		cmocka_unit_test(every_power_cut_leaves_each_subset_of_a_pool_whole),
		cmocka_unit_test(every_power_cut_leaves_what_was_protected),
		cmocka_unit_test(leaving_out_any_kind_of_flush_is_caught),
		cmocka_unit_test(leaving_out_any_rule_of_order_is_caught),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
