/* The sample tables of a written track. */
#include "client/media_index.h"
#include "client/media_io.h"

#define MAX_CHUNK_BYTES MiB /* some players read a whole chunk at once */

/* A box that holds a count and then that many entries. */
struct table {
	AVIOContext *out;
	int64_t begin;
	uint32_t entry_count;
};

/* A table that gives each value once, after the number of samples in a row that have it. */
struct run_table {
	struct table table;
	uint32_t length, value;
};

static struct table table_begin(AVIOContext *out, const char *type, uint8_t version)
{
	struct table table = { out, box_begin(out, type), 0 };

	avio_wb32(out, (uint32_t)version << 24);
	avio_wb32(out, 0);
	return table;
}

static void table_end(const struct table *table)
{
	int64_t end = avio_tell(table->out);

	avio_seek(table->out, table->begin + BOX_HEADER_BYTES + BOX_VERSION_BYTES, SEEK_SET);
	avio_wb32(table->out, table->entry_count);
	avio_seek(table->out, end, SEEK_SET);
	box_end(table->out, table->begin);
}

static void end_run(struct run_table *runs)
{
	if (!runs->length)
		return;
	avio_wb32(runs->table.out, runs->length);
	avio_wb32(runs->table.out, runs->value);
	runs->table.entry_count++;
	runs->length = 0;
}

static void add_to_runs(struct run_table *runs, uint32_t samples, uint32_t value)
{
	if (value != runs->value)
		end_run(runs);
	runs->value = value;
	runs->length += samples;
}

/* MP4 has no gaps between samples: each lasts until the next. */
static uint32_t duration_at(const struct index_track *track, size_t at)
{
	const struct index_sample *sample = &track->samples[at];

	if (track->bytes_per_tick)
		return sample->bytes / track->bytes_per_tick;
	return at + 1 < track->sample_count ? sample[1].dts - sample->dts : sample->duration;
}

/* How many samples the tables count for one that was written. */
static uint32_t stored_count_at(const struct index_track *track, size_t at)
{
	return track->has_sample_per_tick ? duration_at(track, at) : 1;
}

int64_t index_media_duration(const struct index_track *track)
{
	int64_t ticks = 0;

	for (size_t i = 0; i < track->sample_count; i++)
		ticks += duration_at(track, i);
	return ticks;
}

/* Stored decoding times start at 0. The demuxer lowers them where offsets are negative. */
int64_t index_media_origin(const struct index_track *track)
{
	int64_t first_dts = track->sample_count ? track->samples[0].dts : 0;

	return track->unedited ? MAX(first_dts, 0) : first_dts;
}

static void write_durations(AVIOContext *out, const struct index_track *track)
{
	struct run_table runs = { .table = table_begin(out, "stts", 0) };

	for (size_t i = 0; i < track->sample_count; i++)
		add_to_runs(&runs, stored_count_at(track, i),
			    track->has_sample_per_tick ? 1 : duration_at(track, i));
	end_run(&runs);
	table_end(&runs.table);
}

static int64_t presentation_offset_at(const struct index_track *track, size_t at)
{
	const struct index_sample *sample = &track->samples[at];

	return sample->pts - index_media_origin(track) - (sample->dts - track->samples[0].dts);
}

static void write_presentation_offsets(AVIOContext *out, const struct index_track *track)
{
	bool any = false, any_negative = false;
	struct run_table runs;

	for (size_t i = 0; i < track->sample_count; i++) {
		any |= presentation_offset_at(track, i) != 0;
		any_negative |= presentation_offset_at(track, i) < 0;
	}
	if (!any)
		return;
	runs = (struct run_table){ .table = table_begin(out, "ctts", any_negative) };
	for (size_t i = 0; i < track->sample_count; i++)
		add_to_runs(&runs, stored_count_at(track, i),
			    (uint32_t)presentation_offset_at(track, i));
	end_run(&runs);
	table_end(&runs.table);
}

/* Without the table every sample is a key, which also serves callers that flag none. */
static void write_keys(AVIOContext *out, const struct index_track *track)
{
	size_t key_count = 0;
	struct table table;

	for (size_t i = 0; i < track->sample_count; i++)
		key_count += track->samples[i].key;
	if (!key_count || key_count == track->sample_count || track->has_sample_per_tick)
		return;
	table = table_begin(out, "stss", 0);
	table.entry_count = key_count;
	for (size_t i = 0; i < track->sample_count; i++)
		if (track->samples[i].key)
			avio_wb32(out, i + 1);
	table_end(&table);
}

/* The size that all samples have, or 0. For raw audio, that is the model's convention. */
static uint32_t common_size(const struct index_track *track, struct span model_stsz)
{
	if (track->has_sample_per_tick)
		return span_u32(model_stsz, BOX_VERSION_BYTES);
	for (size_t i = 1; i < track->sample_count; i++)
		if (track->samples[i].bytes != track->samples[0].bytes)
			return 0;
	return track->sample_count ? track->samples[0].bytes : 0;
}

static void write_sizes(AVIOContext *out, const struct index_track *track, uint32_t size,
			uint32_t stored_count)
{
	int64_t begin = box_begin(out, "stsz");

	avio_wb32(out, 0);
	avio_wb32(out, size);
	avio_wb32(out, stored_count);
	for (size_t i = 0; !size && i < track->sample_count; i++)
		avio_wb32(out, track->samples[i].bytes);
	box_end(out, begin);
}

/* A chunk is a row of samples that touch in the file and have one description. */
static size_t chunk_end(const struct index_track *track, size_t first)
{
	const struct index_sample *samples = track->samples;
	size_t at = first + 1;

	while (at < track->sample_count &&
	       samples[at].offset == samples[at - 1].offset + samples[at - 1].bytes &&
	       samples[at].description == samples[first].description &&
	       samples[at].offset - samples[first].offset < MAX_CHUNK_BYTES)
		at++;
	return at;
}

static void write_chunk_contents(AVIOContext *out, const struct index_track *track)
{
	struct table table = table_begin(out, "stsc", 0);
	uint32_t chunk_number = 1, last_count = 0, last_description = 0;

	for (size_t at = 0; at < track->sample_count; chunk_number++) {
		uint32_t description = track->samples[at].description + 1, count = 0;

		for (size_t end = chunk_end(track, at); at < end; at++)
			count += stored_count_at(track, at);
		if (count == last_count && description == last_description)
			continue;
		avio_wb32(out, chunk_number);
		avio_wb32(out, count);
		avio_wb32(out, description);
		table.entry_count++;
		last_count = count;
		last_description = description;
	}
	table_end(&table);
}

static void write_chunk_offsets(AVIOContext *out, const struct index_track *track)
{
	size_t count = track->sample_count;
	bool wide = count && track->samples[count - 1].offset > UINT32_MAX;
	struct table table = table_begin(out, wide ? "co64" : "stco", 0);

	for (size_t at = 0; at < count; at = chunk_end(track, at), table.entry_count++) {
		if (wide)
			avio_wb64(out, track->samples[at].offset);
		else
			avio_wb32(out, track->samples[at].offset);
	}
	table_end(&table);
}

int index_write_tables(AVIOContext *out, const struct index_track *track, struct span model_stbl)
{
	struct span model_stsz = box_find(model_stbl, "stsz"), stsd = box_find(model_stbl, "stsd");
	struct span model_sizes = model_stsz.data ? model_stsz : box_find(model_stbl, "stz2");
	int64_t begin = box_begin(out, "stbl"), stsd_begin = box_begin(out, "stsd");
	uint64_t stored_count = 0;
	bool same_samples;
	struct box box;
	int more;

	for (size_t i = 0; i < track->sample_count; i++)
		stored_count += stored_count_at(track, i);
	if (stored_count > UINT32_MAX)
		return -EFBIG;
	span_write(out, stsd);
	box_end(out, stsd_begin);
	write_durations(out, track);
	write_presentation_offsets(out, track);
	write_keys(out, track);
	write_chunk_contents(out, track);
	write_sizes(out, track, common_size(track, model_stsz), stored_count);
	write_chunk_offsets(out, track);

	/* The other tables, such as sample groups, go by number and fit only the same samples. */
	same_samples = stored_count == span_u32(model_sizes, BOX_VERSION_BYTES + 4);
	while ((more = box_next(&model_stbl, &box)) > 0) {
		if (box_type_in(box.type, "stsd stts ctts stss stsc stsz stz2 stco co64 saio saiz"))
			continue;
		if (same_samples || box_type_in(box.type, "sgpd"))
			span_write(out, box.whole);
	}
	box_end(out, begin);
	return more;
}
