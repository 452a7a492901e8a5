/* When buffered payload leaves for the disk: sealing batches, and the task that moves them on. */
#include "volume/file.h"

/* A batch is one turn of the disk at most, and one transaction. */
#define BATCH_MAX_COST TRANSFER_MAX_BYTES
#define BATCH_MAX_WINDOWS 64
#define SEAM_PATIENCE_WINDOWS 8
/* Files written one after another go out together once they come to this. */
#define PACK_COST (4 * MiB)
#define PAUSE (20 * MILLISECOND)
/* Bulk batches are placed as late as keeps the disk busy, so that they have had time to grow. */
#define QUEUED_WRITE_BYTES (3 * TRANSFER_MAX_BYTES)
#define PRESSURE_PERCENT 75
/* An fsync with no more than this behind it is served among the streams. */
#define SMALL_SYNC_COST (2 * BATCH_MAX_COST)
#define SYNC_DELAY (200 * MILLISECOND)
#define LANDINGS_PER_STEP 64
/* A batch waits this long for memory, before its file's writes are given up. */
#define RETRY_DELAY (100 * MILLISECOND)
#define MAX_TRIES 100

/* The commit interval is spent in tenths: open, then on the way to the disk, then being committed.
 */
static nanos tenths_after_birth(const struct batch *batch, int tenths)
{
	return batch->born + batch->fs->options.commit_interval / 10 * tenths;
}

#define SEAL_TENTHS 4
#define WRITTEN_TENTHS 6

int batch_open(struct fs *fs, struct file *file, struct batch **out)
{
	struct batch *batch = TAILQ_LAST(&file->batches, batch_list);

	if (file->is_failing)
		return -EIO;
	if (!batch || batch->state != BATCH_OPEN) {
		batch = malloc(sizeof *batch);
		if (!batch)
			return -ENOMEM;
		*batch = (struct batch){ .fs = fs,
					 .file = file,
					 .number = ++fs->writeback.batches_begun,
					 .born = runtime_now(fs->runtime) };
		TAILQ_INSERT_TAIL(&file->batches, batch, in_file);
		TAILQ_INSERT_TAIL(&fs->writeback.open, batch, in_queue);
		task_wake_at(&fs->writeback.task, tenths_after_birth(batch, SEAL_TENTHS));
	}
	*out = batch;
	return 0;
}

static bool jumps_queue(const struct batch *batch)
{
	return batch->awaited || batch->urgency.lane == LANE_STREAM;
}

static bool goes_before(const struct batch *a, const struct batch *b)
{
	return jumps_queue(a) != jumps_queue(b) ? jumps_queue(a) :
						  a->urgency.deadline < b->urgency.deadline;
}

static void enqueue_sealed(struct fs *fs, struct batch *batch)
{
	struct batch *before;

	TAILQ_FOREACH_REVERSE(before, &fs->writeback.sealed, batch_list, in_queue)
		if (!goes_before(batch, before))
			break;
	if (before)
		TAILQ_INSERT_AFTER(&fs->writeback.sealed, before, batch, in_queue);
	else
		TAILQ_INSERT_HEAD(&fs->writeback.sealed, batch, in_queue);
	task_wake(&fs->writeback.task);
}

static void seal(struct fs *fs, struct batch *batch)
{
	bool is_stream = stream_record_rate(fs, batch->file);

	TAILQ_REMOVE(&fs->writeback.open, batch, in_queue);
	batch->state = BATCH_SEALED;
	batch->file_size = batch->file->size;
	batch->urgency = (struct urgency){ is_stream ? LANE_STREAM : LANE_WRITE,
					   tenths_after_birth(batch, WRITTEN_TENTHS) };
	enqueue_sealed(fs, batch);
}

static bool has_paused(const struct fs *fs, const struct file *file)
{
	return runtime_now(fs->runtime) - file->written_at >= PAUSE;
}

/* In the order of their birth, which becomes their order on the disk. */
static void seal_packable(struct fs *fs, bool all)
{
	struct batch *batch, *next;

	fs->writeback.packable_cost = 0;
	TAILQ_FOREACH_SAFE(batch, &fs->writeback.open, in_queue, next) {
		if (batch->file->interleaved)
			continue;
		/* It may yet turn out to be one of several that grow together. */
		if (!all && !has_paused(fs, batch->file))
			break;
		seal(fs, batch);
	}
}

static bool disk_wants_more(const struct fs *fs)
{
	return scheduler_queued_bytes(disk_scheduler(fs->disk), LANE_WRITE) < QUEUED_WRITE_BYTES;
}

/* Bulk work should not leave the disk idle; streams are better off with full batches. */
static bool is_under_pressure(struct fs *fs)
{
	struct batch *oldest = TAILQ_FIRST(&fs->writeback.open);

	if (fs->writeback.starved || throttle_percent(disk_throttle(fs->disk)) >= PRESSURE_PERCENT)
		return true;
	return oldest && throttle_dirty_cost(disk_throttle(fs->disk)) >= 2 * BATCH_MAX_COST &&
	       !scheduler_queued_bytes(disk_scheduler(fs->disk), LANE_WRITE) &&
	       !scheduler_has_unflushed(disk_scheduler(fs->disk)) &&
	       !stream_record_rate(fs, oldest->file);
}

void writeback_relieve(struct fs *fs)
{
	if (is_under_pressure(fs) && disk_wants_more(fs))
		task_wake(&fs->writeback.task);
}

void batch_charge(struct fs *fs, struct batch *batch, uint64_t cost, bool at_seam)
{
	bool is_packable = !batch->file->interleaved;

	batch->file->written_at = runtime_now(fs->runtime);
	batch->cost += cost;
	throttle_charge(disk_throttle(fs->disk), cost);
	fs->writeback.packable_cost += is_packable ? cost : 0;
	writeback_relieve(fs);
	if (!at_seam && batch->windows.count < BATCH_MAX_WINDOWS + SEAM_PATIENCE_WINDOWS &&
	    batch->cost < 2 * BATCH_MAX_COST && fs->writeback.packable_cost < 2 * PACK_COST)
		return;
	if (is_packable && batch->cost >= PACK_COST)
		seal_packable(fs, true);
	else if (fs->writeback.packable_cost >= PACK_COST)
		seal_packable(fs, false);
	if (batch->state == BATCH_OPEN &&
	    (batch->cost >= BATCH_MAX_COST || batch->windows.count >= BATCH_MAX_WINDOWS))
		seal(fs, batch);
}

void batch_free(struct fs *fs, struct batch *batch)
{
	struct batch_list *queues[] = { [BATCH_OPEN] = &fs->writeback.open,
					[BATCH_SEALED] = &fs->writeback.sealed,
					[BATCH_WRITING] = NULL,
					[BATCH_WRITTEN] = &fs->writeback.written };
	struct file *file = batch->file;

	if (queues[batch->state])
		TAILQ_REMOVE(queues[batch->state], batch, in_queue);
	TAILQ_REMOVE(&file->batches, batch, in_file);
	file->is_failing &= !TAILQ_EMPTY(&file->batches);
	space_release(fs->space, &batch->claim);
	window_set_clear(&batch->windows, disk_buffers(fs->disk));
	throttle_release(disk_throttle(fs->disk), batch->cost, batch->state == BATCH_WRITTEN);
	writer_free(&batch->units);
	writer_free(&batch->pieces);
	free(batch->requests);
	free(batch);
	event_signal(&fs->progress);
	file_settle(fs, file);
}

void writeback_discard(struct fs *fs, struct file *file)
{
	struct batch *batch, *before;

	file->users++;
	TAILQ_FOREACH_REVERSE_SAFE(batch, &file->batches, batch_list, in_file, before)
	if (batch->state <= BATCH_SEALED)
		batch_free(fs, batch);
	file_release(fs, file);
}

static void hasten(struct fs *fs, struct batch *batch, struct urgency urgency)
{
	if (batch->state == BATCH_OPEN)
		seal(fs, batch);
	batch->awaited = true;
	batch->urgency = (struct urgency){ MIN(urgency.lane, batch->urgency.lane),
					   MIN(urgency.deadline, batch->urgency.deadline) };
	if (batch->state == BATCH_SEALED) {
		TAILQ_REMOVE(&fs->writeback.sealed, batch, in_queue);
		enqueue_sealed(fs, batch);
	}
	for (size_t i = 0; i < batch->request_count; i++)
		scheduler_hasten(disk_scheduler(fs->disk), &batch->requests[i].request,
				 batch->urgency);
}

static bool has_batch_up_to(const struct file *file, uint64_t number)
{
	return !TAILQ_EMPTY(&file->batches) && TAILQ_FIRST(&file->batches)->number <= number;
}

int writeback_drain(struct fs *fs, uint64_t ino)
{
	struct inode *inode = inode_find(fs, ino);
	struct file *file = inode ? inode->file : NULL;
	uint64_t number = fs->writeback.batches_begun, cost = 0;
	nanos now = runtime_now(fs->runtime);
	struct batch *batch;

	if (!file || TAILQ_EMPTY(&file->batches))
		return 0;
	TAILQ_FOREACH(batch, &file->batches, in_file)
		cost += batch->cost;
	TAILQ_FOREACH(batch, &file->batches, in_file)
		hasten(fs, batch,
		       cost <= SMALL_SYNC_COST ? (struct urgency){ LANE_STREAM, now + SYNC_DELAY } :
						 (struct urgency){ LANE_WRITE, now });
	unsigned failures = file->failures - file->is_failing;

	file->users++;
	/* Time spent here is not the application's own: it must not look like a stream for it. */
	pace_enter(&file->write_pace, now);
	while (has_batch_up_to(file, number) && !fs->payload_failure)
		runtime_wait(fs->runtime, &fs->progress);
	pace_leave(&file->write_pace, 0, runtime_now(fs->runtime));

	int err = has_batch_up_to(file, number) || file->failures != failures ? -EIO : 0;

	file_release(fs, file);
	return err;
}

static bool any_batch_up_to(const struct fs *fs, uint64_t number)
{
	const struct file *file;

	TAILQ_FOREACH(file, &fs->files.all, in_all)
		if (has_batch_up_to(file, number))
			return true;
	return false;
}

int writeback_check_whole(struct fs *fs, uint64_t ino)
{
	const struct inode *inode = inode_find(fs, ino);

	return inode && inode->has_lost_writes ? -EIO : 0;
}

int writeback_report_loss(struct fs *fs)
{
	int err = fs->writeback.has_unreported_loss ? -EIO : 0;

	fs->writeback.has_unreported_loss = false;
	return err;
}

bool writeback_is_empty(const struct fs *fs)
{
	return !any_batch_up_to(fs, UINT64_MAX);
}

static void seal_all(struct fs *fs)
{
	while (!TAILQ_EMPTY(&fs->writeback.open))
		seal(fs, TAILQ_FIRST(&fs->writeback.open));
}

int writeback_drain_all(struct fs *fs)
{
	uint64_t number = fs->writeback.batches_begun;

	seal_all(fs);
	while (any_batch_up_to(fs, number)) {
		if (fs->payload_failure)
			return -EIO;
		runtime_wait(fs->runtime, &fs->progress);
	}
	return 0;
}

/* By V2, a batch that has overtaken an earlier one of its file waits for it. */
static struct batch *next_to_land(const struct fs *fs)
{
	struct batch *batch;

	TAILQ_FOREACH(batch, &fs->writeback.written, in_queue)
		if (batch == TAILQ_FIRST(&batch->file->batches))
			break;
	return batch;
}

static struct batch *next_to_place(const struct fs *fs)
{
	struct batch *batch = TAILQ_FIRST(&fs->writeback.sealed), *earlier;

	if (!batch || (!jumps_queue(batch) && !disk_wants_more(fs)))
		return NULL;
	while ((earlier = TAILQ_PREV(batch, batch_list, in_file)) && earlier->state == BATCH_SEALED)
		batch = earlier;
	return batch;
}

/* What a bulk appender has written since lies right behind, and would cost a seek if it went later.
 */
static struct batch *sequel_of(struct fs *fs, const struct batch *placed)
{
	struct batch *next = TAILQ_NEXT(placed, in_file);

	if (!next || jumps_queue(placed) || !placed->file->interleaved ||
	    placed->request_count != 1)
		return NULL;
	if (next->state == BATCH_OPEN && has_paused(fs, next->file))
		seal(fs, next);
	return next->state == BATCH_SEALED ? next : NULL;
}

static void seal_due(struct fs *fs)
{
	struct batch_list *open = &fs->writeback.open;
	nanos now = runtime_now(fs->runtime);

	if (store_failure(fs->store)) /* all that is in memory must reach the shadow now */
		seal_all(fs);
	while (!TAILQ_EMPTY(open) && tenths_after_birth(TAILQ_FIRST(open), SEAL_TENTHS) <= now)
		seal(fs, TAILQ_FIRST(open));
	if (TAILQ_EMPTY(open) || !TAILQ_EMPTY(&fs->writeback.sealed) || !disk_wants_more(fs) ||
	    !is_under_pressure(fs))
		return;
	fs->writeback.starved = false;
	if (TAILQ_FIRST(open)->file->interleaved)
		seal(fs, TAILQ_FIRST(open));
	else
		seal_packable(fs, true);
}

static struct range buffered_span(const struct file *file)
{
	struct range span = { UINT64_MAX, 0 };
	const struct batch *batch;

	TAILQ_FOREACH(batch, &file->batches, in_file)
		for (const struct window *window = window_from(&batch->windows, 0); window;
		     window = window_from(&batch->windows, window->offset + 1))
			span = (struct range){ MIN(span.start, window->offset),
					       MAX(span.end, window->offset + WINDOW_BYTES) };
	if (!span.end) /* only a new size is lost */
		return (struct range){ minus_or_zero(file->size, 1), MAX(file->size, 1) };
	return span;
}

/* Drops what is buffered for one file. Batches that are with the disk go when they come back. */
static void give_up_on(struct fs *fs, struct file *file, int err)
{
	struct range lost = buffered_span(file);
	uint64_t ino = file->inode->ino;

	file->is_failing = file->inode->has_lost_writes = fs->writeback.has_unreported_loss = true;
	file->failures++;
	file->size = 0;
	fs->metadata_errors += err == -EUCLEAN;
	file_set_last(fs, file, NULL);
	writeback_discard(fs, file);
	damage_note_lost_write(fs, ino, lost, err);
}

/* Only free space that cannot be relied on stops the other files' writes. May wait. */
static void handle_failure(struct fs *fs, struct batch *batch, int err)
{
	if (batch->state == BATCH_WRITING) {
		batch_unplace(fs, batch);
		batch->state = BATCH_SEALED;
		enqueue_sealed(fs, batch);
	}
	if (batch->met_bad_free_space)
		volume_fail_payload(fs, "finding free space", err);
	else if (err == -ENOMEM && ++batch->failed_tries < MAX_TRIES)
		fs->writeback.retry_at = runtime_now(fs->runtime) + RETRY_DELAY;
	else
		give_up_on(fs, batch->file, err);
}

/* These two return how many batches they have dealt with. */
static int place_batches(struct fs *fs)
{
	int moved = 0;

	for (struct batch *batch = next_to_place(fs); batch && moved < LANDINGS_PER_STEP; moved++) {
		TAILQ_REMOVE(&fs->writeback.sealed, batch, in_queue);
		batch->state = BATCH_WRITING;

		int err = batch_place(fs, batch);

		if (err) {
			handle_failure(fs, batch, err);
			return moved + 1;
		}
		batch = sequel_of(fs, batch) ?: next_to_place(fs);
	}
	return moved;
}

static int land_batches(struct fs *fs)
{
	struct batch *batch;
	int moved = 0;

	for (; moved < 2 * LANDINGS_PER_STEP && (batch = next_to_land(fs)); moved++) {
		int err = batch->file->is_failing ? 0 : batch_land(fs, batch);

		if (err) {
			handle_failure(fs, batch, err);
			return moved + 1;
		}
		if (batch->file->is_failing)
			batch_unplace(fs, batch);
		batch_free(fs, batch);
	}
	return moved;
}

/* Returns whether it did anything. */
static bool move_batches(struct fs *fs)
{
	seal_due(fs);
	if (disk_failure(fs->disk)) {
		volume_fail_payload(fs, "writing file contents", disk_failure(fs->disk));
		return false;
	}
	int moved = place_batches(fs);

	if (!fs->payload_failure)
		moved += land_batches(fs);
	if (moved && store_failure(fs->store))
		shadow_wake(fs->shadow);
	return moved;
}

static nanos writeback_step(void *context)
{
	struct fs *fs = context;

	if (runtime_now(fs->runtime) < fs->writeback.retry_at)
		return fs->writeback.retry_at;
	if (!fs->payload_failure && move_batches(fs))
		return AT_ONCE;

	nanos next = files_expire(fs);
	const struct batch *oldest = TAILQ_FIRST(&fs->writeback.open);

	return oldest && !fs->payload_failure ? MIN(next, tenths_after_birth(oldest, SEAL_TENTHS)) :
						next;
}

int writeback_start(struct fs *fs)
{
	scheduler_wake_on_write(disk_scheduler(fs->disk), &fs->writeback.task);
	return task_start(&fs->writeback.task, fs->runtime, "metafs-payload", writeback_step, fs);
}
