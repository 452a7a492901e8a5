/*
 * A scrub reads the directory blocks, on the stick and in the shadow, then the files by inode
 * number, which is roughly the order in which they lie. All of its state is in the totals.
 *
 * B1. The position moves only past what has been verified, so a step can be given up at any time.
 * B2. A bad unit is damage only if its file still has it: its space may have gone to another.
 * B3. A device that is gone ends the step, and nothing on it is reported as damaged.
 */
#include "volume/scrub.h"

#include "file/damage.h"
#include "file/map.h"
#include "names/nodes.h"
#include "volume/internal.h"

/* These bound a step: the disk's work, its memory, and the search for files with contents. */
#define STEP_COST_BYTES (2 * TRANSFER_MAX_BYTES)
#define STEP_MAX_SLICES 2048
#define STEP_MAX_SEARCHES 4096
/* The position rides along with other commits, and asks for one of its own only this often. */
#define SAVE_EVERY_BYTES (16 * GiB)

/* The root directory's number stands for the stick, and the offset is then a block's serial. */
#define STICK_INO ROOT_INO

struct position {
	uint64_t ino, offset; /* inode 0: the end */
};

struct target {
	uint64_t ino;
	struct slice slice;
};

struct scrub_step {
	struct fs *fs;
	struct metafs_scrub *result;
	struct position position;
	uint64_t cost, done_bytes, damaged;
	uint64_t unreadable; /* as in metafs_scrub_status */
	size_t count;
	struct target targets[STEP_MAX_SLICES];
	struct segment segment;
};

static struct position saved_position(const struct fs *fs)
{
	const uint64_t *totals = store_totals(fs->store);

	return (struct position){ totals[TOTAL_SCRUB_INO], totals[TOTAL_SCRUB_OFFSET] };
}

struct metafs_scrub_status scrub_status(const struct fs *fs)
{
	const uint64_t *totals = store_totals(fs->store);
	uint64_t contents_bytes = space_figures(fs->space, 0).contents_bytes;

	return (struct metafs_scrub_status){
		.under_way = totals[TOTAL_SCRUB_INO] != 0,
		.done_bytes = totals[TOTAL_SCRUB_BYTES],
		.expected_bytes = MAX(contents_bytes, totals[TOTAL_SCRUB_BYTES]),
		.damaged = totals[TOTAL_SCRUB_DAMAGE],
		.finished_time = (int64_t)totals[TOTAL_SCRUB_FINISHED_SECONDS],
		.finished_damaged = totals[TOTAL_SCRUB_FINISHED_DAMAGE],
	};
}

static bool can_report_more(const struct scrub_step *step)
{
	return step->result->damage_count < METAFS_MAX_DAMAGE;
}

static void report(struct scrub_step *step, uint64_t ino, struct range bytes)
{
	struct metafs_scrub *result = step->result;

	assert(can_report_more(step));
	result->damage[result->damage_count++] =
		(struct metafs_damage){ ino, bytes.start, range_length(bytes),
					runtime_wall_clock(step->fs->runtime).tv_sec };
	step->damaged++;
}

/* Reading a block heals it from the shadow, if need be. */
static int verify_next_block(struct scrub_step *step)
{
	struct store *store = step->fs->store;
	struct shadow *shadow = step->fs->shadow;
	struct dirblock *block = NULL;
	uint8_t *image = NULL;

	for (size_t i = 0; i < store_block_count(store); i++)
		if (store_block_at(store, i)->serial >= step->position.offset &&
		    (!block || store_block_at(store, i)->serial < block->serial))
			block = store_block_at(store, i);
	if (!block) {
		step->position = (struct position){ STICK_INO + 1, 0 };
		return shadow ? shadow_scrub(shadow, NULL) : 0;
	}
	step->position.offset = block->serial + 1;
	store_hold_block(block);

	int err = block->fill_bytes ? store_read_block(store, block, &image) : 0;

	if (err == -EUCLEAN && !block->retired)
		report(step, 0, (struct range){ 0 });
	free(image);
	if (!err || err == -EUCLEAN)
		err = shadow ? shadow_scrub(shadow, block) : 0;
	store_release_block(store, block);
	return err;
}

static bool is_full(const struct scrub_step *step)
{
	return step->count == STEP_MAX_SLICES || step->cost >= STEP_COST_BYTES;
}

static void add_target(struct scrub_step *step, const struct slice *slice)
{
	struct range disk = slice->unit.disk;
	struct range before = step->count ? step->targets[step->count - 1].slice.unit.disk :
					    (struct range){ disk.start, disk.start };

	step->cost += verification_reads_through(before, disk) ?
			      minus_or_zero(disk.end, before.end) :
			      range_length(disk) + SEEK_COST_BYTES;
	step->targets[step->count++] =
		(struct target){ .ino = step->position.ino, .slice = *slice };
	step->position.offset = slice->live.end;
}

/* Moves on to the first node that has a name, unless it is at one. */
static int try_find_node(struct txn *txn, struct position *position)
{
	struct key_range keys = keys_of_space(SPACE_BACK);
	struct record record;

	keys.first = key_of(SPACE_BACK, position->ino, 0);

	int err = position->ino > INO_MAX ? -ENOENT : txn_next(txn, &keys, &record);

	if (!err && key_id(record.key) != position->ino)
		*position = (struct position){ key_id(record.key), 0 };
	return err;
}

/* Takes from one segment; -ENOENT if the node has no more. */
static int try_take_slices(struct txn *txn, struct scrub_step *step)
{
	struct position *position = &step->position;
	struct segment *segment = &step->segment;
	struct node node;
	int err = node_load(step->fs->names, txn, position->ino, &node);

	if (!err && (!S_ISREG(node.mode) || position->offset >= node.size))
		err = -ENOENT;
	if (!err)
		err = segment_load_next(step->fs->space, txn, &node, position->offset, segment);
	if (err)
		return err;

	size_t i = segment_index_after(segment, position->offset);

	while (i < segment->count && !is_full(step))
		add_target(step, &segment->slices[i++]);
	if (i == segment->count)
		position->offset = segment->offset + SEGMENT_BYTES;
	return 0;
}

static int gather(struct scrub_step *step)
{
	struct store *store = step->fs->store;
	struct position *position = &step->position;

	for (int searches = 0; searches < STEP_MAX_SEARCHES && !is_full(step); searches++) {
		int err = TRANSACT(store, try_find_node(txn, position));

		if (err == -ENOENT) {
			*position = (struct position){ 0 };
			return 0;
		}
		if (err)
			return err;
		err = TRANSACT(store, try_take_slices(txn, step));
		if (err == -EUCLEAN) {
			/*
			 * Gets a step of its own, so that the position says whether this damage has
			 * been counted.
			 */
			if (step->count)
				return 0;
			report(step, position->ino, (struct range){ 0 });
		} else if (err && err != -ENOENT) {
			return err;
		}
		if (err)
			*position = (struct position){ position->ino + 1, 0 };
		if (step->damaged)
			break;
	}
	return 0;
}

static struct unit unit_at(void *context, size_t index)
{
	return ((struct scrub_step *)context)->targets[index].slice.unit;
}

/* Reports the damage only if the file still has the unit (B2). */
static int report_if_confirmed(struct scrub_step *step, struct damage damage)
{
	int err = damage_confirm(step->fs->files, &damage);

	if (err)
		return err == -ENOENT ? 0 : err;
	if (damage.cause == METAFS_UNREADABLE)
		step->unreadable |= UINT64_C(1) << step->result->damage_count;
	report(step, damage.ino, damage.bytes);
	damage_note(step->fs->files, damage);
	return 0;
}

/* Gives -ENOBUFS, and moves the position back, once the result can list no more damage. */
static int on_verdict(void *context, size_t index, int verdict)
{
	struct scrub_step *step = context;
	const struct target *target = &step->targets[index];

	if (!can_report_more(step)) {
		step->position = (struct position){ target->ino, target->slice.live.start };
		return -ENOBUFS;
	}
	step->done_bytes += range_length(target->slice.live);
	if (verdict)
		return report_if_confirmed(step, damage_of(target->ino, &target->slice, verdict));
	damage_forget_read(step->fs->files, target->ino, target->slice.live);
	return 0;
}

static int verify_next_files(struct scrub_step *step)
{
	int err = gather(step);

	if (!err && step->count)
		err = disk_verify_units(step->fs->disk,
					&(struct verification){ .yields = true,
								.count = step->count,
								.unit_at = unit_at,
								.on_verdict = on_verdict,
								.context = step });
	return err == -ENOBUFS ? 0 : err;
}

/*
 * Saves the position in the totals. A transaction would cost a commit, and make the shadow catch
 * up, every few seconds for a day. A store that is not clean commits its totals at the unmount in
 * any case.
 */
static void save(const struct scrub_step *step, bool begins)
{
	struct fs *fs = step->fs;
	uint64_t *totals = store_totals(fs->store);
	uint64_t bytes_before = begins ? 0 : totals[TOTAL_SCRUB_BYTES];
	bool ends = !step->position.ino;

	totals[TOTAL_SCRUB_INO] = step->position.ino;
	totals[TOTAL_SCRUB_OFFSET] = step->position.offset;
	totals[TOTAL_SCRUB_BYTES] = bytes_before + step->done_bytes;
	totals[TOTAL_SCRUB_DAMAGE] = (begins ? 0 : totals[TOTAL_SCRUB_DAMAGE]) + step->damaged;
	if (ends) {
		totals[TOTAL_SCRUB_FINISHED_SECONDS] =
			(uint64_t)runtime_wall_clock(fs->runtime).tv_sec;
		totals[TOTAL_SCRUB_FINISHED_DAMAGE] = totals[TOTAL_SCRUB_DAMAGE];
		totals[TOTAL_SCRUB_DAMAGE] = 0;
	}
	if (!space_check_writable(fs->space) &&
	    (ends || step->damaged || store_is_clean(fs->store) ||
	     bytes_before / SAVE_EVERY_BYTES != totals[TOTAL_SCRUB_BYTES] / SAVE_EVERY_BYTES))
		store_touch(fs->store);
}

static int take_step(struct scrub_step *step, bool restart)
{
	struct fs *fs = step->fs;
	struct position from = saved_position(fs);
	bool begins = restart || !from.ino;

	if (!fs->devices.disk && store_totals(fs->store)[TOTAL_DISK_BYTES])
		return -ENODEV;
	step->position = begins ? (struct position){ STICK_INO, 0 } : from;

	int err =
		step->position.ino == STICK_INO ? verify_next_block(step) : verify_next_files(step);
	struct position now = saved_position(fs);

	if (err)
		return err;
	/* A block that was read from the shadow instead has not been verified. */
	if (fs->devices.stick && fs->devices.stick->is_gone)
		return -ENODEV;
	if (now.ino != from.ino || now.offset != from.offset)
		return -EBUSY;
	save(step, begins);
	step->result->status = scrub_status(fs);
	step->result->status.unreadable = step->unreadable;
	return step->position.ino || space_check_writable(fs->space) ? 0 : store_sync(fs->store);
}

int fs_scrub_step(struct fs *fs, bool restart, struct metafs_scrub *result)
{
	struct scrub_step *step = calloc(1, sizeof *step);

	if (!step)
		return -ENOMEM;
	step->fs = fs;
	step->result = result;
	*result = (struct metafs_scrub){ 0 };
	fs_lock(fs);

	int err = take_step(step, restart), seen_err = fs_unlock(fs, ROOT_INO, err);

	free(step);
	return err == -ENODEV ? err : seen_err;
}
