/* Full disks in a pool. */
#include <fcntl.h>

#include "pool/shorthands.h"

static uint64_t capacity(struct rig *rig)
{
	struct statvfs figures;

	assert_ok(fs_statfs(rig->fs, &figures));
	return (uint64_t)figures.f_bavail * figures.f_frsize;
}

TEST(one_file_fills_all_disks)
{
	uint64_t done;
	struct rig rig;

	start_pool(&rig, 4);

	uint64_t promised = capacity(&rig), ino = rig_create(&rig, ROOT_INO, "a", S_IFREG | 0644);

	assert_int_equal(rig_write(&rig, ino, ino, (struct range){ 0, GiB }, &done), -ENOSPC);
	assert_true(done >= promised / 100 * 99);
	assert_int_equal(rig_disks_of(&rig, ino), rig_members(&rig));
	/* Overwriting works on a full pool, wherever the bytes lie. */
	assert_ok(rig_write(&rig, ino, ino, (struct range){ 0, done }, NULL));
	rig_remount(&rig);
	assert_ok(verify(&rig, ino, done));
	assert_int_equal(problems(&rig), 0);
	finish(&rig);
}

TEST(a_preallocation_may_span_disks)
{
	struct rig rig;

	start_pool(&rig, 3);

	uint64_t all = capacity(&rig), bytes = all / 10 * 9,
		 ino = rig_create(&rig, ROOT_INO, "a", S_IFREG | 0644);

	assert_int_equal(fs_fallocate(rig.fs, ino, 0, 0, all + MiB), -ENOSPC);
	assert_int_equal(rig_disks_of(&rig, ino), 0);
	assert_ok(fs_fallocate(rig.fs, ino, 0, 0, bytes));
	assert_int_equal(rig_disks_of(&rig, ino), rig_members(&rig));
	assert_ok(rig_write(&rig, ino, ino, (struct range){ 0, bytes }, NULL));
	rig_remount(&rig);
	assert_ok(verify(&rig, ino, bytes));
	finish(&rig);
}

TEST(space_that_was_freed_on_a_sleeping_disk_is_found)
{
	uint64_t done;
	struct rig rig;

	start_pool(&rig, 3);
	put_on(&rig, 1, "old", 20 * MiB);

	uint64_t ino = rig_create(&rig, folder(&rig, ROOT_INO, "new", 3), "a", S_IFREG | 0644);

	assert_int_equal(rig_write(&rig, ino, ino, (struct range){ 0, GiB }, &done), -ENOSPC);
	rig_idle(&rig, 5 * MINUTE);
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "old"), "file"));
	assert_ok(rig_write(&rig, ino, ino, (struct range){ done, done + 19 * MiB }, NULL));
	finish(&rig);
}

static void add_records(struct rig *rig, uint64_t bytes)
{
	static const char value[4000];

	for (uint64_t i = 0; i < bytes / sizeof value; i++) {
		char name[32];

		snprintf(name, sizeof name, "%" PRIu64, i);
		assert_ok(fs_setxattr(rig->fs, rig_create(rig, ROOT_INO, name, S_IFREG | 0644),
				      "user.x", value, sizeof value, 0));
	}
}

static int restore_from(const struct rig *rig, disk_mask disks, struct rig *copy)
{
	struct restoration restoration;

	rig_copy(copy, rig, NULL);
	rig_leave_out(copy, ~disks);
	copy->may_leave_disks_out = true;
	return rig_restore(copy, 0, 0, &restoration);
}

/* Holds H5. */
TEST(a_disk_too_full_for_its_shadow_blocks_nothing_and_recovers)
{
	struct rig rig, copy;

	log_taken();
	rig_start(&rig,
		  (struct rig_shape){ .disk_count = 2,
				      .sizes = { 16 * MiB, 128 * MiB },
				      .stick_bytes = 32 * MiB },
		  1);

	uint64_t small = folder(&rig, ROOT_INO, "small", 1), kept = put(&rig, small, "kept", MiB);

	put(&rig, small, "first", MiB);
	put(&rig, small, "rest", 20 * MiB);
	add_records(&rig, 3 * MiB);
	assert_ok(fs_sync_shadow(rig.fs));
	/* It keeps its old shadow for as long as that is in nobody's way. */
	assert_int_equal(problems(&rig), METAFS_SHADOW_FAILED);
	assert_ok(restore_from(&rig, disk_bit(1), &copy));
	rig_destroy(&copy);

	assert_ok(fs_unlink(rig.fs, small, "first"));
	assert_ok(fs_sync_shadow(rig.fs));
	assert_int_equal(problems(&rig), METAFS_DISK_WITHOUT_SHADOW);

	assert_int_equal(restore_from(&rig, disk_bit(1), &copy), -EUCLEAN);
	assert_text(copy.error.text, "no shadow");
	rig_destroy(&copy);
	assert_ok(restore_from(&rig, disk_bit(1) | disk_bit(2), &copy));
	rig_remount(&copy);
	assert_ok(verify(&copy, kept, MiB));
	finish(&copy);

	rig_remount(&rig);
	assert_ok(fs_unlink(rig.fs, small, "rest"));
	assert_ok(fs_sync_shadow(rig.fs));
	assert_int_equal(problems(&rig), 0);
	assert_ok(restore_from(&rig, disk_bit(1), &copy));
	rig_remount(&copy);
	assert_ok(verify(&copy, kept, MiB));
	rig_destroy(&copy);
	finish(&rig);
}

TEST(a_full_disk_recovers_by_itself_while_the_one_with_the_shadow_is_missing)
{
	struct rig rig;

	log_taken();
	rig_start(&rig,
		  (struct rig_shape){ .disk_count = 2,
				      .sizes = { 32 * MiB, 128 * MiB },
				      .stick_bytes = 32 * MiB },
		  1);
	put_on(&rig, 1, "film", 20 * MiB);
	put_on(&rig, 1, "rest", disk_status(&rig, 1)->free_bytes - MiB);
	add_records(&rig, 3 * MiB);
	assert_int_equal(rig_remove_disk(&rig, 2), -ENOSPC);
	assert_text(rig.error.text, "too full for a shadow");

	rig_leave_out(&rig, disk_bit(2));
	rig_remount(&rig);
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "film"), "file"));
	rig_idle(&rig, 5 * MINUTE);
	assert_int_equal(problems(&rig), METAFS_DISK_MISSING);
	put(&rig, ROOT_INO, "new", MiB);
	finish(&rig);
}

TEST(a_full_disk_has_kept_room_for_the_records_of_the_others)
{
	struct rig rig;

	rig_start(&rig,
		  (struct rig_shape){ .disk_count = 2,
				      .sizes = { 8 * GiB, 4096 * GiB },
				      .stick_bytes = 1024 * MiB,
				      .block_bytes = MiB,
				      .cache_bytes = 16 * MiB },
		  1);

	uint64_t ino = rig_create(&rig, folder(&rig, ROOT_INO, "a", 1), "file", S_IFREG | 0644);

	for (uint64_t at = 0; !(rig_disks_of(&rig, ino) & disk_bit(2)); at += 64 * MiB)
		assert_ok(fs_fallocate(rig.fs, ino, 0, at, 64 * MiB));
	assert_in_range(disk_status(&rig, 1)->free_bytes, 400 * MiB, 600 * MiB);
	finish(&rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_file_fills_all_disks),
		cmocka_unit_test(a_preallocation_may_span_disks),
		cmocka_unit_test(space_that_was_freed_on_a_sleeping_disk_is_found),
		cmocka_unit_test(a_disk_too_full_for_its_shadow_blocks_nothing_and_recovers),
		cmocka_unit_test(
			a_full_disk_recovers_by_itself_while_the_one_with_the_shadow_is_missing),
		cmocka_unit_test(a_full_disk_has_kept_room_for_the_records_of_the_others),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
