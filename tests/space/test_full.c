/* Full devices: ENOSPC comes from the call and never later, and there is always a way back. */
#include <fcntl.h>

#include "support/inside.h"
#include "support/verify.h"

#define MAX_FILES 4096

struct name {
	char text[NAME_MAX_BYTES + 1];
};

static struct name name_of(uint64_t number, int width)
{
	struct name name;

	snprintf(name.text, sizeof name.text, "%0*" PRIu64, width, number);
	return name;
}

static int try_create(struct rig *rig, uint64_t number, int width, uint64_t *ino)
{
	struct fs_attr attr;
	int err = fs_create(rig->fs, ROOT_INO, name_of(number, width).text,
			    &(struct fs_new_node){ .mode = S_IFREG | 0644 }, &attr);

	if (!err) {
		*ino = attr.stat.st_ino;
		fs_forget(rig->fs, *ino, 1);
	}
	return err;
}

static struct statvfs room_of(struct rig *rig)
{
	struct statvfs room;

	assert_ok(fs_statfs(rig->fs, &room));
	return room;
}

static void assert_clean(struct rig *rig)
{
	assert_ok(rig_close(rig));
	assert_int_equal(rig_problems(rig), 0);
	rig_remount(rig);
}

struct library {
	size_t count;
	uint64_t inos[MAX_FILES], sizes[MAX_FILES];
};

/* Until not even a small file fits. */
static void fill_disk(struct rig *rig, struct library *library, struct chance *chance)
{
	library->count = 0;
	for (uint64_t most = 2 * MiB; most >= 4 * KiB;) {
		size_t i = library->count;
		int err = try_create(rig, i, 1, &library->inos[i]);

		assert_true(i < MAX_FILES - 1);
		if (!err) {
			err = rig_write(rig, library->inos[i], i,
					(struct range){ 0, most / 8 + chance_below(chance, most) },
					&library->sizes[i]);
			library->count++;
		}
		assert_true(!err || err == -ENOSPC);
		most = err ? most / 8 : most;
	}
}

static void assert_library(struct rig *rig, const struct library *library)
{
	for (size_t i = 0; i < library->count; i++)
		assert_ok(rig_verify(rig, library->inos[i], i,
				     (struct range){ 0, library->sizes[i] }));
}

static void remove_files(struct rig *rig, size_t count, int width)
{
	for (size_t i = 0; i < count; i++)
		assert_ok(fs_unlink(rig->fs, ROOT_INO, name_of(i, width).text));
}

/* Holds V3 and A3: an accepted write has claimed its space, and a claim can always be placed. */
TEST(a_full_disk_keeps_all_that_it_took)
{
	struct chance chance = chance_from(test_seed());
	static struct library library;
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);
	fill_disk(&rig, &library, &chance);
	assert_in_range(room_of(&rig).f_bavail, 0, 2);
	assert_ok(fs_sync_shadow(rig.fs));
	assert_clean(&rig);
	assert_library(&rig, &library);
	rig_destroy(&rig);
}

/* Holds A3: a claim can be placed even while freed space is pinned. */
TEST(a_full_disk_can_be_overwritten_without_end)
{
	struct chance chance = chance_from(test_seed());
	static struct library library;
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);
	fill_disk(&rig, &library, &chance);
	for (int round = 0; round < 3000; round++) {
		size_t i = chance_below(&chance, library.count);
		uint64_t start = chance_below(&chance, library.sizes[i]);
		uint64_t length = chance_size(&chance, 300 * KiB);

		assert_ok(rig_write(&rig, library.inos[i], i,
				    (struct range){ start, MIN(start + length, library.sizes[i]) },
				    NULL));
	}
	assert_clean(&rig);
	assert_library(&rig, &library);
	rig_destroy(&rig);
}

static uint64_t requests_so_far(const struct rig *rig)
{
	return rig->disk->counts[MEMDEV_WRITE] + rig->disk->counts[MEMDEV_FLUSH] +
	       rig->stick->counts[MEMDEV_WRITE];
}

TEST(a_hundred_fillings_cost_neither_space_nor_speed)
{
	static struct library library;
	uint64_t first_requests = 0, seed = test_seed();
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ .disk_bytes = 16 * MiB }, 1);

	struct statvfs before = room_of(&rig);

	for (int round = 0; round < 100; round++) {
		struct chance chance = chance_from(seed);
		uint64_t requests = requests_so_far(&rig);

		fill_disk(&rig, &library, &chance);
		remove_files(&rig, library.count, 1);
		assert_int_equal(room_of(&rig).f_bavail, before.f_bavail);
		requests = requests_so_far(&rig) - requests;
		first_requests = round < 2 ? requests : first_requests;
		assert_in_range(requests, 1, first_requests * 3 / 2);
	}
	assert_clean(&rig);
	rig_destroy(&rig);
}

/* Holds E4, through the checker: a sector that is written is no longer preallocated. */
TEST(preallocated_space_can_be_written_on_a_full_disk)
{
	struct chance chance = chance_from(test_seed());
	static struct library library;
	struct fs_extent extent;
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);

	uint64_t film = rig_create(&rig, ROOT_INO, "film", S_IFREG | 0644);

	assert_int_equal(fs_fallocate(rig.fs, film, 0, 0, 1 * GiB), -ENOSPC);
	assert_ok(fs_fallocate(rig.fs, film, FALLOC_FL_KEEP_SIZE, 0, 12 * MiB));
	fill_disk(&rig, &library, &chance);
	assert_ok(rig_write(&rig, film, 7, (struct range){ 0, 12 * MiB }, NULL));
	assert_clean(&rig);
	assert_ok(rig_verify(&rig, film, 7, (struct range){ 0, 12 * MiB }));
	assert_ok(fs_next_extent(rig.fs, film, 0, &extent));
	assert_int_equal(range_length(extent.file), 12 * MiB);
	rig_destroy(&rig);
}

static size_t fill_with_names(struct rig *rig, int width)
{
	size_t count = 0;
	uint64_t ino;
	int err;

	while (!(err = try_create(rig, count, width, &ino)))
		count++;
	assert_int_equal(err, -ENOSPC);
	return count;
}

static void fill_and_empty_with_names(struct rig_shape shape)
{
	size_t first_count = 0;
	struct fs_attr attr;
	struct rig rig;

	rig_start(&rig, shape, 1);

	struct statvfs before = room_of(&rig);

	for (int round = 0; round < 3; round++) {
		size_t count = fill_with_names(&rig, 100);

		first_count = round ? first_count : count;
		assert_in_range(count, MAX(first_count * 9 / 10, 1000), first_count * 11 / 10);
		for (size_t i = 0; i < count; i += 7)
			assert_ok(fs_setattr(
				rig.fs, rig_lookup(&rig, ROOT_INO, name_of(i, 100).text),
				&(struct fs_attr_change){ .which = SET_MODE, .mode = 0600 },
				&attr));
		assert_clean(&rig);
		remove_files(&rig, count, 100);
		assert_ok(fs_sync_shadow(rig.fs));
	}
	assert_in_range(room_of(&rig).f_bavail, before.f_bavail * 9 / 10, before.f_bavail);
	assert_in_range(room_of(&rig).f_ffree, before.f_ffree * 9 / 10, before.f_ffree * 101 / 100);
	assert_clean(&rig);
	rig_destroy(&rig);
}

TEST(a_full_stick_can_be_changed_and_emptied)
{
	fill_and_empty_with_names((struct rig_shape){ 0 });
}

TEST(a_full_stick_of_the_fewest_blocks_can_be_changed_and_emptied)
{
	fill_and_empty_with_names((struct rig_shape){ .stick_bytes = 26 * MiB,
						      .block_bytes = 1 * MiB,
						      .cache_bytes = 64 * MiB,
						      .no_disk = true });
}

TEST(a_volume_whose_shadow_fills_the_disk_can_be_changed_and_emptied)
{
	fill_and_empty_with_names((struct rig_shape){
		.stick_bytes = 32 * MiB, .disk_bytes = 8 * MiB, .cache_bytes = 4 * MiB });
}

TEST(holes_outgrow_neither_the_stick_nor_the_shadow)
{
	struct rig rig, copy;
	int err = 0;

	rig_start(&rig, (struct rig_shape){ .disk_bytes = 4 * GiB, .cache_bytes = 16 * MiB }, 1);

	uint64_t file = rig_create(&rig, ROOT_INO, "image", S_IFREG);

	assert_ok(fs_fallocate(rig.fs, file, 0, 0, 2 * GiB));
	rig_remount(&rig);
	for (uint64_t at = 0; !err && at < 2 * GiB; at += 12 * KiB)
		err = fs_fallocate(rig.fs, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at,
				   4 * KiB);
	assert_int_equal(err, -ENOSPC);
	assert_ok(fs_commit(rig.fs));
	rig_copy(&copy, &rig, NULL);
	rig_remount(&copy);
	assert_ok(fs_sync_shadow(copy.fs));
	assert_ok(fs_unlink(copy.fs, ROOT_INO, "image"));
	assert_clean(&copy);
	rig_destroy(&copy);
	rig_destroy(&rig);
}

TEST(a_volume_without_a_disk_takes_no_file_contents)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ .no_disk = true }, 1);

	uint64_t file = rig_create(&rig, ROOT_INO, "file", S_IFREG | 0644);

	assert_int_equal(rig_write(&rig, file, 1, (struct range){ 0, 1 }, NULL), -ENOSPC);
	assert_int_equal(fs_fallocate(rig.fs, file, 0, 0, 1), -ENOSPC);
	assert_ok(fs_setxattr(rig.fs, file, "user.a", "b", 1, 0));
	assert_clean(&rig);
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_full_disk_keeps_all_that_it_took),
		cmocka_unit_test(a_full_disk_can_be_overwritten_without_end),
		cmocka_unit_test(a_hundred_fillings_cost_neither_space_nor_speed),
		cmocka_unit_test(preallocated_space_can_be_written_on_a_full_disk),
		cmocka_unit_test(a_full_stick_can_be_changed_and_emptied),
		cmocka_unit_test(a_full_stick_of_the_fewest_blocks_can_be_changed_and_emptied),
		cmocka_unit_test(a_volume_whose_shadow_fills_the_disk_can_be_changed_and_emptied),
		cmocka_unit_test(holes_outgrow_neither_the_stick_nor_the_shadow),
		cmocka_unit_test(a_volume_without_a_disk_takes_no_file_contents),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
