#include "store/dirblock.h"

/* About what a stick reads in the time that it takes to begin a read. */
#define CHUNK_BYTES (32 * KiB)

struct dirblock *dirblock_new(struct key first)
{
	struct dirblock *block = malloc(sizeof *block);

	if (block)
		*block = (struct dirblock){
			.first = first, .location = NO_BLOCK, .header_loaded = true, .references = 1
		};
	return block;
}

void dirblock_free(struct dirblock *block)
{
	if (!block)
		return;
	free(block->image);
	free(block->chunks);
	free(block);
}

void dirblock_put_reference(struct writer *out, const struct dirblock *block)
{
	put_varint(out, block->first.major);
	put_varint(out, block->first.minor);
	put_varint(out, block->fill_bytes);
	if (!block->fill_bytes)
		return;
	put_varint(out, block->header_bytes);
	put_varint(out, block->record_count);
	put_varint(out, block->location);
	put_varint(out, block->serial);
	put_u64(out, block->header_checksum);
}

/*
 * Bounds the chunk index, which stays in memory. Every chunk but the last holds at least an eighth
 * of the smallest block size.
 */
static size_t header_max_bytes(uint32_t fill_bytes)
{
	return sizeof(struct ondisk_dirblock) +
	       (fill_bytes / (BLOCK_MIN_BYTES / 8) + 1) * sizeof(struct ondisk_chunk);
}

int dirblock_get_reference(struct reader *in, uint32_t block_bytes, struct dirblock **out)
{
	struct dirblock *block = dirblock_new(KEY_MIN);

	if (!block)
		return -ENOMEM;
	block->first.major = get_varint(in);
	block->first.minor = get_varint(in);
	block->fill_bytes = (uint32_t)get_bounded(in, block_bytes);
	if (block->fill_bytes) {
		block->header_loaded = false;
		block->header_bytes = (uint32_t)get_bounded(in, block->fill_bytes);
		block->record_count = (uint32_t)get_bounded(in, block->fill_bytes);
		block->location = (uint32_t)get_bounded(in, FLASH_MAX_BLOCKS - 1);
		block->serial = get_varint(in);
		block->header_checksum = get_u64(in);
		if (block->header_bytes < sizeof(struct ondisk_dirblock) ||
		    block->header_bytes > header_max_bytes(block->fill_bytes))
			reader_fail(in);
	}
	if (in->failed) {
		dirblock_free(block);
		return -EUCLEAN;
	}
	*out = block;
	return 0;
}

int dirblock_load_header(struct dirblock *block, const uint8_t *header, const uint8_t *uuid)
{
	const struct ondisk_dirblock *raw = (const struct ondisk_dirblock *)header;
	const struct ondisk_chunk *index = (const struct ondisk_chunk *)(raw + 1);
	uint64_t count = le32_get(raw->chunk_count), at = block->header_bytes;

	if (le64_get(raw->magic) != DIRBLOCK_MAGIC || memcmp(raw->uuid, uuid, UUID_BYTES) != 0 ||
	    le64_get(raw->serial) != block->serial ||
	    le32_get(raw->fill_bytes) != block->fill_bytes || !count ||
	    sizeof *raw + count * sizeof *index != block->header_bytes)
		return -EUCLEAN;

	struct chunk *chunks = calloc(count, sizeof *chunks);
	bool sound = true;

	if (!chunks)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		chunks[i] = (struct chunk){
			.first = { le64_get(index[i].first_major), le64_get(index[i].first_minor) },
			.bytes = { at, at + le32_get(index[i].length) },
			.checksum = le64_get(index[i].checksum),
		};
		at = chunks[i].bytes.end;
		sound &= range_length(chunks[i].bytes) - 1 < CHUNK_BYTES + 2 * VALUE_MAX_BYTES &&
			 (i ? key_compare(chunks[i - 1].first, chunks[i].first) < 0 :
			      key_compare(block->first, chunks[i].first) <= 0);
	}
	if (!sound || at != block->fill_bytes) {
		free(chunks);
		return -EUCLEAN;
	}
	block->chunks = chunks;
	block->chunk_count = (uint32_t)count;
	block->header_loaded = true;
	return 0;
}

/* The header is loaded into a twin, since the block's own may be absent, or in use. */
int dirblock_check_image(const struct dirblock *block, const uint8_t *image, const uint8_t *uuid,
			 bool with_chunks)
{
	struct dirblock twin = { .first = block->first,
				 .serial = block->serial,
				 .header_bytes = block->header_bytes,
				 .fill_bytes = block->fill_bytes };
	int err = checksum(image, block->header_bytes) == block->header_checksum ?
			  dirblock_load_header(&twin, image, uuid) :
			  -EUCLEAN;

	for (uint32_t i = 0; !err && with_chunks && i < twin.chunk_count; i++) {
		const struct chunk *chunk = &twin.chunks[i];

		if (checksum(image + chunk->bytes.start, range_length(chunk->bytes)) !=
		    chunk->checksum)
			err = -EUCLEAN;
	}
	free(twin.chunks);
	return err;
}

uint32_t dirblock_chunk_for(const struct dirblock *block, struct key key)
{
	uint32_t low = 0, high = block->chunk_count;

	while (low + 1 < high) {
		uint32_t middle = (low + high) / 2;

		if (key_compare(block->chunks[middle].first, key) <= 0)
			low = middle;
		else
			high = middle;
	}
	return low;
}

void builder_init(struct dirblock_builder *builder, const struct superblock *superblock)
{
	*builder = (struct dirblock_builder){ .superblock = superblock };
}

void builder_destroy(struct dirblock_builder *builder)
{
	writer_free(&builder->records.out);
	writer_free(&builder->index);
}

static void close_chunk(struct dirblock_builder *builder)
{
	const struct writer *out = &builder->records.out;
	size_t length = out->length - builder->chunk_start;

	if (!length)
		return;

	struct ondisk_chunk entry = {
		.first_major = le64_of(builder->chunk_first.major),
		.first_minor = le64_of(builder->chunk_first.minor),
		.checksum = le64_of(checksum(out->data + builder->chunk_start, length)),
		.length = le32_of((uint32_t)length),
	};

	put_bytes(&builder->index, &entry, sizeof entry);
	builder->chunk_start = out->length;
	builder->records.previous = KEY_MIN;
}

bool builder_add(struct dirblock_builder *builder, const struct record *record)
{
	uint32_t block_bytes = builder->superblock->block_bytes;
	size_t header_bytes = sizeof(struct ondisk_dirblock) + builder->index.length +
			      sizeof(struct ondisk_chunk);

	if (header_bytes + builder_bytes(builder) + RECORD_OVERHEAD_BYTES + record->length >
	    block_bytes)
		return false;
	if (!builder_bytes(builder))
		builder->first = record->key;
	if (builder_bytes(builder) == builder->chunk_start)
		builder->chunk_first = record->key;
	builder->record_count++;
	record_put(&builder->records, &(struct record){ .key = record->key,
							.value = record->value,
							.length = record->length });
	if (builder_bytes(builder) - builder->chunk_start >= MIN(CHUNK_BYTES, block_bytes / 8))
		close_chunk(builder);
	return true;
}

int builder_finish(struct dirblock_builder *builder, uint64_t serial, struct dirblock **out)
{
	const struct superblock *superblock = builder->superblock;
	const struct writer *records = &builder->records.out, *index = &builder->index;
	struct dirblock *block = dirblock_new(builder->first);
	uint8_t *image = io_alloc(superblock->block_bytes);

	close_chunk(builder);
	if (!block || !image || records->failed || index->failed) {
		free(image);
		dirblock_free(block);
		return -ENOMEM;
	}
	struct ondisk_dirblock *raw = (struct ondisk_dirblock *)image;

	block->image = image;
	block->serial = serial;
	block->record_count = builder->record_count;
	builder->record_count = 0;
	block->header_loaded = false;
	block->header_bytes = (uint32_t)(sizeof *raw + index->length);
	block->fill_bytes = block->header_bytes + (uint32_t)records->length;
	*raw = (struct ondisk_dirblock){
		.magic = le64_of(DIRBLOCK_MAGIC),
		.serial = le64_of(serial),
		.fill_bytes = le32_of(block->fill_bytes),
		.chunk_count = le32_of((uint32_t)(index->length / sizeof(struct ondisk_chunk))),
	};
	memcpy(raw->uuid, superblock->uuid, UUID_BYTES);
	memcpy(raw + 1, index->data, index->length);
	memcpy(image + block->header_bytes, records->data, records->length);
	memset(image + block->fill_bytes, 0, superblock->block_bytes - block->fill_bytes);
	block->header_checksum = checksum(image, block->header_bytes);
	builder->records.out.length = builder->index.length = builder->chunk_start = 0;
	*out = block;
	return 0;
}
