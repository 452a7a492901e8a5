/* Filling a new store from another, block by block, without going through the journal. */
#include "meta/internal.h"

#include "meta/txn.h"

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

int store_load(struct store *store, struct store *source,
	       void (*progress)(void *context, uint64_t done, uint64_t total), void *context)
{
	struct load load = { .store = store };
	struct scan scan = scan_over(source, ALL_KEYS);
	uint64_t total = store_used_bytes(source);
	int err;

	store->state = source->state;
	builder_init(&load.builder, &store->stick.superblock);
	while (!(err = scan_next(&scan))) {
		if (scan.record.length > dirblock_value_max(store_block_bytes(store))) {
			err = -EFBIG;
			break;
		}
		if (builder_add(&load.builder, &scan.record))
			continue;
		err = append_block(&load);
		if (err)
			break;
		builder_add(&load.builder, &scan.record);
		if (progress)
			progress(context, MIN(store->block_fill_bytes, total), total);
	}
	if (err == -ENOENT)
		err = builder_bytes(&load.builder) ? append_block(&load) : 0;
	if (!err)
		err = device_flush(store->stick.device);
	if (!err && progress)
		progress(context, total, total);
	builder_destroy(&load.builder);
	scan_end(&scan);
	store_touch(store);
	return err;
}
