/* Devices that are missing, vanish, come back, or are not what they seem. */
#include "pool/shorthands.h"

static int take_back(struct rig *rig, struct memdev *device)
{
	return fs_take_back(rig->fs, &device->device, &rig->error);
}

/* Puts another device in the place of one of the rig's, and returns that. */
static struct memdev *swap(struct memdev **place, struct memdev *other)
{
	struct memdev *old = *place;

	*place = other;
	return old;
}

TEST(a_pool_works_without_a_disk_for_many_mounts_and_takes_it_back)
{
	struct chance chance = chance_from(1);
	struct rig live, rig;

	start_pool(&live, 3);

	uint64_t away = put_on(&live, 2, "away", MiB);

	put_on(&live, 2, "deleted", MiB);
	assert_ok(fs_sync_shadow(live.fs));
	rig_copy(&rig, &live, &chance); /* so the stick does not know its last root */
	rig_destroy(&live);

	rig_leave_out(&rig, disk_bit(2));
	for (char name[] = "A"; *name <= 'A' + MOUNTS_REMEMBERED; ++*name) {
		rig_remount(&rig);
		put(&rig, rig_lookup(&rig, ROOT_INO, "away"), name, 100 * KiB);
	}
	assert_ok(fs_unlink(rig.fs, rig_lookup(&rig, ROOT_INO, "deleted"), "file"));
	assert_int_equal(verify(&rig, away, MiB), -EIO);
	assert_int_equal(problems(&rig), METAFS_DISK_MISSING);
	assert_int_equal(disk_status(&rig, 2)->state, METAFS_DISK_IS_MISSING);

	rig_leave_out(&rig, 0);
	assert_ok(take_back(&rig, rig_disk(&rig, 2)));
	assert_int_equal(take_back(&rig, rig_disk(&rig, 2)), -EALREADY);
	assert_ok(verify(&rig, away, MiB));
	put_on(&rig, 2, "new", 30 * MiB);
	assert_int_equal(problems(&rig), 0);
	finish(&rig);
}

TEST(a_disk_that_vanishes_costs_only_what_was_buffered_for_it)
{
	struct rig rig;

	start_pool(&rig, 2);

	uint64_t hit = put_on(&rig, 1, "hit", MiB), spared = put_on(&rig, 2, "spared", MiB);

	assert_ok(rig_write(&rig, hit, hit, (struct range){ MiB, 2 * MiB }, NULL));
	assert_ok(rig_write(&rig, spared, spared, (struct range){ MiB, 2 * MiB }, NULL));

	struct memdev *again = memdev_clone(rig.disks[0]);

	rig.disks[0]->is_unplugged = true;
	assert_int_equal(fs_fsync(rig.fs, hit), -EIO);
	assert_ok(fs_fsync(rig.fs, spared));
	assert_ok(verify(&rig, spared, 2 * MiB));
	assert_int_equal(
		rig_disks_of(&rig, put(&rig, rig_lookup(&rig, ROOT_INO, "hit"), "next", MiB)),
		disk_bit(2));
	assert_int_equal(problems(&rig),
			 METAFS_DISK_MISSING | METAFS_DISK_FAILED | METAFS_WRITES_LOST);
	assert_int_equal(fs_retry_devices(rig.fs), 0);

	/* It returns under another name. */
	assert_ok(take_back(&rig, again));
	assert_true(rig.disks[0]->is_released);
	device_close(&swap(&rig.disks[0], again)->device);
	assert_ok(verify(&rig, hit, MiB));
	put_on(&rig, 1, "later", MiB);
	assert_int_equal(problems(&rig), METAFS_WRITES_LOST);
	assert_int_equal(fs_sync_all(rig.fs), -EIO);
	finish(&rig);
}

static int fail_at_far_roots(void *context, const struct memdev_request *request)
{
	uint64_t label = *(const uint64_t *)context;

	return request->offset > label ? -EIO : 0;
}

TEST(a_disk_whose_far_roots_cannot_be_retracted_is_not_said_to_be_back)
{
	struct rig rig;

	start_pool(&rig, 2);

	struct memdev *disk = rig_disk(&rig, 2);
	uint64_t file = put_on(&rig, 2, "away", MiB);
	uint64_t label =
		superblock_second_offset(disk_label(pool_disk(rig.fs->pool, 2)), disk->size_bytes);

	rig_leave_out(&rig, disk_bit(2));
	rig_remount(&rig);
	rig_leave_out(&rig, 0);
	disk->hook = fail_at_far_roots;
	disk->context = &label;
	assert_int_equal(take_back(&rig, disk), -EIO);
	assert_text(rig.error.text, "cannot be taken back");
	assert_int_equal(disk_status(&rig, 2)->state, METAFS_DISK_IS_MISSING);
	disk->hook = NULL;
	assert_ok(take_back(&rig, disk));
	assert_ok(verify(&rig, file, MiB));
	finish(&rig);
}

TEST(the_only_disk_and_the_stick_are_taken_back_too)
{
	for (int is_stick = 0; is_stick < 2; is_stick++) {
		struct chance chance = chance_from(1);
		struct rig rig, copy;

		start_pool(&rig, 1);

		struct memdev *device = is_stick ? rig.stick : rig.disk;
		uint64_t ino = put(&rig, ROOT_INO, "a", MiB);
		struct fs_attr attr;

		assert_ok(rig_write(&rig, ino, ino, (struct range){ MiB, 2 * MiB }, NULL));
		device->is_unplugged = true;
		assert_int_equal(fs_fsync(rig.fs, ino), -EIO);
		assert_int_equal(fs_create(rig.fs, ROOT_INO, "b",
					   &(struct fs_new_node){ .mode = S_IFREG }, &attr),
				 -EROFS);
		rig_idle(&rig, MINUTE);
		device->is_unplugged = false;
		assert_int_equal(fs_retry_devices(rig.fs), 1);

		uint64_t later = put(&rig, ROOT_INO, "b", MiB);

		rig_copy(&copy, &rig, &chance);
		rig_remount(&copy);
		assert_false(copy.fs->findings.stick_behind || copy.fs->findings.journal_damaged);
		assert_ok(verify(&copy, ino, is_stick ? 2 * MiB : MiB));
		assert_ok(verify(&copy, later, MiB));
		finish(&copy);
		rig_destroy(&rig);
	}
}

TEST(an_old_copy_of_the_stick_is_not_taken_back)
{
	struct rig rig;

	start_pool(&rig, 2);
	put(&rig, ROOT_INO, "a", MiB);

	struct memdev *old = memdev_clone(rig.stick);

	put(&rig, ROOT_INO, "b", MiB);

	struct memdev *current = memdev_clone(rig.stick);

	rig.stick->is_unplugged = true;
	folder(&rig, ROOT_INO, "unsaved", 0);
	assert_int_equal(fs_commit(rig.fs), -EIO);
	assert_int_equal(take_back(&rig, old), -ESTALE);
	assert_ok(take_back(&rig, current));
	device_close(&swap(&rig.stick, current)->device);
	device_close(&old->device);
	put(&rig, ROOT_INO, "c", MiB);
	finish(&rig);
}

TEST(a_stick_and_its_journal_come_back_one_after_the_other)
{
	for (int stick_is_first = 0; stick_is_first < 2; stick_is_first++) {
		struct rig rig;

		rig_start(&rig, (struct rig_shape){ .journal_bytes = 4 * MiB }, 1);
		put(&rig, ROOT_INO, "a", MiB);

		struct memdev *stick = memdev_clone(rig.stick),
			      *journal = memdev_clone(rig.journal);

		rig.stick->is_unplugged = rig.journal->is_unplugged = true;
		folder(&rig, ROOT_INO, "unsaved", 0);
		assert_int_equal(fs_commit(rig.fs), -EIO);
		assert_ok(take_back(&rig, stick_is_first ? stick : journal));
		assert_int_equal(fs_commit(rig.fs), -EIO);
		assert_ok(take_back(&rig, stick_is_first ? journal : stick));
		assert_ok(fs_commit(rig.fs));
		assert_true(rig.stick->is_released && rig.journal->is_released);
		device_close(&swap(&rig.stick, stick)->device);
		device_close(&swap(&rig.journal, journal)->device);
		rig_remount(&rig);
		rig_lookup(&rig, ROOT_INO, "unsaved");
		finish(&rig);
	}
}

TEST(an_old_copy_of_a_disk_is_refused_and_left_alone)
{
	struct rig rig;

	start_pool(&rig, 2);

	uint64_t here = put_on(&rig, 1, "here", MiB);

	assert_ok(rig_close(&rig));

	struct memdev *old = memdev_clone(rig.disks[1]);

	rig_remount(&rig);

	uint64_t there = put_on(&rig, 2, "there", MiB);

	assert_ok(rig_close(&rig));

	struct memdev *real = swap(&rig.disks[1], old);

	rig_remount(&rig);
	assert_text(log_taken(), "is it an earlier copy?");
	assert_int_equal(disk_status(&rig, 2)->state, METAFS_DISK_IS_REFUSED);
	assert_int_equal(verify(&rig, there, MiB), -EIO);
	assert_ok(verify(&rig, here, MiB));
	assert_false(rig_reports_damage(&rig));
	assert_int_equal(take_back(&rig, old), -ESTALE);
	assert_int_equal(old->written_bytes, 0);

	assert_ok(take_back(&rig, real));
	device_close(&swap(&rig.disks[1], real)->device);
	assert_ok(verify(&rig, there, MiB));
	finish(&rig);
}

TEST(an_old_stick_is_reloaded_from_a_descendant_even_on_a_disk_that_it_does_not_know)
{
	struct rig rig;
	unsigned number;

	start_pool(&rig, 2);
	put(&rig, ROOT_INO, "a", MiB);
	assert_ok(rig_close(&rig));

	struct memdev *old = memdev_clone(rig.stick);

	rig_remount(&rig);
	assert_ok(rig_add_disk(&rig, rig_new_disk(&rig, 16 * MiB), &number));
	rig_remount(&rig);

	uint64_t ino = put_on(&rig, 3, "b", MiB);

	assert_ok(rig_close(&rig));
	device_close(&swap(&rig.stick, old)->device);
	rig_leave_out(&rig, disk_bit(1) | disk_bit(2));
	rig_remount(&rig);
	assert_true(rig.fs->findings.stick_behind);
	assert_ok(verify(&rig, ino, MiB));
	rig_leave_out(&rig, 0);
	rig_remount(&rig);
	assert_int_equal(problems(&rig), 0);
	finish(&rig);
}

TEST(a_disk_from_another_history_neither_joins_nor_overwrites_the_stick)
{
	struct rig rig, fork;

	start_pool(&rig, 2);
	assert_ok(rig_close(&rig));
	rig_copy(&fork, &rig, NULL);
	rig_remount(&fork);
	for (char name[] = "a"; *name < 'k'; ++*name)
		put_on(&fork, 2, name, 100 * KiB);
	assert_ok(rig_close(&fork));

	rig_leave_out(&rig, disk_bit(2));
	rig_remount(&rig);

	uint64_t own = put_on(&rig, 1, "own", MiB);

	assert_ok(rig_close(&rig));
	fork.disks[1] = swap(&rig.disks[1], fork.disks[1]);
	rig_leave_out(&rig, 0);
	rig_remount(&rig);
	assert_text(log_taken(), "has changes that stick does not know of");
	assert_int_equal(disk_status(&rig, 2)->state, METAFS_DISK_IS_REFUSED);
	assert_ok(verify(&rig, own, MiB));
	assert_ok(rig_close(&rig));

	rig_leave_out(&rig, disk_bit(1));
	assert_int_equal(rig_open(&rig), -ESTALE);
	rig_destroy(&rig);
	rig_destroy(&fork);
}

TEST(a_descendant_whose_shadow_cannot_be_read_is_not_given_up)
{
	struct range inside = { DISK_END_BYTES, 16 * MiB };
	struct chance chance = chance_from(1);
	struct rig live, rig;

	start_pool(&live, 2);
	put_on(&live, 2, "old", MiB);
	assert_ok(fs_sync_shadow(live.fs));
	rig_idle(&live, 5 * MINUTE);

	struct memdev *old = memdev_clone(live.stick);
	uint64_t ino = put_on(&live, 2, "new", MiB);

	rig_idle(&live, 5 * MINUTE);
	rig_copy(&rig, &live, &chance);
	rig_destroy(&live);
	device_close(&swap(&rig.stick, old)->device);
	rig.disks[1]->hook = fail_reads_in;
	rig.disks[1]->context = &inside;
	assert_int_equal(rig_open(&rig), -EIO);
	assert_text(rig.error.text, "its shadow cannot be read");
	rig.disks[1]->hook = NULL;
	rig_remount(&rig);
	assert_ok(verify(&rig, ino, MiB));
	finish(&rig);
}

TEST(a_copy_that_was_given_a_stick_of_its_own_does_not_block_the_pool)
{
	struct restoration restoration;
	struct rig rig, side;

	start_pool(&rig, 2);
	assert_ok(rig_close(&rig));
	rig_copy(&side, &rig, NULL);
	rig_leave_out(&side, disk_bit(1));
	side.may_leave_disks_out = true;
	assert_ok(rig_restore(&side, 0, 0, &restoration));

	rig_remount(&rig);

	uint64_t ino = put_on(&rig, 2, "new", MiB);

	assert_ok(rig_close(&rig));
	rig.disks[rig.disk_count++] = memdev_clone(side.disks[1]);
	rig_destroy(&side);
	rig_remount(&rig);
	assert_ok(verify(&rig, ino, MiB));
	assert_ok(rig_close(&rig));
	assert_int_equal(rig_restore(&rig, 0, 0, &restoration), -ENOTUNIQ);
	rig_destroy(&rig);
}

TEST(a_restore_asks_for_a_disk_that_was_added_while_the_others_slept)
{
	struct restoration restoration;
	struct rig live, rig;

	start_pool(&live, 2);
	assert_ok(rig_add_disk(&live, rig_new_disk(&live, 64 * MiB), NULL));
	rig_copy(&rig, &live, NULL);
	rig_destroy(&live);
	rig_leave_out(&rig, disk_bit(3));
	assert_int_equal(rig_restore(&rig, 0, 0, &restoration), -ENXIO);
	rig_destroy(&rig);
}

static int fail_once_flagged(void *rig, const struct memdev_request *request)
{
	struct disk *first = pool_disk(((struct rig *)rig)->fs->pool, 1);

	return superblock_is_of_pool(disk_label(first)) ? fail_writes(NULL, request) : 0;
}

TEST(a_stick_that_fails_as_the_volume_becomes_a_pool_is_reloaded)
{
	struct rig rig;

	start_pool(&rig, 1);

	uint64_t ino = put(&rig, ROOT_INO, "a", MiB);
	struct memdev *new = rig_new_disk(&rig, 64 * MiB);

	rig_remount(&rig);
	rig.stick->hook = fail_once_flagged;
	rig.stick->context = &rig;
	assert_int_equal(rig_add_disk(&rig, new, NULL), -EIO);
	rig_idle(&rig, MINUTE);
	assert_int_equal(rig_close(&rig), -EIO);
	rig.stick->hook = NULL;
	rig_remount(&rig);
	assert_ok(verify(&rig, ino, MiB));
	finish(&rig);
}

/* A hook whose context is two rigs: the second gets what a cut before a near root would leave. */
static int cut_before_near_root(void *context, const struct memdev_request *request)
{
	struct rig *rigs = context;

	if (!rigs[1].stick && request->memdev == rigs[0].disks[1] &&
	    request->operation == MEMDEV_WRITE && request->offset < DISK_END_BYTES)
		rig_copy(&rigs[1], &rigs[0], NULL);
	return 0;
}

TEST(a_root_that_a_cut_left_at_the_far_end_stands_in_for_a_damaged_near_end)
{
	static const uint8_t zeros[(1 + ROOT_SLOTS) * IO_ALIGN];
	static struct rig rigs[3];
	struct rig *cut = &rigs[1], *cut_again = &rigs[2];

	start_pool(rigs, 2);
	folder(rigs, ROOT_INO, "a", 0);
	rig_set_hook(rigs, cut_before_near_root, rigs);
	assert_ok(fs_sync_shadow(rigs->fs));
	assert_non_null(cut->stick);
	cut->disks[1]->hook = fail_writes;
	rig_remount(cut);
	folder(cut, ROOT_INO, "b", 0);
	assert_ok(fs_commit(cut->fs));
	rig_copy(cut_again, cut, NULL);
	memdev_poke(cut_again->disks[1], zeros, sizeof zeros, 0);
	rig_remount(cut_again);
	assert_int_equal(rig_missing(cut_again), 0);
	finish(cut_again);
	rig_close(cut);
	rig_destroy(cut);
	finish(rigs);
}

TEST(a_restore_wants_all_disks_and_takes_the_newest_shadow)
{
	struct chance chance = chance_from(1);
	struct restoration restoration;
	struct rig live, rig;

	start_pool(&live, 3);

	uint64_t early = put_on(&live, 1, "early", MiB);

	rig_idle(&live, 5 * MINUTE);

	uint64_t late = put_on(&live, 2, "late", MiB);

	rig_idle(&live, 5 * MINUTE);
	rig_copy(&rig, &live, &chance);
	rig_destroy(&live);

	rig_leave_out(&rig, disk_bit(1));
	assert_int_equal(rig_restore(&rig, 0, 0, &restoration), -ENXIO);
	assert_text(rig.error.text, "disk 1");
	assert_int_equal(restoration.left_out_bytes, MiB);
	rig.may_leave_disks_out = true;
	assert_ok(rig_restore(&rig, 0, 0, &restoration));

	/* The disk that was left out had nothing newer, so it still belongs. */
	rig_leave_out(&rig, 0);
	rig_remount(&rig);
	assert_ok(verify(&rig, early, MiB));
	assert_ok(verify(&rig, late, MiB));
	finish(&rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pool_works_without_a_disk_for_many_mounts_and_takes_it_back),
		cmocka_unit_test(a_disk_that_vanishes_costs_only_what_was_buffered_for_it),
		cmocka_unit_test(a_disk_whose_far_roots_cannot_be_retracted_is_not_said_to_be_back),
		cmocka_unit_test(the_only_disk_and_the_stick_are_taken_back_too),
		cmocka_unit_test(an_old_copy_of_the_stick_is_not_taken_back),
		cmocka_unit_test(a_stick_and_its_journal_come_back_one_after_the_other),
		cmocka_unit_test(an_old_copy_of_a_disk_is_refused_and_left_alone),
		cmocka_unit_test(
			an_old_stick_is_reloaded_from_a_descendant_even_on_a_disk_that_it_does_not_know),
		cmocka_unit_test(
			a_disk_from_another_history_neither_joins_nor_overwrites_the_stick),
		cmocka_unit_test(a_descendant_whose_shadow_cannot_be_read_is_not_given_up),
		cmocka_unit_test(a_copy_that_was_given_a_stick_of_its_own_does_not_block_the_pool),
		cmocka_unit_test(a_restore_asks_for_a_disk_that_was_added_while_the_others_slept),
		cmocka_unit_test(a_stick_that_fails_as_the_volume_becomes_a_pool_is_reloaded),
		cmocka_unit_test(
			a_root_that_a_cut_left_at_the_far_end_stands_in_for_a_damaged_near_end),
		cmocka_unit_test(a_restore_wants_all_disks_and_takes_the_newest_shadow),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
