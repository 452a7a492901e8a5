/* Opening a volume after a crash, without its anchors, or as an earlier release left it. */
#include "support/inside.h"
#include "support/verify.h"

static const uint8_t zeros[32 * KiB];

static uint64_t offset_of_block(const struct rig *rig, uint32_t block)
{
	return rig->fs->superblocks.stick.first_block_offset + block * sizeof zeros;
}

/* Ends the mount as kill -9 does, and leaves the volume closed. */
static void crash(struct rig *rig)
{
	struct rig copy;

	rig_copy(&copy, rig, NULL);
	rig_destroy(rig);
	rig_copy(rig, &copy, NULL);
	rig_destroy(&copy);
}

static struct fs_attr create(struct rig *rig, const char *name)
{
	struct fs_attr attr;

	assert_ok(fs_getattr(rig->fs, rig_create(rig, ROOT_INO, name, S_IFREG), &attr));
	return attr;
}

TEST(no_handle_of_a_lost_file_fits_a_new_one)
{
	struct fs_attr given[12];
	struct restoration restoration;
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, test_seed());
	for (size_t i = 0; i < COUNT_OF(given); i++) {
		given[i] = create(&rig, "lost");
		assert_int_equal(given[i].stat.st_ino, given[0].stat.st_ino);
		for (size_t before = 0; before < i; before++)
			assert_int_not_equal(given[i].generation, given[before].generation);
		crash(&rig);
		if (i % 4 == 3)
			assert_ok(rig_restore(&rig, 0, 0, &restoration));
		rig_remount(&rig);
		if (i % 2)
			rig_remount(&rig);
	}
	rig_destroy(&rig);
}

TEST(a_clean_end_keeps_the_generation)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);
	create(&rig, "a");
	rig_remount(&rig);
	assert_int_equal(create(&rig, "b").generation, 0);
	rig_destroy(&rig);
}

static void commit_names(struct rig *rig, int from, int to)
{
	char name[16];

	for (int i = from; i < to; i++) {
		snprintf(name, sizeof name, "%d", i);
		create(rig, name);
		assert_ok(fs_commit(rig->fs));
	}
}

static void assert_healed_with_names(struct rig *rig, uint64_t count)
{
	struct fs_attr root;

	for (int mounts = 0; mounts < 2; mounts++) {
		rig_remount(rig);
		assert_int_equal(rig->fs->findings.anchor, !mounts);
		assert_false(rig->fs->findings.stick_behind || rig->fs->findings.journal_damaged);
		assert_ok(fs_getattr(rig->fs, ROOT_INO, &root));
		assert_int_equal(root.stat.st_size, count);
	}
	assert_ok(rig_close(rig));
	assert_int_equal(rig_problems(rig), 0);
}

TEST(a_journal_is_found_without_its_anchors)
{
	for (int elsewhere = 0; elsewhere < 2; elsewhere++) {
		struct rig rig, copy;

		rig_start(&rig, (struct rig_shape){ .journal_bytes = elsewhere ? 4 * MiB : 0 }, 1);
		/* Enough for the journal to go round the device, over blocks that it has had. */
		for (int count = 0; count < 1200;) {
			commit_names(&rig, count, count + 37);
			count += 37;
			rig_copy(&copy, &rig, NULL);
			for (uint32_t block = 0; block < ANCHOR_BLOCKS; block++)
				memdev_poke(copy.stick, zeros, sizeof zeros,
					    offset_of_block(&rig, block));
			assert_healed_with_names(&copy, (uint64_t)count);
			rig_destroy(&copy);
		}
		rig_destroy(&rig);
	}
}

TEST(a_journal_is_found_when_the_anchors_have_lost_their_latest_pages)
{
	static uint8_t earlier[ANCHOR_BLOCKS * sizeof zeros];

	for (int crashes = 0; crashes < 2; crashes++) {
		struct rig rig;

		rig_start(&rig, (struct rig_shape){ .stick_bytes = 32 * MiB }, 1);

		uint64_t anchors = offset_of_block(&rig, 0);

		commit_names(&rig, 0, 3);
		assert_ok(fs_sync_shadow(rig.fs));
		memdev_peek(rig.stick, earlier, sizeof earlier, anchors);
		/* After a crash, the old journal does not lead to the new one's block. */
		if (crashes) {
			crash(&rig);
			rig_remount(&rig);
		}
		commit_names(&rig, 3, crashes ? 6 : 60);
		crash(&rig);
		memdev_poke(rig.stick, earlier, sizeof earlier, anchors);
		assert_healed_with_names(&rig, crashes ? 6 : 60);
		rig_destroy(&rig);
	}
}

TEST(a_journal_that_has_left_no_trace_is_refused_until_a_repair)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);
	commit_names(&rig, 0, 3);

	uint64_t start = offset_of_block(&rig, 0), end = offset_of_block(&rig, 16);

	crash(&rig);
	for (uint64_t at = start; at < end; at += sizeof zeros)
		memdev_poke(rig.stick, zeros, sizeof zeros, at);
	assert_int_equal(rig_open(&rig), -EUCLEAN);
	assert_non_null(strstr(rig.error.text, "may be lost"));
	assert_int_equal(rig.stick->counts[MEMDEV_WRITE], 0);

	struct check_report report = rig_check(&rig, (struct check_options){ .repair = true });

	assert_int_equal(report.found[PROBLEM_COMMITS_LOST], 1);
	assert_ok(rig_open(&rig));
	rig_destroy(&rig);
}

/* After a crash the journal starts afresh in another block, and the one before it stays whole. */
TEST(the_journal_of_an_earlier_mount_never_stands_in_for_a_lost_one)
{
	for (int variant = 0; variant < 8; variant++) {
		bool no_disk = variant & 1, loses_anchors = variant & 2, loses_block = variant & 4;
		struct rig rig;

		rig_start(&rig, (struct rig_shape){ .stick_bytes = 32 * MiB, .no_disk = no_disk },
			  1);
		commit_names(&rig, 0, 1);
		crash(&rig);
		rig_remount(&rig);
		rig_idle(&rig, SECOND);

		struct fs_attr lost = create(&rig, "lost");
		uint64_t anchors = offset_of_block(&rig, 0);

		commit_names(&rig, 1, 3);

		uint64_t journal = offset_of_block(&rig, rig.fs->store->journal.chain[0]);

		crash(&rig);
		memdev_poke(rig.stick, zeros, loses_block ? sizeof zeros : 4 * KiB, journal);
		for (uint32_t block = 0; loses_anchors && block < ANCHOR_BLOCKS; block++)
			memdev_poke(rig.stick, zeros, sizeof zeros, anchors + block * sizeof zeros);
		if (no_disk && loses_anchors && loses_block) { /* nothing is left to tell by */
			assert_ok(rig_open(&rig));
			assert_int_not_equal(create(&rig, "new").generation, lost.generation);
		} else {
			assert_int_equal(rig_open(&rig), -EUCLEAN);
			assert_int_equal(rig.stick->counts[MEMDEV_WRITE], 0);
		}
		rig_destroy(&rig);
	}
}

static int drop_anchor_writes(void *first_offset, const struct memdev_request *request)
{
	bool is_anchor = request->offset - *(uint64_t *)first_offset < ANCHOR_BLOCKS * sizeof zeros;

	return request->operation == MEMDEV_WRITE && is_anchor ? MEMDEV_PRETEND : 0;
}

/* Of all that is written, only the first page of a commit arrives. */
static int tear_commits(void *unused, const struct memdev_request *request)
{
	const struct ondisk_journal_page *page = request->first_page;

	(void)unused;
	if (request->operation != MEMDEV_WRITE)
		return 0;
	if (le64_get(page->seal.magic) == JOURNAL_MAGIC && !le32_get(page->body_offset) &&
	    request->length > IO_ALIGN)
		memdev_poke(request->memdev, page, IO_ALIGN, request->offset);
	return MEMDEV_PRETEND;
}

static int count_names(struct rig *rig)
{
	struct fs_attr root;

	assert_ok(fs_getattr(rig->fs, ROOT_INO, &root));
	return (int)root.stat.st_size;
}

/* The mount after the first cut takes the blocks that only that checkpoint names for free. */
TEST(a_checkpoint_that_a_mount_has_passed_over_never_comes_back)
{
	int passed_over = 0;

	for (int least = 150; least < 400; least += 7) {
		struct rig rig;
		int count = least;

		rig_start(&rig, (struct rig_shape){ 0 }, 1);
		commit_names(&rig, 0, count);

		uint64_t anchors = offset_of_block(&rig, 0),
			 sequence = rig.fs->store->anchors.sequence;

		rig.stick->hook = drop_anchor_writes;
		rig.stick->context = &anchors;
		if (least % 2) { /* a restart in mid-mount, after a merge has taken a block */
			rig.fs->store->stick.cursor = flash_next_free(&rig.fs->store->stick) + 1;
			rig.fs->store->must_restart = true;
		}
		for (; rig.fs->store->anchors.sequence == sequence; count++)
			commit_names(&rig, count, count + 1);
		crash(&rig);
		rig_set_hook(&rig, tear_commits, NULL);
		assert_ok(rig_open(&rig));

		int kept = count_names(&rig);

		assert_in_range(kept, count - 1, count);
		passed_over += kept < count;
		assert_ok(fs_commit(rig.fs));
		crash(&rig);
		assert_ok(rig_open(&rig));
		assert_int_equal(count_names(&rig), kept);
		rig_destroy(&rig);
	}
	assert_true(passed_over > 0);
}

TEST(a_stick_that_loses_its_anchors_while_it_is_reloaded_is_refused)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ 0 }, 1);

	uint64_t anchors = offset_of_block(&rig, 0);
	struct memdev *earlier = memdev_clone(rig.stick);

	commit_names(&rig, 0, 3);
	assert_ok(rig_close(&rig));
	device_close(&rig.stick->device);
	rig.stick = earlier;
	earlier->hook = drop_anchor_writes;
	earlier->context = &anchors;
	assert_int_equal(rig_open(&rig), -EUCLEAN);
	assert_non_null(strstr(rig.error.text, "does not keep what is written"));
	rig_destroy(&rig);
}

TEST(a_restored_stick_has_every_feature_flag_of_its_disk)
{
	struct superblock label = { .compatible = 3, .read_only_compatible = 5, .incompatible = 9 };
	struct superblock stick = { 0 };

	restore_inherit_identity(&stick, &label, 1);
	assert_int_equal(stick.compatible, 3);
	assert_int_equal(stick.read_only_compatible, 5);
	assert_int_equal(stick.incompatible, 9);
}

/* Returns what was there. Without `flags` it only looks. */
static uint64_t swap_flags(struct memdev *memdev, bool second, const uint64_t *flags)
{
	struct ondisk_superblock raw;
	struct superblock superblock;
	struct error error;

	assert_ok(superblock_read(&memdev->device, &superblock, &error));

	uint64_t offset = second ? superblock_second_offset(&superblock, memdev->size_bytes) : 0;

	memdev_peek(memdev, &raw, sizeof raw, offset);
	if (flags) {
		superblock.compatible = *flags;
		assert_ok(superblock_write(&memdev->device, &superblock, offset));
	}
	return le64_get(raw.compatible);
}

struct upgrade {
	struct rig rig;
	struct chance chance;
	int cuts;
};

static int cut_and_upgrade_again(void *context, const struct memdev_request *request)
{
	struct upgrade *upgrade = context;
	struct rig copy;

	if (request->operation == MEMDEV_READ)
		return 0;
	upgrade->cuts++;
	rig_copy(&copy, &upgrade->rig, &upgrade->chance);
	rig_remount(&copy);
	assert_ok(rig_close(&copy));
	assert_int_equal(rig_problems(&copy), 0);
	for (int second = 0; second < 2; second++) {
		assert_int_equal(swap_flags(copy.stick, second, NULL), USUAL_COMPATIBLE_FEATURES);
		assert_int_equal(swap_flags(copy.disk, second, NULL), USUAL_COMPATIBLE_FEATURES);
	}
	rig_destroy(&copy);
	return 0;
}

TEST(an_older_volume_gains_the_annotations_flag_despite_power_cuts)
{
	struct upgrade upgrade = { .chance = chance_from(test_seed()) };
	struct rig *rig = &upgrade.rig;

	rig_format(rig, (struct rig_shape){ 0 }, 1);
	for (int second = 0; second < 2; second++) {
		swap_flags(rig->stick, second, &(uint64_t){ 0 });
		swap_flags(rig->disk, second, &(uint64_t){ 0 });
	}
	rig_set_hook(rig, cut_and_upgrade_again, &upgrade);
	rig_remount(rig);
	assert_true(upgrade.cuts >= 8);
	rig_destroy(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_handle_of_a_lost_file_fits_a_new_one),
		cmocka_unit_test(a_clean_end_keeps_the_generation),
		cmocka_unit_test(a_journal_is_found_without_its_anchors),
		cmocka_unit_test(a_journal_is_found_when_the_anchors_have_lost_their_latest_pages),
		cmocka_unit_test(a_journal_that_has_left_no_trace_is_refused_until_a_repair),
		cmocka_unit_test(the_journal_of_an_earlier_mount_never_stands_in_for_a_lost_one),
		cmocka_unit_test(a_checkpoint_that_a_mount_has_passed_over_never_comes_back),
		cmocka_unit_test(a_stick_that_loses_its_anchors_while_it_is_reloaded_is_refused),
		cmocka_unit_test(a_restored_stick_has_every_feature_flag_of_its_disk),
		cmocka_unit_test(an_older_volume_gains_the_annotations_flag_despite_power_cuts),
	};

	log_taken();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
