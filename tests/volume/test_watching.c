/* Status, scrub and grow on slow and failing devices, and through power cuts. */
#include <unistd.h>

#include "support/rig.h"
#include "volume/scrub.h"
#include "volume/status.h"

#define FILM ((struct range){ 0, 24 * MiB })
#define UNIT (128 * KiB)

static struct metafs_status status;
static struct metafs_scrub piece;

static uint64_t start_with_film(struct rig *rig)
{
	log_taken();
	rig_start(rig, (struct rig_shape){ .disk_bytes = 64 * MiB }, test_seed());

	uint64_t film = rig_create(rig, ROOT_INO, "film", S_IFREG | 0644);

	assert_ok(rig_write(rig, film, 1, FILM, NULL));
	rig_remount(rig);
	return film;
}

static uint32_t problems(struct rig *rig)
{
	assert_ok(fs_status(rig->fs, &status));
	return status.problems;
}

static void scrub_to_the_end(struct rig *rig)
{
	do
		assert_ok(fs_scrub_step(rig->fs, false, &piece));
	while (piece.status.under_way);
}

static uint64_t requests(const struct memdev *memdev)
{
	return memdev->counts[MEMDEV_READ] + memdev->counts[MEMDEV_WRITE] +
	       memdev->counts[MEMDEV_FLUSH];
}

TEST(status_leaves_the_disk_asleep)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig), before = requests(rig.disk);
	char path[64];

	rig_create(&rig, ROOT_INO, "news", S_IFDIR | 0755);
	rig_idle(&rig, 600 * SECOND);
	assert_ok(problems(&rig));
	assert_ok(fs_path_for(rig.fs, (struct viewer){ 0 }, film, path, sizeof path));
	assert_in_range(status.shadow_lag_seconds, 599, 600);
	rig_idle(&rig, 600 * SECOND);
	assert_int_equal(requests(rig.disk), before);
	rig_destroy(&rig);
}

static int dawdle(void *context, const struct memdev_request *request)
{
	struct rig *rig = context;

	if (request->memdev == rig->disk)
		rig->runtime.clock += SECOND;
	return 0;
}

TEST(a_stream_that_waits_is_late)
{
	struct metafs_stream_hint hint = { MiB, METAFS_PLAY, 100, { 0 } };
	struct rig rig;
	uint64_t film = start_with_film(&rig);
	static uint8_t data[UNIT];
	size_t done;

	assert_ok(fs_declare_stream(rig.fs, film, getpid(), &hint));
	for (uint64_t late = 0; late < 2; late++) {
		assert_ok(fs_read(rig.fs, film, data, UNIT, late * 20 * MiB, getpid(), &done));
		assert_ok(problems(&rig));
		assert_int_equal(status.stream_count, 1);
		assert_int_equal(status.streams[0].late_calls, late);
		rig.disk->hook = dawdle;
		rig.disk->context = &rig;
	}
	rig_idle(&rig, 60 * SECOND);
	assert_ok(problems(&rig));
	assert_int_equal(status.stream_count, 0);
	rig_destroy(&rig);
}

static int refuse_writes(void *context, const struct memdev_request *request)
{
	return request->memdev == context && request->operation == MEMDEV_WRITE ? -EIO : 0;
}

TEST(a_failed_device_is_a_problem)
{
	for (int is_stick = 0; is_stick <= 1; is_stick++) {
		struct rig rig;
		uint64_t film = start_with_film(&rig);

		rig_set_hook(&rig, refuse_writes, is_stick ? rig.stick : rig.disk);
		assert_ok(rig_write(&rig, film, 1, (struct range){ 0, UNIT }, NULL));
		assert_int_not_equal(fs_sync_all(rig.fs), 0);
		assert_int_equal(problems(&rig),
				 is_stick ? METAFS_STICK_FAILED : METAFS_DISK_FAILED);
		assert_true(status.flags & METAFS_READ_ONLY);
		scrub_to_the_end(&rig);
		assert_int_equal(piece.status.finished_damaged, 0);
		rig_close(&rig);
		rig_destroy(&rig);
	}
}

static int refuse_sector(void *context, const struct memdev_request *request)
{
	return *(uint64_t *)context - request->offset < request->length ? -EIO : 0;
}

TEST(an_unreadable_sector_costs_one_unit)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig);
	struct fs_extent extent;

	assert_ok(fs_next_extent(rig.fs, film, 0, &extent));
	extent.address += UNIT;
	rig.disk->hook = refuse_sector;
	rig.disk->context = &extent.address;
	scrub_to_the_end(&rig);
	assert_int_equal(problems(&rig),
			 METAFS_FILES_DAMAGED | METAFS_DISK_UNREADABLE | METAFS_SCRUB_FOUND_DAMAGE);
	assert_int_equal(status.damage_causes[0], METAFS_UNREADABLE);
	assert_int_equal(status.damage_count, 1);
	assert_int_equal(status.damage[0].offset, UNIT);
	assert_non_null(strstr(log_taken(), "/film"));
	rig.disk->hook = NULL;
	scrub_to_the_end(&rig);
	assert_ok(problems(&rig));
	rig_destroy(&rig);
}

TEST(a_scrub_does_not_commit_each_piece)
{
	struct rig rig;

	start_with_film(&rig);
	assert_ok(fs_scrub_step(rig.fs, false, &piece));
	rig_idle(&rig, 60 * SECOND);

	uint64_t writes = rig.stick->counts[MEMDEV_WRITE];

	while (!piece.status.done_bytes) {
		assert_ok(fs_scrub_step(rig.fs, false, &piece));
		rig_idle(&rig, 60 * SECOND);
	}
	assert_int_equal(rig.stick->counts[MEMDEV_WRITE], writes);
	rig_remount(&rig);
	assert_ok(problems(&rig));
	assert_true(status.scrub.under_way);
	assert_int_equal(status.scrub.done_bytes, piece.status.done_bytes);
	rig_destroy(&rig);
}

#define MAX_CUTS 128

struct cuts {
	struct rig *rig, copies[MAX_CUTS];
	struct chance chance;
	size_t count;
};

static int cut_here(void *context, const struct memdev_request *request)
{
	struct cuts *cuts = context;

	if (request->operation != MEMDEV_READ) {
		assert_true(cuts->count < MAX_CUTS);
		rig_copy(&cuts->copies[cuts->count++], cuts->rig, &cuts->chance);
	}
	return 0;
}

/* Holds H2: while a volume grows, a root is still written after all that it leads to. */
TEST(growing_survives_a_power_cut_at_every_write)
{
	static struct cuts cuts;
	static struct rig rig;
	uint64_t film = start_with_film(&rig), stick_gain, disk_gain;

	cuts.rig = &rig;
	cuts.chance = chance_from(test_seed());
	memdev_enlarge(rig.stick, 2 * rig.stick->size_bytes);
	memdev_enlarge(rig.disk, 128 * MiB);
	rig_set_hook(&rig, cut_here, &cuts);
	assert_ok(fs_grow(rig.fs, &stick_gain, &disk_gain));
	rig_set_hook(&rig, NULL, NULL);
	assert_true(stick_gain && disk_gain && cuts.count);
	for (struct rig *copy = cuts.copies; copy < cuts.copies + cuts.count; copy++) {
		struct restoration restoration;
		struct rig lost;

		rig_copy(&lost, copy, NULL);
		assert_ok(rig_restore(&lost, rig.stick->size_bytes, 0, &restoration));
		assert_ok(rig_open(&lost));
		assert_ok(rig_verify(&lost, film, 1, (struct range){ FILM.end - UNIT, FILM.end }));
		rig_destroy(&lost);

		assert_ok(rig_open(copy));
		assert_ok(fs_grow(copy->fs, &stick_gain, &disk_gain));
		scrub_to_the_end(copy);
		assert_ok(problems(copy));
		assert_int_equal(status.scrub.done_bytes, FILM.end);
		assert_int_equal(status.disk_bytes, 128 * MiB);
		rig_destroy(copy);
	}
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(status_leaves_the_disk_asleep),
		cmocka_unit_test(a_stream_that_waits_is_late),
		cmocka_unit_test(a_failed_device_is_a_problem),
		cmocka_unit_test(an_unreadable_sector_costs_one_unit),
		cmocka_unit_test(a_scrub_does_not_commit_each_piece),
		cmocka_unit_test(growing_survives_a_power_cut_at_every_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
