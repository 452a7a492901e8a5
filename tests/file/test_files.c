/* What the model test cannot see: damage, space, wear, and deletions of many transactions. */
#include <fcntl.h>

#include "support/inside.h"
#include "support/verify.h"

static uint64_t new_file(struct rig *rig, const char *name, uint64_t bytes)
{
	uint64_t ino = rig_create(rig, ROOT_INO, name, S_IFREG | 0644);

	assert_ok(rig_write(rig, ino, ino, (struct range){ 0, bytes }, NULL));
	assert_ok(fs_fsync(rig->fs, ino));
	return ino;
}

static struct stat stat_of(struct rig *rig, uint64_t ino)
{
	struct fs_attr attr;

	assert_ok(fs_getattr(rig->fs, ino, &attr));
	return attr.stat;
}

static void resize(struct rig *rig, uint64_t ino, uint64_t size)
{
	struct fs_attr attr;

	assert_ok(fs_setattr(rig->fs, ino,
			     &(struct fs_attr_change){ .which = SET_SIZE, .size = size }, &attr));
}

static uint64_t disk_offset_of(struct rig *rig, uint64_t ino, uint64_t offset)
{
	struct fs_extent extent;

	assert_ok(fs_next_extent(rig->fs, ino, offset, &extent));
	return extent.address + (offset - extent.file.start);
}

/* Holds E1: a unit lies within one window, and has its own checksum. */
TEST(a_flipped_bit_costs_one_unit_and_is_logged_with_its_path)
{
	const struct range bad = { 2 * WINDOW_BYTES, 3 * WINDOW_BYTES };
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);

	uint64_t film = new_file(&rig, "film\n", MiB);

	memdev_flip(rig.disk, disk_offset_of(&rig, film, bad.start + 5000));
	rig_remount(&rig);
	log_taken();
	assert_ok(rig_verify(&rig, film, film, (struct range){ 0, bad.start }));
	assert_int_equal(rig_verify(&rig, film, film, (struct range){ bad.start, bad.start + 1 }),
			 -EIO);
	assert_ok(rig_verify(&rig, film, film, (struct range){ bad.end, MiB }));
	assert_non_null(strstr(log_taken(), "/film\\x0a: bytes 262144 to 393215"));

	rig.options.read_only = rig.options.salvage = true;
	rig_remount(&rig);
	assert_ok(rig_verify(&rig, film, film, (struct range){ 0, bad.start + 5000 }));
	assert_int_equal(rig_verify(&rig, film, film, bad), -EILSEQ);
	assert_ok(rig_verify(&rig, film, film, (struct range){ bad.start + 5001, MiB }));

	rig.options.read_only = rig.options.salvage = false;
	rig_remount(&rig);
	assert_ok(rig_write(&rig, film, film, bad, NULL));
	rig_remount(&rig);
	assert_ok(rig_verify(&rig, film, film, (struct range){ 0, MiB }));
	rig_destroy(&rig);
}

static int bad_sector(void *context, const struct memdev_request *request)
{
	uint64_t offset = *(const uint64_t *)context;

	return request->operation == MEMDEV_READ && offset - request->offset < request->length ?
		       -EIO :
		       0;
}

/* Holds D1: a unit is bad only if it also fails when read by itself. */
TEST(a_bad_sector_spares_the_files_beside_it)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);

	uint64_t before = new_file(&rig, "a", 9000), hit = new_file(&rig, "b", 9000),
		 after = new_file(&rig, "c", 9000);
	uint64_t offset = disk_offset_of(&rig, hit, 0);

	rig_remount(&rig);
	rig.disk->hook = bad_sector;
	rig.disk->context = &offset;
	assert_ok(rig_verify(&rig, before, before, (struct range){ 0, 9000 }));
	assert_int_equal(rig_verify(&rig, hit, hit, (struct range){ 0, 9000 }), -EIO);
	assert_ok(rig_verify(&rig, after, after, (struct range){ 0, 9000 }));
	rig_destroy(&rig);
}

/* Holds E3: a unit's space is freed with its last slice. */
TEST(a_window_with_more_dead_bytes_than_live_is_rewritten)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);

	uint64_t file = new_file(&rig, "file", WINDOW_BYTES);

	for (uint64_t from = 4 * KiB; from < WINDOW_BYTES; from += 4 * KiB) {
		assert_ok(rig_write(&rig, file, file, (struct range){ from, WINDOW_BYTES }, NULL));
		assert_ok(fs_fsync(rig.fs, file));
		assert_in_range(stat_of(&rig, file).st_blocks * 512, WINDOW_BYTES,
				2 * WINDOW_BYTES);
	}
	resize(&rig, file, 100);
	rig_remount(&rig);
	assert_int_equal(stat_of(&rig, file).st_blocks * 512, 4 * KiB);
	assert_ok(rig_verify(&rig, file, file, (struct range){ 0, 100 }));
	rig_destroy(&rig);
}

#define SCATTERED_UNITS 600

/* One sector in each segment, and a neighbour's between any two on the disk. */
static uint64_t scattered_file(struct rig *rig)
{
	uint64_t file = new_file(rig, "big", 0), neighbour = new_file(rig, "other", 0);

	for (uint64_t i = 0; i < SCATTERED_UNITS; i++) {
		assert_ok(rig_write(rig, file, file,
				    (struct range){ i * SEGMENT_BYTES, i * SEGMENT_BYTES + 100 },
				    NULL));
		assert_ok(rig_write(rig, neighbour, 0,
				    (struct range){ i * 4 * KiB, (i + 1) * 4 * KiB }, NULL));
		assert_ok(fs_sync_all(rig->fs));
	}
	return file;
}

struct deletion {
	struct rig rig;
	struct chance chance;
	uint64_t file, cuts_midway;
};

/* After any power cut the file is whole, or it is gone or short and its space is free. */
static int cut_deletion(void *context, const struct memdev_request *request)
{
	struct deletion *deletion = context;
	struct fs_attr attr;
	struct rig copy;

	if (request->operation == MEMDEV_READ)
		return 0;
	rig_copy(&copy, &deletion->rig, &deletion->chance);
	rig_remount(&copy);

	uint64_t free_at_mount = copy.fs->store->state.totals[TOTAL_FREE_BYTES];

	rig_idle(&copy, SECOND);
	deletion->cuts_midway += copy.fs->store->state.totals[TOTAL_FREE_BYTES] > free_at_mount;

	int err = fs_getattr(copy.fs, deletion->file, &attr);

	assert_true(!err || err == -ENOENT);
	if (!err)
		assert_int_equal(attr.stat.st_blocks,
				 8 * (attr.stat.st_size == 100 ? 1 : SCATTERED_UNITS));
	assert_ok(rig_close(&copy));
	assert_int_equal(rig_problems(&copy), 0);
	rig_destroy(&copy);
	return 0;
}

TEST(big_deletions_and_truncations_survive_any_power_cut)
{
	for (int truncates = 0; truncates < 2; truncates++) {
		struct deletion deletion = { .chance = chance_from(test_seed()) };

		rig_start(&deletion.rig, (struct rig_shape){ 0 }, 1);
		deletion.file = scattered_file(&deletion.rig);
		rig_set_hook(&deletion.rig, cut_deletion, &deletion);
		if (truncates)
			resize(&deletion.rig, deletion.file, 100);
		else
			assert_ok(fs_unlink(deletion.rig.fs, ROOT_INO, "big"));
		assert_ok(rig_close(&deletion.rig));
		assert_true(deletion.cuts_midway > 0);
		rig_destroy(&deletion.rig);
	}
}

static const char *numbered(char name[static 32], uint64_t number)
{
	snprintf(name, 32, "IMG_%07" PRIu64 ".jpg", number);
	return name;
}

static int copy_at_first_flush(void *context, const struct memdev_request *request)
{
	struct rig **rigs = context;

	if (request->operation == MEMDEV_FLUSH && !rigs[0]->stick)
		rig_copy(rigs[0], rigs[1], NULL);
	return 0;
}

TEST(a_file_whose_truncation_was_interrupted_is_deleted_whole)
{
	struct rig rig, copy = { 0 };
	struct fs_attr attr;

	rig_start(&rig, (struct rig_shape){ .stick_bytes = 6 * MiB, .cache_bytes = 64 * KiB }, 1);

	uint64_t file = rig_create(&rig, ROOT_INO, "file", S_IFREG);

	for (uint64_t at = 0; at < 3000 * SEGMENT_BYTES; at += SEGMENT_BYTES)
		assert_ok(rig_write(&rig, file, 1, (struct range){ at, at + 1 }, NULL));
	rig_remount(&rig);
	rig_set_hook(&rig, copy_at_first_flush, (struct rig *[]){ &copy, &rig });
	assert_ok(fs_setattr(
		rig.fs, file,
		&(struct fs_attr_change){ .which = SET_SIZE, .size = 1000 * SEGMENT_BYTES },
		&attr));
	rig_destroy(&rig);
	rig_remount(&copy);
	rig_idle(&copy, SECOND);
	assert_ok(fs_unlink(copy.fs, ROOT_INO, "file"));
	assert_ok(rig_close(&copy));
	assert_int_equal(rig_problems(&copy), 0);
	rig_destroy(&copy);
}

TEST(touching_a_file_in_each_of_fifty_blocks_rewrites_none)
{
	uint64_t count = 0;
	struct fs_attr attr;
	struct rig rig;
	char name[32];

	rig_start(&rig,
		  (struct rig_shape){
			  .stick_bytes = 16 * MiB, .cache_bytes = 4 * MiB, .no_disk = true },
		  1);
	while (rig.fs->store->block_count < 60)
		rig_create(&rig, ROOT_INO, numbered(name, count++), S_IFREG | 0644);
	fs_lock(rig.fs);
	assert_ok(fs_unlock(rig.fs, ROOT_INO, store_compact(rig.fs->store)));
	assert_in_range(store_used_bytes(rig.fs->store) / count, 1, 128);
	rig_remount(&rig);

	uint64_t written = rig.stick->written_bytes, serial = rig.fs->store->state.next_serial;

	for (uint64_t i = 0; i < 200; i++)
		assert_ok(fs_setattr(rig.fs, rig_lookup(&rig, ROOT_INO, numbered(name, i)),
				     &(struct fs_attr_change){ .which = SET_MODE, .mode = 0600 },
				     &attr));
	assert_ok(fs_commit(rig.fs));
	assert_int_equal(rig.fs->store->state.next_serial, serial);
	assert_in_range(rig.stick->written_bytes - written, 1, 64 * KiB);
	rig_destroy(&rig);
}

TEST(format_and_mount_cost_the_same_on_any_disk)
{
	uint64_t requests[2];

	for (int large = 0; large < 2; large++) {
		struct rig rig;

		rig_start(&rig, (struct rig_shape){ .disk_bytes = large ? 20480 * GiB : 20 * GiB },
			  1);
		requests[large] = 0;
		for (enum memdev_operation operation = 0; operation < MEMDEV_OPERATIONS;
		     operation++)
			requests[large] +=
				rig.disk->counts[operation] + rig.stick->counts[operation];
		rig_destroy(&rig);
	}
	assert_int_equal(requests[0], requests[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flipped_bit_costs_one_unit_and_is_logged_with_its_path),
		cmocka_unit_test(a_bad_sector_spares_the_files_beside_it),
		cmocka_unit_test(a_window_with_more_dead_bytes_than_live_is_rewritten),
		cmocka_unit_test(big_deletions_and_truncations_survive_any_power_cut),
		cmocka_unit_test(a_file_whose_truncation_was_interrupted_is_deleted_whole),
		cmocka_unit_test(touching_a_file_in_each_of_fifty_blocks_rewrites_none),
		cmocka_unit_test(format_and_mount_cost_the_same_on_any_disk),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
