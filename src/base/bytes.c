#include "base/bytes.h"

enum { VARINT_MAX_BYTES = 10 };

void writer_free(struct writer *out)
{
	free(out->data);
	*out = (struct writer){ 0 };
}

static bool make_space(struct writer *out, size_t length)
{
	size_t capacity = MAX(2 * (out->length + length), 256);
	uint8_t *data = out->fixed ? NULL : realloc(out->data, capacity);

	if (!data) {
		out->failed = true;
		return false;
	}
	out->data = data;
	out->capacity = capacity;
	return true;
}

void put_bytes(struct writer *out, const void *data, size_t length)
{
	if (!length || (length > out->capacity - out->length && !make_space(out, length)))
		return;
	memcpy(out->data + out->length, data, length);
	out->length += length;
}

void put_u8(struct writer *out, uint8_t value)
{
	put_bytes(out, &value, 1);
}

void put_u32(struct writer *out, uint32_t value)
{
	le32 field = le32_of(value);

	put_bytes(out, &field, sizeof field);
}

void put_u64(struct writer *out, uint64_t value)
{
	le64 field = le64_of(value);

	put_bytes(out, &field, sizeof field);
}

void put_varint(struct writer *out, uint64_t value)
{
	uint8_t bytes[VARINT_MAX_BYTES];
	size_t length = 0;

	for (; value >= 0x80; value >>= 7)
		bytes[length++] = (uint8_t)(value | 0x80);
	bytes[length++] = (uint8_t)value;
	put_bytes(out, bytes, length);
}

void put_signed(struct writer *out, uint64_t value)
{
	put_varint(out, value << 1 ^ -(value >> 63));
}

void reader_fail(struct reader *in)
{
	in->failed = true;
	in->left = 0;
}

const uint8_t *get_bytes(struct reader *in, uint64_t length)
{
	const uint8_t *bytes = in->at;

	if (in->failed || length > in->left) {
		reader_fail(in);
		return NULL;
	}
	in->at += length;
	in->left -= length;
	return bytes;
}

uint8_t get_u8(struct reader *in)
{
	const uint8_t *byte = get_bytes(in, 1);

	return byte ? *byte : 0;
}

uint32_t get_u32(struct reader *in)
{
	const le32 *field = (const le32 *)get_bytes(in, sizeof *field);

	return field ? le32_get(*field) : 0;
}

uint64_t get_u64(struct reader *in)
{
	const le64 *field = (const le64 *)get_bytes(in, sizeof *field);

	return field ? le64_get(*field) : 0;
}

uint64_t get_varint(struct reader *in)
{
	uint64_t value = 0;

	for (size_t i = 0; i < MIN(in->left, VARINT_MAX_BYTES); i++) {
		value |= (uint64_t)(in->at[i] & 0x7f) << 7 * i;
		if (in->at[i] < 0x80) {
			in->at += i + 1;
			in->left -= i + 1;
			return value;
		}
	}
	reader_fail(in);
	return 0;
}

uint64_t get_signed(struct reader *in)
{
	uint64_t value = get_varint(in);

	return value >> 1 ^ -(value & 1);
}

uint64_t get_bounded(struct reader *in, uint64_t most)
{
	uint64_t value = get_varint(in);

	if (value <= most)
		return value;
	reader_fail(in);
	return 0;
}
