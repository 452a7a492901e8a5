/* The scrub of a pool that is in use, while its disks fail, return and change. */
#include "damage.h"
#include "outcome.h"
#include "shelf.h"
#include "support/verify.h"
#include "volume/scrub.h"

/* More than one step reads of a disk. */
#define LONG_BYTES (20 * MiB)
#define STEPS_MAX 1000

static struct rig *const rig = &shelf.rig;
static struct metafs_scrub step;
static uint64_t reported;

static int take_step(void)
{
	int err = fs_scrub_step(rig->fs, false, &step);

	reported += err ? 0 : step.damage_count;
	return err;
}

static int scrub(void)
{
	int err, steps = 0;

	do {
		assert_true(steps++ < STEPS_MAX);
		err = take_step();
	} while (!err && step.status.under_way);
	return err;
}

static struct metafs_scrub_status status(void)
{
	static struct metafs_status all;

	assert_ok(fs_status(rig->fs, &all));
	return all.scrub;
}

static struct metafs_disk describe(unsigned number)
{
	struct metafs_disk disk = { .number = number };

	assert_ok(fs_describe_disk(rig->fs, &disk));
	return disk;
}

static void open_shelf(void)
{
	reported = 0;
	assert_ok(rig_open(rig));
}

static void go_past_the_metadata(void)
{
	do
		assert_ok(take_step());
	while (!step.status.done_bytes);
	assert_true(step.status.under_way);
}

TEST(each_step_reads_all_disks_and_a_remount_goes_on)
{
	uint64_t before[4] = { 0 };

	open_shelf();
	shelf_add(rig, "long2", 2, LONG_BYTES);
	shelf_add(rig, "long3", 3, LONG_BYTES);
	rig_remount(rig);
	rig_idle(rig, 100 * SECOND);
	FOR_EACH_DISK(number, SHELF_DISKS)
		before[number] = describe(number).read_bytes;
	go_past_the_metadata();
	FOR_EACH_DISK(number, SHELF_DISKS) {
		assert_true(describe(number).read_bytes - before[number] >= 4 * MiB);
		assert_int_equal(describe(number).woken_cause, METAFS_WOKEN_BY_SCRUB);
	}
	rig_remount(rig);
	assert_true(status().under_way);
	assert_int_equal(status().done_bytes, step.status.done_bytes);
	assert_ok(scrub());
	assert_int_equal(step.status.done_bytes, SHELF_BYTES + 2 * LONG_BYTES);
	assert_int_equal(step.status.expected_bytes, step.status.done_bytes);
}

TEST(more_damage_than_a_step_can_list_is_counted_once_against_its_disk)
{
	uint64_t units = FILM_BYTES / WINDOW_BYTES, small_files = 2 * (uint64_t)METAFS_MAX_DAMAGE;

	open_shelf();
	for (uint64_t i = 0; i < small_files; i++) {
		unsigned number = 2 + i % 2;
		struct fs_extent extent;
		char name[32];

		snprintf(name, sizeof name, "note %" PRIu64, i);
		assert_ok(fs_next_extent(rig->fs, shelf_add(rig, name, number, IO_ALIGN), 0,
					 &extent));
		memdev_flip(rig_disk(rig, number), address_offset(extent.address));
	}
	for (uint64_t i = 0; i < units; i++)
		shelf_damage_film(2, i * WINDOW_BYTES);
	assert_ok(scrub());
	assert_int_equal(reported, units + small_files);
	assert_int_equal(step.status.finished_damaged, reported);
	assert_int_equal(step.status.done_bytes, SHELF_BYTES + IO_ALIGN * small_files);
	assert_int_equal(describe(1).checksum_errors, 0);
	assert_in_range(describe(2).checksum_errors, units + small_files / 2,
			units + small_files / 2 + 2);
	assert_in_range(describe(3).checksum_errors, small_files / 2, small_files / 2 + 2);
}

TEST(a_read_counts_a_wrong_unit_too)
{
	shelf_damage_film(3, 0);
	open_shelf();
	assert_int_equal(rig_verify(rig, shelf.films[3], shelf.films[3], (struct range){ 0, 10 }),
			 -EIO);
	assert_int_equal(describe(2).checksum_errors, 0);
	assert_int_equal(describe(3).checksum_errors, 1);
}

/* Holds B4. */
TEST(bad_records_are_counted_once)
{
	open_shelf();
	shelf_add(rig, "long", 2, LONG_BYTES);

	uint64_t last = shelf_add(rig, "last", 3, 2 * SEGMENT_BYTES);

	fs_lock(rig->fs);
	put_record(rig->fs, extent_key(last, SEGMENT_BYTES, 0), "\xff\xff\x01", 3);
	fs_unlock(rig->fs, ROOT_INO, 0);
	assert_ok(scrub());
	assert_int_equal(reported, 1);
	assert_int_equal(step.status.finished_damaged, 1);
}

TEST(the_shadow_of_each_disk_is_verified_and_healed)
{
	open_shelf();
	fs_lock(rig->fs);
	assert_ok(fs_unlock(rig->fs, ROOT_INO, store_compact(rig->fs->store)));
	FOR_EACH_DISK(number, SHELF_DISKS) {
		rig_remount(rig);
		memdev_flip(rig_disk(rig, number),
			    copy_offset_of(rig->fs, number, store_block_at(rig->fs->store, 0)));
		assert_ok(scrub());
		assert_non_null(strstr(log_taken(), "shadow is damaged"));
		assert_ok(rig_close(rig));
		assert_clean(rig, false);
		assert_ok(rig_open(rig));
	}
}

/* Holds B3. */
TEST(without_a_disk_it_scrubs_the_others_and_waits)
{
	FOR_EACH_DISK(number, SHELF_DISKS)
		shelf_damage_film(number, 0);
	rig_leave_out(rig, disk_bit(2));
	open_shelf();
	assert_int_equal(scrub(), -ENODEV);
	assert_int_equal(reported, 2);
	assert_int_equal(scrub(), -ENODEV);
	assert_true(status().under_way);
	assert_int_equal(status().finished_time, 0);
	rig_leave_out(rig, 0);
	rig_remount(rig);
	assert_ok(scrub());
	assert_int_equal(reported, 3);
	assert_int_equal(step.status.finished_damaged, 3);
	assert_int_equal(step.status.done_bytes, SHELF_BYTES);
}

static int unplug_at_read(void *reads_left, const struct memdev_request *request)
{
	if (request->memdev != rig_disk(rig, 2) || request->operation != MEMDEV_READ ||
	    (*(int *)reads_left)--)
		return 0;
	request->memdev->is_unplugged = true;
	return -EIO;
}

/* Holds B1 and B3. */
TEST(a_disk_that_vanishes_at_any_read_is_not_called_damaged)
{
	open_shelf();
	for (int reads = 0;; reads++) {
		int reads_left = reads;

		rig_set_hook(rig, unplug_at_read, &reads_left);

		int err = scrub();

		rig_set_hook(rig, NULL, NULL);
		if (reads_left >= 0) {
			assert_true(!err && reads > 2);
			break;
		}
		assert_int_equal(err, -ENODEV);
		assert_true(status().done_bytes >= 2 * FILM_BYTES);
		rig_disk(rig, 2)->is_unplugged = false;
		assert_ok(scrub());
		assert_int_equal(step.status.done_bytes, SHELF_BYTES);
	}
	assert_int_equal(reported, 0);
	assert_false(rig_reports_damage(rig));
	assert_null(strstr(log_taken(), "damaged"));
}

TEST(disks_and_files_may_change_between_its_steps)
{
	struct fs_extent extent;

	open_shelf();

	uint64_t moved = shelf_add(rig, "long2", 2, LONG_BYTES);
	uint64_t last = shelf_add(rig, "long3", 3, LONG_BYTES);

	assert_ok(fs_next_extent(rig->fs, last, LONG_BYTES - 1, &extent));
	memdev_flip(rig_disk(rig, 3),
		    address_offset(extent.address) + range_length(extent.file) - 1);
	go_past_the_metadata();
	assert_ok(rig_add_disk(rig, rig_new_disk(rig, 64 * MiB), NULL));
	assert_ok(rig_move(rig, moved, (struct move_order){ .to = 4 }));
	assert_ok(rig_remove_disk(rig, 2));
	assert_ok(rig_replace_disk(rig, 3, rig_new_disk(rig, 128 * MiB)));
	assert_true(status().under_way);
	assert_ok(scrub());
	assert_int_equal(reported, 1);
	assert_int_equal(step.status.finished_damaged, 1);
	assert_ok(scrub());
	assert_int_equal(step.status.done_bytes, SHELF_BYTES + 2 * LONG_BYTES);
}

TEST(it_ends_once_the_disk_that_it_waits_for_is_removed)
{
	unsigned number;

	open_shelf();
	assert_ok(rig_add_disk(rig, rig_new_disk(rig, 16 * MiB), &number));
	shelf_damage_film(1, 0);
	rig_leave_out(rig, disk_bit(number));
	rig_remount(rig);
	assert_int_equal(scrub(), -ENODEV);
	assert_ok(fs_begin_removing(rig->fs, number, true, &rig->error));
	assert_ok(fs_finish_removing(rig->fs, number, &rig->error));
	assert_ok(scrub());
	assert_int_equal(reported, 1);
	assert_int_equal(step.status.finished_damaged, 1);
}

TEST(a_volume_without_disks_is_scrubbed_and_may_get_one_meanwhile)
{
	rig_destroy(rig);
	rig_start(rig, (struct rig_shape){ .no_disk = true }, 1);
	assert_ok(scrub());
	assert_true(step.status.finished_time);
	assert_ok(take_step());
	assert_true(step.status.under_way);
	assert_ok(rig_add_disk(rig, rig_new_disk(rig, 16 * MiB), NULL));
	shelf_add(rig, "first", 1, MiB);
	assert_ok(scrub());
	assert_int_equal(step.status.done_bytes, MiB);
}

TEST(the_largest_pool_is_scrubbed_both_ways)
{
	struct rig_shape shape = { .disk_count = MAX_DISKS };

	for (size_t i = 0; i < MAX_DISKS; i++)
		shape.sizes[i] = 16 * MiB;
	rig_destroy(rig);
	rig_start(rig, shape, 1);
	for (unsigned number = 1; number <= MAX_DISKS; number++)
		shelf_add(rig, (char[]){ (char)('@' + number), 0 }, number, FILM_BYTES);
	assert_ok(scrub());
	assert_int_equal(step.status.done_bytes, MAX_DISKS * FILM_BYTES);
	assert_int_equal(step.status.finished_damaged, 0);
	assert_ok(rig_close(rig));

	struct outcome outcome = look(rig, true);

	assert_string_equal(outcome.lines, "");
	assert_int_equal(outcome.report.scrubbed_bytes, MAX_DISKS * FILM_BYTES);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		WITH_SHELF(each_step_reads_all_disks_and_a_remount_goes_on),
		WITH_SHELF(more_damage_than_a_step_can_list_is_counted_once_against_its_disk),
		WITH_SHELF(a_read_counts_a_wrong_unit_too),
		WITH_SHELF(bad_records_are_counted_once),
		WITH_SHELF(the_shadow_of_each_disk_is_verified_and_healed),
		WITH_SHELF(without_a_disk_it_scrubs_the_others_and_waits),
		WITH_SHELF(a_disk_that_vanishes_at_any_read_is_not_called_damaged),
		WITH_SHELF(disks_and_files_may_change_between_its_steps),
		WITH_SHELF(it_ends_once_the_disk_that_it_waits_for_is_removed),
		WITH_SHELF(a_volume_without_disks_is_scrubbed_and_may_get_one_meanwhile),
		WITH_SHELF(the_largest_pool_is_scrubbed_both_ways),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
