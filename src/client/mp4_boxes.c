#include "client/mp4_boxes.h"

#include <libavutil/intreadwrite.h>
#include <unistd.h>

#include "client/media_io.h"

#define DATA_IS_IN_THIS_FILE 0x1
#define MAX_IOD_BYTES MiB
#define TRACK_HEADER_MIN_BYTES 24
#define VISUAL_ENTRY_BYTES 78 /* of fixed fields, which boxes follow */
#define VISUAL_ENTRY_SIZE_AT 24
#define STSC_ENTRY_BYTES 12
#define STTS_ENTRY_BYTES 8

static int read_at(int fd, uint64_t offset, uint8_t *data, size_t bytes)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t got =
			TEMP_FAILURE_RETRY(pread(fd, data + done, bytes - done, offset + done));

		if (got <= 0)
			return got ? -errno : MEDIA_TRUNCATED;
		done += got;
	}
	return 0;
}

int mp4_walk_next(struct mp4_walk *walk)
{
	uint8_t start[BOX_LARGE_HEADER_BYTES] = { 0 };
	uint64_t bytes_left = walk->file_bytes - walk->next_offset;
	size_t bytes = MIN(bytes_left, sizeof start);
	int more, err = read_at(walk->fd, walk->next_offset, start, bytes);

	if (err)
		return err;
	walk->offset = walk->next_offset;
	more = box_read_header((struct span){ start, bytes }, bytes_left, &walk->header);
	if (more > 0)
		walk->next_offset += walk->header.total_bytes;
	return more;
}

int mp4_walk_read(const struct mp4_walk *walk, uint8_t *data)
{
	return read_at(walk->fd, walk->offset, data, walk->header.total_bytes);
}

static int64_t unix_time(uint64_t since_1904)
{
	if (since_1904 == 0 || since_1904 > INT64_MAX)
		return 0;
	return (int64_t)since_1904 - SECONDS_FROM_1904_TO_1970;
}

static int read_track_header(struct mp4_track *track)
{
	struct span tkhd = box_find(track->trak, "tkhd");
	struct span dates = span_from(tkhd, BOX_VERSION_BYTES);
	bool wide = box_has_wide_times(tkhd);

	if (tkhd.bytes < TRACK_HEADER_MIN_BYTES)
		return MEDIA_DAMAGED;
	track->creation_time = unix_time(wide ? span_u64(dates, 0) : span_u32(dates, 0));
	track->modification_time = unix_time(wide ? span_u64(dates, 8) : span_u32(dates, 4));
	track->id = span_u32(tkhd, box_after_dates(tkhd));
	return 0;
}

/* Only if the description is long enough to be a visual one. */
static int read_picture(const struct box *entry, struct mp4_track *track)
{
	uint32_t size = span_u32(entry->content, VISUAL_ENTRY_SIZE_AT);
	struct span vpcc = box_find(span_from(entry->content, VISUAL_ENTRY_BYTES), "vpcC");

	if (entry->content.bytes < VISUAL_ENTRY_BYTES)
		return 0;
	track->width = size >> 16;
	track->height = size & UINT16_MAX;
	if (!box_type_in(entry->type, "vp09") || !vpcc.data)
		return 0;
	track->vp9_config = vpcc.data;
	return vpcc.bytes < VP9_CONFIG_BYTES ? MEDIA_DAMAGED : 0;
}

static int read_descriptions(struct span stsd, struct mp4_track *track)
{
	struct span entries = span_from(stsd, BOX_TABLE_START);
	struct box first = { 0 }, entry;
	int more = 0;

	while (track->description_count < span_u32(stsd, BOX_VERSION_BYTES) &&
	       (more = box_next(&entries, &entry)) > 0) {
		int err = track->description_count++ ? 0 : read_picture(&entry, track);

		if (err)
			return err;
		if (track->description_count == 1)
			first = entry;
		track->mixes_codecs |= !box_type_in(entry.type, first.type);
		track->encrypted |= box_type_in(entry.type, "encv enca enct encs drmi drms aavd");
	}
	return MIN(more, 0);
}

static void read_sample_counts(struct span stbl, struct mp4_track *track)
{
	struct span stts = box_find(stbl, "stts"), sizes = box_find(stbl, "stsz");
	size_t runs = box_entry_count(stts, STTS_ENTRY_BYTES);

	if (!sizes.data)
		sizes = box_find(stbl, "stz2");
	track->sample_count = span_u32(sizes, BOX_VERSION_BYTES + 4);
	if (runs)
		track->last_duration =
			span_u32(stts, BOX_TABLE_START + runs * STTS_ENTRY_BYTES - 4);
}

static int compare_offsets(const void *one, const void *other)
{
	const struct mp4_chunk *left = one, *right = other;

	return (left->offset > right->offset) - (left->offset < right->offset);
}

/* An entry of stsc holds a first chunk, a count of samples and a description, all from 1. */
static int read_chunks(struct span stbl, struct mp4_track *track)
{
	struct span stsc = box_find(stbl, "stsc"), co64 = box_find(stbl, "co64");
	struct span offsets = co64.data ? co64 : box_find(stbl, "stco");
	struct span run = span_from(stsc, BOX_TABLE_START);
	size_t runs_left = box_entry_count(stsc, STSC_ENTRY_BYTES), width = co64.data ? 8 : 4;
	size_t count = box_entry_count(offsets, width);
	uint32_t description = 1;

	track->chunks = calloc(count + 1, sizeof *track->chunks);
	if (!track->chunks)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		size_t at = BOX_TABLE_START + i * width;

		for (; runs_left && span_u32(run, 0) <= i + 1; runs_left--) {
			description = CLAMP(span_u32(run, 8), 1, track->description_count);
			run = span_from(run, STSC_ENTRY_BYTES);
		}
		track->chunks[i].offset = co64.data ? span_u64(offsets, at) : span_u32(offsets, at);
		track->chunks[i].description = description - 1;
	}
	track->chunk_count = count;
	qsort(track->chunks, count, sizeof *track->chunks, compare_offsets);
	return 0;
}

/*
 * The demuxer drops the samples whose description names another codec than the first does, as with
 * chapter pictures in both JPEG and PNG. So it is shown a table in which all use the first.
 */
static void hide_descriptions(struct span stbl, struct mp4_boxes *found)
{
	struct span stsc = box_find(stbl, "stsc");

	for (size_t i = 1; i <= box_entry_count(stsc, STSC_ENTRY_BYTES); i++) {
		size_t entry_end =
			stsc.data - found->moov_memory + BOX_TABLE_START + i * STSC_ENTRY_BYTES;

		AV_WB32(found->moov_memory + entry_end - sizeof(uint32_t), 1);
	}
}

static int check_self_contained(struct span trak)
{
	struct span references = span_from(box_find(trak, "mdia/minf/dinf/dref"), BOX_TABLE_START);
	struct box reference;
	int more;

	while ((more = box_next(&references, &reference)) > 0) {
		if (reference.content.bytes < BOX_VERSION_BYTES)
			return MEDIA_DAMAGED;
		/* Some writers forget the flag, but then name no other file either. */
		if (!(span_u32(reference.content, 0) & DATA_IS_IN_THIS_FILE) &&
		    reference.content.bytes > BOX_VERSION_BYTES + 1)
			return MEDIA_EXTERNAL;
	}
	return more;
}

static int read_track(struct span trak, struct mp4_boxes *found)
{
	struct span stbl = box_find(trak, SAMPLE_TABLES);
	struct mp4_track *track =
		reallocarray(found->tracks, found->track_count + 1, sizeof *track);
	int err;

	if (!track)
		return -ENOMEM;
	found->tracks = track;
	track += found->track_count++;
	*track = (struct mp4_track){ .trak = trak };
	read_sample_counts(stbl, track);
	err = read_track_header(track);
	if (!err)
		err = read_descriptions(box_find(stbl, "stsd"), track);
	if (!err && track->description_count > 1)
		err = read_chunks(stbl, track);
	if (track->mixes_codecs)
		hide_descriptions(stbl, found);
	return err ? err : check_self_contained(trak);
}

/* A chapter track looks like any other, except that a track names it in a "chap" reference. */
static void mark_chapter_tracks(struct span trak, struct mp4_boxes *found)
{
	struct span ids = box_find(trak, "tref/chap");

	for (; ids.bytes; ids = span_from(ids, sizeof(uint32_t)))
		for (size_t i = 0; i < found->track_count; i++)
			found->tracks[i].holds_chapters |= found->tracks[i].id == span_u32(ids, 0);
}

static int read_movie(struct mp4_boxes *found)
{
	struct span rest = found->moov;
	struct box box;
	int more;

	while ((more = box_next(&rest, &box)) > 0) {
		int err = box_type_in(box.type, "trak") ? read_track(box.content, found) : 0;

		if (err)
			return err;
	}
	for (size_t i = 0; i < found->track_count; i++)
		mark_chapter_tracks(found->tracks[i].trak, found);
	found->iod = span_from(box_find(found->moov, "iods"), BOX_VERSION_BYTES);
	return found->iod.bytes > MAX_IOD_BYTES ? MEDIA_DAMAGED : more;
}

static int load_movie(const struct mp4_walk *moov, struct mp4_boxes *found)
{
	uint64_t bytes = moov->header.total_bytes;
	int err;

	/* libavformat takes no larger index either. */
	if (bytes > INT_MAX)
		return MEDIA_DAMAGED;
	found->moov_memory = malloc(bytes);
	if (!found->moov_memory)
		return -ENOMEM;
	found->moov_offset = moov->offset;
	found->moov_bytes = bytes;
	found->moov =
		span_from((struct span){ found->moov_memory, bytes }, moov->header.header_bytes);
	err = mp4_walk_read(moov, found->moov_memory);
	return err ? err : read_movie(found);
}

int mp4_boxes_read(int fd, uint64_t file_bytes, struct mp4_boxes *found)
{
	struct mp4_walk walk = { .fd = fd, .file_bytes = file_bytes }, moov = { 0 };
	const char *type = walk.header.type;
	int more = mp4_walk_next(&walk);

	if (more < 0 && more != MEDIA_DAMAGED)
		return more;
	if (!box_type_in(type, "ftyp moov mdat free skip wide"))
		return MEDIA_FOREIGN;
	for (; more > 0; more = mp4_walk_next(&walk)) {
		if (box_type_in(type, "moov") && !moov.header.total_bytes)
			moov = walk;
		found->fragmented |= box_type_in(type, "moof");
	}
	if (more < 0 && more != MEDIA_DAMAGED)
		return more;
	/* Cameras append trailers that are no boxes, so not every remainder is a cut. */
	if (!moov.header.total_bytes || box_type_in(type, "moov mdat moof mfra sidx") ||
	    (found->fragmented && !more && walk.offset < file_bytes))
		return MEDIA_TRUNCATED;
	return load_movie(&moov, found);
}

void mp4_boxes_free(struct mp4_boxes *found)
{
	for (size_t i = 0; i < found->track_count; i++)
		free(found->tracks[i].chunks);
	free(found->tracks);
	free(found->moov_memory);
}

struct mp4_track mp4_boxes_track(const struct mp4_boxes *found, uint32_t id)
{
	for (size_t i = 0; i < found->track_count; i++)
		if (found->tracks[i].id == id)
			return found->tracks[i];
	return (struct mp4_track){ 0 };
}

uint32_t mp4_description_at(const struct mp4_track *track, uint64_t offset)
{
	size_t low = 0, high = track->chunk_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (track->chunks[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? track->chunks[low - 1].description : 0;
}
