/* At the limit of the stick or the disk: what still works, what it costs, and what is reported. */
#include <fcntl.h>

#include "support/inside.h"
#include "support/verify.h"
#include "volume/status.h"

#define FILM_BYTES (24 * MiB)
#define WEAR_FACTOR 10

/* Erase blocks and pages as on a real stick, so that a needless merge shows. */
static const struct rig_shape roomy = { .stick_bytes = 128 * MiB,
					.disk_bytes = 256 * MiB,
					.block_bytes = 4 * MiB,
					.page_bytes = 16 * KiB,
					.cache_bytes = DEFAULT_CACHE_BYTES,
					.buffer_bytes = 64 * MiB };

static struct metafs_status status;

static uint32_t problems(struct rig *rig)
{
	assert_ok(fs_status(rig->fs, &status));
	return status.problems;
}

static struct statvfs room_of(struct rig *rig)
{
	struct statvfs room;

	assert_ok(fs_statfs(rig->fs, &room));
	return room;
}

static const char *name_of(uint64_t number)
{
	static char name[NAME_MAX_BYTES + 1];

	snprintf(name, sizeof name, "%0200" PRIu64, number);
	return name;
}

static int create(struct rig *rig, uint64_t number)
{
	struct fs_attr attr;
	int err = fs_create(rig->fs, ROOT_INO, name_of(number),
			    &(struct fs_new_node){ .mode = S_IFREG }, &attr);

	if (!err)
		fs_forget(rig->fs, attr.stat.st_ino, 1);
	return err;
}

static uint64_t create_until_refused(struct rig *rig)
{
	uint64_t count = 0;
	int err;

	while (!(err = create(rig, count)))
		count++;
	assert_int_equal(err, -ENOSPC);
	return count;
}

static void merge_all(struct rig *rig)
{
	fs_lock(rig->fs);
	assert_ok(fs_unlock(rig->fs, ROOT_INO, store_compact(rig->fs->store)));
}

static void fill_disk(struct rig *rig)
{
	uint64_t filler = rig_create(rig, ROOT_INO, "filler", S_IFREG), at = 0;

	for (uint64_t step = 16 * MiB; step >= 4 * KiB; step /= 2)
		while (!fs_fallocate(rig->fs, filler, 0, at, step))
			at += step;
	assert_in_range(room_of(rig).f_bavail, 0, 2);
}

static uint64_t start_with_film(struct rig *rig, struct rig_shape shape)
{
	rig_start(rig, shape, 1);

	uint64_t film = rig_create(rig, ROOT_INO, "film", S_IFREG);

	assert_ok(rig_write(rig, film, 1, (struct range){ 0, FILM_BYTES }, NULL));
	return film;
}

static uint64_t settled_wear(struct rig *rig)
{
	assert_ok(fs_sync_all(rig->fs));
	rig_idle(rig, 60 * SECOND);
	return rig->stick->written_bytes;
}

static void write_at_random(struct rig *rig, uint64_t ino, int count)
{
	struct chance chance = chance_from(test_seed());

	while (count--) {
		uint64_t at = chance_below(&chance, FILM_BYTES / (4 * KiB)) * 4 * KiB;

		assert_ok(rig_write(rig, ino, 1, (struct range){ at, at + 4 * KiB }, NULL));
		rig_idle(rig, 10 * MILLISECOND);
	}
}

enum limit { NO_LIMIT, FULL_DISK, FULL_STICK, LIMITS };

/* Returns how many names there are. */
static uint64_t go_to(struct rig *rig, enum limit limit)
{
	if (limit == FULL_DISK)
		fill_disk(rig);
	if (limit != NO_LIMIT)
		return create_until_refused(rig);
	for (uint64_t i = 0; i < 1000; i++)
		assert_ok(create(rig, i));
	return 1000;
}

static void assert_wear(const char *what, const uint64_t wear[static LIMITS])
{
	print_message("%s: %" PRIu64 " KiB as usual, %" PRIu64 " on a full disk, %" PRIu64
		      " on a full stick\n",
		      what, wear[NO_LIMIT] / KiB, wear[FULL_DISK] / KiB, wear[FULL_STICK] / KiB);
	assert_in_range(wear[FULL_DISK], 1, WEAR_FACTOR * wear[NO_LIMIT]);
	assert_in_range(wear[FULL_STICK], 1, WEAR_FACTOR * wear[NO_LIMIT]);
}

TEST(wear_at_a_limit_is_within_ten_times_the_usual)
{
	uint64_t overwrites[LIMITS], brief[LIMITS], lasting[LIMITS];

	for (enum limit limit = 0; limit < LIMITS; limit++) {
		struct rig rig;
		uint64_t film = start_with_film(&rig, roomy), count = go_to(&rig, limit);
		uint64_t before = settled_wear(&rig);

		write_at_random(&rig, film, 1000);
		overwrites[limit] = settled_wear(&rig) - before;
		assert_ok(rig_verify(&rig, film, 1, (struct range){ 0, FILM_BYTES }));

		/* The overwrites have added a little. */
		uint64_t oldest = 0, refusals = 0;

		for (; create(&rig, count); oldest++)
			assert_ok(fs_unlink(rig.fs, ROOT_INO, name_of(oldest)));
		count++;
		before = settled_wear(&rig);
		for (int round = 1; round <= 50000; round++) {
			assert_ok(fs_unlink(rig.fs, ROOT_INO, name_of(oldest++)));

			int err = create(&rig, count);

			assert_true(!err || err == -ENOSPC);
			refusals += err != 0;
			count += !err;
			if (round == 111)
				brief[limit] = settled_wear(&rig) - before;
			if (round % 100 == 0)
				rig_idle(&rig, SECOND);
		}
		lasting[limit] = settled_wear(&rig) - before;
		assert_in_range(refusals, 0, 500); /* later inode numbers take more bytes */
		assert_ok(rig_close(&rig));
		assert_int_equal(rig_problems(&rig), 0);
		rig_destroy(&rig);
	}
	assert_wear("1,000 overwrites", overwrites);
	assert_wear("111 names replaced", brief);
	assert_wear("50,000 names replaced", lasting);
}

TEST(refusals_write_nothing)
{
	for (enum limit limit = FULL_DISK; limit < LIMITS; limit++) {
		struct rig rig;

		start_with_film(&rig, (struct rig_shape){ .stick_bytes = 16 * MiB,
							  .disk_bytes = 64 * MiB });

		uint64_t count = go_to(&rig, limit), before = settled_wear(&rig);

		for (int i = 0; i < 100; i++)
			assert_int_equal(create(&rig, count), -ENOSPC);
		assert_int_equal(settled_wear(&rig), before);
		rig_destroy(&rig);
	}
}

/* Holds V3: a write is accepted only if its records fit on the stick. */
TEST(a_full_stick_takes_overwrites_and_preallocated_writes)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig, (struct rig_shape){ .disk_bytes = 512 * MiB });
	uint64_t download = rig_create(&rig, ROOT_INO, "download", S_IFREG);
	uint64_t recording = rig_create(&rig, ROOT_INO, "recording", S_IFREG);
	struct range whole = { 0, 256 * MiB };

	assert_ok(fs_fallocate(rig.fs, download, 0, 0, FILM_BYTES));
	assert_ok(fs_fallocate(rig.fs, recording, FALLOC_FL_KEEP_SIZE, 0, whole.end));
	rig_remount(&rig);
	create_until_refused(&rig);
	assert_int_equal(problems(&rig) & METAFS_STICK_FULL, METAFS_STICK_FULL);
	assert_int_equal(
		rig_write(&rig, film, 1, (struct range){ FILM_BYTES, 2 * FILM_BYTES }, NULL),
		-ENOSPC);
	write_at_random(&rig, film, 5000);
	write_at_random(&rig, download, 5000);
	assert_ok(rig_write(&rig, download, 1, (struct range){ 0, FILM_BYTES }, NULL));
	assert_ok(rig_write(&rig, recording, 2, whole, NULL));
	rig_remount(&rig);
	assert_ok(rig_verify(&rig, film, 1, (struct range){ 0, FILM_BYTES }));
	assert_ok(rig_verify(&rig, download, 1, (struct range){ 0, FILM_BYTES }));
	assert_ok(rig_verify(&rig, recording, 2, whole));
	assert_ok(rig_close(&rig));
	assert_int_equal(rig_problems(&rig), 0);
	rig_destroy(&rig);
}

TEST(a_deletion_frees_an_inode_at_once_and_after_a_remount)
{
	struct rig rig;

	rig_start(&rig,
		  (struct rig_shape){
			  .stick_bytes = 16 * MiB, .cache_bytes = 16 * MiB, .no_disk = true },
		  1);

	uint64_t count = create_until_refused(&rig);

	assert_int_equal(room_of(&rig).f_ffree, 0);
	merge_all(&rig);

	uint64_t before = room_of(&rig).f_ffree, serial = rig.fs->store->state.next_serial;

	for (uint64_t i = 0; i < 100; i++)
		assert_ok(fs_unlink(rig.fs, ROOT_INO, name_of(i)));
	for (int mounts = 0; mounts < 2; mounts++) {
		assert_in_range(room_of(&rig).f_ffree, before + 100, before + 300);
		assert_int_equal(problems(&rig) & METAFS_STICK_FULL, 0);
		rig_remount(&rig);
	}
	for (uint64_t i = 0; i < 90; i++)
		assert_ok(create(&rig, count + i));
	assert_int_equal(rig.fs->store->state.next_serial, serial);
	rig_destroy(&rig);
}

TEST(deletions_are_not_credited_with_what_overwrites_need)
{
	struct rig rig;
	struct fs_attr attr;
	char name[24];
	uint64_t film = start_with_film(&rig, roomy), count = 0;

	for (; snprintf(name, sizeof name, "%" PRIu64, count) &&
	       !fs_create(rig.fs, ROOT_INO, name, &(struct fs_new_node){ .mode = S_IFREG }, &attr);
	     count++)
		fs_forget(rig.fs, attr.stat.st_ino, 1);
	merge_all(&rig);
	for (uint64_t i = 0; i < count; i += 3) {
		snprintf(name, sizeof name, "%" PRIu64, i);
		assert_ok(fs_unlink(rig.fs, ROOT_INO, name));
	}
	create_until_refused(&rig);

	uint64_t estimate = store_live_bytes(rig.fs->store);

	merge_all(&rig);
	assert_in_range(store_live_bytes(rig.fs->store), 0,
			estimate + store_capacity_bytes(rig.fs->store) / 64);
	write_at_random(&rig, film, 1000);
	rig_destroy(&rig);
}

static int try_leave_free(struct fs *fs, struct txn *txn, uint64_t bytes)
{
	struct range taken;

	return space_allocate(fs->space, txn, 1, 0, txn->totals[TOTAL_FREE_BYTES] - bytes, &taken);
}

/* Format 1 was released without headroom for the shadow. Growing a small disk gives that state. */
TEST(a_full_disk_without_headroom_takes_renames_and_overwrites)
{
	uint64_t stick_gain, disk_gain;
	struct rig_shape shape = roomy;
	struct rig rig;

	shape.disk_bytes = 32 * MiB;

	uint64_t film = start_with_film(&rig, shape);

	memdev_enlarge(rig.disk, GiB);
	assert_ok(fs_grow(rig.fs, &stick_gain, &disk_gain));
	fs_lock(rig.fs);
	assert_ok(fs_unlock(rig.fs, ROOT_INO,
			    TRANSACT(rig.fs->store, try_leave_free(rig.fs, txn, 4 * MiB))));
	rig_remount(&rig);
	assert_ok(fs_rename(rig.fs, ROOT_INO, "film", ROOT_INO, "renamed", 0));
	write_at_random(&rig, film, 100);
	rig_destroy(&rig);
}

TEST(df_counts_a_deletion_that_is_under_way_and_does_not_wait)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ .stick_bytes = 16 * MiB }, 1);

	uint64_t file = rig_create(&rig, ROOT_INO, "scattered", S_IFREG);

	for (uint64_t at = 0; at < 2000 * SEGMENT_BYTES; at += SEGMENT_BYTES)
		assert_ok(rig_write(&rig, file, 1, (struct range){ at, at + 4 * KiB }, NULL));
	rig_remount(&rig);

	struct statvfs before = room_of(&rig);

	assert_ok(fs_unlink(rig.fs, ROOT_INO, "scattered"));

	struct statvfs after = room_of(&rig);

	assert_true(rig.fs->files->reaper.busy || rig.fs->files->reaper.again);
	assert_in_range(after.f_bavail, before.f_bavail + 2000, before.f_bavail + 2200);
	assert_int_equal(after.f_files - after.f_ffree, 1);
	rig_destroy(&rig);
}

TEST(high_wear_is_a_problem)
{
	struct rig rig;
	uint64_t film = start_with_film(&rig, (struct rig_shape){ 0 });
	struct fs_attr attr;

	assert_ok(problems(&rig));
	while (rig.stick->written_bytes < 10 * rig.stick->size_bytes) {
		assert_ok(fs_setattr(rig.fs, film, &(struct fs_attr_change){ .which = SET_UID },
				     &attr));
		assert_ok(fs_commit(rig.fs));
	}
	assert_int_equal(problems(&rig), METAFS_STICK_WEARING_FAST);
	rig_idle(&rig, 30 * DEFAULT_SHADOW_DELAY);
	assert_ok(problems(&rig));

	rig.fs->store->stick.written_bytes = 450 * rig.stick->size_bytes;
	rig_create(&rig, ROOT_INO, "news", S_IFREG);
	rig_remount(&rig);
	assert_int_equal(problems(&rig), METAFS_STICK_WORN);
	rig_destroy(&rig);
}

TEST(new_blocks_stay_within_the_cache_while_the_shadow_cannot_take_them)
{
	struct rig rig;

	rig_start(&rig, (struct rig_shape){ .stick_bytes = 16 * MiB }, 1);
	task_stop(&first_shadow(rig.fs)->rounds.task);
	for (uint64_t i = 0; i < 5000; i++) {
		assert_ok(create(&rig, i));
		assert_in_range(rig.fs->store->image_bytes, 0, rig.options.cache_bytes * 3 / 2);
	}
	assert_true(rig.fs->store->block_fill_bytes > 4 * rig.options.cache_bytes);
	assert_ok(rig_close(&rig));
	assert_int_equal(rig_problems(&rig), 0);
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wear_at_a_limit_is_within_ten_times_the_usual),
		cmocka_unit_test(refusals_write_nothing),
		cmocka_unit_test(a_full_stick_takes_overwrites_and_preallocated_writes),
		cmocka_unit_test(a_deletion_frees_an_inode_at_once_and_after_a_remount),
		cmocka_unit_test(deletions_are_not_credited_with_what_overwrites_need),
		cmocka_unit_test(a_full_disk_without_headroom_takes_renames_and_overwrites),
		cmocka_unit_test(df_counts_a_deletion_that_is_under_way_and_does_not_wait),
		cmocka_unit_test(high_wear_is_a_problem),
		cmocka_unit_test(
			new_blocks_stay_within_the_cache_while_the_shadow_cannot_take_them),
	};

	log_taken();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
