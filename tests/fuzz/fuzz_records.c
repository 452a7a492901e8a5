/* Plants any keys, values and totals in a store that is itself sound. */
#include "sample.h"
#include "use.h"

/* A twin is a second record, made from one that stays. */
enum kind { VALUE, KEY, TWIN_KEY, TWIN_VALUE, DROP, TOTAL, FURTHER_TOTAL, KINDS };

enum { CHOOSE_MERGE = 1 << 0, CHOOSE_SHADOW = 1 << 1 };

#define RECORDS_MAX 128

struct records {
	struct key keys[RECORDS_MAX];
	struct writer values[RECORDS_MAX];
	size_t count;
};

/* A sample's records are read once, and kept. */
static const struct records *records_of(enum sample_kind kind)
{
	static struct records all[SAMPLES];
	struct records *records = &all[kind];
	struct fs *fs = sample_volume(kind);
	struct scan scan = scan_over(fs->store, ALL_KEYS);

	if (records->count)
		return records;
	fs_lock(fs);
	for (; !scan_next(&scan); records->count++) {
		MUST(records->count < RECORDS_MAX);
		records->keys[records->count] = scan.record.key;
		put_bytes(&records->values[records->count], scan.record.value, scan.record.length);
	}
	scan_end(&scan);
	fs_unlock(fs, ROOT_INO, 0);
	return records;
}

/* As three varints, so that an edit can change one part alone. */
static bool edit_key(const struct input *input, struct piece piece, struct key *key)
{
	struct writer bytes = { 0 };

	put_varint(&bytes, key_space(*key));
	put_varint(&bytes, key_id(*key));
	put_varint(&bytes, key->minor);

	bool edited = edit_piece(input, piece, &bytes);
	struct reader in = reader_over(bytes.data, bytes.length);

	key->major = get_varint(&in) << ID_BITS;
	key->major |= get_varint(&in) & INO_MAX;
	key->minor = get_varint(&in);
	writer_free(&bytes);
	return edited;
}

static void plant(const struct input *input, struct txn *txn, const struct records *records,
		  size_t index, bool is_twin)
{
	struct piece of_key = { is_twin ? TWIN_KEY : KEY, index, records->count };
	struct piece of_value = { is_twin ? TWIN_VALUE : VALUE, index, records->count };
	struct key key = records->keys[index];
	struct writer value = { 0 };
	bool moves = edit_key(input, of_key, &key);

	put_bytes(&value, records->values[index].data, records->values[index].length);
	if (moves && !is_twin)
		txn_delete(txn, records->keys[index]);
	if (edit_piece(input, of_value, &value) || moves) {
		value.length = MIN(value.length, VALUE_PORTABLE_BYTES);
		txn_put(txn, key, &value);
	}
	writer_free(&value);
}

static void plant_totals(const struct input *input, enum kind kind, uint64_t *totals, size_t count)
{
	struct writer bytes = { 0 };

	for (size_t i = 0; i < count; i++) {
		bytes.length = 0;
		put_varint(&bytes, totals[i]);
		edit_piece(input, (struct piece){ kind, i, count }, &bytes);

		struct reader in = reader_over(bytes.data, bytes.length);

		totals[i] = get_varint(&in);
	}
	writer_free(&bytes);
}

static int plant_all(const struct input *input, struct txn *txn, const struct records *records)
{
	struct writer bytes = { 0 };

	for (size_t i = 0; i < records->count; i++) {
		plant(input, txn, records, i, false);
		plant(input, txn, records, i, true);
		if (edit_piece(input, (struct piece){ DROP, i, records->count }, &bytes))
			txn_delete(txn, records->keys[i]);
	}
	/* The number of further totals is the store's own: fuzz_journal.c forges it. */
	plant_totals(input, TOTAL, txn->totals, TOTAL_PREALLOCATED_BYTES + 1);
	plant_totals(input, FURTHER_TOTAL, txn->totals + STORE_FIRST_TOTALS,
		     txn->totals[STORE_FURTHER_TOTALS]);
	writer_free(&bytes);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = input_parse(data, size, KINDS);
	const struct records *records = records_of(input.sample % SAMPLES);
	struct devices devices = sample_copy(input.sample % SAMPLES);
	struct fs *fs = planting_begin(&devices);

	MUST(!TRANSACT(fs->store, plant_all(&input, txn, records)));
	if (input.choices & CHOOSE_SHADOW)
		shadows_sync(fs->shadows, pool_members(fs->pool));
	planting_end(fs, input.choices & CHOOSE_MERGE);
	use_devices(&input, &devices);
	return 0;
}
