/* Filling a new store from another, block by block, without going through the journal. */
#include "store/internal.h"

#include "store/txn.h"

struct load {
	struct store *store;
	struct dirblock_builder builder;
	bool has_blocks;
};

static int append_block(struct load *load)
{
	struct store *store = load->store;
	struct dirblock *block;
	int err = builder_finish(&load->builder, store->state.next_serial++, &block);

	if (err)
		return err;
	if (!load->has_blocks)
		block->first = KEY_MIN;
	err = merge_write_block(store, block);
	free(block->image);
	block->image = NULL;
	if (!err)
		err = load->has_blocks ?
			      blockmap_switch(store, store->block_count, 0, &block, 1, 0) :
			      blockmap_switch(store, 0, 1, &block, 1, 0);
	if (err)
		dirblock_free(block);
	load->has_blocks = true;
	return err;
}

static int add_record(struct load *load, const struct record *record)
{
	if (record->length > dirblock_value_max(store_block_bytes(load->store)))
		return -EFBIG;
	if (builder_add(&load->builder, record))
		return 0;

	int err = append_block(load);

	if (!err)
		builder_add(&load->builder, record);
	return err;
}

/* Reads the block whole first: chunk by chunk, a disk would lose a rotation for each. */
static int copy_block(struct load *load, struct store *source, size_t index)
{
	struct dirblock *block = source->blocks[index];
	uint8_t *image;
	int err = store_read_block(source, block, &image);

	if (err)
		return err;
	store_drop_image(source, block);
	block->image = image;
	source->image_bytes += store_block_bytes(source);

	struct scan scan = scan_over(source, store_block_keys(source, index));

	while (!(err = scan_next(&scan)) && !(err = add_record(load, &scan.record)))
		;
	scan_end(&scan);
	cache_forget_block(source, block);
	return err == -ENOENT ? 0 : err;
}

int store_measure(struct store *store, uint64_t *bytes)
{
	struct scan scan = scan_over(store, ALL_KEYS);
	struct record_writer records = { 0 };
	int err;

	for (*bytes = 0; !(err = scan_next(&scan)); records.out.length = 0) {
		record_put(&records, &scan.record);
		*bytes += records.out.length;
	}
	if (err == -ENOENT)
		err = records.out.failed ? -ENOMEM : 0;
	writer_free(&records.out);
	scan_end(&scan);
	return err;
}

int store_load(struct store *store, struct store *source,
	       void (*progress)(void *context, uint64_t done, uint64_t total), void *context)
{
	struct load load = { .store = store };
	uint64_t total = store_used_bytes(source);
	int err = 0;

	store->state = source->state;
	builder_init(&load.builder, &store->stick.superblock);
	for (size_t i = 0; !err && i < source->block_count; i++) {
		err = copy_block(&load, source, i);
		if (!err && progress)
			progress(context, MIN(store->block_fill_bytes, total), total);
	}
	if (!err && builder_bytes(&load.builder))
		err = append_block(&load);
	if (!err)
		err = device_flush(store->stick.device);
	if (!err && progress)
		progress(context, total, total);
	builder_destroy(&load.builder);
	store_touch(store);
	return err;
}
