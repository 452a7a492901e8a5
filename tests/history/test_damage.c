/* Scrubs, parity and the checker see to what only snapshots hold. */
#include "history/shorthands.h"

#define FILM_BYTES (5 * MiB)

struct scene {
	struct rig rig;
	uint64_t film, root, offset;
	struct version_name map;
};

/* A film on disk 1 that only the snapshot "s" has, and a later snapshot. */
static void start_scene(struct scene *scene)
{
	struct rig *rig = &scene->rig;

	start_pool(rig, 2);

	uint64_t films = folder(rig, ROOT_INO, "films", 1);

	scene->film = put(rig, films, "film", FILM_BYTES);
	scene->offset = offset_of(rig, scene->film);
	scene->root = snap(rig, "s");
	scene->map =
		(struct version_name){ extent_key(scene->film, 0, 0), snapshot_of(scene->root) };
	assert_ok(fs_unlink(rig->fs, films, "film"));
	snap(rig, "later");
	rig_remount(rig);
}

static void spoil(struct scene *scene)
{
	assert_ok(rig_close(&scene->rig));
	memdev_flip(rig_disk(&scene->rig, 1), scene->offset + 10);
	assert_ok(rig_open(&scene->rig));
}

static struct metafs_scrub scrub_all(struct rig *rig)
{
	struct metafs_scrub step, sum = { 0 };

	do {
		assert_ok(fs_scrub_step(rig->fs, false, &step));
		sum.healed += step.healed;
	} while (step.status.under_way);
	sum.status = step.status;
	return sum;
}

TEST(both_scrubs_name_the_damaged_file_in_its_snapshot)
{
	struct scene scene;
	struct rig *rig = &scene.rig;

	start_scene(&scene);
	assert_int_equal(scrub_all(rig).status.done_bytes, FILM_BYTES);
	spoil(&scene);
	log_taken();
	assert_int_equal(scrub_all(rig).status.finished_damaged, 1);
	assert_text(log_taken(), "/.snapshots/s/films/film: bytes 0 to 131071 are damaged");
	assert_ok(rig_close(rig));
	assert_int_equal(
		rig_check(rig, (struct check_options){ .scrub = true }).found[PROBLEM_CONTENTS], 1);
	assert_text(log_taken(), "/.snapshots/s/films/film: contents are damaged");
	assert_ok(rig_open(rig));
	unsnap(rig, "s");
	assert_false(rig_reports_damage(rig));
	finish(rig);
}

TEST(a_new_parity_disk_covers_it_and_heals_and_rebuilds_it)
{
	struct scene scene;
	struct rig *rig = &scene.rig;

	start_scene(&scene);
	rig_add_parity_disk(rig);
	assert_ok(fs_protect(rig->fs));
	spoil(&scene);
	assert_int_equal(scrub_all(rig).healed, 1);
	rig_leave_out(rig, disk_bit(1));
	rig_remount(rig);
	assert_ok(verify_in(rig, scene.root, scene.film, FILM_BYTES));
	assert_ok(rig_replace_disk(rig, 1, rig_new_disk(rig, rig_disk(rig, 1)->size_bytes)));
	assert_ok(rig_remove_disk(rig, 3));
	rig_remount(rig);
	assert_ok(verify_in(rig, scene.root, scene.film, FILM_BYTES));
	finish(rig);
}

TEST(a_restored_stick_has_the_snapshots)
{
	struct restoration restoration;
	struct scene scene;
	struct rig *rig = &scene.rig;

	start_scene(&scene);
	assert_ok(rig_close(rig));
	assert_ok(rig_restore(rig, 8 * MiB, 64 * KiB, &restoration));
	assert_ok(rig_open(rig));
	assert_ok(verify_in(rig, root_of(rig, "s"), scene.film, FILM_BYTES));
	finish(rig);
}

TEST(a_disk_that_takes_over_has_the_flag_of_a_snapshot_from_meanwhile)
{
	struct replacement_progress progress = { 0 };
	struct rig rig;

	start_pool(&rig, 2);

	struct memdev *disk = rig_new_disk(&rig, rig_largest_disk_bytes(&rig));

	assert_ok(fs_begin_replacing(rig.fs, 1, &disk->device, &rig.error));
	snap(&rig, "s");
	while (!progress.is_finished)
		assert_ok(fs_replace_step(rig.fs, 1, &progress, &rig.error));
	rig_note_member(&rig, 1, disk);
	assert_int_equal(disk_label(first_disk(rig.fs))->read_only_compatible, FEATURE_SNAPSHOTS);
	finish(&rig);
}

enum harm {
	LOST_VERSION,
	LOST_CHANGED_KEY,
	NONSENSE_MAP,
	NONSENSE_SNAPSHOT,
	SHARED_SPACE,
	WRONG_TALLY,
	MISNUMBERED,
	HARMS
};

static int try_harm(const struct scene *scene, struct txn *txn, enum harm harm)
{
	const struct writer nonsense = { .data = (uint8_t *)"\xff\xff\xff", .length = 3 };
	struct record record;
	int err = txn_get(txn, version_key(scene->map), &record);

	if (err)
		return err;
	if (harm == LOST_VERSION || harm == LOST_CHANGED_KEY)
		txn_delete(txn, (harm == LOST_VERSION ? version_key : changed_key)(scene->map));
	else if (harm == SHARED_SPACE)
		version_insert(txn,
			       (struct version_name){ extent_key(scene->film, 2 * SEGMENT_BYTES, 0),
						      scene->map.number },
			       (struct span){ record.value, record.length });
	else if (harm == WRONG_TALLY)
		tally_put(txn, &(struct tally){ .held[1] = MiB, .expendable[1] = MiB });
	else
		txn_put(txn,
			harm == NONSENSE_MAP ? version_key(scene->map) :
			harm == MISNUMBERED  ? key_of(SPACE_ENTRY, scene->root, 256) :
					       key_of(SPACE_SNAPSHOT, scene->map.number, 0),
			&nonsense);
	return 0;
}

static void start_harmed(struct scene *scene, enum harm harm)
{
	start_scene(scene);
	fs_lock(scene->rig.fs);
	assert_ok(fs_unlock(scene->rig.fs, ROOT_INO,
			    TRANSACT(scene->rig.fs->store, try_harm(scene, txn, harm))));
	assert_ok(rig_close(&scene->rig));
}

TEST(the_checker_finds_and_repairs_wrong_records)
{
	for (enum harm harm = 0; harm < HARMS; harm++) {
		struct scene scene;
		struct rig *rig = &scene.rig;

		start_harmed(&scene, harm);
		if (harm == NONSENSE_SNAPSHOT)
			assert_int_equal(rig_open(rig), -EUCLEAN);

		struct check_report report =
			rig_check(rig, (struct check_options){ .repair = true });

		assert_true(report.found[harm == WRONG_TALLY ? PROBLEM_TOTAL :
					 harm == MISNUMBERED ? PROBLEM_BAD_RECORD :
							       PROBLEM_SNAPSHOT] > 0);
		assert_int_equal(report.left, 0);
		assert_ok(rig_open(rig));
		if (harm != NONSENSE_SNAPSHOT) {
			uint64_t kept_from =
				harm == LOST_VERSION || harm == NONSENSE_MAP ? SEGMENT_BYTES : 0;

			assert_ok(rig_verify(rig, seen_in(scene.root, scene.film), scene.film,
					     (struct range){ kept_from, FILM_BYTES }));
			unsnap(rig, "s");
		}
		await_freeing(rig);
		assert_int_equal(snapshots_status(rig).held_bytes, 0);
		finish(rig);
	}
}

TEST(a_snapshot_with_a_damaged_map_can_be_deleted)
{
	struct scene scene;
	struct rig *rig = &scene.rig;

	start_harmed(&scene, NONSENSE_MAP);
	assert_ok(rig_open(rig));
	assert_int_equal(verify_in(rig, scene.root, scene.film, FILM_BYTES), -EIO);
	unsnap(rig, "s");
	assert_text(log_taken(), "run check_metafs --repair");
	assert_ok(rig_close(rig));
	assert_int_equal(rig_check(rig, (struct check_options){ .repair = true })
				 .found[PROBLEM_LEAKED_SPACE],
			 1);
	assert_ok(rig_open(rig));
	finish(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_scrubs_name_the_damaged_file_in_its_snapshot),
		cmocka_unit_test(a_new_parity_disk_covers_it_and_heals_and_rebuilds_it),
		cmocka_unit_test(a_restored_stick_has_the_snapshots),
		cmocka_unit_test(the_checker_finds_and_repairs_wrong_records),
		cmocka_unit_test(a_snapshot_with_a_damaged_map_can_be_deleted),
		cmocka_unit_test(a_disk_that_takes_over_has_the_flag_of_a_snapshot_from_meanwhile),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
