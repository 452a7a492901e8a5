/* Write-back: when batches are sealed, and the task that places and lands them. */
#include "file/internal.h"

/* A batch is one turn of the disk at most, and one transaction. */
#define BATCH_MAX_COST TRANSFER_MAX_BYTES
#define BATCH_MAX_WINDOWS 64
#define SEAM_PATIENCE_WINDOWS 8
/* Files written one after another go out together once they come to this. */
#define PACK_COST (4 * MiB)
#define PAUSE (20 * MILLISECOND)
/* Bulk batches are placed only while less than this is queued, so that they have time to grow. */
#define QUEUED_WRITE_BYTES (3 * TRANSFER_MAX_BYTES)
#define PRESSURE_PERCENT 75
/* An fsync with no more than this behind it is served among the streams. */
#define SMALL_SYNC_COST (2 * BATCH_MAX_COST)
#define SYNC_DELAY (200 * MILLISECOND)
#define BATCHES_PER_STEP 64
/* A batch waits this long for memory, before its file's writes are given up. */
#define RETRY_DELAY (100 * MILLISECOND)
#define MAX_TRIES 100

/*
 * The commit interval is spent in tenths: open, then on the way to the disk, then being committed.
 */
static nanos tenths_after_birth(const struct batch *batch, int tenths)
{
	return batch->born + batch->files->commit_interval / 10 * tenths;
}

#define SEAL_TENTHS 4
#define WRITTEN_TENTHS 6

void writeback_fail(struct files *files, const char *what, int err)
{
	if (files->failure)
		return;
	log_line(LOG_ERR, "%s: %s failed: %s; the volume is now read-only",
		 disk_device(files->disk)->name, what,
		 strerror(disk_device(files->disk)->is_gone ? ENODEV : -err));
	files->failure = -EIO;
	space_refuse_changes(files->space);
	throttle_break(disk_throttle(files->disk));
	buffers_wake_waiters(disk_buffers(files->disk));
	event_signal(&files->progress);
	shadow_wake(files->shadow);
}

int batch_open(struct files *files, struct file *file, struct batch **out)
{
	struct batch *batch = TAILQ_LAST(&file->batches, batch_list);

	if (file->is_failing)
		return -EIO;
	if (!batch || batch->state != BATCH_OPEN) {
		batch = malloc(sizeof *batch);
		if (!batch)
			return -ENOMEM;
		*batch = (struct batch){ .files = files,
					 .file = file,
					 .number = ++files->writeback.batches_begun,
					 .born = runtime_now(files->runtime) };
		TAILQ_INSERT_TAIL(&file->batches, batch, in_file);
		TAILQ_INSERT_TAIL(&files->writeback.open, batch, in_queue);
		task_wake_at(&files->writeback.task, tenths_after_birth(batch, SEAL_TENTHS));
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

static void enqueue_sealed(struct files *files, struct batch *batch)
{
	struct batch *before;

	TAILQ_FOREACH_REVERSE(before, &files->writeback.sealed, batch_list, in_queue)
		if (!goes_before(batch, before))
			break;
	if (before)
		TAILQ_INSERT_AFTER(&files->writeback.sealed, before, batch, in_queue);
	else
		TAILQ_INSERT_HEAD(&files->writeback.sealed, batch, in_queue);
	task_wake(&files->writeback.task);
}

static void seal(struct files *files, struct batch *batch)
{
	bool is_stream = stream_record_rate(files, batch->file);

	TAILQ_REMOVE(&files->writeback.open, batch, in_queue);
	batch->state = BATCH_SEALED;
	batch->file_size = batch->file->size;
	batch->urgency = (struct urgency){ is_stream ? LANE_STREAM : LANE_WRITE,
					   tenths_after_birth(batch, WRITTEN_TENTHS) };
	enqueue_sealed(files, batch);
}

static bool has_paused(const struct files *files, const struct file *file)
{
	return runtime_now(files->runtime) - file->written_at >= PAUSE;
}

/* In the order of their birth, which becomes their order on the disk. */
static void seal_packable(struct files *files, bool all)
{
	struct batch *batch, *next;

	files->writeback.packable_cost = 0;
	TAILQ_FOREACH_SAFE(batch, &files->writeback.open, in_queue, next) {
		if (batch->file->interleaved)
			continue;
		/* A file that is still being written may yet turn out to be interleaved. */
		if (!all && !has_paused(files, batch->file))
			break;
		seal(files, batch);
	}
}

static bool disk_wants_more(const struct files *files)
{
	return scheduler_queued_bytes(disk_scheduler(files->disk), LANE_WRITE) < QUEUED_WRITE_BYTES;
}

/* Bulk work should not leave the disk idle; streams are better off with full batches. */
static bool is_under_pressure(struct files *files)
{
	struct batch *oldest = TAILQ_FIRST(&files->writeback.open);

	if (files->writeback.starved ||
	    throttle_percent(disk_throttle(files->disk)) >= PRESSURE_PERCENT)
		return true;
	return oldest && throttle_dirty_cost(disk_throttle(files->disk)) >= 2 * BATCH_MAX_COST &&
	       !scheduler_queued_bytes(disk_scheduler(files->disk), LANE_WRITE) &&
	       !scheduler_has_unflushed(disk_scheduler(files->disk)) &&
	       !stream_record_rate(files, oldest->file);
}

void writeback_relieve(struct files *files)
{
	if (is_under_pressure(files) && disk_wants_more(files))
		task_wake(&files->writeback.task);
}

void batch_charge(struct files *files, struct batch *batch, uint64_t cost, bool at_seam)
{
	bool is_packable = !batch->file->interleaved;

	batch->file->written_at = runtime_now(files->runtime);
	batch->cost += cost;
	throttle_charge(disk_throttle(files->disk), cost);
	files->writeback.packable_cost += is_packable ? cost : 0;
	writeback_relieve(files);
	if (!at_seam && batch->windows.count < BATCH_MAX_WINDOWS + SEAM_PATIENCE_WINDOWS &&
	    batch->cost < 2 * BATCH_MAX_COST && files->writeback.packable_cost < 2 * PACK_COST)
		return;
	if (is_packable && batch->cost >= PACK_COST)
		seal_packable(files, true);
	else if (files->writeback.packable_cost >= PACK_COST)
		seal_packable(files, false);
	if (batch->state == BATCH_OPEN &&
	    (batch->cost >= BATCH_MAX_COST || batch->windows.count >= BATCH_MAX_WINDOWS))
		seal(files, batch);
}

void batch_free(struct files *files, struct batch *batch)
{
	struct batch_list *queues[] = { [BATCH_OPEN] = &files->writeback.open,
					[BATCH_SEALED] = &files->writeback.sealed,
					[BATCH_WRITING] = NULL,
					[BATCH_WRITTEN] = &files->writeback.written };
	struct file *file = batch->file;

	if (queues[batch->state])
		TAILQ_REMOVE(queues[batch->state], batch, in_queue);
	TAILQ_REMOVE(&file->batches, batch, in_file);
	file->is_failing &= !TAILQ_EMPTY(&file->batches);
	space_release(files->space, &batch->claim);
	window_set_clear(&batch->windows, disk_buffers(files->disk));
	throttle_release(disk_throttle(files->disk), batch->cost, batch->state == BATCH_WRITTEN);
	writer_free(&batch->units);
	writer_free(&batch->iov);
	free(batch->requests);
	free(batch);
	event_signal(&files->progress);
	file_settle(files, file);
}

void writeback_discard(struct files *files, struct file *file)
{
	struct batch *batch, *before;

	file->users++;
	TAILQ_FOREACH_REVERSE_SAFE(batch, &file->batches, batch_list, in_file, before)
	if (batch->state <= BATCH_SEALED)
		batch_free(files, batch);
	file_release(files, file);
}

static void hasten(struct files *files, struct batch *batch, struct urgency urgency)
{
	if (batch->state == BATCH_OPEN)
		seal(files, batch);
	batch->awaited = true;
	batch->urgency = (struct urgency){ MIN(urgency.lane, batch->urgency.lane),
					   MIN(urgency.deadline, batch->urgency.deadline) };
	if (batch->state == BATCH_SEALED) {
		TAILQ_REMOVE(&files->writeback.sealed, batch, in_queue);
		enqueue_sealed(files, batch);
	}
	for (size_t i = 0; i < batch->request_count; i++)
		scheduler_hasten(disk_scheduler(files->disk), &batch->requests[i].request,
				 batch->urgency);
}

static bool has_batch_up_to(const struct file *file, uint64_t number)
{
	return !TAILQ_EMPTY(&file->batches) && TAILQ_FIRST(&file->batches)->number <= number;
}

int files_drain(struct files *files, uint64_t ino)
{
	struct file *file = file_find(files, ino);
	uint64_t number = files->writeback.batches_begun, cost = 0;
	nanos now = runtime_now(files->runtime);
	struct batch *batch;

	if (!file || TAILQ_EMPTY(&file->batches))
		return 0;
	TAILQ_FOREACH(batch, &file->batches, in_file)
		cost += batch->cost;
	TAILQ_FOREACH(batch, &file->batches, in_file)
		hasten(files, batch,
		       cost <= SMALL_SYNC_COST ? (struct urgency){ LANE_STREAM, now + SYNC_DELAY } :
						 (struct urgency){ LANE_WRITE, now });
	unsigned failures = file->failures - file->is_failing;

	file->users++;
	/* Counted as time within a call, so that the wait does not make the writer look paced. */
	pace_enter(&file->write_pace, now);
	while (has_batch_up_to(file, number) && !files->failure)
		runtime_wait(files->runtime, &files->progress);
	pace_leave(&file->write_pace, 0, runtime_now(files->runtime));

	int err = has_batch_up_to(file, number) || file->failures != failures ? -EIO : 0;

	file_release(files, file);
	return err;
}

static bool any_batch_up_to(const struct files *files, uint64_t number)
{
	const struct file *file;

	TAILQ_FOREACH(file, &files->all, in_all)
		if (has_batch_up_to(file, number))
			return true;
	return false;
}

bool files_has_lost_writes(struct files *files, uint64_t ino)
{
	const struct file_notes *notes = notes_find(files, ino);

	return notes && notes->has_lost_writes;
}

int files_report_loss(struct files *files)
{
	int err = files->writeback.has_unreported_loss ? -EIO : 0;

	files->writeback.has_unreported_loss = false;
	return err;
}

bool files_have_buffered_writes(const struct files *files)
{
	return any_batch_up_to(files, UINT64_MAX);
}

struct write_activity files_write_activity(const struct files *files)
{
	return (struct write_activity){ !files->failure && files_have_buffered_writes(files),
					files->writeback.batches_begun };
}

static void seal_all(struct files *files)
{
	while (!TAILQ_EMPTY(&files->writeback.open))
		seal(files, TAILQ_FIRST(&files->writeback.open));
}

int files_drain_all(struct files *files)
{
	uint64_t number = files->writeback.batches_begun;

	seal_all(files);
	while (any_batch_up_to(files, number)) {
		if (files->failure)
			return -EIO;
		runtime_wait(files->runtime, &files->progress);
	}
	return 0;
}

/* By V2, a batch that has overtaken an earlier one of its file waits for it. */
static struct batch *next_to_land(const struct files *files)
{
	struct batch *batch;

	TAILQ_FOREACH(batch, &files->writeback.written, in_queue)
		if (batch == TAILQ_FIRST(&batch->file->batches))
			break;
	return batch;
}

static struct batch *next_to_place(const struct files *files)
{
	struct batch *batch = TAILQ_FIRST(&files->writeback.sealed), *earlier;

	if (!batch || (!jumps_queue(batch) && !disk_wants_more(files)))
		return NULL;
	while ((earlier = TAILQ_PREV(batch, batch_list, in_file)) && earlier->state == BATCH_SEALED)
		batch = earlier;
	return batch;
}

/*
 * A bulk appender's next batch is placed at once: it lies right behind this one on the disk, and
 * would cost a seek if it went later.
 */
static struct batch *next_to_follow(struct files *files, const struct batch *placed)
{
	struct batch *next = TAILQ_NEXT(placed, in_file);

	if (!next || jumps_queue(placed) || !placed->file->interleaved ||
	    placed->request_count != 1)
		return NULL;
	if (next->state == BATCH_OPEN && has_paused(files, next->file))
		seal(files, next);
	return next->state == BATCH_SEALED ? next : NULL;
}

static void seal_due(struct files *files)
{
	struct batch_list *open = &files->writeback.open;
	nanos now = runtime_now(files->runtime);

	if (store_failure(files->store)) /* all that is in memory must reach the shadow now */
		seal_all(files);
	while (!TAILQ_EMPTY(open) && tenths_after_birth(TAILQ_FIRST(open), SEAL_TENTHS) <= now)
		seal(files, TAILQ_FIRST(open));
	if (TAILQ_EMPTY(open) || !TAILQ_EMPTY(&files->writeback.sealed) ||
	    !disk_wants_more(files) || !is_under_pressure(files))
		return;
	files->writeback.starved = false;
	if (TAILQ_FIRST(open)->file->interleaved)
		seal(files, TAILQ_FIRST(open));
	else
		seal_packable(files, true);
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
static void give_up_on(struct files *files, struct file *file, int err)
{
	struct range lost = buffered_span(file);
	uint64_t ino = file->ino;

	file->is_failing = file->notes->has_lost_writes = files->writeback.has_unreported_loss =
		true;
	file->failures++;
	file->size = 0;
	files->met_damaged_records |= err == -EUCLEAN;
	file_set_last(files, file, NULL);
	writeback_discard(files, file);
	damage_note_lost_write(files, ino, lost, err);
}

/* Only free space that cannot be relied on stops the other files' writes. May wait. */
static void handle_failure(struct files *files, struct batch *batch, int err)
{
	if (batch->state == BATCH_WRITING) {
		batch_unplace(files, batch);
		batch->state = BATCH_SEALED;
		enqueue_sealed(files, batch);
	}
	if (batch->met_bad_free_space)
		writeback_fail(files, "finding free space", err);
	else if (err == -ENOMEM && ++batch->failed_tries < MAX_TRIES)
		files->writeback.retry_at = runtime_now(files->runtime) + RETRY_DELAY;
	else
		give_up_on(files, batch->file, err);
}

/* These two return how many batches they have dealt with. */
static int place_batches(struct files *files)
{
	int moved = 0;

	for (struct batch *batch = next_to_place(files); batch && moved < BATCHES_PER_STEP;
	     moved++) {
		TAILQ_REMOVE(&files->writeback.sealed, batch, in_queue);
		batch->state = BATCH_WRITING;

		int err = batch_place(files, batch);

		if (err) {
			handle_failure(files, batch, err);
			return moved + 1;
		}
		batch = next_to_follow(files, batch) ?: next_to_place(files);
	}
	return moved;
}

static int land_batches(struct files *files)
{
	struct batch *batch;
	int moved = 0;

	for (; moved < 2 * BATCHES_PER_STEP && (batch = next_to_land(files)); moved++) {
		int err = batch->file->is_failing ? 0 : batch_land(files, batch);

		if (err) {
			handle_failure(files, batch, err);
			return moved + 1;
		}
		if (batch->file->is_failing)
			batch_unplace(files, batch);
		batch_free(files, batch);
	}
	return moved;
}

/* Returns whether it did anything. */
static bool move_batches(struct files *files)
{
	seal_due(files);
	if (disk_failure(files->disk)) {
		writeback_fail(files, "writing file contents", disk_failure(files->disk));
		return false;
	}
	int moved = place_batches(files);

	if (!files->failure)
		moved += land_batches(files);
	if (moved && store_failure(files->store))
		shadow_wake(files->shadow);
	return moved;
}

static nanos writeback_step(void *context)
{
	struct files *files = context;

	if (runtime_now(files->runtime) < files->writeback.retry_at)
		return files->writeback.retry_at;
	if (!files->failure && move_batches(files))
		return AT_ONCE;

	nanos next = files_expire(files);
	const struct batch *oldest = TAILQ_FIRST(&files->writeback.open);

	return oldest && !files->failure ? MIN(next, tenths_after_birth(oldest, SEAL_TENTHS)) :
					   next;
}

int files_start_writeback(struct files *files)
{
	scheduler_wake_on_write(disk_scheduler(files->disk), &files->writeback.task);
	return task_start(&files->writeback.task, files->runtime, "metafs-write", writeback_step,
			  files);
}
