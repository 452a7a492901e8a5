#include "support/disk_work.h"

#include "support/snapshot_work.h"
#include "volume/status.h"

/* What a disk may need beside the file that is moved to it: for its shadow, and for buffers. */
#define MOVE_MARGIN_BYTES (2 * MiB)

static uint64_t below(struct disk_work *work, uint64_t limit)
{
	return chance_below(&work->workload->chance, limit);
}

static struct rig *rig_of(const struct disk_work *work)
{
	return work->workload->rig;
}

static bool succeeds(struct disk_work *work, int err)
{
	if (err && !work->workload->tolerates_errors)
		fail_msg("change %d of disk %u, or move of inode %" PRIu64 ": %s; %s",
			 work->change.kind, work->change.number, work->moving, strerror(-err),
			 rig_of(work)->error.text);
	return workload_agree(work->workload, err, 0);
}

static struct memdev *newcomer(const struct rig *rig)
{
	return rig->disks[rig->disk_count - 1];
}

static struct metafs_disk describe(struct disk_work *work, unsigned number)
{
	struct metafs_disk disk = { .number = number };

	assert_ok(fs_describe_disk(rig_of(work)->fs, &disk));
	assert_int_equal(disk.number, number);
	return disk;
}

/* 0 if there is none. */
static unsigned one_of(struct disk_work *work, disk_mask disks)
{
	unsigned number = disk_after(disks, 0);

	for (uint64_t skips = below(work, disks_in(disks)); skips; skips--)
		number = disk_after(disks, number);
	return number;
}

/* Those that take new contents. */
static disk_mask staying_disks(struct disk_work *work)
{
	disk_mask disks = rig_data_disks(rig_of(work)) & ~work->workload->absent;

	return work->change.kind == DISK_REMOVAL ? disks & ~disk_bit(work->change.number) : disks;
}

bool disk_work_is_possible(struct disk_work *work)
{
	return rig_data_disks(rig_of(work)) & ~work->workload->absent;
}

bool disk_work_can_spare(struct disk_work *work, disk_mask disks)
{
	disk_mask others = staying_disks(work) & ~disks;
	uint64_t capacity = 0;

	FOR_EACH_DISK(number, others)
		capacity += describe(work, number).capacity_bytes;
	return capacity >= work->needed_bytes;
}

/* Moves */

/* Off a disk, any other will do. With no order at all, the volume chooses one, and keeps to it. */
static bool may_not_fit(struct disk_work *work)
{
	disk_mask targets = work->order.to ? disk_bit(work->order.to) : staying_disks(work);
	disk_mask full = disk_bit(work->order.from);
	struct fs_attr attr;

	if (fs_getattr(rig_of(work)->fs, work->moving, &attr))
		return false;
	FOR_EACH_DISK(number, targets)
		if (describe(work, number).free_bytes <
		    (uint64_t)attr.stat.st_blocks * 512 + MOVE_MARGIN_BYTES)
			full |= disk_bit(number);
	return work->order.from ? !(targets & ~full) : targets & full;
}

/* A row cannot be computed afresh while more is missing than parity can give back. */
static bool may_stay_uncovered(struct disk_work *work)
{
	disk_mask parity_disks = rig_parity_disks(rig_of(work));

	return parity_disks &&
	       !model_bears(&work->workload->model, work->workload->absent, parity_disks);
}

static bool is_alive(const struct workload *workload, uint64_t ino)
{
	return ino && (ino == workload->held || model_node(&workload->model, ino)->nlink);
}

/* Returns whether the move has got to its end. */
static bool step_move(struct disk_work *work)
{
	struct move_progress progress;
	int err = fs_move_step(rig_of(work)->fs, work->moving, &work->order, &progress);
	bool goes_on = !(err == -ENOSPC && may_not_fit(work)) &&
		       !(err == -EBUSY && may_stay_uncovered(work)) && succeeds(work, err);

	if (goes_on)
		work->moved_bytes += progress.moved_bytes;
	if (!goes_on || progress.is_finished)
		work->moving = 0;
	return goes_on && progress.is_finished;
}

static void assert_moved(struct disk_work *work, uint64_t ino)
{
	disk_mask disks = rig_disks_of(rig_of(work), ino);

	if (work->order.from)
		assert_false(disks & disk_bit(work->order.from));
	else if (work->order.to)
		assert_false(disks & ~disk_bit(work->order.to));
}

void disk_work_move(struct disk_work *work)
{
	struct workload *workload = work->workload;
	uint64_t ino = workload_some_file(workload);
	disk_mask disks = staying_disks(work);
	unsigned to = below(work, 4) ? one_of(work, disks) : 0;
	bool has_ended = false;

	if (!ino || (workload->absent && workload->absent & rig_disks_of(rig_of(work), ino)))
		return;
	work->moving = ino;
	work->order = (struct move_order){ .to = to };
	if (disks_in(disks) > 1 && !below(work, 4))
		work->order.from = one_of(work, disks & ~disk_bit(to));
	if (!below(work, 3)) {
		step_move(work);
		return;
	}
	while (work->moving)
		has_ended = step_move(work);
	if (has_ended && !workload->tolerates_errors)
		assert_moved(work, ino);
}

static void set_home(struct disk_work *work)
{
	uint64_t directory = workload_some_directory(work->workload);
	unsigned number = below(work, 4) ? one_of(work, staying_disks(work)) : 0;

	succeeds(work, fs_set_home(rig_of(work)->fs, directory, number));
}

/* Changes of disks */

/* A parity disk must stay while another is being computed, and a user then waits for that. */
static void await_other_parity(struct disk_change change, struct rig *rig)
{
	static struct metafs_status status;

	if (change.is_parity && !fs_status(rig->fs, &status) && status.protection.stale_rows)
		fs_protect(rig->fs);
}

int disk_change_repeat(struct disk_change change, struct rig *rig)
{
	bool is_removal = change.kind == DISK_REMOVAL;
	struct memdev *disk = is_removal ? NULL : newcomer(rig);

	if (change.kind == NO_DISK_CHANGE)
		return 0;
	if (is_removal ? !(rig_members(rig) & disk_bit(change.number)) :
			 fs_standing_of(rig->fs, &disk->device) == STANDING_MEMBER) {
		rig_note_member(rig, change.number, disk);
		return 0;
	}
	if (change.kind == DISK_ADDITION)
		return (change.is_parity ? rig_add_as_parity : rig_add_disk)(rig, disk, NULL);
	if (change.kind == DISK_REPLACEMENT)
		return rig_replace_disk(rig, change.number, disk);
	await_other_parity(change, rig);
	return rig_remove_disk(rig, change.number);
}

/* Frees the disk that has left, so that a sanitizer sees any further use of it. */
static void end_change(struct disk_work *work)
{
	struct rig *rig = rig_of(work);

	for (size_t i = rig->disk_count; i--;)
		if (rig->bays[i].is_former) {
			assert_true(rig->disks[i]->is_released);
			rig_discard_disk(rig, rig->disks[i]);
		}
	work->changes[work->change.kind]++;
	work->parity_changes[work->change.kind] += work->change.is_parity;
	work->change = (struct disk_change){ 0 };
	work->is_begun = false;
}

void disk_work_finish(struct disk_work *work)
{
	if (work->change.kind == DISK_REMOVAL)
		work->workload->model.protectors &= ~disk_bit(work->change.number);
	if (!work->change.kind)
		return;

	int err = disk_change_repeat(work->change, rig_of(work));

	if (err == -ETXTBSY && work->change.kind == DISK_REMOVAL) {
		snapshot_work_clear_disk(work->workload, work->change.number);
		err = disk_change_repeat(work->change, rig_of(work));
	}
	if (succeeds(work, err))
		end_change(work);
}

static void step_replacement(struct disk_work *work)
{
	struct rig *rig = rig_of(work);
	unsigned number = work->change.number;
	struct replacement_progress progress;

	if (!work->is_begun) {
		work->is_begun =
			succeeds(work, fs_begin_replacing(rig->fs, number, &newcomer(rig)->device,
							  &rig->error));
		newcomer(rig)->is_released = false;
	} else if (succeeds(work, fs_replace_step(rig->fs, number, &progress, &rig->error)) &&
		   progress.is_finished) {
		assert_true(work->workload->tolerates_errors || !progress.unreadable_bytes);
		rig_note_member(rig, number, newcomer(rig));
		end_change(work);
	}
}

/* Moves some of the files. A pause may have opened the disk again, so it always begins anew. */
static void step_removal(struct disk_work *work)
{
	struct rig *rig = rig_of(work);
	unsigned number = work->change.number;
	struct metafs_disk_files list = { .disk = number };

	await_other_parity(work->change, rig);
	if (!succeeds(work, fs_begin_removing(rig->fs, number, false, &rig->error)) ||
	    !succeeds(work, fs_list_disk_files(rig->fs, &list)))
		return;
	work->is_begun = true;
	if (!list.count)
		disk_work_finish(work);
	for (size_t i = 0; i < div_up(list.count, 2) && !work->workload->error; i++)
		if (is_alive(work->workload, list.inos[i]))
			succeeds(work, rig_move(rig, list.inos[i],
						(struct move_order){ .from = number }));
}

static void step_change(struct disk_work *work)
{
	if (work->change.kind == DISK_ADDITION || !below(work, 8))
		disk_work_finish(work);
	else if (work->change.kind == DISK_REPLACEMENT)
		step_replacement(work);
	else
		step_removal(work);
}

static uint64_t some_size(struct disk_work *work)
{
	return work->sizes.start + round_down(below(work, range_length(work->sizes)), IO_ALIGN);
}

/* With room above all data disks, since contents beyond the fence would stay unprotected. */
static uint64_t parity_size(struct disk_work *work)
{
	uint64_t bytes = work->sizes.end;

	FOR_EACH_DISK(number, rig_data_disks(rig_of(work)))
		bytes = MAX(bytes, rig_disk(rig_of(work), number)->size_bytes);
	return round_up(bytes + bytes / 4 + DISK_MIN_BYTES, IO_ALIGN);
}

void disk_work_begin(struct disk_work *work, enum disk_change_kind kind)
{
	struct rig *rig = rig_of(work);
	disk_mask members = rig_members(rig), parities = rig_parity_disks(rig);
	unsigned number = kind == DISK_ADDITION ? disk_after(~members, 0) : one_of(work, members);
	bool is_parity = kind == DISK_ADDITION ?
				 disks_in(parities) < work->most_parity_disks && below(work, 3) :
				 parities & disk_bit(number);

	if (work->change.kind || work->workload->absent)
		return;
	if (kind == DISK_ADDITION) {
		if (!is_parity && disks_in(members & ~parities) == DISK_WORK_MOST_DISKS)
			return;
		rig_new_disk(rig, is_parity ? parity_size(work) : some_size(work));
	} else if (kind == DISK_REPLACEMENT) {
		uint64_t bytes = some_size(work);

		rig_new_disk(rig, MAX(bytes, rig_disk(rig, number)->size_bytes));
	} else if (!disk_work_can_spare(work, disk_bit(number))) {
		return;
	}
	work->moving = kind == DISK_REMOVAL ? 0 : work->moving;
	work->change = (struct disk_change){ kind, number, is_parity };
	step_change(work);
}

void disk_work_rebuild(struct disk_work *work, unsigned number, uint64_t most_steps)
{
	struct rig *rig = rig_of(work);

	rig_new_disk(rig, rig_disk(rig, number)->size_bytes);
	work->change = (struct disk_change){ DISK_REPLACEMENT, number,
					     rig_parity_disks(rig) & disk_bit(number) };
	for (step_replacement(work); work->change.kind; step_replacement(work))
		for (uint64_t left = disk_work_is_possible(work) ? below(work, most_steps) : 0;
		     left; left--)
			workload_step(work->workload);
	work->rebuilds++;
}

void disk_work_unmounted(struct disk_work *work)
{
	if (work->is_begun && !below(work, 3)) {
		if (work->change.kind == DISK_REPLACEMENT)
			rig_discard_disk(rig_of(work), newcomer(rig_of(work)));
		work->change = (struct disk_change){ 0 };
	} else {
		work->resumptions += work->is_begun;
	}
	work->is_begun = false;
}

void disk_work_step(struct disk_work *work)
{
	uint64_t pick = below(work, 20);

	work->workload->model.now = runtime_now(&rig_of(work)->runtime);
	*rig_of(work)->error.text = '\0';
	if (work->change.kind && pick < 8)
		step_change(work);
	else if (pick < 3)
		disk_work_begin(work, DISK_ADDITION + pick);
	else if (pick < 10 && pick >= 7)
		set_home(work);
	else if (work->workload->is_short_of_room)
		return;
	else if (is_alive(work->workload, work->moving) && below(work, 4))
		step_move(work);
	else
		disk_work_move(work);
}

bool disk_work_has_done_all(const struct disk_work *work)
{
	for (enum disk_change_kind kind = DISK_ADDITION; kind < DISK_CHANGE_KINDS; kind++)
		if (work->changes[kind] == work->parity_changes[kind] ||
		    (work->most_parity_disks && !work->parity_changes[kind]))
			return false;
	return work->moved_bytes;
}

void disk_work_print(const struct disk_work *work)
{
	print_message("%" PRIu64 " disks added, %" PRIu64 " replaced, %" PRIu64 " removed; %" PRIu64
		      " changes resumed after a remount; %" PRIu64 " KiB moved\n",
		      work->changes[DISK_ADDITION], work->changes[DISK_REPLACEMENT],
		      work->changes[DISK_REMOVAL], work->resumptions, work->moved_bytes / KiB);
	if (work->most_parity_disks)
		print_message("of those, parity disks: %" PRIu64 ", %" PRIu64 " and %" PRIu64
			      "; %" PRIu64 " rebuilds\n",
			      work->parity_changes[DISK_ADDITION],
			      work->parity_changes[DISK_REPLACEMENT],
			      work->parity_changes[DISK_REMOVAL], work->rebuilds);
}
