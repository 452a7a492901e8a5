#include "store/record.h"

/* A record's first byte: flags, and above them how far the major part of the key has moved. */
enum {
	HEAD_DELETED = 1 << 0,
	HEAD_FRESH = 1 << 1,
	HEAD_SNAPSHOT = 1 << 2, /* reserved: a snapshot id follows the key */
	HEAD_STEP_SHIFT = 3,
	HEAD_STEP_ESCAPE = 31,
};

void record_put(struct record_writer *writer, const struct record *record)
{
	struct writer *out = &writer->out;
	uint64_t step = record->key.major - writer->previous.major;

	put_u8(out,
	       (uint8_t)(MIN(step, HEAD_STEP_ESCAPE) << HEAD_STEP_SHIFT |
			 (record->deleted ? HEAD_DELETED : 0) | (record->fresh ? HEAD_FRESH : 0)));
	if (step >= HEAD_STEP_ESCAPE)
		put_varint(out, step - HEAD_STEP_ESCAPE);
	put_varint(out, record->key.minor - (step ? 0 : writer->previous.minor));
	if (!record->deleted) {
		put_varint(out, record->length);
		put_bytes(out, record->value, record->length);
	}
	writer->previous = record->key;
}

bool record_get(struct record_reader *reader, struct record *record)
{
	struct reader *in = &reader->in;

	if (!in->left)
		return false;

	uint8_t head = get_u8(in);
	uint64_t step = head >> HEAD_STEP_SHIFT;

	if (step == HEAD_STEP_ESCAPE)
		step += get_varint(in);
	*record = (struct record){ .deleted = head & HEAD_DELETED, .fresh = head & HEAD_FRESH };
	record->key.major = reader->previous.major + step;
	record->key.minor = get_varint(in) + (step ? 0 : reader->previous.minor);
	if (!record->deleted) {
		record->length = (uint32_t)get_bounded(in, reader->value_max_bytes);
		record->value = get_bytes(in, record->length);
	}
	if (head & HEAD_SNAPSHOT ||
	    (reader->started && key_compare(record->key, reader->previous) <= 0))
		reader_fail(in);
	reader->previous = record->key;
	reader->started = true;
	return !in->failed;
}
