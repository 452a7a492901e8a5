/* A missing device, an unreadable sector and a wrong checksum must be told apart. */
#include "support/inside.h"
#include "support/verify.h"
#include "volume/scrub.h"
#include "volume/status.h"

#define UNIT WINDOW_BYTES
#define FILM ((struct range){ 0, 40 * UNIT })

static struct {
	struct rig rig;
	uint64_t film;
	struct metafs_status status;
	struct metafs_scrub vector;
	const struct memdev *gone;
	int reads_until_gone;
	uint64_t bad_offset; /* on the disk; 0: none */
} the;

/* As Linux does for a device that has been unplugged. */
static int misbehave(void *context, const struct memdev_request *request)
{
	(void)context;
	if (request->memdev == the.gone && the.reads_until_gone-- <= 0)
		return request->operation == MEMDEV_WRITE ? -ENOSPC : -EIO;
	return request->memdev == the.rig.disk && the.bad_offset &&
			       the.bad_offset - request->offset < request->length ?
		       -EIO :
		       0;
}

static const char *name_of(int number)
{
	static char name[NAME_MAX_BYTES + 1];

	snprintf(name, sizeof name, "%0200d", number);
	return name;
}

/* A film, and names enough for several directory blocks; nothing is cached. */
static int set_up(void **state)
{
	(void)state;
	memset(&the, 0, sizeof the);
	rig_start(&the.rig, (struct rig_shape){ .stick_bytes = 8 * MiB }, test_seed());
	the.film = rig_create(&the.rig, ROOT_INO, "film", S_IFREG);
	assert_ok(rig_write(&the.rig, the.film, 1, FILM, NULL));
	for (int i = 0; i < 1000; i++)
		rig_create(&the.rig, ROOT_INO, name_of(i), S_IFREG);
	rig_remount(&the.rig);
	rig_set_hook(&the.rig, misbehave, NULL);
	log_taken();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	rig_destroy(&the.rig);
	return 0;
}

static uint32_t problems(void)
{
	assert_ok(fs_status(the.rig.fs, &the.status));
	return the.status.problems;
}

static int scrub(void)
{
	int err;

	do
		err = fs_scrub_step(the.rig.fs, false, &the.vector);
	while (!err && the.vector.status.under_way);
	return err;
}

static int read_unit(uint64_t number)
{
	return rig_verify(&the.rig, the.film, 1,
			  (struct range){ number * UNIT, (number + 1) * UNIT });
}

static uint64_t place_of_unit(uint64_t number)
{
	struct fs_extent extent;

	assert_ok(fs_next_extent(the.rig.fs, the.film, number * UNIT, &extent));
	return extent.address + number * UNIT - extent.file.start;
}

static int check(struct check_options options, struct check_report *report)
{
	struct devices devices = rig_devices(&the.rig);

	options.volume = the.rig.options;
	return check_volume(&devices, &options, report, &the.rig.error);
}

/* Holds B3: a disk that is gone stops the scrub, and no file is called damaged. */
TEST(a_disk_that_is_gone_damages_no_file)
{
	/* The disk vanishes at each read of a scrub in turn. */
	for (int reads = 0; reads < 30; reads++) {
		the.gone = the.rig.disk;
		the.reads_until_gone = reads;
		if (!scrub())
			break;
		assert_int_equal(scrub(), -ENODEV);
		assert_int_equal(read_unit(3), -EIO);
		assert_int_equal(problems(), METAFS_DISK_MISSING);
		assert_int_equal(the.status.damage_count + the.status.scrub.damaged, 0);
		the.gone = NULL;
		assert_ok(scrub());
		assert_ok(problems());
	}
	const char *log = log_taken();

	assert_non_null(strstr(log, "disk is disconnected"));
	assert_null(strstr(log, "damaged"));
}

TEST(a_disk_that_is_gone_is_not_reported_as_full)
{
	the.gone = the.rig.disk;
	assert_ok(rig_write(&the.rig, the.film, 2, (struct range){ 0, UNIT }, NULL));
	assert_int_equal(fs_fsync(the.rig.fs, the.film), -EIO);
	assert_int_equal(problems(), METAFS_DISK_MISSING | METAFS_DISK_FAILED);
	assert_null(strstr(log_taken(), strerror(ENOSPC)));
}

TEST(salvage_returns_no_zeros_for_a_disk_that_is_gone)
{
	the.rig.options.read_only = the.rig.options.salvage = true;
	rig_remount(&the.rig);
	the.gone = the.rig.disk;
	assert_int_equal(read_unit(0), -EIO);
}

/* Holds B3: a stick that is gone stops the scrub, and no block is called damaged. */
TEST(a_stick_that_is_gone_is_not_healed)
{
	the.gone = the.rig.stick;
	for (int i = 0; i < 1000; i++)
		rig_lookup(&the.rig, ROOT_INO, name_of(i));
	assert_int_equal(problems(), METAFS_STICK_MISSING);
	assert_int_equal(the.status.stick_healed, 0);
	assert_int_equal(scrub(), -ENODEV);
	assert_null(strstr(log_taken(), "damaged"));
}

TEST(a_check_that_loses_a_device_finds_and_gives_up_nothing)
{
	struct check_report report;

	assert_ok(rig_close(&the.rig));
	for (int is_stick = 0; is_stick < 2; is_stick++)
		for (int reads = 0;; reads++) {
			the.gone = is_stick ? the.rig.stick : the.rig.disk;
			the.reads_until_gone = reads;

			int err = check((struct check_options){ .scrub = true, .repair = true },
					&report);

			assert_int_equal(report.problems, 0);
			the.gone = NULL;
			if (!err)
				break;
			assert_int_equal(err, -ENODEV);
			assert_non_null(strstr(the.rig.error.text, "stopped answering"));
		}
	assert_int_equal(rig_problems(&the.rig), 0);
}

TEST(each_cause_of_damage_is_named_and_outlasts_the_mount)
{
	memdev_flip(the.rig.disk, place_of_unit(2));
	the.bad_offset = place_of_unit(20);
	assert_int_equal(read_unit(2), -EIO);
	assert_non_null(strstr(log_taken(), "checksum is wrong"));
	assert_int_equal(problems(), METAFS_FILES_DAMAGED);
	assert_int_equal(read_unit(20), -EIO);
	assert_non_null(strstr(log_taken(), "cannot read"));
	rig_remount(&the.rig);
	assert_int_equal(problems(), METAFS_FILES_DAMAGED | METAFS_DISK_UNREADABLE);
	assert_int_equal(the.status.damage_count, 2);
	assert_int_equal(the.status.damage_causes[0], METAFS_WRONG_CHECKSUM);
	assert_int_equal(the.status.damage_causes[1], METAFS_UNREADABLE);

	the.bad_offset = 0;
	assert_ok(read_unit(20));
	assert_int_equal(problems(), METAFS_FILES_DAMAGED);
}

static void ignore_result(struct request *request, int err)
{
	(void)request, (void)err;
}

/* Holds D1: the second read of a unit goes to the disk by itself. */
TEST(a_second_reading_is_not_joined_to_a_bad_neighbour)
{
	struct fs *fs = the.rig.fs;
	uint8_t *data = io_alloc(2 * UNIT);
	uint64_t bad = the.bad_offset = place_of_unit(5);
	struct iovec vector = { data, UNIT };
	struct request neighbour = { .urgency = { LANE_READ, 0 },
				     .range = { bad, bad + UNIT },
				     .iov = &vector,
				     .iov_count = 1,
				     .done = ignore_result };

	fs_lock(fs);
	scheduler_submit(&first_disk(fs)->scheduler, &neighbour);
	assert_ok(scheduler_read(&first_disk(fs)->scheduler, LANE_READ,
				 (struct transfer){ { bad + UNIT, bad + 2 * UNIT }, data + UNIT }));
	fs_unlock(fs, ROOT_INO, 0);
	free(data);
}

TEST(an_overwrite_clears_damage_before_it_has_reached_the_disk)
{
	memdev_flip(the.rig.disk, place_of_unit(2));
	assert_int_equal(read_unit(2), -EIO);
	assert_ok(rig_write(&the.rig, the.film, 1, (struct range){ 2 * UNIT, 3 * UNIT }, NULL));
	assert_ok(problems());
	assert_ok(scrub());
	assert_int_equal(the.vector.status.finished_damaged, 0);
	assert_true(first_disk(the.rig.fs)->throttle.dirty_cost > 0);
}

TEST(status_knows_what_a_repairing_check_has_found)
{
	struct check_options options = { .scrub = true, .repair = true };
	uint64_t place = place_of_unit(7);
	struct check_report report;

	assert_ok(rig_close(&the.rig));
	memdev_flip(the.rig.disk, place);
	assert_ok(check(options, &report));
	rig_remount(&the.rig);
	assert_int_equal(problems(), METAFS_FILES_DAMAGED | METAFS_SCRUB_FOUND_DAMAGE);
	assert_int_equal(the.status.damage[0].offset, 7 * UNIT);

	assert_ok(rig_close(&the.rig));
	memdev_flip(the.rig.disk, place);
	assert_ok(check(options, &report));
	rig_remount(&the.rig);
	assert_ok(problems());
}

TEST(a_scrub_heals_every_page_of_the_shadow)
{
	const struct shadow *shadow = first_shadow(the.rig.fs);
	struct rangeset pages = { 0 };
	struct check_report report;

	assert_ok(rangeset_add_all(&pages, &shadow->used));
	for (int far = 0; far < 2; far++) {
		uint64_t label = shadow_end_offset(shadow, far);
		uint64_t root = shadow_root_offset(shadow, far, shadow->root.sequence);

		assert_ok(rangeset_add(&pages, (struct range){ label, label + IO_ALIGN }));
		assert_ok(rangeset_add(&pages, (struct range){ root, root + IO_ALIGN }));
	}
	for (struct range run = { 0 }; rangeset_next(&pages, run.end, &run);)
		for (uint64_t page = run.start; page < run.end; page += IO_ALIGN) {
			struct rig copy, after;

			rig_copy(&copy, &the.rig, NULL);
			rig_remount(&copy);
			memdev_flip(copy.disk, page);
			do
				assert_ok(fs_scrub_step(copy.fs, false, &the.vector));
			while (the.vector.status.under_way);
			assert_non_null(strstr(log_taken(), "shadow is damaged"));
			rig_idle(&copy, SECOND);
			rig_copy(&after, &copy, NULL);

			struct devices disk_alone = { .disks = { &after.disk->device },
						      .disk_count = 1 };

			assert_ok(check_volume(&disk_alone,
					       &(struct check_options){ .volume = after.options },
					       &report, &after.error));
			assert_int_equal(report.problems, 0);
			rig_destroy(&after);
			rig_destroy(&copy);
		}
	rangeset_clear(&pages);
}

static int plant_nonsense(struct txn *txn, struct key key)
{
	uint8_t bytes[] = { 0xff, 0xff, 0xff };

	txn_put(txn, key, &(struct writer){ .data = bytes, .length = sizeof bytes });
	return 0;
}

TEST(a_list_of_damage_that_makes_no_sense_is_empty)
{
	fs_lock(the.rig.fs);
	assert_ok(TRANSACT(the.rig.fs->store, plant_nonsense(txn, key_of(SPACE_DAMAGE, 0, 0))));
	fs_unlock(the.rig.fs, ROOT_INO, 0);
	rig_remount(&the.rig);
	assert_ok(problems());
}

TEST(a_bad_record_costs_only_its_own_files_writes)
{
	struct rig *rig = &the.rig;
	struct range more = { FILM.end, FILM.end + 3 * UNIT };
	uint64_t other = rig_create(rig, ROOT_INO, "other", S_IFREG);
	struct statvfs before, after;
	struct fs_attr attr;

	assert_ok(fs_lookup(rig->fs, ROOT_INO, "film", &attr));
	fs_lock(rig->fs);
	assert_ok(TRANSACT(rig->fs->store, plant_nonsense(txn, extent_key(the.film, FILM.end, 0))));
	fs_unlock(rig->fs, ROOT_INO, 0);
	assert_ok(fs_statfs(rig->fs, &before));
	assert_ok(rig_write(rig, the.film, 1, more, NULL));
	assert_ok(rig_write(rig, other, 2, FILM, NULL));
	assert_int_equal(fs_fsync(rig->fs, the.film), -EIO);
	assert_int_equal(fs_fsync(rig->fs, the.film), -EIO);
	assert_int_equal(fs_rename(rig->fs, ROOT_INO, "film", ROOT_INO, "other", 0), -EIO);
	assert_non_null(strstr(log_taken(), "/film: what was written"));
	assert_ok(fs_fsync(rig->fs, other));
	assert_int_equal(fs_sync_all(rig->fs), -EIO);
	assert_ok(fs_sync_all(rig->fs));
	assert_int_equal(problems(), METAFS_WRITES_LOST | METAFS_METADATA_DAMAGED);
	assert_false(the.status.flags & METAFS_READ_ONLY);
	assert_ok(fs_statfs(rig->fs, &after));
	assert_int_equal((before.f_bavail - after.f_bavail) * after.f_frsize, FILM.end);
	rig_remount(rig);
	assert_ok(rig_verify(rig, other, 2, FILM));
}

#define WITH_VOLUME(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_VOLUME(a_disk_that_is_gone_damages_no_file),
		WITH_VOLUME(a_disk_that_is_gone_is_not_reported_as_full),
		WITH_VOLUME(salvage_returns_no_zeros_for_a_disk_that_is_gone),
		WITH_VOLUME(a_stick_that_is_gone_is_not_healed),
		WITH_VOLUME(a_check_that_loses_a_device_finds_and_gives_up_nothing),
		WITH_VOLUME(each_cause_of_damage_is_named_and_outlasts_the_mount),
		WITH_VOLUME(a_second_reading_is_not_joined_to_a_bad_neighbour),
		WITH_VOLUME(an_overwrite_clears_damage_before_it_has_reached_the_disk),
		WITH_VOLUME(status_knows_what_a_repairing_check_has_found),
		WITH_VOLUME(a_scrub_heals_every_page_of_the_shadow),
		WITH_VOLUME(a_list_of_damage_that_makes_no_sense_is_empty),
		WITH_VOLUME(a_bad_record_costs_only_its_own_files_writes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
