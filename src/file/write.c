/* Taking writes into the buffer, a window at a time. */
#include "file/internal.h"

/* The kernel writes a mapping's pages back within 35 s, unless it has been told otherwise. */
#define MAPPING_DELAY (60 * SECOND)
/* Roughly what landing adds to the records for each window. */
#define STICK_CLAIM_PER_WINDOW 64

/* The sectors of a window, by what the records say of them. */
struct survey {
	sector_mask stored, preallocated;
	bool is_wasteful; /* once the write has landed, it would have more dead sectors than live */
};

/* One write within one window. Ranges count from the window's start. */
struct piece {
	struct files *files;
	struct file *file;
	uint64_t window_offset;
	struct range bytes;
	const uint8_t *data; /* NULL: zeros */
	bool is_last;	     /* of its call */
	uint64_t file_size;
	bool file_is_preallocated;

	sector_mask touched;
	sector_mask
		inherited; /* need their old contents: touched in part, or rewritten for space */
	struct survey survey;
};

static sector_mask sectors_of(const struct piece *piece, struct range in_file)
{
	struct range part =
		range_overlap(in_file, (struct range){ piece->window_offset,
						       piece->window_offset + WINDOW_BYTES });

	return sectors_touching((struct range){ part.start - piece->window_offset,
						part.end - piece->window_offset },
				sector_bytes(piece->files));
}

static void survey_slices(struct piece *piece, const struct segment *segment, sector_mask replaced)
{
	size_t first = segment_index_after(segment, piece->window_offset), end = first;
	int kept_sectors = 0;

	while (end < segment->count &&
	       segment->slices[end].live.start < piece->window_offset + WINDOW_BYTES)
		end++;
	for (size_t i = first; i < end; i++) {
		const struct slice *slice = &segment->slices[i];
		bool counts = sectors_of(piece, slice->live) & ~replaced;

		for (size_t j = first; counts && j < i; j++)
			counts = segment->slices[j].unit.disk.start != slice->unit.disk.start ||
				 !(sectors_of(piece, segment->slices[j].live) & ~replaced);
		if (counts)
			kept_sectors +=
				__builtin_popcount(sectors_of(piece, unit_in_file(&slice->unit)));
		piece->survey.stored |= sectors_of(piece, slice->live);
	}
	int dead = kept_sectors - __builtin_popcount(piece->survey.stored & ~replaced);

	piece->survey.is_wasteful = dead > __builtin_popcount(piece->survey.stored | replaced);
}

static int try_survey(struct txn *txn, struct piece *piece)
{
	struct files *files = piece->files;
	struct preallocation run = { .file.end = piece->window_offset };
	sector_mask buffered = file_buffered_sectors(piece->file, piece->window_offset);
	struct segment segment;
	struct node node;
	int err = node_load_file(files->names, txn, piece->file->ino, &node);

	if (!err)
		err = segment_load(files->space, txn, &node, piece->window_offset, &segment);
	if (err)
		return err;
	piece->survey = (struct survey){ 0 };
	survey_slices(piece, &segment, buffered | piece->touched);
	while (run.file.end < piece->window_offset + WINDOW_BYTES &&
	       !(err = prealloc_next(files->space, txn, &node, run.file.end, &run)))
		piece->survey.preallocated |= sectors_of(piece, run.file);
	/* A preallocated sector is good for its first write only. */
	piece->survey.preallocated &= ~buffered;
	return err == -ENOENT ? 0 : err;
}

static int read_inherited(struct piece *piece, sector_mask sectors, uint8_t *old)
{
	struct files *files = piece->files;
	struct urgency urgency = { LANE_READ, runtime_now(files->runtime) };
	int err = 0;

	for (sector_mask left = sectors; !err && left;) {
		struct range run = sectors_take_run(&left, sector_bytes(files));

		if (piece->window_offset + run.start >= piece->file_size)
			memset(old + run.start, 0, range_length(run));
		else
			err = file_read_window(files, piece->file,
					       (struct range){ piece->window_offset + run.start,
							       piece->window_offset + run.end },
					       old + run.start, urgency);
	}
	if (!err)
		piece->inherited |= sectors;
	return err;
}

static sector_mask partly_touched(const struct piece *piece)
{
	uint32_t sector = sector_bytes(piece->files);
	struct range whole = { round_up(piece->bytes.start, sector),
			       round_down(piece->bytes.end, sector) };

	return piece->touched & ~sectors_touching(whole, sector);
}

static int open_window(struct piece *piece, struct batch **batch, struct window **window)
{
	struct files *files = piece->files;

	for (;;) {
		int err = files->failure ? -EIO : batch_open(files, piece->file, batch);

		if (err)
			return err;
		*window = window_at(&(*batch)->windows, piece->window_offset);
		if (*window)
			return 0;
		err = window_add(&(*batch)->windows, disk_buffers(files->disk),
				 piece->window_offset, window);
		if (err != -EAGAIN)
			return err;
		files->writeback.starved = true;
		task_wake(&files->writeback.task);
		buffers_await_frame(disk_buffers(files->disk));
	}
}

static void fill_window(const struct piece *piece, struct window *window, const uint8_t *old)
{
	uint8_t *frame = frame_data(window->frame);

	for (sector_mask left = piece->inherited & ~window->written; left;) {
		struct range run = sectors_take_run(&left, sector_bytes(piece->files));

		memcpy(frame + run.start, old + run.start, range_length(run));
	}
	if (piece->data)
		memcpy(frame + piece->bytes.start, piece->data, range_length(piece->bytes));
	else
		memset(frame + piece->bytes.start, 0, range_length(piece->bytes));
}

/* Nothing here waits, so the batch never holds half of the piece. */
static void enter_piece(const struct piece *piece, struct batch *batch, struct window *window,
			const uint8_t *old, struct claim *claim)
{
	struct files *files = piece->files;
	struct file *file = piece->file;
	uint32_t sector = sector_bytes(files);
	sector_mask added = (piece->touched | piece->inherited) & ~window->written;
	uint64_t new_bytes = sectors_bytes(added & ~piece->survey.preallocated, sector);
	uint64_t cost = sectors_bytes(added, sector),
		 start = piece->window_offset + piece->bytes.start;

	if (!window->written)
		space_claim_records(files->space, &batch->claim, STICK_CLAIM_PER_WINDOW);
	/* Only preallocated sectors are written where they belong; all others go side by side. */
	if (added & piece->survey.preallocated && start != file->write_end)
		cost += SEEK_COST_BYTES;
	fill_window(piece, window, old);
	window->written |= added;
	claim_transfer(claim, &batch->claim, new_bytes);
	if (piece->touched) {
		file->write_end = piece->window_offset + piece->bytes.end;
		file->size = MAX(file->size, file->write_end);
	}
	file_set_last(files, file, piece->bytes.end % sector ? window : NULL);
	batch_charge(files, batch, cost, piece->is_last && piece->bytes.end == WINDOW_BYTES);
}

static bool needs_survey(const struct piece *piece, bool has_room)
{
	bool appends = piece->window_offset + piece->bytes.start >= piece->file_size;

	return !has_room || !piece->touched || piece->file_is_preallocated ||
	       (!appends && range_length(piece->bytes) < WINDOW_BYTES);
}

/*
 * The sectors to write again beside the piece's own. Short of room, an overwrite takes all of its
 * window: so it gives back as much of the disk as it takes, and the window keeps a single extent.
 */
static sector_mask sectors_to_rewrite(const struct piece *piece, sector_mask buffered,
				      bool overwrites, bool has_space, bool has_records)
{
	const struct survey *survey = &piece->survey;
	const struct batch *last = TAILQ_LAST(&piece->file->batches, batch_list);
	const struct window *open = last && last->state == BATCH_OPEN ?
					    window_at(&last->windows, piece->window_offset) :
					    NULL;
	sector_mask sectors = survey->is_wasteful ? survey->stored & ~buffered : 0;

	if (overwrites && !has_space && piece->touched & survey->stored)
		sectors |= survey->stored & ~buffered;
	if (overwrites && !has_records && piece->touched & (survey->stored | buffered))
		sectors |= survey->stored | buffered;
	if (!has_records && piece->touched & survey->preallocated)
		sectors |= survey->preallocated &
			   sectors_of(piece, (struct range){ 0, piece->file_size });
	return sectors & ~piece->touched & ~(open ? open->written : 0);
}

static int write_piece(struct piece *piece)
{
	struct files *files = piece->files;
	uint32_t sector = sector_bytes(files);
	bool has_records = space_has_records_to_spare(files->space),
	     has_space = space_is_ample(files->space, WINDOW_BYTES);
	uint8_t old[WINDOW_BYTES];

	piece->touched = sectors_touching(piece->bytes, sector);

	int err = needs_survey(piece, has_space && has_records) ?
			  TRANSACT(files->store, try_survey(txn, piece)) :
			  0;
	const struct survey *survey = &piece->survey;
	sector_mask buffered = file_buffered_sectors(piece->file, piece->window_offset);
	bool overwrites = !(piece->touched & ~(survey->stored | survey->preallocated | buffered));

	if (!err && !has_records)
		err = space_admit_stream(files->space,
					 overwrites ? CHANGE_OVERWRITES : CHANGE_ADDS);
	if (!err)
		err = read_inherited(piece, partly_touched(piece), old);
	if (err)
		return err;
	read_inherited(piece,
		       sectors_to_rewrite(piece, buffered, overwrites, has_space, has_records),
		       old);
	if (!(piece->touched | piece->inherited))
		return 0;

	uint64_t most_bytes =
		sectors_bytes((piece->touched | piece->inherited) & ~survey->preallocated, sector);
	struct window *window;
	struct batch *batch;
	struct claim claim = { 0 };

	err = space_claim(files->space, &claim, most_bytes, overwrites);
	if (err)
		return err;
	err = open_window(piece, &batch, &window);
	if (!err)
		enter_piece(piece, batch, window, old, &claim);
	space_release(files->space, &claim);
	return err;
}

/*
 * The kernel does not say when a mapping's page was changed. If the time has just been set, that
 * was most likely before, and the time stands.
 */
static bool mtime_stands(struct files *files, struct file_notes *notes, enum write_origin origin)
{
	if (origin != WRITE_FROM_MAPPING)
		notes->mtime_set_at = 0;
	return runtime_now(files->runtime) - notes->mtime_set_at < MAPPING_DELAY;
}

void files_note_attr_change(struct files *files, uint64_t ino, const struct fs_attr_change *change)
{
	struct file_notes *notes = notes_find(files, ino);
	bool is_chosen = change->which & SET_MTIME && change->mtime.tv_nsec != UTIME_NOW;

	if (notes && change->which & (SET_MTIME | SET_SIZE))
		notes->mtime_set_at = is_chosen ? runtime_now(files->runtime) : 0;
}

static int try_stamp(struct files *files, struct txn *txn, struct file *file, uint64_t offset,
		     enum write_origin origin, struct node *node)
{
	int err = node_load_file(files->names, txn, file->ino, node);

	if (!err)
		err = node_permits(node, offset >= file_size_of(files, node) ? ACCESS_APPEND :
									       ACCESS_CHANGE);
	if (err)
		return err;
	node->ctime = runtime_wall_clock(files->runtime);
	if (!mtime_stands(files, file->notes, origin))
		node->mtime = node->ctime;
	node_put(txn, node);
	return 0;
}

int file_write(struct files *files, struct file *file, struct range range, const uint8_t *data,
	       enum write_origin origin, size_t *done)
{
	struct node node;
	int err = TRANSACT(files->store, try_stamp(files, txn, file, range.start, origin, &node));
	uint64_t size = err ? 0 : file_size_of(files, &node);

	*done = 0;
	for (uint64_t at = range.start; !err && at < range.end; at = range.start + *done) {
		uint64_t window_offset = round_down(at, WINDOW_BYTES);
		struct piece piece = {
			.files = files,
			.file = file,
			.window_offset = window_offset,
			.bytes = { at - window_offset,
				   MIN(range.end - window_offset, WINDOW_BYTES) },
			.data = data ? data + *done : NULL,
			.is_last = range.end - window_offset <= WINDOW_BYTES,
			.file_size = size,
			.file_is_preallocated = node.flags & NODE_HAS_PREALLOCATED,
		};

		err = write_piece(&piece);
		if (!err)
			*done += range_length(piece.bytes);
	}
	return err;
}

void file_compact(struct files *files, struct file *file, uint64_t offset)
{
	if (files->disk && offset % WINDOW_BYTES)
		write_piece(&(struct piece){ .files = files,
					     .file = file,
					     .window_offset = round_down(offset, WINDOW_BYTES),
					     .file_size = FILE_MAX_BYTES });
}

static enum writer_kind kind_of_writer(struct files *files, struct file *file, uint64_t offset)
{
	if (stream_record_rate(files, file))
		return WRITER_STREAM;
	if (file->written_bytes < PACE_PROBATION_BYTES)
		return WRITER_NEW;
	return offset == file->write_end ? WRITER_APPENDING : WRITER_SCATTERED;
}

/* Whether there is room for it is decided piece by piece. */
static int await_turn(struct files *files, struct file *file, struct range range)
{
	enum writer_kind kind = kind_of_writer(files, file, range.start);

	/* A reader lowers the limit, so the buffer can become full without a write. */
	writeback_relieve(files);

	int err =
		throttle_admit(disk_throttle(files->disk), &file->share, kind, range_length(range));

	return err ? err :
		     (kind == WRITER_STREAM ? space_admit_stream : space_admit)(files->space,
										CHANGE_REMOVES);
}

static int write_range(struct files *files, uint64_t ino, struct range range, const void *data,
		       enum write_origin origin, size_t *done)
{
	nanos began = runtime_now(files->runtime);
	struct file *file;
	int err = file_begin_change(files, ino, &file);

	if (err)
		return err;
	pace_enter(&file->write_pace, runtime_now(files->runtime));
	stream_note_write(files, file, range_length(range));
	err = files->disk ? await_turn(files, file, range) : -ENOSPC;
	if (!err) {
		file->interleaved |= file->written_bytes && files->writeback.last_writer != ino;
		files->writeback.last_writer = ino;
		file->written_bytes += range_length(range);
		err = file_write(files, file, range, data, origin, done);
	}
	pace_leave(&file->write_pace, *done, runtime_now(files->runtime));
	pace_judge(&file->write_pace, *done, stream_record_rate(files, file),
		   runtime_now(files->runtime) - began);
	file_end_change(files, file);
	return err;
}

int files_write(struct files *files, uint64_t ino, const void *data, size_t length, uint64_t offset,
		enum write_origin origin, size_t *done)
{
	*done = 0;
	if (offset > FILE_MAX_BYTES || length > FILE_MAX_BYTES - offset)
		return -EFBIG;
	if (!length)
		return 0;

	int err = write_range(files, ino, (struct range){ offset, offset + length }, data, origin,
			      done);

	damage_forget_replaced(files, ino, (struct range){ offset, offset + *done });
	if (err && origin == WRITE_FROM_MAPPING)
		damage_note_lost_write(files, ino,
				       (struct range){ offset + *done, offset + length }, err);
	return *done && origin == WRITE_FROM_CALL ? 0 : err;
}
