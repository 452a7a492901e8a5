#include "client/media_metadata.h"

#include <libavutil/intreadwrite.h>

/* Boxes that only say where the samples are, or that fill space. */
#define LAYOUT_BOXES "ftyp moov mdat free skip wide pdin moof mfra sidx ssix styp"
/* Boxes that refer to the fragment after them. */
#define FRAGMENT_BOXES "emsg prft"
#define MAX_OUTER_BYTES (256 * MiB)
#define MAX_FILE_TYPE_BYTES (4 * KiB)

struct gatherer {
	struct media_metadata *metadata;
	metafs_media_left_out_fn *on_left_out;
	void *context;
	bool told_of_fragment_boxes;
};

static void leave_out(const struct gatherer *gatherer, const char *what)
{
	if (gatherer->on_left_out)
		gatherer->on_left_out(what, gatherer->context);
}

/* Items, such as HEIF pictures, are found by their offsets in the file, which do not survive. */
static bool locates_items(struct span meta)
{
	return box_find(span_from(meta, BOX_VERSION_BYTES), "iloc").data;
}

static int gather_movie(const struct gatherer *gatherer, struct span moov)
{
	struct media_metadata *metadata = gatherer->metadata;
	struct box box;

	metadata->movie = malloc(moov.bytes + 1);
	if (!metadata->movie)
		return -ENOMEM;
	while (box_next(&moov, &box) > 0) {
		if (box_type_in(box.type, "trak")) {
			if (box_find(box.content, SAMPLE_TABLES "/saio").data)
				leave_out(gatherer, "auxiliary information on samples (saio)");
		} else if (box_type_in(box.type, "cmov")) {
			leave_out(gatherer, "the tags and track settings in a compressed index");
		} else if (box_type_in(box.type, "meta") && locates_items(box.content)) {
			leave_out(gatherer, "a meta box with items (iloc)");
		} else {
			memcpy(metadata->movie + metadata->movie_bytes, box.whole.data,
			       box.whole.bytes);
			metadata->movie_bytes += box.whole.bytes;
		}
	}
	return 0;
}

static int gather_outer_box(struct gatherer *gatherer, const struct mp4_walk *walk)
{
	struct media_metadata *metadata = gatherer->metadata;
	const struct box_header *header = &walk->header;
	uint8_t *outer, *box;
	int err;

	if (box_type_in(header->type, FRAGMENT_BOXES)) {
		if (!gatherer->told_of_fragment_boxes)
			leave_out(gatherer, "the events and clock times of fragments (emsg, prft)");
		gatherer->told_of_fragment_boxes = true;
		return 0;
	}
	if (header->total_bytes > MAX_OUTER_BYTES - metadata->outer_bytes) {
		leave_out(gatherer, "a box of metadata beyond the first 256 MiB");
		return 0;
	}
	outer = realloc(metadata->outer, metadata->outer_bytes + header->total_bytes);
	if (!outer)
		return -ENOMEM;
	metadata->outer = outer;
	box = outer + metadata->outer_bytes;
	err = mp4_walk_read(walk, box);
	if (err)
		return err;
	/* A size of 0 means "to the end of the file", where the box no longer is. */
	if (header->header_bytes == BOX_HEADER_BYTES)
		AV_WB32(box, header->total_bytes);
	if (locates_items(box_find((struct span){ box, header->total_bytes }, "meta")))
		leave_out(gatherer, "a meta box with items (iloc)");
	else
		metadata->outer_bytes += header->total_bytes;
	return 0;
}

int media_metadata_gather(const struct metafs_media *media, struct media_metadata *metadata,
			  metafs_media_left_out_fn *on_left_out, void *context)
{
	struct gatherer gatherer = { metadata, on_left_out, context, false };
	struct mp4_walk walk = { .fd = media->io.fd, .file_bytes = media->file_bytes };
	int more, err = gather_movie(&gatherer, media->boxes.moov);

	while (!err && (more = mp4_walk_next(&walk)) > 0)
		if (!box_type_in(walk.header.type, LAYOUT_BOXES))
			err = gather_outer_box(&gatherer, &walk);
	if (err)
		return err;
	if (more < 0 && more != MEDIA_DAMAGED)
		return more;
	if (walk.offset < walk.file_bytes)
		leave_out(&gatherer, "the data after the last box");
	return 0;
}

void media_metadata_free(struct media_metadata *metadata)
{
	free(metadata->movie);
	free(metadata->outer);
}

static int copy_literal(const char *box, uint8_t **copy, size_t *bytes)
{
	*bytes = AV_RB32(box);
	*copy = malloc(*bytes);
	if (!*copy)
		return -ENOMEM;
	memcpy(*copy, box, *bytes);
	return 0;
}

int media_file_type(const struct metafs_media *media, uint8_t **ftyp, size_t *bytes)
{
	/* Size, type, brand, version and compatible brands. */
	static const char mp4[] = "\0\0\0\034ftypisom\0\0\2\0isomiso2mp41";
	static const char quicktime[] = "\0\0\0\024ftypqt  \0\0\2\0qt  ";
	struct mp4_walk walk = { 0 };
	int err;

	if (!media)
		return copy_literal(mp4, ftyp, bytes);
	walk.fd = media->io.fd;
	walk.file_bytes = media->file_bytes;
	err = mp4_walk_next(&walk);
	if (err < 0)
		return err;
	/* Only QuickTime files are older than the box. */
	if (!box_type_in(walk.header.type, "ftyp"))
		return copy_literal(quicktime, ftyp, bytes);
	if (walk.header.total_bytes > MAX_FILE_TYPE_BYTES)
		return MEDIA_DAMAGED;
	*bytes = walk.header.total_bytes;
	*ftyp = malloc(*bytes);
	err = *ftyp ? mp4_walk_read(&walk, *ftyp) : -ENOMEM;
	/* The brands of a fragmented MP4 file promise fragments. */
	if (err || (media->boxes.fragmented && !memmem(*ftyp, *bytes, "qt  ", 4))) {
		free(*ftyp);
		*ftyp = NULL;
		return err ? err : copy_literal(mp4, ftyp, bytes);
	}
	return 0;
}
