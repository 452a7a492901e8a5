/*
 * Volumes that are forged to make a mount loop, or eat memory. Time is bounded by counting reads,
 * or simply by the test's ending.
 */
#include <fcntl.h>
#include <stdalign.h>
#include <sys/resource.h>

#include "check/check.h"
#include "image.h"
#include "sample.h"
#include "support/rig.h"

/* No test may raise the peak by more, sanitizers included. */
#define MEMORY_MAX_BYTES (96 * MiB)
#define HUGE (UINT64_C(1) << 62)

static struct devices devices;
static struct fs *fs;
static struct error error;
static uint64_t peak_before;

static uint64_t peak_bytes(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (uint64_t)usage.ru_maxrss * KiB;
}

static int set_up(void **state)
{
	(void)state;
	log_taken();
	peak_before = peak_bytes();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	if (fs)
		fs_close(fs);
	fs = NULL;
	devices_close(&devices);
	assert_in_range(peak_bytes() - peak_before, 0, MEMORY_MAX_BYTES);
	return 0;
}

static uint64_t ino_in(struct fs *volume, uint64_t directory, const char *name)
{
	struct fs_attr attr;

	assert_ok(fs_lookup(volume, directory, name, &attr));
	return attr.stat.st_ino;
}

/* Of a name in the root of a sample. */
static uint64_t ino_of(const char *name)
{
	return ino_in(sample_volume(SAMPLE_CLEAN), ROOT_INO, name);
}

static uint64_t inner_ino(void)
{
	return ino_in(sample_volume(SAMPLE_CLEAN), ino_of("outer"), "inner");
}

static void begin_forging(enum sample_kind kind)
{
	devices_close(&devices);
	devices = sample_copy(kind);
	fs = planting_begin(&devices);
}

static int mount(void)
{
	struct fs_options options = sample_options();

	fs = NULL;
	return fs_open(&devices, &options, &fs, &error);
}

static int end_forging_and_mount(void)
{
	store_touch(fs->store);
	planting_end(fs, false);
	return mount();
}

static void unmount(void)
{
	assert_ok(fs_close(fs));
	fs = NULL;
}

static struct check_report repair(void)
{
	struct check_options options = { .repair = true, .volume = sample_options() };
	struct check_report report;

	assert_ok(check_volume(&devices, &options, &report, &error));
	assert_int_equal(report.left, 0);
	return report;
}

/* The value is a list of varints. */
#define PLANT(key, ...)                         \
	plant(key, (uint64_t[]){ __VA_ARGS__ }, \
	      sizeof(uint64_t[]){ __VA_ARGS__ } / sizeof(uint64_t))

static void plant(struct key key, const uint64_t *numbers, size_t count)
{
	struct writer value = { 0 };

	for (size_t i = 0; i < count; i++)
		put_varint(&value, numbers[i]);
	assert_ok(TRANSACT(fs->store, (txn_put(txn, key, &value), 0)));
	writer_free(&value);
}

static struct key plant_directory(uint64_t parent, struct span name, uint64_t ino)
{
	uint64_t cookie = name_cookie(fs->store->state.totals[TOTAL_HASH_SEED], parent, name);
	struct node node = { .ino = ino,
			     .key = key_of(SPACE_ENTRY, parent, cookie),
			     .name = name,
			     .mode = S_IFDIR | 0755,
			     .nlink = 2 };

	assert_ok(TRANSACT(fs->store, (node_put(txn, &node), 0)));
	return node.key;
}

static bool accept_sound_name(void *context, const char *name, const struct fs_attr *attr,
			      uint64_t cookie)
{
	(void)context;
	(void)attr;
	assert_true(cookie < FIRST_COOKIE || name_is_valid(span_of(name)));
	return true;
}

static void assert_listing_fails(uint64_t directory)
{
	assert_int_equal(fs_readdir(fs, directory, 0, false, accept_sound_name, NULL), -EIO);
	assert_int_equal(fs_readdir(fs, directory, 0, true, accept_sound_name, NULL), -EIO);
	assert_non_null(strstr(log_taken(), "check_metafs --repair"));
}

TEST(names_that_could_leave_their_directory_are_refused)
{
	const struct span names[] = { span_of("../../etc/passwd"),
				      span_of("/"),
				      span_of("a/"),
				      span_of(".."),
				      span_of("."),
				      span_of(""),
				      { (const uint8_t *)"..\0x", 4 } };
	uint64_t outer = ino_of("outer"), ino = 1000;
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		begin_forging(SAMPLE_CLEAN);
		PLANT(key_of(SPACE_BACK, ino, plant_directory(outer, names[i], ino).minor), outer);
		assert_ok(end_forging_and_mount());
		assert_listing_fails(outer);
		assert_int_equal(fs_path(fs, ino, path, sizeof path), -EIO);
		unmount();
	}
}

TEST(a_directory_within_itself_is_refused)
{
	uint64_t outer = ino_of("outer"), inner = inner_ino();
	const uint64_t ancestors[] = { ROOT_INO, outer, inner };
	struct fs_attr attr;

	for (size_t i = 0; i < COUNT_OF(ancestors); i++) {
		begin_forging(SAMPLE_CLEAN);
		plant_directory(inner, span_of("again"), ancestors[i]);
		assert_ok(end_forging_and_mount());
		assert_int_equal(ino_in(fs, ino_in(fs, ROOT_INO, "outer"), "inner"), inner);
		assert_int_equal(fs_lookup(fs, inner, "again", &attr), -EIO);
		assert_listing_fails(inner);
		unmount();
	}
}

TEST(a_ring_of_parents_ends_every_climb)
{
	const uint64_t first = 1000, count = 100;
	char path[PATH_MAX];

	begin_forging(SAMPLE_CLEAN);
	for (uint64_t i = 0; i < count; i++) {
		uint64_t ino = first + i, parent = first + (i + 1) % count;

		PLANT(key_of(SPACE_BACK, ino, plant_directory(parent, span_of("ring"), ino).minor),
		      parent);
	}
	assert_ok(end_forging_and_mount());
	assert_int_equal(fs_rename(fs, ROOT_INO, "outer", first, "moved", 0), -EIO);
	assert_ok(fs_path(fs, first, path, sizeof path));
	assert_memory_equal(path, ".../ring/ring", strlen(".../ring/ring"));
}

TEST(huge_counts_in_records_are_refused)
{
	uint64_t film = ino_of("film"), recording = ino_of("recording"), outer = ino_of("outer");
	struct fs_extent extent;
	size_t length;
	char byte;

	begin_forging(SAMPLE_CLEAN);
	PLANT(extent_key(film, 2 * SEGMENT_BYTES, 0), 0, 0, 2000, HUGE);
	PLANT(key_of(SPACE_XATTR, film, 0), 1, 'x', HUGE);
	PLANT(key_of(SPACE_PREALLOCATED, recording, HUGE), 0, HUGE, 1000);
	PLANT(key_of(SPACE_ENTRY, outer, FIRST_COOKIE), HUGE);
	assert_ok(end_forging_and_mount());
	assert_int_equal(fs_read(fs, film, &byte, 1, 2 * SEGMENT_BYTES, 1, &length), -EIO);
	assert_int_equal(fs_listxattr(fs, film, NULL, 0, &length), -EIO);
	assert_int_equal(fs_next_extent(fs, recording, GiB, &extent), -EIO);
	assert_listing_fails(outer);
}

/* A transaction keeps all that it reads in memory, so it must not skip records without limit. */
TEST(xattr_pieces_without_a_head_are_refused)
{
	uint64_t film = ino_of("film");
	size_t length;

	begin_forging(SAMPLE_CLEAN);
	PLANT(key_of(SPACE_XATTR, film, 1), 0);
	assert_ok(end_forging_and_mount());
	assert_int_equal(fs_listxattr(fs, film, NULL, 0, &length), -EIO);
}

TEST(an_area_that_the_shadow_cannot_give_back_is_not_waited_for)
{
	struct statvfs room;

	begin_forging(SAMPLE_CLEAN);
	PLANT(key_of(SPACE_SHADOW_AREA, 0, 11 * MiB / SECTOR_MIN_BYTES),
	      6 * MiB / SECTOR_MIN_BYTES);
	assert_ok(end_forging_and_mount());
	assert_ok(fs_statfs(fs, &room));
	assert_int_equal(fs_fallocate(fs, ino_of("film"), FALLOC_FL_KEEP_SIZE, GiB,
				      room.f_bavail * room.f_frsize),
			 -ENOSPC);
}

TEST(unfinished_work_of_an_unknown_kind_is_left_alone)
{
	begin_forging(SAMPLE_CLEAN);
	PLANT(key_of(SPACE_UNFINISHED, 1000, UNFINISHED_TRIM + 1), 0);
	assert_ok(end_forging_and_mount());
	unmount();
	assert_string_equal(log_taken(), "");
}

TEST(an_acl_that_makes_no_sense_is_repaired)
{
	struct node inner = { .ino = inner_ino(), .flags = NODE_HAS_XATTRS };
	struct fs_new_node file = { .mode = S_IFREG };
	struct fs_attr attr;

	begin_forging(SAMPLE_CLEAN);
	assert_ok(TRANSACT(fs->store,
			   xattr_set(txn, &inner, "system.posix_acl_default", "nonsense", 8)));
	assert_ok(end_forging_and_mount());
	assert_int_equal(fs_create(fs, inner.ino, "new", &file, &attr), -EIO);
	unmount();
	assert_int_equal(repair().found[PROBLEM_XATTR], 1);
	assert_ok(mount());
	assert_ok(fs_create(fs, inner.ino, "new", &file, &attr));
}

static void assert_journal_is_refused(void)
{
	assert_int_equal(end_forging_and_mount(), -EUCLEAN);
	assert_non_null(strstr(error.text, "stick: the checkpoint is damaged"));
}

static void add_switch(uint64_t merged_below)
{
	switch_encode(&fs->store->switches, 0, 1, fs->store->blocks, 1, merged_below);
	fs->store->switch_count++;
}

TEST(huge_counts_in_a_commit_are_refused)
{
	begin_forging(SAMPLE_NO_DISK);
	add_switch(fs->store->open_sequence);
	fs->store->switch_count = HUGE;
	assert_journal_is_refused();

	begin_forging(SAMPLE_NO_DISK);
	put_bytes(&fs->store->switches, "\0\1\0", 3);
	put_varint(&fs->store->switches, HUGE); /* blocks */
	fs->store->switch_count = 1;
	assert_journal_is_refused();
}

/* Each such switch would make the replay go through all unmerged changes again. */
TEST(switches_that_merge_nothing_are_refused)
{
	begin_forging(SAMPLE_NO_DISK);
	for (int i = 0; i < 100; i++)
		add_switch(1);
	assert_journal_is_refused();
}

/* Headers stay in memory, whatever the cache's limit. */
TEST(a_block_that_is_all_header_is_refused)
{
	begin_forging(SAMPLE_NO_DISK);
	fs->store->blocks[0]->header_bytes = fs->store->blocks[0]->fill_bytes;
	fs->store->must_restart = true;
	assert_journal_is_refused();
}

TEST(a_shadow_that_is_larger_than_its_disk_is_refused)
{
	const size_t count = SAMPLE_DISK_BYTES / SAMPLE_BLOCK_BYTES + 1;
	struct fs_options options = sample_options();

	begin_forging(SAMPLE_CLEAN);
	assert_ok(store_grow(fs->store, 2 * SAMPLE_DISK_BYTES));
	for (uint64_t i = 0; i < count; i++) {
		struct dirblock *block = dirblock_new((struct key){ UINT64_MAX, i });

		block->header_bytes = sizeof(struct ondisk_dirblock);
		block->fill_bytes = SAMPLE_BLOCK_BYTES;
		assert_ok(flash_allocate(&fs->store->stick, 0, &block->location));
		block->header_checksum =
			fs->store->blocks[0]->header_checksum; /* and so its copy */
		assert_ok(blockmap_switch(fs->store, fs->store->block_count, 0, &block, 1, 0));
	}
	assert_ok(shadow_sync(shadow_of(fs->shadows, 1)));
	volume_free(fs);
	fs = NULL;
	options.read_only = true;
	assert_int_equal(
		fs_open(&(struct devices){ .disks = { devices.disks[0] }, .disk_count = 1 },
			&options, &fs, &error),
		-EUCLEAN);
}

static void ignore_loss(void *context, struct key_range keys)
{
	(void)context;
	(void)keys;
}

/* If they were kept, a scan and a lookup would disagree, and no repair could merge the block. */
TEST(chunks_beyond_their_block_are_given_up)
{
	begin_forging(SAMPLE_NO_DISK);
	assert_ok(store_compact(fs->store));
	assert_true(fs->store->block_count > 1);
	fs->store->blocks[1]->first = key_of(SPACE_BACK, 0, 0);
	fs->store->must_restart = true;
	assert_ok(end_forging_and_mount());
	assert_int_equal(fs_getattr(fs, ROOT_INO, &(struct fs_attr){ 0 }), -EIO);

	fs_lock(fs);
	fs->store->config.on_loss = ignore_loss;
	PLANT(KEY_MIN, 0);
	assert_ok(fs_unlock(fs, ROOT_INO, store_compact(fs->store)));
}

/* Into the block that the journal would go on in, or one of those after it. */
static void plant_page(uint32_t place, uint32_t next_place, uint64_t sequences_ahead)
{
	const struct journal *journal = &sample_volume(SAMPLE_NO_DISK)->store->journal;
	const struct superblock *superblock = &journal->flash->superblock;
	uint32_t first = journal->chain[journal->current + 1];
	alignas(IO_ALIGN) uint8_t data[SAMPLE_PAGE_BYTES] = { 0 };
	struct ondisk_journal_page *page = (struct ondisk_journal_page *)data;

	page->sequence = le64_of(journal->next.sequence + sequences_ahead);
	page->next_block = le32_of(first + next_place);
	memcpy(page->uuid, superblock->uuid, UUID_BYTES);
	seal_set(page, sizeof data, JOURNAL_MAGIC, superblock->salt);
	assert_ok(device_write(devices.stick, data, sizeof data,
			       superblock->first_block_offset +
				       (first + place) * SAMPLE_BLOCK_BYTES));
}

TEST(a_ring_of_journal_blocks_is_searched_once)
{
	devices = sample_copy(SAMPLE_NO_DISK);
	image_resize(devices.stick, GiB);
	plant_page(0, 1, 0);
	plant_page(1, 0, 0);
	assert_ok(mount());
	assert_in_range(((struct memdev *)devices.stick)->counts[MEMDEV_READ], 1, 100);
}

TEST(a_repair_does_not_count_on_from_a_huge_sequence_number)
{
	devices = sample_copy(SAMPLE_NO_DISK);
	plant_page(0, 1, HUGE);
	repair();
	assert_ok(mount());
	assert_int_equal(ino_in(fs, ROOT_INO, "film"), ino_of("film"));
}

TEST(a_stick_is_not_reloaded_from_a_root_with_a_huge_version)
{
	const struct shadow *shadow = shadow_of(sample_volume(SAMPLE_CLEAN)->shadows, 1);
	alignas(IO_ALIGN) struct ondisk_root raw;
	struct shadow_root root = shadow->root;

	devices = sample_copy(SAMPLE_CLEAN);
	root.version = HUGE;
	shadow_root_encode(shadow, &root, &raw);
	assert_ok(device_write(devices.disks[0], &raw, sizeof raw,
			       (1 + root.sequence % ROOT_SLOTS) * IO_ALIGN));
	assert_ok(mount());
	assert_int_equal(ino_in(fs, ROOT_INO, "film"), ino_of("film"));
}

TEST(records_that_name_a_disk_outside_the_pool_are_refused)
{
	const uint64_t numbers[] = { SAMPLE_DISKS + 1, MAX_DISKS + 1, (UINT64_C(1) << 32) + 1 };
	uint64_t film = ino_in(sample_volume(SAMPLE_POOL), ROOT_INO, "film");
	uint64_t recording = ino_in(sample_volume(SAMPLE_POOL), ROOT_INO, "recording");
	struct fs_extent extent;

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		begin_forging(SAMPLE_POOL);
		/* One sector, and eight bytes of checksum. */
		PLANT(extent_key(film, 2 * SEGMENT_BYTES, 0), (numbers[i] - 1) << 4, 0, 2000, 1, 0,
		      0, 0, 0, 0, 0, 0, 0);
		PLANT(key_of(SPACE_PREALLOCATED, recording, GiB), numbers[i] - 1, 1, 1000);
		assert_ok(end_forging_and_mount());
		assert_int_equal(fs_next_extent(fs, film, 2 * SEGMENT_BYTES, &extent), -EIO);
		assert_int_equal(fs_next_extent(fs, recording, GiB, &extent), -EIO);
		unmount();
	}
}

static int try_set_home(struct txn *txn, uint64_t directory, uint64_t home)
{
	struct node node;
	int err = node_load(fs->names, txn, directory, &node);

	node.home = home;
	if (!err)
		node_put(txn, &node);
	return err;
}

TEST(a_home_outside_the_pool_is_ignored)
{
	const uint64_t homes[] = { SAMPLE_DISKS + 1, MAX_DISKS + 1, 64, HUGE, UINT64_MAX };
	struct fs_new_node file = { .mode = S_IFREG };
	struct fs_attr attr;
	size_t done;

	for (size_t i = 0; i < COUNT_OF(homes); i++) {
		begin_forging(SAMPLE_POOL);
		assert_ok(TRANSACT(fs->store, try_set_home(txn, ROOT_INO, homes[i])));
		assert_ok(end_forging_and_mount());
		assert_ok(fs_create(fs, ROOT_INO, "new", &file, &attr));
		assert_ok(fs_write(fs, attr.stat.st_ino, "x", 1, 0, &done));
		assert_ok(fs_fsync(fs, attr.stat.st_ino));
		unmount();
	}
}

TEST(a_disk_with_an_impossible_number_is_left_out)
{
	const unsigned numbers[] = { 0, MAX_DISKS + 1, UINT_MAX };
	struct superblock label = *disk_label(pool_disk(sample_volume(SAMPLE_POOL)->pool, 2));

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		devices_close(&devices);
		devices = sample_copy(SAMPLE_POOL);

		struct device *disk = devices.disks[1];

		label.disk_number = numbers[i];
		assert_ok(superblock_write(disk, &label, 0));
		assert_ok(superblock_write(disk, &label,
					   superblock_second_offset(&label, disk->size_bytes)));
		assert_ok(mount());
		assert_int_equal(pool_attached(fs->pool), disk_bit(1) | disk_bit(3));
		assert_non_null(strstr(log_taken(), disk->name));
		unmount();
	}
}

#define HOSTILE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		HOSTILE(names_that_could_leave_their_directory_are_refused),
		HOSTILE(a_directory_within_itself_is_refused),
		HOSTILE(a_ring_of_parents_ends_every_climb),
		HOSTILE(huge_counts_in_records_are_refused),
		HOSTILE(xattr_pieces_without_a_head_are_refused),
		HOSTILE(an_area_that_the_shadow_cannot_give_back_is_not_waited_for),
		HOSTILE(unfinished_work_of_an_unknown_kind_is_left_alone),
		HOSTILE(an_acl_that_makes_no_sense_is_repaired),
		HOSTILE(huge_counts_in_a_commit_are_refused),
		HOSTILE(switches_that_merge_nothing_are_refused),
		HOSTILE(a_block_that_is_all_header_is_refused),
		HOSTILE(a_shadow_that_is_larger_than_its_disk_is_refused),
		HOSTILE(chunks_beyond_their_block_are_given_up),
		HOSTILE(a_ring_of_journal_blocks_is_searched_once),
		HOSTILE(a_repair_does_not_count_on_from_a_huge_sequence_number),
		HOSTILE(a_stick_is_not_reloaded_from_a_root_with_a_huge_version),
		HOSTILE(records_that_name_a_disk_outside_the_pool_are_refused),
		HOSTILE(a_home_outside_the_pool_is_ignored),
		HOSTILE(a_disk_with_an_impossible_number_is_left_out),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	for (enum sample_kind kind = 0; kind < SAMPLES; kind++)
		sample_volume(kind);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
