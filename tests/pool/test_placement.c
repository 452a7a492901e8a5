/* Which disk a new file goes to. Disk 3 is the largest. */
#include <fcntl.h>
#include <unistd.h>

#include "pool/shorthands.h"

TEST(a_home_holds_below_its_folder_and_across_mounts)
{
	struct rig rig;

	start_pool(&rig, 3);

	uint64_t films = folder(&rig, ROOT_INO, "films", 1), old = folder(&rig, films, "old", 0);
	uint64_t own = folder(&rig, old, "own", 2);

	rig_remount(&rig);
	assert_int_equal(rig_disks_of(&rig, put(&rig, old, "a", MiB)), disk_bit(1));
	assert_int_equal(rig_disks_of(&rig, put(&rig, own, "b", MiB)), disk_bit(2));
	assert_int_equal(fs_set_home(rig.fs, films, 4), -ENXIO);
	finish(&rig);
}

TEST(a_home_does_not_pass_to_the_next_disk_of_that_number)
{
	struct rig rig;
	unsigned number;

	start_pool(&rig, 3);

	uint64_t films = folder(&rig, ROOT_INO, "films", 1);

	assert_ok(rig_remove_disk(&rig, 1));
	assert_ok(rig_add_disk(&rig, rig_new_disk(&rig, 16 * MiB), &number));
	assert_int_equal(number, 1);
	rig_idle(&rig, 5 * MINUTE);
	assert_int_equal(rig_disks_of(&rig, put(&rig, films, "a", MiB)), disk_bit(3));
	finish(&rig);
}

TEST(a_file_joins_its_folder_else_an_awake_disk_else_the_roomiest)
{
	struct rig rig;

	start_pool(&rig, 3);

	uint64_t album = folder(&rig, ROOT_INO, "album", 1);

	put(&rig, album, "first", MiB);
	assert_ok(fs_set_home(rig.fs, album, 0));
	assert_int_equal(rig_disks_of(&rig, put(&rig, folder(&rig, ROOT_INO, "x", 0), "a", MiB)),
			 disk_bit(1));
	rig_idle(&rig, 5 * MINUTE);
	assert_int_equal(rig_disks_of(&rig, put(&rig, folder(&rig, ROOT_INO, "y", 0), "a", MiB)),
			 disk_bit(3));
	assert_int_equal(rig_disks_of(&rig, put(&rig, album, "second", MiB)), disk_bit(1));
	finish(&rig);
}

TEST(spreading_gives_each_new_folder_to_the_emptiest_disk)
{
	disk_mask used = 0;
	struct rig rig;

	rig_format(&rig, (struct rig_shape){ .disk_count = 3 }, 1);
	rig.options.placement = PLACE_SPREAD;
	rig_remount(&rig);
	for (char name[] = "a"; *name <= 'c'; ++*name) {
		uint64_t directory = folder(&rig, ROOT_INO, name, 0);
		disk_mask first = rig_disks_of(&rig, put(&rig, directory, "1", 2 * MiB));

		assert_int_equal(rig_disks_of(&rig, put(&rig, directory, "2", 2 * MiB)), first);
		used |= first;
	}
	assert_int_equal(used, rig_members(&rig));
	finish(&rig);
}

TEST(a_file_stays_on_its_disk_when_it_grows_or_is_overwritten_later)
{
	struct rig rig;

	start_pool(&rig, 3);

	uint64_t ino = put_on(&rig, 1, "a", MiB + 5);

	assert_ok(fs_set_home(rig.fs, rig_lookup(&rig, ROOT_INO, "a"), 2));
	rig_remount(&rig);
	assert_ok(rig_write(&rig, ino, ino, (struct range){ MiB / 2, 2 * MiB }, NULL));
	assert_ok(fs_fallocate(rig.fs, ino, FALLOC_FL_KEEP_SIZE, 0, 3 * MiB));
	assert_int_equal(rig_disks_of(&rig, ino), disk_bit(1));
	assert_ok(verify(&rig, ino, 2 * MiB));
	finish(&rig);
}

TEST(a_recording_that_its_disk_cannot_carry_goes_elsewhere)
{
	const struct metafs_stream_hint hint = { 50 * MiB, METAFS_RECORD, 100, { 0 } };
	struct rig rig;

	start_pool(&rig, 2);

	uint64_t tv = folder(&rig, ROOT_INO, "tv", 1), inos[3];

	for (char i = 0; i < 3; i++) {
		inos[(int)i] = rig_create(&rig, tv, (char[]){ (char)('a' + i), 0 }, S_IFREG | 0644);
		assert_int_equal(fs_declare_stream(rig.fs, inos[(int)i], getpid(), &hint),
				 i < 2 ? 0 : -EBUSY);
	}
	for (unsigned i = 0; i < 2; i++) {
		assert_ok(rig_write(&rig, inos[i], 1, (struct range){ 0, MiB }, NULL));
		assert_int_equal(rig_disks_of(&rig, inos[i]), disk_bit(i + 1));
	}
	finish(&rig);
}

TEST(a_disk_that_was_unplugged_in_its_sleep_gets_no_file)
{
	struct rig rig;

	start_pool(&rig, 2);

	uint64_t films = folder(&rig, ROOT_INO, "films", 2);

	uint64_t bytes = rig.disks[1]->size_bytes;

	rig.disks[1]->size_bytes = 0; /* as the kernel shows it */
	assert_int_equal(rig_disks_of(&rig, put(&rig, films, "a", MiB)), disk_bit(1));
	rig.disks[1]->size_bytes = bytes;
	finish(&rig);
}

TEST(a_disk_that_is_stuck_gets_no_file_but_one_that_spins_up_does)
{
	struct rig rig;

	start_pool(&rig, 2);

	uint64_t films = folder(&rig, ROOT_INO, "films", 2);
	struct scheduler *scheduler = disk_scheduler(pool_disk(rig.fs->pool, 2));

	for (unsigned seconds = 10; seconds <= 30; seconds += 20) {
		uint64_t ino = rig_create(&rig, films, seconds == 10 ? "a" : "b", S_IFREG | 0644);

		scheduler->at_drive++;
		scheduler->drive_began = rig.runtime.clock - seconds * SECOND;
		assert_ok(fs_fallocate(rig.fs, ino, 0, 0, MiB));
		scheduler->at_drive--;
		assert_int_equal(rig_disks_of(&rig, ino), disk_bit(seconds == 10 ? 2 : 1));
	}
	finish(&rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_home_holds_below_its_folder_and_across_mounts),
		cmocka_unit_test(a_home_does_not_pass_to_the_next_disk_of_that_number),
		cmocka_unit_test(a_file_joins_its_folder_else_an_awake_disk_else_the_roomiest),
		cmocka_unit_test(spreading_gives_each_new_folder_to_the_emptiest_disk),
		cmocka_unit_test(a_file_stays_on_its_disk_when_it_grows_or_is_overwritten_later),
		cmocka_unit_test(a_recording_that_its_disk_cannot_carry_goes_elsewhere),
		cmocka_unit_test(a_disk_that_was_unplugged_in_its_sleep_gets_no_file),
		cmocka_unit_test(a_disk_that_is_stuck_gets_no_file_but_one_that_spins_up_does),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
