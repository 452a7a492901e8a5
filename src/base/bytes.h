/*
 * Little-endian fields and variable-length integers. Writers and readers remember a failure
 * instead of returning it, so a codec checks once, at its end.
 */
#ifndef METAFS_BASE_BYTES_H
#define METAFS_BASE_BYTES_H

#include <endian.h>

#include "base/common.h"

typedef struct {
	uint8_t b[4];
} le32;

typedef struct {
	uint8_t b[8];
} le64;

static inline uint32_t le32_get(le32 field)
{
	uint32_t value;

	memcpy(&value, field.b, sizeof value);
	return le32toh(value);
}

static inline uint64_t le64_get(le64 field)
{
	uint64_t value;

	memcpy(&value, field.b, sizeof value);
	return le64toh(value);
}

static inline le32 le32_of(uint32_t value)
{
	le32 field;

	value = htole32(value);
	memcpy(field.b, &value, sizeof value);
	return field;
}

static inline le64 le64_of(uint64_t value)
{
	le64 field;

	value = htole64(value);
	memcpy(field.b, &value, sizeof value);
	return field;
}

/* Zero-initialised, it grows on the heap; made by WRITER_OVER, it fails when the array is full. */
struct writer {
	uint8_t *data;
	size_t length, capacity;
	bool fixed, failed;
};

#define WRITER_OVER(array) \
	((struct writer){ .data = (array), .capacity = sizeof(array), .fixed = true })

void writer_free(struct writer *out);
void put_bytes(struct writer *out, const void *data, size_t length);
void put_u8(struct writer *out, uint8_t value);
void put_u32(struct writer *out, uint32_t value);
void put_u64(struct writer *out, uint64_t value);
void put_varint(struct writer *out, uint64_t value);
/* A difference that may be negative, in two's complement. */
void put_signed(struct writer *out, uint64_t value);

/* After a failure every read gives 0 or NULL. */
struct reader {
	const uint8_t *at;
	size_t left;
	bool failed;
};

static inline struct reader reader_over(const void *data, size_t length)
{
	return (struct reader){ .at = data, .left = length };
}

void reader_fail(struct reader *in);
const uint8_t *get_bytes(struct reader *in, uint64_t length);
uint8_t get_u8(struct reader *in);
uint32_t get_u32(struct reader *in);
uint64_t get_u64(struct reader *in);
uint64_t get_varint(struct reader *in);
uint64_t get_signed(struct reader *in);
/* A varint; one above `most` fails the reader. */
uint64_t get_bounded(struct reader *in, uint64_t most);

#endif
