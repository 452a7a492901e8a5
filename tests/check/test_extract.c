/* Extracting from some of a pool's disks. tests/tools/metafsctl has all that one disk can show. */
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include "check/extract.h"
#include "guarded.h"

static struct rig *const rig = &shelf.rig;

struct extraction {
	char directory[PATH_MAX];
	struct extract_result result;
	char lines[4 * KiB];
};

static void remember(void *context, const char *path, const char *reason, disk_mask missing_disks)
{
	struct extraction *extraction = context;
	size_t length = strlen(extraction->lines);

	assert_int_equal(missing_disks != 0, strstr(reason, "on a missing disk") != NULL);
	snprintf(extraction->lines + length, sizeof extraction->lines - length, "%s: %s\n", path,
		 reason);
}

static void run(struct extraction *extraction, bool has_stick, bool salvage)
{
	struct devices devices = rig_devices(rig);
	struct extract_request request = { .destination = extraction->directory,
					   .salvage = salvage,
					   .on_failure = remember,
					   .context = extraction };

	*extraction = (struct extraction){ 0 };
	snprintf(extraction->directory, PATH_MAX, "%s/metafs-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	assert_non_null(mkdtemp(extraction->directory));
	devices.stick = has_stick ? devices.stick : NULL;
	if (extract_from(&devices, &request, &extraction->result, &rig->error))
		fail_msg("%s", rig->error.text);
}

static int remove_one(const char *path, const struct stat *node, int type, struct FTW *place)
{
	(void)node, (void)type, (void)place;
	return remove(path);
}

static void discard(const struct extraction *extraction)
{
	assert_ok(nftw(extraction->directory, remove_one, 4, FTW_DEPTH | FTW_PHYS));
}

/* How many bytes of a copy are right; the others must be zeros. -1 if there is no copy. */
static int64_t right_bytes(const struct extraction *extraction, const char *name, uint64_t tag)
{
	static uint8_t found[IO_ALIGN], expected[IO_ALIGN], zeros[IO_ALIGN];
	int directory = open(extraction->directory, O_RDONLY),
	    fd = openat(directory, name, O_RDONLY);
	int64_t right = 0;

	close(directory);
	if (fd < 0)
		return -1;
	for (uint64_t at = 0; read(fd, found, sizeof found) == sizeof found; at += sizeof found) {
		pattern_fill(tag, at, expected, sizeof expected);
		if (!memcmp(found, expected, sizeof found))
			right += sizeof found;
		else
			assert_ok(memcmp(found, zeros, sizeof found));
	}
	close(fd);
	return right;
}

static void assert_has_what_is_there(const struct extraction *extraction, disk_mask missing)
{
	uint64_t missing_files = disks_in(missing) + !!(missing & shelf.epic_disks);

	FOR_EACH_DISK(number, SHELF_DISKS) {
		char name[16];

		snprintf(name, sizeof name, "film%u", number);
		assert_int_equal(right_bytes(extraction, name, shelf.films[number]),
				 missing & disk_bit(number) ? -1 : (int64_t)FILM_BYTES);
	}
	assert_int_equal(right_bytes(extraction, "epic", shelf.epic),
			 missing & shelf.epic_disks ? -1 : (int64_t)EPIC_BYTES);
	assert_int_equal(extraction->result.missing_disks, missing);
	assert_int_equal(extraction->result.missing_files, missing_files);
	assert_int_equal(extraction->result.failures, missing_files);
	assert_int_equal(extraction->result.files, 4 - missing_files);
	assert_null(strstr(extraction->lines, "damaged"));
	assert_null(strstr(log_taken(), "damaged"));
}

/* Holds X4. */
TEST(any_subset_gives_the_files_that_lie_wholly_on_it)
{
	for (disk_mask missing = 0; missing <= SHELF_DISKS; missing += disk_bit(1)) {
		rig_leave_out(rig, missing);
		for (int has_stick = missing == SHELF_DISKS; has_stick < 2; has_stick++) {
			struct extraction extraction;

			run(&extraction, has_stick, false);
			assert_has_what_is_there(&extraction, missing);
			assert_int_equal(!extraction.result.shadow_seconds, has_stick);
			discard(&extraction);
		}
	}
}

TEST(salvage_keeps_a_part_but_makes_no_file_of_zeros)
{
	struct extraction extraction;
	int64_t parts = 0;

	FOR_EACH_DISK(number, shelf.epic_disks) {
		rig_leave_out(rig, SHELF_DISKS & ~disk_bit(number));
		run(&extraction, false, true);
		assert_non_null(strstr(extraction.lines, "/epic: partly on a missing disk (disk "));
		assert_null(strstr(extraction.lines, "damaged"));
		assert_int_equal(extraction.result.missing_files, 3);
		assert_int_equal(extraction.result.files, 2);
		parts += right_bytes(&extraction, "epic", shelf.epic);
		discard(&extraction);
	}
	assert_int_equal(parts, EPIC_BYTES);
}

TEST(damage_and_a_missing_disk_are_told_apart)
{
	struct extraction extraction;

	shelf_damage_film(2, 0);
	rig_leave_out(rig, disk_bit(1) | disk_bit(3));
	run(&extraction, true, false);
	assert_string_equal(extraction.lines,
			    "/film1: on a missing disk (disk 1); left out\n"
			    "/film2: damaged, and left out; --salvage copies what there is\n"
			    "/film3: on a missing disk (disk 3); left out\n"
			    "/epic: on a missing disk (disks 1 and 3); left out\n");
	assert_int_equal(extraction.result.missing_files, 3);
	discard(&extraction);
}

TEST(space_that_is_only_preallocated_needs_no_disk)
{
	struct extraction extraction;

	assert_ok(rig_open(rig));
	assert_ok(fs_fallocate(rig->fs, shelf_add(rig, "aside", 2, 0), 0, 0, MiB));
	assert_ok(rig_close(rig));
	rig_leave_out(rig, disk_bit(2));
	run(&extraction, false, false);
	assert_string_equal(extraction.lines, "/film2: on a missing disk (disk 2); left out\n");
	assert_int_equal(right_bytes(&extraction, "aside", 0), 0);
	discard(&extraction);
}

TEST(a_disk_that_was_replaced_still_gives_its_files)
{
	struct memdev *former = rig_disk(rig, 2);
	struct extraction extraction;

	assert_ok(rig_open(rig));
	assert_ok(rig_replace_disk(rig, 2, rig_new_disk(rig, 96 * MiB)));
	assert_ok(fs_unlink(rig->fs, ROOT_INO, "film2"));
	assert_ok(rig_close(rig));
	rig_leave_out(rig, SHELF_DISKS);
	rig_bay(rig, former)->is_left_out = false;
	run(&extraction, false, false);
	assert_has_what_is_there(&extraction, disk_bit(1) | disk_bit(3));
	discard(&extraction);
}

TEST(parity_stands_in_for_as_many_disks_as_it_can)
{
	struct extraction extraction;

	for (disk_mask missing = disk_bit(1); missing < disk_bit(SECOND_PARITY) * 2 - 2;
	     missing += 2) {
		disk_mask lost = disks_in(missing) > 2 ? missing & ~GUARDED_PARITIES : 0;

		rig_leave_out(rig, missing);
		run(&extraction, missing & disk_bit(FIRST_PARITY), false);
		assert_int_equal(right_bytes(&extraction, "film1", shelf.films[1]),
				 lost & disk_bit(1) ? -1 : (int64_t)FILM_BYTES);
		assert_int_equal(right_bytes(&extraction, "film2", shelf.films[2]),
				 lost & disk_bit(2) ? -1 : (int64_t)FILM_BYTES);
		assert_int_equal(extraction.result.failures, disks_in(lost));
		assert_int_equal(extraction.result.missing_files, disks_in(lost));
		discard(&extraction);
	}
}

TEST(what_parity_cannot_give_back_is_named_and_the_rest_salvaged)
{
	struct extraction extraction;

	guarded_damage_parity(FIRST_PARITY, 1, MiB);
	shelf_damage_film(2, 0);
	rig_leave_out(rig, disk_bit(SECOND_PARITY));
	run(&extraction, true, false);
	assert_string_equal(extraction.lines, "");
	assert_int_equal(right_bytes(&extraction, "film2", shelf.films[2]), FILM_BYTES);
	discard(&extraction);

	shelf_damage_film(2, 0); /* which undoes it */
	rig_leave_out(rig, disk_bit(1) | disk_bit(SECOND_PARITY));
	for (int salvage = 0; salvage <= 1; salvage++) {
		run(&extraction, true, salvage);
		assert_non_null(
			strstr(extraction.lines,
			       "/film1: partly on a missing disk (disk 1), which parity cannot"));
		assert_int_equal(extraction.result.failures, 1);
		assert_int_equal(right_bytes(&extraction, "film1", shelf.films[1]),
				 salvage ? (int64_t)(FILM_BYTES - WINDOW_BYTES) : -1);
		discard(&extraction);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_SHELF(any_subset_gives_the_files_that_lie_wholly_on_it),
		WITH_SHELF(salvage_keeps_a_part_but_makes_no_file_of_zeros),
		WITH_SHELF(damage_and_a_missing_disk_are_told_apart),
		WITH_SHELF(space_that_is_only_preallocated_needs_no_disk),
		WITH_SHELF(a_disk_that_was_replaced_still_gives_its_files),
		WITH_GUARDED(parity_stands_in_for_as_many_disks_as_it_can),
		WITH_GUARDED(what_parity_cannot_give_back_is_named_and_the_rest_salvaged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
