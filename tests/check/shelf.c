#include "shelf.h"

struct shelf shelf;

uint64_t shelf_add(struct rig *rig, const char *name, unsigned number, uint64_t bytes)
{
	assert_ok(fs_set_home(rig->fs, ROOT_INO, number));

	uint64_t ino = rig_create(rig, ROOT_INO, name, S_IFREG | 0644);

	assert_ok(rig_write(rig, ino, ino, (struct range){ 0, bytes }, NULL));
	assert_ok(fs_fsync(rig->fs, ino));
	return ino;
}

static void make(struct shelf *made)
{
	struct rig *rig = &made->rig;

	rig_start(rig,
		  (struct rig_shape){ .stick_bytes = 32 * MiB,
				      .disk_count = 3,
				      .sizes = { 14 * MiB, 96 * MiB, 128 * MiB } },
		  test_seed());
	FOR_EACH_DISK(number, SHELF_DISKS) {
		struct fs_extent extent;
		char name[16];

		snprintf(name, sizeof name, "film%u", number);
		made->films[number] = shelf_add(rig, name, number, FILM_BYTES);
		assert_ok(fs_next_extent(rig->fs, made->films[number], 0, &extent));
		assert_int_equal(address_disk(extent.address), number);
		assert_int_equal(extent.file.end, FILM_BYTES);
		made->film_offsets[number] = address_offset(extent.address);
	}
	made->epic = shelf_add(rig, "epic", 1, EPIC_BYTES);
	made->epic_disks = rig_disks_of(rig, made->epic);
	assert_int_equal(disks_in(made->epic_disks), 2);
	assert_ok(rig_close(rig));
}

int shelf_set_up(void **state)
{
	static struct shelf pristine;

	(void)state;
	log_taken();
	if (!pristine.epic)
		make(&pristine);
	shelf = pristine;
	rig_copy(&shelf.rig, &pristine.rig, NULL);
	return 0;
}

int shelf_tear_down(void **state)
{
	(void)state;
	rig_destroy(&shelf.rig);
	return 0;
}

void shelf_damage_film(unsigned number, uint64_t offset)
{
	memdev_flip(rig_disk(&shelf.rig, number), shelf.film_offsets[number] + offset);
}
