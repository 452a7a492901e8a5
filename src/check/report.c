#include "check/report.h"

#include "fs/volume.h"

static void describe_volume(const struct fs *fs, struct report *report)
{
	const struct store *store = &fs->store;

	report->superblock = fs->superblocks.stick;
	report->superblock.block_count = store->stick.block_count;
	report->is_clean = !fs->findings.unclean;
	report->journal_damaged = fs->findings.journal_damaged;
	report->free_blocks = store->stick.free_count;
	report->journal_blocks = (uint32_t)store->journal_blocks;
	report->nodes = store->state.totals[TOTAL_NODES];
	report->disk_bytes = store->state.totals[TOTAL_DISK_BYTES];
	report->written_bytes = store->stick.written_bytes;
	report->block_fill_bytes = store->block_fill_bytes;
	report->unmerged_bytes = store->changes.bytes;
	report->unmerged_count = store->changes.count;
	report->capacity_bytes = store_capacity_bytes(store);
}

static int compare_locations(const void *a, const void *b)
{
	uint32_t first = (*(struct dirblock *const *)a)->location;
	uint32_t second = (*(struct dirblock *const *)b)->location;

	return (first > second) - (first < second);
}

/* Returns how many there are. */
static size_t list_blocks(struct fs *fs, enum report_kind kind, struct dirblock **blocks)
{
	size_t count = 0;

	for (size_t i = 0; i < fs->store.block_count; i++)
		if (fs->store.blocks[i]->location != NO_BLOCK)
			blocks[count++] = fs->store.blocks[i];
	qsort(blocks, count, sizeof(struct dirblock *), compare_locations);
	for (size_t left = count; kind == REPORT_AT_RANDOM && left > 1; left--) {
		size_t pick = runtime_random(fs->runtime) % left;
		struct dirblock *picked = blocks[pick];

		blocks[pick] = blocks[left - 1];
		blocks[left - 1] = picked;
	}
	return count;
}

/* The two parts of a block that a report reads one after the other. Either may be empty. */
struct parts {
	struct range header, content;
};

static struct parts parts_to_read(const struct report *report, const struct dirblock *block)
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
static int time_read(struct fs *fs, uint32_t block, struct range part, uint8_t *image, nanos *time)
{
	if (range_is_empty(part))
		return 0;
	runtime_unlock_to_wait(fs->runtime);

	nanos start = runtime_now(fs->runtime);
	int err = flash_read(&fs->store.stick, block, part.start, image + part.start,
			     range_length(part));

	*time = runtime_now(fs->runtime) - start;
	fs_lock(fs);
	return err;
}

static bool is_intact(const struct report *report, struct dirblock *block, const uint8_t *image)
{
	if (checksum(image, block->header_bytes) != block->header_checksum ||
	    (!block->header_loaded && dirblock_load_header(block, image, report->superblock.uuid)))
		return false;
	for (uint32_t i = 0; report->kind != REPORT_HEADERS && i < block->chunk_count; i++) {
		struct range bytes = block->chunks[i].bytes;

		if (checksum(image + bytes.start, range_length(bytes)) != block->chunks[i].checksum)
			return false;
	}
	return true;
}

static void read_blocks(struct fs *fs, struct dirblock **blocks, uint8_t *image,
			struct report *report)
{
	uint64_t block_bytes = report->superblock.block_bytes, bytes = 0;

	for (size_t i = 0; i < report->count; i++) {
		struct dirblock *block = blocks[i];
		struct block_reading *reading = &report->readings[i];
		struct parts parts = parts_to_read(report, block);

		*reading = (struct block_reading){ .block = block->location,
						   .fill_bytes = block->fill_bytes,
						   .record_count = block->record_count };
		reading->damaged = time_read(fs, block->location, parts.header, image,
					     &reading->header_time) ||
				   time_read(fs, block->location, parts.content, image,
					     &reading->content_time) ||
				   !is_intact(report, block, image);
		report->damaged_count += reading->damaged;
		report->sorted_times[i] = reading_time(reading);
		bytes += range_length(parts.header) + range_length(parts.content);
		if (fs->options.progress)
			fs->options.progress(fs->options.context, (i + 1) * block_bytes,
					     report->count * block_bytes);
	}
	report->summary = timing_summarize(report->sorted_times, report->count, bytes);
}

static int measure(struct fs *fs, struct report *report)
{
	size_t most = fs->store.block_count;
	struct dirblock **blocks = calloc(most, sizeof(struct dirblock *));
	uint8_t *image = io_alloc(report->superblock.block_bytes);

	report->readings = calloc(most, sizeof *report->readings);
	report->sorted_times = calloc(most, sizeof *report->sorted_times);

	int err = blocks && image && report->readings && report->sorted_times ? 0 : -ENOMEM;

	if (!err) {
		/* Or the first block's time would include that of mapping the memory. */
		memset(image, 0, report->superblock.block_bytes);
		report->count = list_blocks(fs, report->kind, blocks);
		read_blocks(fs, blocks, image, report);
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

	if (err)
		return err;
	fs_lock(fs);
	describe_volume(fs, report);
	err = fs_unlock(fs, ROOT_INO, measure(fs, report));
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
	*report = (struct report){ 0 };
}
