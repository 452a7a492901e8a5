#include "client/media_box.h"

#include <libavutil/intreadwrite.h>

#include "client/media_io.h"

struct span span_from(struct span span, size_t at)
{
	return at < span.bytes ? (struct span){ span.data + at, span.bytes - at } :
				 (struct span){ 0 };
}

uint32_t span_u32(struct span span, size_t at)
{
	span = span_from(span, at);
	return span.bytes >= sizeof(uint32_t) ? AV_RB32(span.data) : 0;
}

uint64_t span_u64(struct span span, size_t at)
{
	return (uint64_t)span_u32(span, at) << 32 | span_u32(span, at + 4);
}

bool box_has_wide_times(struct span content)
{
	return span_u32(content, 0) >> 24 == 1;
}

size_t box_after_dates(struct span content)
{
	return BOX_VERSION_BYTES + (box_has_wide_times(content) ? 16 : 8);
}

size_t box_entry_count(struct span table, size_t entry_bytes)
{
	return MIN(span_u32(table, BOX_VERSION_BYTES),
		   span_from(table, BOX_TABLE_START).bytes / entry_bytes);
}

int box_read_header(struct span start, uint64_t bytes_left, struct box_header *header)
{
	*header = (struct box_header){ "", BOX_HEADER_BYTES, span_u32(start, 0) };
	if (start.bytes < BOX_HEADER_BYTES)
		return 0;
	memcpy(header->type, start.data + 4, 4);
	if (header->total_bytes == 0) {
		header->total_bytes = bytes_left;
	} else if (header->total_bytes == 1) {
		header->header_bytes = BOX_LARGE_HEADER_BYTES;
		header->total_bytes = span_u64(start, BOX_HEADER_BYTES);
	}
	if (header->total_bytes < header->header_bytes || header->total_bytes > bytes_left)
		return MEDIA_DAMAGED;
	return 1;
}

int box_next(struct span *parent, struct box *box)
{
	struct box_header header;
	int more = box_read_header(*parent, parent->bytes, &header);

	*box = (struct box){ 0 };
	if (more <= 0)
		return more;
	memcpy(box->type, header.type, sizeof box->type);
	box->whole = (struct span){ parent->data, header.total_bytes };
	box->content = (struct span){ parent->data + header.header_bytes,
				      header.total_bytes - header.header_bytes };
	*parent = span_from(*parent, header.total_bytes);
	return 1;
}

struct span box_find(struct span parent, const char *path)
{
	struct box box;

	while (box_next(&parent, &box) > 0) {
		if (memcmp(box.type, path, 4) != 0)
			continue;
		if (!path[4])
			return box.content;
		parent = box.content;
		path += 5;
	}
	return (struct span){ 0 };
}

bool box_type_in(const char *type, const char *types)
{
	for (size_t at = 0; at < strlen(types); at += 5)
		if (memcmp(type, types + at, 4) == 0)
			return true;
	return false;
}

int64_t box_begin(AVIOContext *out, const char *type)
{
	int64_t begin = avio_tell(out);

	avio_wb32(out, 0);
	avio_write(out, (const uint8_t *)type, 4);
	return begin;
}

void box_end(AVIOContext *out, int64_t begin)
{
	int64_t end = avio_tell(out);

	avio_seek(out, begin, SEEK_SET);
	avio_wb32(out, (uint32_t)(end - begin));
	avio_seek(out, end, SEEK_SET);
}

void span_write(AVIOContext *out, struct span span)
{
	while (span.bytes) {
		int bytes = (int)MIN(span.bytes, GiB);

		avio_write(out, span.data, bytes);
		span = span_from(span, bytes);
	}
}
