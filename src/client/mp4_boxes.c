#include "client/mp4_boxes.h"

#include <libavutil/intreadwrite.h>
#include <unistd.h>

#include "client/media_io.h"

#define HEADER_BYTES 8
#define LARGE_HEADER_BYTES 16
#define VERSION_AND_FLAGS_BYTES 4
#define DATA_IS_IN_THIS_FILE 0x1
#define SECONDS_FROM_1904_TO_1970 INT64_C(2082844800)
#define MAX_IOD_BYTES MiB

/* The part of a file or of a box that is still to be read. */
struct span {
	int fd;
	uint64_t start, end;
};

struct box {
	char type[5];
	struct span content;
};

static uint64_t span_bytes(struct span span)
{
	return span.end - span.start;
}

static int take(struct span *span, void *data, size_t bytes)
{
	if (bytes > span_bytes(*span))
		return MEDIA_DAMAGED;
	for (size_t done = 0; done < bytes;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(span->fd, (char *)data + done, bytes - done, span->start));

		if (got <= 0)
			return got ? -errno : MEDIA_TRUNCATED;
		done += got;
		span->start += got;
	}
	return 0;
}

/* Returns 1, or 0 if no header is left. A box that overruns `parent` still gives its type. */
static int next_box(struct span *parent, struct box *box)
{
	uint8_t header[LARGE_HEADER_BYTES];
	struct span rest = *parent;
	uint64_t bytes;
	int err;

	*box = (struct box){ 0 };
	if (span_bytes(rest) < HEADER_BYTES)
		return 0;
	err = take(&rest, header, HEADER_BYTES);
	if (err)
		return err;
	memcpy(box->type, header + 4, 4);
	bytes = AV_RB32(header);
	if (bytes == 0) {
		bytes = span_bytes(*parent);
	} else if (bytes == 1) {
		err = take(&rest, header + HEADER_BYTES, LARGE_HEADER_BYTES - HEADER_BYTES);
		if (err)
			return err;
		bytes = AV_RB64(header + HEADER_BYTES);
	}
	if (bytes < rest.start - parent->start || bytes > span_bytes(*parent))
		return MEDIA_DAMAGED;
	parent->start += bytes;
	box->content = (struct span){ rest.fd, rest.start, parent->start };
	return 1;
}

/* `types` is four letters for each type, with a space between them. */
static bool is_one_of(const struct box *box, const char *types)
{
	for (size_t at = 0; at < strlen(types); at += 5)
		if (memcmp(box->type, types + at, 4) == 0)
			return true;
	return false;
}

/* Narrows `span` to the content of the box at `path`, such as "mdia/minf". Returns 1 or 0. */
static int descend(struct span *span, const char *path)
{
	struct box box;
	int more;

	while ((more = next_box(span, &box)) > 0) {
		if (memcmp(box.type, path, 4) != 0)
			continue;
		*span = box.content;
		if (!path[4])
			return 1;
		path += 5;
	}
	return more;
}

static int64_t unix_time(uint64_t since_1904)
{
	if (since_1904 == 0 || since_1904 > INT64_MAX)
		return 0;
	return (int64_t)since_1904 - SECONDS_FROM_1904_TO_1970;
}

static int read_track_header(struct span trak, struct mp4_track *track)
{
	uint8_t header[24];
	const uint8_t *fields = header + VERSION_AND_FLAGS_BYTES;
	int found = descend(&trak, "tkhd"), err;
	bool wide;

	if (found <= 0)
		return found ? found : MEDIA_DAMAGED;
	err = take(&trak, header, sizeof header);
	if (err)
		return err;
	wide = header[0] == 1;
	track->creation_time = unix_time(wide ? AV_RB64(fields) : AV_RB32(fields));
	track->modification_time = unix_time(wide ? AV_RB64(fields + 8) : AV_RB32(fields + 4));
	track->id = AV_RB32(fields + (wide ? 16 : 8));
	return 0;
}

/* Narrows `trak` to the entries of a box that starts with flags and a count. Returns 1 or 0. */
static int descend_to_entries(struct span *trak, const char *path)
{
	uint8_t flags_and_count[8];
	int found = descend(trak, path), err;

	if (found <= 0)
		return found;
	err = take(trak, flags_and_count, sizeof flags_and_count);
	return err ? err : 1;
}

/* From the first sample description, if it is long enough to be a visual one. */
static int read_picture(struct span trak, struct mp4_track *track)
{
	struct {
		uint8_t before[24], width[2], height[2], after[50];
	} visual;
	struct box entry;
	int found = descend_to_entries(&trak, "mdia/minf/stbl/stsd"), err;

	if (found > 0)
		found = next_box(&trak, &entry);
	if (found <= 0 || span_bytes(entry.content) < sizeof visual)
		return MIN(found, 0);
	err = take(&entry.content, &visual, sizeof visual);
	if (err)
		return err;
	track->width = AV_RB16(visual.width);
	track->height = AV_RB16(visual.height);
	found = is_one_of(&entry, "vp09") ? descend(&entry.content, "vpcC") : 0;
	if (found <= 0)
		return found;
	track->has_vp9_config = true;
	return take(&entry.content, track->vp9_config, sizeof track->vp9_config);
}

static int check_self_contained(struct span trak)
{
	uint8_t flags[VERSION_AND_FLAGS_BYTES];
	struct box reference;
	int more = descend_to_entries(&trak, "mdia/minf/dinf/dref"), err;

	if (more <= 0)
		return more;
	while ((more = next_box(&trak, &reference)) > 0) {
		err = take(&reference.content, flags, sizeof flags);
		if (err)
			return err;
		/* Some writers forget the flag, but then name no other file either. */
		if (!(flags[3] & DATA_IS_IN_THIS_FILE) && span_bytes(reference.content) > 1)
			return MEDIA_EXTERNAL;
	}
	return more;
}

static int read_track(struct span trak, struct mp4_boxes *found)
{
	struct mp4_track *tracks =
		reallocarray(found->tracks, found->track_count + 1, sizeof *tracks);
	struct mp4_track track = { 0 };
	int err;

	if (!tracks)
		return -ENOMEM;
	found->tracks = tracks;
	err = read_track_header(trak, &track);
	if (!err)
		err = read_picture(trak, &track);
	tracks[found->track_count++] = track;
	return err ? err : check_self_contained(trak);
}

static int read_iod(struct span iods, struct mp4_boxes *found)
{
	if (found->iod || span_bytes(iods) <= VERSION_AND_FLAGS_BYTES)
		return 0;
	if (span_bytes(iods) > MAX_IOD_BYTES)
		return MEDIA_DAMAGED;
	iods.start += VERSION_AND_FLAGS_BYTES;
	found->iod_bytes = span_bytes(iods);
	found->iod = malloc(found->iod_bytes);
	return found->iod ? take(&iods, found->iod, found->iod_bytes) : -ENOMEM;
}

static int read_movie(struct span moov, struct mp4_boxes *found)
{
	struct box box;
	int more, err = 0;

	while (!err && (more = next_box(&moov, &box)) > 0) {
		if (is_one_of(&box, "trak"))
			err = read_track(box.content, found);
		else if (is_one_of(&box, "iods"))
			err = read_iod(box.content, found);
	}
	return err ? err : more;
}

int mp4_boxes_read(int fd, uint64_t file_bytes, struct mp4_boxes *found)
{
	struct span file = { fd, 0, file_bytes }, moov = { 0 };
	bool fragmented = false;
	struct box box;
	int more = next_box(&file, &box);

	if (more < 0 && more != MEDIA_DAMAGED)
		return more;
	if (!is_one_of(&box, "ftyp moov mdat free skip wide"))
		return MEDIA_FOREIGN;
	for (; more > 0; more = next_box(&file, &box)) {
		if (is_one_of(&box, "moov") && !moov.end)
			moov = box.content;
		fragmented |= is_one_of(&box, "moof");
	}
	if (more < 0 && more != MEDIA_DAMAGED)
		return more;
	/* Cameras append trailers that are no boxes, so not every remainder is a cut. */
	if (!moov.end || is_one_of(&box, "moov mdat moof mfra sidx") ||
	    (fragmented && !more && span_bytes(file)))
		return MEDIA_TRUNCATED;
	return read_movie(moov, found);
}

void mp4_boxes_free(struct mp4_boxes *found)
{
	free(found->tracks);
	free(found->iod);
}

struct mp4_track mp4_boxes_track(const struct mp4_boxes *found, uint32_t id)
{
	for (size_t i = 0; i < found->track_count; i++)
		if (found->tracks[i].id == id)
			return found->tracks[i];
	return (struct mp4_track){ 0 };
}
