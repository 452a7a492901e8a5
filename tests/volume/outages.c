#include "outages.h"

#include "support/verify.h"

static uint64_t below(struct disk_work *work, uint64_t limit)
{
	return chance_below(&work->workload->chance, limit);
}

static void assert_matches(struct workload *workload)
{
	const char *verdict = model_compare_without(&workload->model, workload->rig->fs,
						    EXPECT_PRESENT, workload->absent);

	if (verdict)
		fail_msg("without disks %#" PRIx64 ": %s\n%s", workload->absent, verdict,
			 log_taken());
}

static void set_absent(struct disk_work *work, disk_mask disks)
{
	work->moving = 0;
	work->workload->absent = disks;
	work->workload->is_short_of_room = disks && !disk_work_can_spare(work, 0);
}

/* Rows may go stale on a parity disk that is away, and on all if too many disks are. */
static void foresee_absence(struct workload *workload, disk_mask disks)
{
	struct model *model = &workload->model;

	model->protectors &=
		model_bears(model, disks, rig_parity_disks(workload->rig)) ? ~disks : 0;
}

/* Any but none and all; 0 if there is only one. */
static disk_mask some_disks(struct disk_work *work)
{
	disk_mask members = rig_members(work->workload->rig), disks = 0;

	while (disks_in(members) > 1 && (!disks || disks == members))
		disks = chance_next(&work->workload->chance) & members;
	return disks;
}

static void carry_on(struct disk_work *work, uint64_t most_steps)
{
	for (uint64_t left = disk_work_is_possible(work) ? below(work, most_steps) : 0; left;
	     left--) {
		workload_step(work->workload);
		if (!below(work, 8))
			disk_work_step(work);
	}
	assert_matches(work->workload);
}

static void remount(struct disk_work *work)
{
	struct rig *rig = work->workload->rig;

	assert_ok(rig_close(rig));
	assert_int_equal(rig_problems(rig), 0);
	rig_remount(rig);
	workload_remounted(work->workload);
}

static void take_back(struct rig *rig, struct memdev *memdev)
{
	if (fs_take_back(rig->fs, &memdev->device, &rig->error))
		fail_msg("%s\n%s", rig->error.text, log_taken());
	assert_int_equal(fs_take_back(rig->fs, &memdev->device, &rig->error), -EALREADY);
}

/* As it was; or as another device, which has lost what was in its cache. */
static void plug_in(struct disk_work *work, struct memdev **slot)
{
	struct rig *rig = work->workload->rig;
	struct memdev *old = *slot;

	assert_int_equal(fs_retry_devices(rig->fs), 0);
	if (below(work, 2)) {
		old->is_unplugged = false;
		assert_int_equal(fs_retry_devices(rig->fs), 1);
		return;
	}
	*slot = memdev_after_cut(old, &work->workload->chance);
	(*slot)->hook = old->hook;
	(*slot)->context = old->context;
	take_back(rig, *slot);
	assert_true(old->is_released);
	device_close(&old->device);
}

static void assert_whole_again(struct disk_work *work)
{
	set_absent(work, 0);
	assert_int_equal(rig_missing(work->workload->rig), 0);
	assert_matches(work->workload);
	workload_sync_shadow(work->workload);
	assert_false(rig_reports_damage(work->workload->rig));
}

static void mount_without_some_disks(struct disk_work *work, uint64_t most_steps)
{
	struct rig *rig = work->workload->rig;
	disk_mask disks = some_disks(work);

	if (!disks)
		return;
	foresee_absence(work->workload, disks);
	assert_ok(rig_close(rig));
	rig_leave_out(rig, disks);
	rig_remount(rig);
	workload_remounted(work->workload);
	assert_int_equal(rig_missing(rig), disks);
	set_absent(work, disks);
	carry_on(work, most_steps);
	while (!below(work, 3)) {
		remount(work);
		carry_on(work, most_steps);
	}
	assert_false(rig_reports_damage(rig));
	rig_leave_out(rig, 0);
	if (below(work, 2))
		remount(work);
	else
		FOR_EACH_DISK(number, disks)
			take_back(rig, rig_disk(rig, number));
}

/* A file whose fsync fails may have lost writes, so it is emptied. No other may have. */
static void give_up_lost_writes(struct workload *workload, bool may_be_lost)
{
	const struct model_node *node;

	for (uint64_t ino = ROOT_INO; (node = model_node(&workload->model, ino)); ino++) {
		if (!S_ISREG(node->mode) || (!node->nlink && ino != workload->held))
			continue;

		int err = fs_fsync(workload->rig->fs, ino);

		assert_int_equal(err, err && may_be_lost ? -EIO : 0);
		if (err)
			workload_resize(workload, ino, 0);
	}
}

static void unplug(struct disk_work *work, unsigned number, bool may_lose_writes)
{
	struct rig *rig = work->workload->rig;

	/* At the latest, the volume notices when the disk's shadow has something to catch up on. */
	assert_ok(fs_set_home(rig->fs, ROOT_INO, disk_after(rig_data_disks(rig), 0)));
	assert_ok(fs_set_home(rig->fs, ROOT_INO, 0));
	foresee_absence(work->workload, disk_bit(number));
	rig_disk(rig, number)->is_unplugged = true;
	give_up_lost_writes(work->workload, may_lose_writes);
	fs_sync_shadow(rig->fs);
	assert_int_equal(rig_missing(rig), disk_bit(number));
	set_absent(work, disk_bit(number));
}

static void pull_a_disk(struct disk_work *work, bool is_under_load, uint64_t most_steps)
{
	struct workload *workload = work->workload;
	struct rig *rig = workload->rig;
	unsigned number = disk_after(some_disks(work), 0);

	if (!number)
		return;
	for (int i = 0; i < 10; i++)
		workload_step(workload);
	/* Without a data disk, files that have lost writes could not be emptied. */
	is_under_load &= rig_data_disks(rig) != disk_bit(number);
	if (!is_under_load)
		assert_ok(fs_sync_all(rig->fs));
	unplug(work, number, is_under_load);
	carry_on(work, most_steps);
	plug_in(work, &rig->disks[rig_bay(rig, rig_disk(rig, number)) - rig->bays]);
}

static void pull_the_stick(struct disk_work *work)
{
	struct workload *workload = work->workload;
	struct rig *rig = workload->rig;
	struct memdev **slot = rig->journal ? &rig->journal : &rig->stick;
	uint64_t directory = workload_some_directory(workload);

	assert_ok(fs_sync_all(rig->fs));
	assert_ok(fs_set_home(rig->fs, directory, disk_after(rig_data_disks(rig), 0)));
	assert_ok(fs_set_home(rig->fs, directory, 0));
	(*slot)->is_unplugged = true;
	assert_int_equal(fs_commit(rig->fs), -EIO);
	assert_int_equal(fs_set_home(rig->fs, directory, 0), -EROFS);
	if (below(work, 2)) {
		rig_idle(rig, 60 * SECOND);
		assert_matches(workload);
	}
	plug_in(work, slot);
}

void suffer_outage(struct disk_work *work, enum outage outage, uint64_t most_steps)
{
	disk_work_finish(work);
	if (outage == DISKS_MISS_A_MOUNT)
		mount_without_some_disks(work, most_steps);
	else if (outage == STICK_PULLED)
		pull_the_stick(work);
	else
		pull_a_disk(work, outage == DISK_PULLED_UNDER_LOAD, most_steps);
	assert_whole_again(work);
}

void suffer_death(struct disk_work *work, uint64_t most_steps)
{
	disk_work_finish(work);
	if (!rig_parity_disks(work->workload->rig))
		return;

	unsigned number = disk_after(some_disks(work), 0);

	workload_sync_shadow(work->workload);
	unplug(work, number, false);
	carry_on(work, most_steps);
	disk_work_rebuild(work, number, most_steps);
	assert_whole_again(work);
}
