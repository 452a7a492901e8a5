/*
 * Reading all payload in the order of the disk. The units are sorted in batches, each gathered by
 * one walk of the records, so memory does not grow with the disk.
 */
#include "check/internal.h"

#define DEFAULT_BATCH_UNITS (UINT64_C(2) << 20)
/* One is being checked, one is with the disk, and one waits, so that the disk never does. */
#define SPANS 3
/* Reading through a gap is quicker than seeking over it, up to about this. */
#define GAP_MAX_BYTES (SEEK_COST_BYTES / 2)

struct scrub_unit {
	uint64_t disk_offset, checksum;
	uint64_t ino, file_offset; /* of its first live byte */
	uint32_t length, live_length;
};

/* One read, of units that lie close together. */
struct scrub_span {
	struct request request;
	struct iovec piece;
	struct event *done;
	const struct scrub_unit *first, *end;
	bool pending;
	int result;
};

struct scrub {
	struct check *check;
	struct writer batch; /* struct scrub_unit */
	size_t batch_limit;
	/* The batch takes what comes after `floor` and, if it has overflowed, up to `ceiling`. */
	struct scrub_unit floor, ceiling;
	bool overflowed;
	uint64_t total_bytes;

	struct scrub_span spans[SPANS];
	struct event span_done;
	struct damage pending; /* neighbouring damage is reported as one; inode 0: none */
	int failure;
};

static int by_place(const void *first, const void *second)
{
	const struct scrub_unit *a = first, *b = second;

	if (a->disk_offset != b->disk_offset)
		return COMPARE(a->disk_offset, b->disk_offset);
	return a->ino != b->ino ? COMPARE(a->ino, b->ino) : COMPARE(a->file_offset, b->file_offset);
}

static struct scrub_unit *batch_units(const struct scrub *scrub)
{
	return (struct scrub_unit *)scrub->batch.data;
}

static size_t batch_count(const struct scrub *scrub)
{
	return scrub->batch.length / sizeof(struct scrub_unit);
}

static void add_unit(struct scrub *scrub, const struct scrub_unit *unit)
{
	if (by_place(unit, &scrub->floor) <= 0 ||
	    (scrub->overflowed && by_place(unit, &scrub->ceiling) > 0))
		return;
	put_bytes(&scrub->batch, unit, sizeof *unit);
	if (batch_count(scrub) < scrub->batch_limit)
		return;

	size_t kept = scrub->batch_limit / 2;

	qsort(batch_units(scrub), batch_count(scrub), sizeof *unit, by_place);
	scrub->ceiling = batch_units(scrub)[kept - 1];
	scrub->overflowed = true;
	scrub->batch.length = kept * sizeof *unit;
}

static int gather_segment(struct check *check, const struct node *node,
			  const struct segment *segment, void *context)
{
	struct scrub *scrub = context;

	(void)check;
	for (size_t i = 0; i < segment->count; i++) {
		const struct unit *unit = &segment->slices[i].unit;
		struct range live =
			range_overlap(unit_live_span(segment, i), (struct range){ 0, node->size });

		if (range_is_empty(live))
			continue;
		scrub->total_bytes += range_length(unit->disk);
		add_unit(scrub,
			 &(struct scrub_unit){ unit->disk.start, unit->checksum, node->ino,
					       live.start, (uint32_t)range_length(unit->disk),
					       (uint32_t)range_length(live) });
	}
	return scrub->batch.failed ? -ENOMEM : 0;
}

/* Nobody can read an orphan any more. */
static int gather_file(struct check *check, struct node *node, void *scrub)
{
	if (!S_ISREG(node->mode) || key_space(node->key) == SPACE_UNFINISHED)
		return 0;
	return walk_segments(check, node, gather_segment, scrub);
}

static int gather(struct scrub *scrub)
{
	scrub->batch.length = scrub->total_bytes = 0;
	scrub->overflowed = false;
	scrub->check->muted = true;

	int err = walk_nodes(scrub->check, NULL, gather_file, scrub);

	scrub->check->muted = false;
	if (!err && batch_count(scrub))
		qsort(batch_units(scrub), batch_count(scrub), sizeof(struct scrub_unit), by_place);
	return err;
}

static void report_damage(struct scrub *scrub)
{
	if (scrub->pending.ino)
		found_damaged_payload(scrub->check, &scrub->pending);
	scrub->pending.ino = 0;
}

static void note_damage(struct scrub *scrub, struct damage damage)
{
	struct check *check = scrub->check;
	struct damage *pending = &scrub->pending;

	check->damage[check->damaged_units++ % DAMAGE_REMEMBERED] = damage;
	if (pending->ino == damage.ino && pending->cause == damage.cause &&
	    pending->bytes.end == damage.bytes.start) {
		pending->bytes.end = damage.bytes.end;
		return;
	}
	report_damage(scrub);
	*pending = damage;
}

static struct range place_of(const struct scrub_unit *unit)
{
	return (struct range){ unit->disk_offset, unit->disk_offset + unit->length };
}

static void span_done(struct request *request, int err)
{
	struct scrub_span *span = (struct scrub_span *)request;

	span->pending = false;
	span->result = err;
	event_signal(span->done);
}

/* Takes as many units from `first` on as one read can. */
static void start_span(struct scrub *scrub, struct scrub_span *span, const struct scrub_unit *first,
		       const struct scrub_unit *end)
{
	struct range range = place_of(first);

	for (span->first = span->end = first;
	     span->end < end && span->end->disk_offset <= range.end + GAP_MAX_BYTES &&
	     place_of(span->end).end - range.start <= TRANSFER_MAX_BYTES;
	     span->end++)
		range.end = MAX(range.end, place_of(span->end).end);
	span->piece.iov_len = range_length(range);
	span->done = &scrub->span_done;
	span->pending = true;
	span->request = (struct request){
		.urgency = { LANE_READ, runtime_now(scrub->check->fs->runtime) },
		.range = range,
		.pieces = &span->piece,
		.piece_count = 1,
		.done = span_done,
	};
	scheduler_submit(&scrub->check->fs->scheduler, &span->request);
}

/* Reads it once more: the fault may be a neighbour's, or the cable's. */
static void judge_suspect(struct scrub *scrub, const struct scrub_unit *unit, uint8_t *data)
{
	struct slice slice = { { .disk = place_of(unit), .checksum = unit->checksum },
			       { unit->file_offset, unit->file_offset + unit->live_length } };
	int err = unit_read_alone(scrub->check->fs, &slice.unit, data, LANE_READ);

	if (is_damage(err))
		note_damage(scrub, damage_of(unit->ino, &slice, err));
	else
		scrub->failure = err;
}

static void finish_span(struct scrub *scrub, struct scrub_span *span)
{
	struct check *check = scrub->check;
	struct fs *fs = check->fs;

	while (span->pending)
		runtime_wait(fs->runtime, &scrub->span_done);
	for (const struct scrub_unit *unit = span->first; !scrub->failure && unit < span->end;
	     unit++) {
		uint8_t *data = (uint8_t *)span->piece.iov_base +
				(unit->disk_offset - span->request.range.start);

		runtime_unlock(fs->runtime);

		bool holds = !span->result && checksum(data, unit->length) == unit->checksum;

		runtime_lock(fs->runtime);
		if (!holds)
			judge_suspect(scrub, unit, data);
		check->report->scrubbed_bytes += unit->length;
	}
	show_progress(check, "Scrubbing", check->report->scrubbed_bytes, scrub->total_bytes);
}

static void read_batch(struct scrub *scrub)
{
	const struct scrub_unit *next = batch_units(scrub), *end = next + batch_count(scrub);

	for (size_t started = 0, finished = 0; next < end || finished < started;) {
		if (next < end && started - finished < SPANS) {
			struct scrub_span *span = &scrub->spans[started++ % SPANS];

			start_span(scrub, span, next, end);
			next = span->end;
		} else {
			finish_span(scrub, &scrub->spans[finished++ % SPANS]);
			next = scrub->failure ? end : next;
		}
	}
}

int check_payload(struct check *check)
{
	size_t asked = check->options->scrub_batch_units;
	struct scrub scrub = { .check = check,
			       .batch_limit = asked ? MAX(asked, 2) : DEFAULT_BATCH_UNITS,
			       .span_done = EVENT_INIT };
	uint8_t *memory = io_alloc(SPANS * TRANSFER_MAX_BYTES);
	int err;

	if (!memory)
		return -ENOMEM;
	for (size_t i = 0; i < SPANS; i++)
		scrub.spans[i].piece.iov_base = memory + i * TRANSFER_MAX_BYTES;
	do {
		err = gather(&scrub);
		if (!err && batch_count(&scrub))
			read_batch(&scrub);
		err = err ? err : scrub.failure;
		scrub.floor = scrub.ceiling;
	} while (!err && scrub.overflowed);
	report_damage(&scrub);
	writer_free(&scrub.batch);
	free(memory);
	check->scrub_is_news = check->damaged_units || check->fs->damage.count ||
			       totals_of(check)[TOTAL_SCRUB_FINISHED_DAMAGE];
	return err;
}

void record_scrub(struct check *check)
{
	struct fs *fs = check->fs;
	const struct damage_list known = fs->damage;
	uint64_t *totals = fs->store.state.totals;

	for (size_t i = 0; i < known.count; i++)
		damage_forget_read(fs, known.entries[i].ino, known.entries[i].bytes);
	for (uint64_t i = minus_or_zero(check->damaged_units, DAMAGE_REMEMBERED);
	     i < check->damaged_units; i++)
		damage_note(fs, check->damage[i % DAMAGE_REMEMBERED]);
	totals[TOTAL_SCRUB_FINISHED_SECONDS] = (uint64_t)volume_now(fs).tv_sec;
	totals[TOTAL_SCRUB_FINISHED_DAMAGE] = check->damaged_units;
	store_touch(&fs->store);
}
