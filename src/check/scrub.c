/*
 * Reading all file contents in the order of the disk. The units are sorted in batches, each
 * gathered by one walk of the records, so memory does not grow with the disk.
 */
#include "check/internal.h"

#define DEFAULT_BATCH_UNITS (UINT64_C(2) << 20)
#define PROGRESS_BYTES (8 * MiB)

struct scrub_unit {
	uint64_t disk_offset, checksum;
	uint64_t ino, file_offset; /* of its first live byte */
	uint32_t length, live_length;
};

struct scrub {
	struct check *check;
	struct writer batch; /* struct scrub_unit */
	size_t batch_limit;
	/* The batch takes what comes after `floor` and, if it has overflowed, up to `ceiling`. */
	struct scrub_unit floor, ceiling;
	bool overflowed;
	uint64_t total_bytes;

	struct damage pending; /* neighbouring damage is reported as one; inode 0: none */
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
		found_damaged_contents(scrub->check, &scrub->pending);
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

static struct unit unit_at(void *scrub, size_t index)
{
	const struct scrub_unit *unit = &batch_units(scrub)[index];

	return (struct unit){ .disk = { unit->disk_offset, unit->disk_offset + unit->length },
			      .checksum = unit->checksum };
}

static int on_verdict(void *context, size_t index, int verdict)
{
	struct scrub *scrub = context;
	const struct scrub_unit *unit = &batch_units(scrub)[index];
	struct slice slice = { unit_at(scrub, index),
			       { unit->file_offset, unit->file_offset + unit->live_length } };
	uint64_t before = scrub->check->report->scrubbed_bytes, done = before + unit->length;

	if (verdict)
		note_damage(scrub, damage_of(unit->ino, &slice, verdict));
	scrub->check->report->scrubbed_bytes = done;
	if (done / PROGRESS_BYTES != before / PROGRESS_BYTES || index + 1 == batch_count(scrub))
		show_progress(scrub->check, "Scrubbing", done, scrub->total_bytes);
	return 0;
}

static int verify_batch(struct scrub *scrub)
{
	return disk_verify_units(scrub->check->volume.disk,
				 &(struct verification){ .count = batch_count(scrub),
							 .unit_at = unit_at,
							 .on_verdict = on_verdict,
							 .context = scrub });
}

int scrub_contents(struct check *check)
{
	size_t asked = check->options->scrub_batch_units;
	struct scrub scrub = { .check = check,
			       .batch_limit = asked ? MAX(asked, 2) : DEFAULT_BATCH_UNITS };
	int err;

	do {
		err = gather(&scrub);
		if (!err && batch_count(&scrub))
			err = verify_batch(&scrub);
		scrub.floor = scrub.ceiling;
	} while (!err && scrub.overflowed);
	report_damage(&scrub);
	writer_free(&scrub.batch);
	check->scrub_is_news = check->damaged_units || damage_known(check->volume.files)->count ||
			       totals_of(check)[TOTAL_SCRUB_FINISHED_DAMAGE];
	return err;
}

void record_scrub(struct check *check)
{
	const struct volume_parts *volume = &check->volume;
	const struct damage_list known = *damage_known(volume->files);
	uint64_t *totals = store_totals(volume->store);

	for (size_t i = 0; i < known.count; i++)
		damage_forget_read(volume->files, known.entries[i].ino, known.entries[i].bytes);
	for (uint64_t i = minus_or_zero(check->damaged_units, DAMAGE_REMEMBERED);
	     i < check->damaged_units; i++)
		damage_note(volume->files, check->damage[i % DAMAGE_REMEMBERED]);
	totals[TOTAL_SCRUB_FINISHED_SECONDS] = (uint64_t)runtime_wall_clock(volume->runtime).tv_sec;
	totals[TOTAL_SCRUB_FINISHED_DAMAGE] = check->damaged_units;
	store_touch(volume->store);
}
