#include "guarded.h"

static void make(struct shelf *made)
{
	struct rig *rig = &made->rig;

	rig_start(rig,
		  (struct rig_shape){ .stick_bytes = 32 * MiB,
				      .disk_count = 2,
				      .sizes = { 32 * MiB, 32 * MiB },
				      .parity_count = 2 },
		  test_seed());
	assert_int_equal(rig_parity_disks(rig), GUARDED_PARITIES);
	FOR_EACH_DISK(number, rig_data_disks(rig)) {
		struct fs_extent extent;

		made->films[number] =
			shelf_add(rig, number == 1 ? "film1" : "film2", number, FILM_BYTES);
		assert_ok(fs_next_extent(rig->fs, made->films[number], 0, &extent));
		assert_int_equal(address_disk(extent.address), number);
		assert_int_equal(extent.file.end, FILM_BYTES);
		made->film_offsets[number] = address_offset(extent.address);
	}
	assert_ok(fs_sync_shadow(rig->fs));
	assert_ok(rig_close(rig));
}

int guarded_set_up(void **state)
{
	static struct shelf pristine;

	(void)state;
	log_taken();
	if (!pristine.films[1])
		make(&pristine);
	shelf = pristine;
	rig_copy(&shelf.rig, &pristine.rig, NULL);
	return 0;
}

struct row guarded_row(unsigned number, uint64_t offset)
{
	struct fs *fs = shelf.rig.fs;
	const struct disk_geometry *geometry = space_geometry(fs->space);
	uint64_t index = row_at(geometry, shelf.film_offsets[number] + offset);
	struct row row;

	assert_ok(TRANSACT(fs->store, row_load(geometry, txn, index, &row)));
	assert_true(row.members & disk_bit(number));
	return row;
}

static void open_to_read(struct rig *rig)
{
	rig->options.read_only = true;
	assert_ok(rig_open(rig));
	rig->options.read_only = false;
}

void guarded_damage_parity(unsigned parity, unsigned number, uint64_t offset)
{
	struct rig *rig = &shelf.rig;

	open_to_read(rig);
	fs_lock(rig->fs);

	uint64_t place = guarded_row(number, offset).parts[parity].place;
	uint64_t within =
		(shelf.film_offsets[number] + offset) % space_geometry(rig->fs->space)->row_bytes;

	fs_unlock(rig->fs, ROOT_INO, 0);
	assert_ok(rig_close(rig));
	memdev_flip(rig_disk(rig, parity), address_offset(place) + within);
}

void guarded_assert_bears(disk_mask missing)
{
	struct rig *rig = &shelf.rig;

	rig_leave_out(rig, missing);
	open_to_read(rig);
	for (unsigned number = 1; number <= 2; number++)
		assert_ok(rig_verify(rig, shelf.films[number], shelf.films[number],
				     (struct range){ 0, FILM_BYTES }));
	assert_ok(rig_close(rig));
	rig_leave_out(rig, 0);
}
