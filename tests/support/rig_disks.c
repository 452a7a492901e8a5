/* The part of the rig that changes a volume's disks, and keeps track of which device is which. */
#include "support/rig.h"

#include "space/space.h"
#include "volume/parts.h"

struct memdev *rig_disk(const struct rig *rig, unsigned number)
{
	struct memdev *former = NULL;

	for (size_t i = 0; i < rig->disk_count; i++) {
		if (rig->bays[i].number != number)
			continue;
		if (!rig->bays[i].is_former)
			return rig->disks[i];
		former = rig->disks[i];
	}
	assert_non_null(former);
	return former;
}

struct rig_bay *rig_bay(struct rig *rig, const struct memdev *disk)
{
	size_t index = 0;

	while (index < rig->disk_count && rig->disks[index] != disk)
		index++;
	assert_true(index < rig->disk_count);
	return &rig->bays[index];
}

void rig_leave_out(struct rig *rig, disk_mask numbers)
{
	for (struct rig_bay *bay = rig->bays; bay < rig->bays + rig->disk_count; bay++)
		if (bay->number && !bay->is_former)
			bay->is_left_out = numbers & disk_bit(bay->number);
}

void rig_discard_disk(struct rig *rig, struct memdev *disk)
{
	size_t index = (size_t)(rig_bay(rig, disk) - rig->bays);

	for (rig->disk_count--; index < rig->disk_count; index++) {
		rig->disks[index] = rig->disks[index + 1];
		rig->bays[index] = rig->bays[index + 1];
	}
	rig->disks[index] = NULL;
	device_close(&disk->device);
}

void rig_note_member(struct rig *rig, unsigned number, struct memdev *disk)
{
	for (struct rig_bay *bay = rig->bays; bay < rig->bays + rig->disk_count; bay++)
		if (bay->number == number)
			bay->is_former = bay->is_left_out = true;
	if (disk)
		*rig_bay(rig, disk) = (struct rig_bay){ .number = number };
}

static int add(struct rig *rig, struct memdev *disk, bool is_parity, unsigned *number)
{
	unsigned given;
	int err = (is_parity ? fs_add_parity_disk : fs_add_disk)(rig->fs, &disk->device, &given,
								 &rig->error);

	if (err)
		return err;
	disk->is_released = false;
	rig_note_member(rig, given, disk);
	if (number)
		*number = given;
	return 0;
}

int rig_add_disk(struct rig *rig, struct memdev *disk, unsigned *number)
{
	return add(rig, disk, false, number);
}

int rig_add_as_parity(struct rig *rig, struct memdev *disk, unsigned *number)
{
	return add(rig, disk, true, number);
}

uint64_t rig_largest_disk_bytes(const struct rig *rig)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < rig->disk_count; i++)
		if (rig->bays[i].number && !rig->bays[i].is_former)
			bytes = MAX(bytes, rig->disks[i]->size_bytes);
	return bytes;
}

unsigned rig_add_parity_disk(struct rig *rig)
{
	unsigned number = 0;

	if (rig_add_as_parity(rig, rig_new_disk(rig, rig_largest_disk_bytes(rig)), &number))
		fail_msg("%s", rig->error.text);
	return number;
}

int rig_replace_disk(struct rig *rig, unsigned number, struct memdev *disk)
{
	struct replacement_progress progress = { 0 };
	int err = fs_begin_replacing(rig->fs, number, &disk->device, &rig->error);

	if (!err)
		disk->is_released = false;
	while (!err && !progress.is_finished)
		err = fs_replace_step(rig->fs, number, &progress, &rig->error);
	if (!err)
		rig_note_member(rig, number, disk);
	return err;
}

int rig_move(struct rig *rig, uint64_t ino, struct move_order order)
{
	struct move_progress progress = { 0 };
	int err = 0;

	while (!err && !progress.is_finished)
		err = fs_move_step(rig->fs, ino, &order, &progress);
	return err;
}

/* Goes on past a file that cannot be moved. One that has been deleted meanwhile is no error. */
static int move_all_from(struct rig *rig, unsigned number)
{
	struct metafs_disk_files list = { .disk = number };
	int first_err = 0;

	do {
		int err = fs_list_disk_files(rig->fs, &list);

		if (err)
			return err;
		for (size_t i = 0; i < list.count; i++) {
			err = rig_move(rig, list.inos[i], (struct move_order){ .from = number });
			if (!first_err && err != -ENOENT && err != -ESTALE)
				first_err = err;
		}
	} while (list.next);
	return first_err;
}

int rig_remove_disk(struct rig *rig, unsigned number)
{
	int err = fs_begin_removing(rig->fs, number, false, &rig->error);

	if (!err)
		err = move_all_from(rig, number);
	if (!err)
		err = fs_finish_removing(rig->fs, number, &rig->error);
	if (!err)
		rig_note_member(rig, number, NULL);
	return err;
}

static disk_mask disks_in_states(struct rig *rig, unsigned states)
{
	struct metafs_disk disk = { .number = 1 };
	disk_mask disks = 0;
	int err;

	for (; !(err = fs_describe_disk(rig->fs, &disk)); disk.number++)
		if (states >> disk.state & 1)
			disks |= disk_bit(disk.number);
	assert_int_equal(err, -ENOENT);
	return disks;
}

disk_mask rig_members(struct rig *rig)
{
	return disks_in_states(rig, ~0U);
}

disk_mask rig_missing(struct rig *rig)
{
	return disks_in_states(rig, 1 << METAFS_DISK_IS_MISSING | 1 << METAFS_DISK_IS_REFUSED);
}

disk_mask rig_parity_disks(struct rig *rig)
{
	return space_geometry(volume_parts(rig->fs).space)->parity;
}

disk_mask rig_data_disks(struct rig *rig)
{
	return rig_members(rig) & ~rig_parity_disks(rig);
}

disk_mask rig_disks_of(struct rig *rig, uint64_t ino)
{
	struct fs_extent extent = { 0 };
	disk_mask disks = 0;
	int err;

	while (!(err = fs_next_extent(rig->fs, ino, extent.file.end, &extent)))
		disks |= disk_bit(address_disk(extent.address));
	assert_int_equal(err, -ENOENT);
	return disks;
}
