/* A repair takes nothing from a snapshot that was whole, and leaves none that can still change. */
#include <fcntl.h>

#include "file/map.h"
#include "history/shorthands.h"

#define FILM_BYTES (5 * MiB)
#define ALL_OF_IT ((struct range){ 0, FILM_BYTES })

/* Damage saves no versions. */
#define HARM(rig, attempt)                                                                   \
	do {                                                                                 \
		fs_lock((rig)->fs);                                                          \
		assert_ok(fs_unlock(                                                         \
			(rig)->fs, ROOT_INO,                                                 \
			TRANSACT((rig)->fs->store, (txn->is_retroactive = true, attempt)))); \
	} while (0)

static uint64_t start_with_film(struct rig *rig)
{
	start_pool(rig, 1);
	return put(rig, ROOT_INO, "film", FILM_BYTES);
}

static void punch(struct rig *rig, uint64_t ino, struct range range)
{
	assert_ok(fs_fallocate(rig->fs, ino, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			       range.start, range_length(range)));
}

static void repair(struct rig *rig)
{
	assert_ok(rig_close(rig));

	struct check_report report = rig_check(rig, (struct check_options){ .repair = true });

	assert_true(report.problems > 0);
	assert_int_equal(report.left, 0);
	assert_ok(rig_open(rig));
}

static int try_lose(struct txn *txn, struct key key)
{
	struct record record;
	int err = txn_get(txn, key, &record);

	txn_delete(txn, key);
	return err;
}

static int try_find_back(struct txn *txn, uint64_t ino, struct record *record)
{
	struct key_range keys = keys_from(SPACE_BACK, ino, 0);

	return txn_next(txn, &keys, record);
}

static struct key back_key_of(struct rig *rig, uint64_t ino)
{
	struct record record;

	fs_lock(rig->fs);
	assert_ok(fs_unlock(rig->fs, ROOT_INO,
			    TRANSACT(rig->fs->store, try_find_back(txn, ino, &record))));
	return record.key;
}

TEST(a_back_record_comes_back_for_the_snapshots_too)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig), root = snap(&rig, "s");
	struct key back = back_key_of(&rig, film);

	HARM(&rig, try_lose(txn, back));
	repair(&rig);
	assert_ok(fs_unlink(rig.fs, ROOT_INO, "film"));
	rig_remount(&rig);
	assert_ok(verify_in(&rig, root, film, FILM_BYTES));
	finish(&rig);
}

TEST(a_snapshot_that_has_lost_a_version_of_a_back_record_still_keeps_the_file)
{
	for (int is_inherited = 0; is_inherited < 2; is_inherited++) {
		struct rig rig;
		uint64_t film = start_with_film(&rig), root = snap(&rig, "s");
		struct version_name back = { back_key_of(&rig, film),
					     snapshot_of(is_inherited ? snap(&rig, "lost") :
									root) };

		assert_ok(fs_rename(rig.fs, ROOT_INO, "film", ROOT_INO, "other", 0));
		HARM(&rig, try_lose(txn, version_key(back)));
		if (is_inherited)
			HARM(&rig, try_lose(txn, key_of(SPACE_SNAPSHOT, back.number, 0)));
		repair(&rig);
		await_freeing(&rig);
		punch(&rig, film, ALL_OF_IT);
		rig_remount(&rig);
		assert_ok(verify_in(&rig, root, film, FILM_BYTES));
		finish(&rig);
	}
}

static int try_make_absent(struct txn *txn, struct version_name name)
{
	version_insert(txn, name, (struct span){ 0 });
	return 0;
}

TEST(space_is_freed_once_though_a_snapshot_has_lost_the_files_name)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig), root = snap(&rig, "s");
	struct version_name back = { back_key_of(&rig, film), snapshot_of(root) };

	punch(&rig, film, (struct range){ 0, MiB });
	HARM(&rig, try_make_absent(txn, back));
	assert_ok(fs_unlink(rig.fs, ROOT_INO, "film"));
	rig_remount(&rig);
	log_taken();
	unsnap(&rig, "s");
	assert_string_equal(log_taken(), "");
	assert_int_equal(snapshots_status(&rig).held_bytes, 0);
	finish(&rig);
}

TEST(a_new_root_leads_into_the_snapshots_too)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig), root = snap(&rig, "s");

	HARM(&rig, try_lose(txn, key_of(SPACE_NODE, ROOT_INO, 0)));
	repair(&rig);
	assert_int_equal(rig_lookup(&rig, root_of(&rig, "s"), "film"), seen_in(root, film));
	finish(&rig);
}

static int try_clear_flags(struct txn *txn, uint64_t ino)
{
	struct node node;
	int err = node_search(txn, ino, &node);

	node.flags = 0;
	if (!err)
		node_put(txn, &node);
	return err;
}

TEST(a_corrected_flag_shows_a_snapshot_its_contents_again)
{
	struct range rest = { 4 * MiB, FILM_BYTES };
	struct rig rig;
	uint64_t film = start_with_film(&rig);

	punch(&rig, film, (struct range){ 0, rest.start });

	uint64_t root = snap(&rig, "s");

	HARM(&rig, try_clear_flags(txn, film));
	repair(&rig);
	assert_ok(rig_verify(&rig, seen_in(root, film), film, rest));
	finish(&rig);
}

TEST(an_older_snapshot_inherits_from_one_whose_record_is_lost)
{
	for (int has_later = 0; has_later < 2; has_later++) {
		struct rig rig;
		struct fs_attr attr;
		uint64_t film = start_with_film(&rig), older = snap(&rig, "older");
		unsigned lost = snapshot_of(snap(&rig, "lost"));

		assert_ok(fs_unlink(rig.fs, ROOT_INO, "film"));
		put(&rig, ROOT_INO, "newer", MiB);
		if (has_later)
			snap(&rig, "later");
		rig_remount(&rig);
		HARM(&rig, try_lose(txn, key_of(SPACE_SNAPSHOT, lost, 0)));
		repair(&rig);
		await_freeing(&rig);
		assert_int_equal(snapshots_status(&rig).count, 1 + has_later);
		assert_int_equal(rig_lookup(&rig, older, "film"), seen_in(older, film));
		assert_ok(verify_in(&rig, older, film, FILM_BYTES));
		assert_int_equal(fs_lookup(rig.fs, older, "newer", &attr), -ENOENT);
		if (has_later)
			assert_int_equal(fs_lookup(rig.fs, root_of(&rig, "later"), "film", &attr),
					 -ENOENT);
		finish(&rig);
	}
}

TEST(a_lost_map_is_inferred_from_its_neighbours)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig), older = snap(&rig, "older");

	punch(&rig, film, (struct range){ 0, MiB });

	uint64_t root = snap(&rig, "s");
	struct version_name map = { extent_key(film, 0, 0), snapshot_of(root) };
	struct key back = back_key_of(&rig, film);

	punch(&rig, film, (struct range){ MiB, 2 * MiB });
	HARM(&rig, try_lose(txn, version_key(map)));
	HARM(&rig, try_lose(txn, back)); /* so the live map is not found at first */
	repair(&rig);
	assert_ok(verify_in(&rig, older, film, FILM_BYTES));
	assert_ok(
		rig_verify(&rig, seen_in(root, film), film, (struct range){ 2 * MiB, FILM_BYTES }));
	finish(&rig);
}

static int try_load_map(const struct rig *rig, struct txn *txn, uint64_t ino,
			struct segment *segment)
{
	struct node node;

	return node_search(txn, ino, &node) ?: segment_load(rig->fs->space, txn, &node, 0, segment);
}

static int try_copy_map(const struct rig *rig, struct txn *txn, uint64_t from, uint64_t to)
{
	struct segment segment;
	struct node node;
	int err = try_load_map(rig, txn, from, &segment) ?:
			  node_search(txn, to, &node)	 ?:
			  segment_store(rig->fs->space, txn, &node, &segment);

	if (!err)
		node_put(txn, &node);
	return err;
}

/* The checker copies the units of whichever file it meets second. */
TEST(the_versions_of_a_unit_follow_when_two_files_are_parted)
{
	for (size_t rightful = 0; rightful < 2; rightful++) {
		struct rig rig;
		uint64_t first = start_with_film(&rig);
		uint64_t files[] = { first, put(&rig, ROOT_INO, "other", FILM_BYTES) };
		uint64_t film = files[rightful], root = snap(&rig, "s");

		punch(&rig, film, (struct range){ 0, MiB });
		HARM(&rig, try_copy_map(&rig, txn, film, files[!rightful]));
		repair(&rig);
		assert_ok(verify_in(&rig, root, film, FILM_BYTES));
		finish(&rig);
	}
}

static int try_save_longer_unit(const struct rig *rig, struct txn *txn, struct version_name map)
{
	struct segment segment;
	int err = try_load_map(rig, txn, key_id(map.key), &segment);

	if (err)
		return err;
	segment.slices[0].unit.disk.end += range_length(segment.slices[0].unit.disk);
	segment_version_insert(space_geometry(rig->fs->space), txn, map, &segment);
	return 0;
}

TEST(a_version_whose_unit_reaches_into_the_next_file_frees_none_of_that)
{
	struct rig rig;

	start_pool(&rig, 1);

	uint64_t gone = put(&rig, ROOT_INO, "gone", 64 * KiB);
	uint64_t next = put(&rig, ROOT_INO, "next", 64 * KiB);
	struct version_name map = { extent_key(gone, 0, 0), snapshot_of(snap(&rig, "s")) };

	assert_int_equal(offset_of(&rig, next), offset_of(&rig, gone) + 64 * KiB);
	HARM(&rig, try_save_longer_unit(&rig, txn, map));
	repair(&rig);
	assert_ok(fs_unlink(rig.fs, ROOT_INO, "gone"));
	unsnap(&rig, "s");
	rig_remount(&rig);
	put(&rig, ROOT_INO, "new", 128 * KiB);
	rig_remount(&rig);
	assert_ok(verify(&rig, next, 64 * KiB));
	finish(&rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_back_record_comes_back_for_the_snapshots_too),
		cmocka_unit_test(
			a_snapshot_that_has_lost_a_version_of_a_back_record_still_keeps_the_file),
		cmocka_unit_test(space_is_freed_once_though_a_snapshot_has_lost_the_files_name),
		cmocka_unit_test(a_new_root_leads_into_the_snapshots_too),
		cmocka_unit_test(a_corrected_flag_shows_a_snapshot_its_contents_again),
		cmocka_unit_test(an_older_snapshot_inherits_from_one_whose_record_is_lost),
		cmocka_unit_test(a_lost_map_is_inferred_from_its_neighbours),
		cmocka_unit_test(the_versions_of_a_unit_follow_when_two_files_are_parted),
		cmocka_unit_test(
			a_version_whose_unit_reaches_into_the_next_file_frees_none_of_that),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
