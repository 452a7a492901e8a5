#include "check/report.h"

#include "volume/parts.h"

static void describe_volume(const struct fs *fs, struct report *report)
{
	struct store *store = volume_parts(fs).store;
	struct store_figures figures = store_figures(store);

	report->superblock = store_stick(store)->superblock;
	report->superblock.block_count = store_stick(store)->block_count;
	report->is_clean = !volume_findings(fs)->unclean;
	report->journal_damaged = volume_findings(fs)->journal_damaged;
	report->free_blocks = store_stick(store)->free_count;
	report->journal_blocks = (uint32_t)figures.journal_blocks;
	report->nodes = store_totals(store)[TOTAL_NODES];
	FOR_EACH_DISK(number, pool_members(volume_parts(fs).pool)) {
		report->disk_count++;
		report->disk_bytes += store_totals(store)[disk_total(number, DISK_BYTES)];
	}
	report->written_bytes = store_stick(store)->written_bytes;
	report->block_fill_bytes = figures.block_fill_bytes;
	report->unmerged_bytes = figures.unmerged_bytes;
	report->unmerged_count = figures.unmerged_count;
	report->capacity_bytes = store_capacity_bytes(store);
}

struct measurement {
	struct runtime *runtime;
	struct store *store;
	const struct fs_options *options;
};

/* A block that holds metadata. */
struct used_block {
	uint32_t location, header_bytes, fill_bytes;
	struct dirblock *directory; /* NULL for one of the journal */
};

static int compare_locations(const void *a, const void *b)
{
	return COMPARE(((const struct used_block *)a)->location,
		       ((const struct used_block *)b)->location);
}

/* These two return how many they have listed. */
static size_t list_directory_blocks(const struct store *store, struct used_block *blocks)
{
	size_t count = 0;

	for (size_t i = 0; i < store_block_count(store); i++) {
		struct dirblock *block = store_block_at(store, i);

		if (block->location != NO_BLOCK)
			blocks[count++] = (struct used_block){ block->location, block->header_bytes,
							       block->fill_bytes, block };
	}
	return count;
}

static size_t list_journal_blocks(const struct store *store, struct used_block *blocks)
{
	const struct journal *journal = store_journal(store);
	const struct superblock *stick = &store_stick(store)->superblock;
	size_t count =
		journal->flash == store_stick(store) ? journal->current + !!journal->next.page : 0;

	for (size_t i = 0; i < count; i++)
		blocks[i] = (struct used_block){
			.location = journal->chain[i],
			.header_bytes = sizeof(struct ondisk_journal_page),
			.fill_bytes = i < journal->current ? stick->block_bytes :
							     journal->next.page * stick->page_bytes,
		};
	return count;
}

static void put_in_order(const struct measurement *measurement, const struct report *report,
			 struct used_block *blocks)
{
	qsort(blocks, report->count, sizeof *blocks, compare_locations);
	for (size_t left = report->count; report->kind == REPORT_AT_RANDOM && left > 1; left--) {
		size_t pick = runtime_random(measurement->runtime) % left;
		struct used_block picked = blocks[pick];

		blocks[pick] = blocks[left - 1];
		blocks[left - 1] = picked;
	}
}

/* The two parts of a block that a report reads one after the other. Either may be empty. */
struct parts {
	struct range header, content;
};

static struct parts parts_to_read(const struct report *report, const struct used_block *block)
{
	uint64_t header_end = round_up(block->header_bytes, IO_ALIGN);

	if (report->kind == REPORT_HEADERS)
		return (struct parts){ .header = { 0, header_end } };
	if (report->kind == REPORT_HEADER_THEN_CONTENT)
		return (struct parts){ { 0, header_end },
				       { header_end, round_up(block->fill_bytes, IO_ALIGN) } };
	return (struct parts){ .content = { 0, report->superblock.block_bytes } };
}

/* May wait. */
static int time_read(const struct measurement *measurement, uint32_t block, struct range part,
		     uint8_t *image, nanos *time)
{
	if (range_is_empty(part))
		return 0;
	runtime_unlock_to_wait(measurement->runtime);

	nanos start = runtime_now(measurement->runtime);
	int err = flash_read(store_stick(measurement->store), block, part.start, image + part.start,
			     range_length(part));

	*time = runtime_now(measurement->runtime) - start;
	runtime_lock(measurement->runtime);
	return err;
}

static bool is_intact(const struct report *report, const struct dirblock *block,
		      const uint8_t *image)
{
	return !dirblock_check_image(block, image, report->superblock.uuid,
				     report->kind != REPORT_HEADERS);
}

/* The journal's blocks have been checked already, by the replay. */
static void read_blocks(const struct measurement *measurement, const struct used_block *blocks,
			uint8_t *image, struct report *report)
{
	uint64_t block_bytes = report->superblock.block_bytes, bytes = 0;

	for (size_t i = 0; i < report->count; i++) {
		const struct used_block *block = &blocks[i];
		struct dirblock *directory = block->directory;
		struct block_reading *reading = &report->readings[i];
		struct parts parts = parts_to_read(report, block);

		*reading = (struct block_reading){ .block = block->location,
						   .fill_bytes = block->fill_bytes,
						   .record_count =
							   directory ? directory->record_count : 0,
						   .is_journal = !directory };
		reading->damaged = time_read(measurement, block->location, parts.header, image,
					     &reading->header_time) ||
				   time_read(measurement, block->location, parts.content, image,
					     &reading->content_time) ||
				   (directory && !is_intact(report, directory, image));
		report->damaged_count += reading->damaged;
		report->sorted_times[i] = reading_time(reading);
		bytes += range_length(parts.header) + range_length(parts.content);
		if (measurement->options->progress)
			measurement->options->progress(measurement->options->context,
						       (i + 1) * block_bytes,
						       report->count * block_bytes);
	}
	report->summary = timing_summarize(report->sorted_times, report->count, bytes);
}

static int measure(const struct measurement *measurement, struct report *report)
{
	size_t most = store_block_count(measurement->store) +
		      store_journal(measurement->store)->chain_length;
	struct used_block *blocks = calloc(most, sizeof *blocks);
	uint8_t *image = io_alloc(report->superblock.block_bytes);

	report->readings = calloc(most, sizeof *report->readings);
	report->sorted_times = calloc(most, sizeof *report->sorted_times);

	int err = blocks && image && report->readings && report->sorted_times ? 0 : -ENOMEM;

	if (!err) {
		/* Or the first block's time would include that of mapping the memory. */
		memset(image, 0, report->superblock.block_bytes);
		report->count = list_directory_blocks(measurement->store, blocks);
		report->directory_blocks = (uint32_t)report->count;
		report->count += list_journal_blocks(measurement->store, blocks + report->count);
		put_in_order(measurement, report, blocks);
		read_blocks(measurement, blocks, image, report);
	}
	free(image);
	free(blocks);
	return err;
}

int report_take(const struct devices *devices, enum report_kind kind,
		const struct fs_options *options, struct report *report, struct error *error)
{
	struct fs_options volume = { .read_only = true,
				     .accept_loss = true,
				     .runtime = options->runtime,
				     .progress = options->progress,
				     .context = options->context };
	struct fs *fs;

	*report = (struct report){ .kind = kind };

	int err = fs_open(&(struct devices){ .stick = devices->stick, .journal = devices->journal },
			  &volume, &fs, error);

	if (err == -EUCLEAN)
		return FAIL(
			error, err,
			"%s is too damaged for a report; run check_metafs --repair with --meta and --data",
			devices->stick->name);
	if (err)
		return err;

	struct volume_parts parts = volume_parts(fs);

	fs_lock(fs);
	describe_volume(fs, report);
	err = fs_unlock(
		fs, ROOT_INO,
		measure(&(struct measurement){ parts.runtime, parts.store, options }, report));
	fs_close(fs);
	if (!err)
		return 0;
	report_free(report);
	return FAIL(error, err, "%s: out of memory", devices->stick->name);
}

void report_free(struct report *report)
{
	free(report->readings);
	free(report->sorted_times);
	*report = (struct report){ .kind = report->kind };
}
