/* Promise 9: what parity gives back, and what it heals. */
#include "parity/shorthands.h"

#define FILE_BYTES (2 * MiB + 12345)

static void put_on_each(struct rig *rig, uint64_t inos[static MAX_DISKS + 1])
{
	FOR_EACH_DISK(number, rig_data_disks(rig))
		inos[number] = put_on(rig, number, (char[]){ (char)('a' + number), 0 }, FILE_BYTES);
}

TEST(any_p_disks_and_the_stick_may_die)
{
	for (size_t parities = 1; parities <= MAX_PARITY_DISKS; parities++) {
		uint64_t inos[MAX_DISKS + 1];
		struct rig rig;

		start_with_parity(&rig, 3, parities);
		put_on_each(&rig, inos);
		protect(&rig);
		assert_int_equal(protection(&rig).bearable_losses, parities);
		for (disk_mask dead = 0; dead <= rig_members(&rig); dead += disk_bit(1))
			FOR_EACH_DISK(number, disks_in(dead) == parities ? rig_data_disks(&rig) : 0)
				assert_ok(verify_after_losing(&rig, dead, inos[number],
							      inos[number], FILE_BYTES));
		finish(&rig);
	}
}

TEST(one_data_disk_with_one_parity_disk_is_a_mirror)
{
	struct rig rig;

	start_with_parity(&rig, 1, 1);

	uint64_t ino = put(&rig, ROOT_INO, "a", FILE_BYTES);

	remount_without(&rig, disk_bit(1));
	assert_ok(verify(&rig, ino, FILE_BYTES));
	assert_ok(rig_replace_disk(&rig, 1, rig_new_disk(&rig, rig_largest_disk_bytes(&rig))));
	put(&rig, ROOT_INO, "b", MiB);
	protect(&rig);
	assert_ok(verify_after_losing(&rig, disk_bit(2), ino, ino, FILE_BYTES));
	finish(&rig);
}

TEST(a_mirror_gets_its_data_disk_back_before_a_parity_disk)
{
	struct rig rig;

	start_with_parity(&rig, 1, 2);

	uint64_t ino = put(&rig, ROOT_INO, "a", FILE_BYTES), bytes = rig_largest_disk_bytes(&rig);

	remount_without(&rig, disk_bit(1) | disk_bit(2));
	assert_int_equal(fs_check_new_disk(rig.fs, 2, &rig.disks[1]->device, &rig.error), -EROFS);
	assert_text(rig.error.text, "replace disk 1 first");
	assert_ok(rig_replace_disk(&rig, 1, rig_new_disk(&rig, bytes)));
	assert_ok(rig_replace_disk(&rig, 2, rig_new_disk(&rig, bytes)));
	protect(&rig);
	assert_ok(verify_after_losing(&rig, disk_bit(1) | disk_bit(3), ino, ino, FILE_BYTES));
	finish(&rig);
}

/* A power cut can garble that copy while a feature flag is set. */
TEST(a_parity_disk_that_is_left_alone_heals_its_far_label)
{
	struct restoration restoration;
	struct rig rig;

	start_with_parity(&rig, 1, 1);
	put(&rig, ROOT_INO, "a", FILE_BYTES);
	protect(&rig);
	assert_ok(rig_close(&rig));

	struct memdev *disk = rig_disk(&rig, 2);

	memdev_poke(disk, "garbled", 7,
		    superblock_second_offset(&(struct superblock){ .role = ROLE_DISK },
					     disk->size_bytes));
	rig_leave_out(&rig, disk_bit(1));
	rig.may_leave_disks_out = true;
	assert_ok(rig_restore(&rig, 0, 0, &restoration));
	assert_ok(rig_open(&rig));
	assert_ok(rig_close(&rig));
	assert_int_equal(rig_problems(&rig), 0);
	rig_destroy(&rig);
}

TEST(too_many_losses_cost_only_the_rows_that_they_share)
{
	struct rig rig;

	start_with_parity(&rig, 3, 1);

	uint64_t small = put_on(&rig, 1, "a", MiB), beside = put_on(&rig, 2, "b", MiB),
		 beyond = put_on(&rig, 2, "c", MiB);

	put_on(&rig, 3, "d", 4 * MiB);
	protect(&rig);
	assert_true(offset_of(&rig, beyond) >= offset_of(&rig, small) + MiB);
	remount_without(&rig, disk_bit(1) | disk_bit(2));
	assert_int_equal(protection(&rig).bearable_losses, -1);
	assert_int_equal(verify(&rig, small, MiB), -EIO);
	assert_int_equal(verify(&rig, beside, MiB), -EIO);
	assert_ok(verify(&rig, beyond, MiB));
	remount_without(&rig, 0);
	finish(&rig);
}

TEST(a_read_heals_damage_even_beside_a_bad_parity)
{
	uint64_t inos[MAX_DISKS + 1];
	struct rig rig;

	start_with_parity(&rig, 2, 2);
	put_on_each(&rig, inos);
	protect(&rig);
	rig_remount(&rig);
	memdev_flip(rig_disk(&rig, 1), offset_of(&rig, inos[1]) + 5000);
	damage_parity(&rig, 3, offset_of(&rig, inos[1]) + 5000);
	assert_ok(verify(&rig, inos[1], FILE_BYTES));
	assert_text(log_taken(), "/b/file: bytes 0 to 131071 were damaged");
	assert_int_equal(disk_healed_units(pool_disk(rig.fs->pool, 1)), 1);
	protect(&rig);
	assert_ok(
		verify_after_losing(&rig, disk_bit(3) | disk_bit(4), inos[1], inos[1], FILE_BYTES));
	assert_ok(
		verify_after_losing(&rig, disk_bit(1) | disk_bit(4), inos[1], inos[1], FILE_BYTES));
	finish(&rig);
}

/* Holds Q3. */
TEST(a_bad_parity_gives_no_wrong_byte_and_is_not_built_on)
{
	struct rig rig;

	start_with_parity(&rig, 2, 1);

	uint64_t ino = put_on(&rig, 1, "a", MiB);

	protect(&rig);
	damage_parity(&rig, 3, offset_of(&rig, ino) + 100);
	assert_int_equal(verify_after_losing(&rig, disk_bit(1), ino, ino, MiB), -EIO);
	put_on(&rig, 2, "b", 4 * MiB);
	protect(&rig);
	assert_ok(verify_after_losing(&rig, disk_bit(1), ino, ino, MiB));
	finish(&rig);
}

TEST(damage_in_what_is_leaving_does_not_spoil_its_row)
{
	uint64_t inos[MAX_DISKS + 1];
	struct rig rig;

	start_with_parity(&rig, 2, 1);
	put_on_each(&rig, inos);
	protect(&rig);
	rig_remount(&rig);
	memdev_flip(rig_disk(&rig, 1), offset_of(&rig, inos[1]) + 5000);
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "b"), "file"));
	put_on(&rig, 1, "filler", disk_status(&rig, 1)->free_bytes - MiB);
	protect(&rig);
	assert_ok(verify_after_losing(&rig, disk_bit(2), inos[2], inos[2], FILE_BYTES));
	finish(&rig);
}

/* Holds Q4. */
TEST(a_missing_disk_keeps_its_parity_while_the_others_are_filled_anew)
{
	uint64_t inos[MAX_DISKS + 1];
	struct rig rig;

	start_with_parity(&rig, 2, 1);
	put_on_each(&rig, inos);
	protect(&rig);
	remount_without(&rig, disk_bit(2));
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "b"), "file"));
	put_on(&rig, 1, "filler", disk_status(&rig, 1)->free_bytes - MiB);
	assert_ok(fs_sync_shadow(rig.fs));
	assert_ok(verify(&rig, inos[2], FILE_BYTES));
	remount_without(&rig, 0);
	finish(&rig);
}

TEST(freeing_a_full_disk_in_large_batches_leaves_no_row_stale)
{
	struct rig rig;

	rig_start(&rig,
		  (struct rig_shape){ .disk_count = 2,
				      .parity_count = 1,
				      .buffer_bytes = 128 * MiB,
				      .sizes = { 64 * MiB, 64 * MiB } },
		  1);

	uint64_t bytes = disk_status(&rig, 1)->free_bytes - MiB;

	put_on(&rig, 1, "a", bytes);
	put_on(&rig, 2, "b", bytes);
	protect(&rig);
	fall_asleep(&rig);
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "a"), "file"));
	put_on(&rig, 1, "c", 4 * MiB);
	assert_int_equal(protection(&rig).stale_rows, 0);
	finish(&rig);
}

/* Holds Q4. */
TEST(space_is_refused_rather_than_a_parity_that_missing_disks_may_need)
{
	struct rig rig;

	start_with_parity(&rig, 3, 1);

	uint64_t a = put_on(&rig, 1, "a", MiB);

	put_on(&rig, 2, "b", MiB);
	put_on(&rig, 3, "c", MiB);
	remount_without(&rig, disk_bit(1) | disk_bit(2) | disk_bit(4));
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "c"), "file"));
	assert_int_equal(rig_write(&rig, rig_create(&rig, ROOT_INO, "filler", S_IFREG | 0644), 1,
				   (struct range){ 0, rig_largest_disk_bytes(&rig) }, NULL),
			 -ENOSPC);
	remount_without(&rig, disk_bit(1));
	assert_ok(verify(&rig, a, MiB));
	remount_without(&rig, 0);
	finish(&rig);
}

TEST(a_parity_disk_that_was_away_catches_up)
{
	uint64_t inos[MAX_DISKS + 1];
	struct rig rig;

	start_with_parity(&rig, 2, 2);
	put_on_each(&rig, inos);
	remount_without(&rig, disk_bit(3));

	uint64_t later = put_on(&rig, 1, "later", MiB);

	assert_ok(fs_sync_shadow(rig.fs));
	assert_int_equal(protection(&rig).bearable_losses, 1);
	assert_true(protection(&rig).stale_rows > 0);
	remount_without(&rig, 0);
	rig_idle(&rig, MINUTE);
	assert_int_equal(protection(&rig).bearable_losses, 2);
	assert_ok(verify_after_losing(&rig, disk_bit(1) | disk_bit(4), later, later, MiB));
	finish(&rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_p_disks_and_the_stick_may_die),
		cmocka_unit_test(one_data_disk_with_one_parity_disk_is_a_mirror),
		cmocka_unit_test(a_mirror_gets_its_data_disk_back_before_a_parity_disk),
		cmocka_unit_test(a_parity_disk_that_is_left_alone_heals_its_far_label),
		cmocka_unit_test(too_many_losses_cost_only_the_rows_that_they_share),
		cmocka_unit_test(a_read_heals_damage_even_beside_a_bad_parity),
		cmocka_unit_test(a_bad_parity_gives_no_wrong_byte_and_is_not_built_on),
		cmocka_unit_test(damage_in_what_is_leaving_does_not_spoil_its_row),
		cmocka_unit_test(a_missing_disk_keeps_its_parity_while_the_others_are_filled_anew),
		cmocka_unit_test(freeing_a_full_disk_in_large_batches_leaves_no_row_stale),
		cmocka_unit_test(space_is_refused_rather_than_a_parity_that_missing_disks_may_need),
		cmocka_unit_test(a_parity_disk_that_was_away_catches_up),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
