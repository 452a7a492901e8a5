/* Which directory blocks the shadow has, and where. */
#include "shadow/internal.h"

static int by_checksum(const void *a, const void *b)
{
	return COMPARE(((const struct block_copy *)a)->header_checksum,
		       ((const struct block_copy *)b)->header_checksum);
}

struct block_copy *shadow_copy_of(const struct shadow *shadow, const struct dirblock *block)
{
	const struct block_copy wanted = { .header_checksum = block->header_checksum };
	const struct copy_table *table = &shadow->table;
	struct block_copy *copy =
		table->count && block->fill_bytes ?
			bsearch(&wanted, table->copies, table->count, sizeof wanted, by_checksum) :
			NULL;

	return copy && copy->ranges.count ? copy : NULL;
}

void copy_table_clear(struct copy_table *table)
{
	for (size_t i = 0; i < table->count; i++)
		rangeset_clear(&table->copies[i].ranges);
	free(table->copies);
	*table = (struct copy_table){ 0 };
}

void shadow_adopt_copies(struct shadow *shadow, struct copy_table *table)
{
	copy_table_clear(&shadow->table);
	shadow->table.copies = table->copies;
	for (size_t i = 0; i < table->count; i++)
		if (table->copies[i].ranges.count)
			table->copies[shadow->table.count++] = table->copies[i];
	if (shadow->table.count)
		qsort(table->copies, shadow->table.count, sizeof *table->copies, by_checksum);
	*table = (struct copy_table){ 0 };
}

int read_scattered(struct device *disk, const struct rangeset *ranges, struct range part,
		   void *data)
{
	struct range range = { 0 };
	int err = part.end <= ranges->total ? 0 : -EUCLEAN;

	for (uint64_t at = 0; !err && at < part.end && rangeset_next(ranges, range.end, &range);
	     at += range_length(range)) {
		struct range here =
			range_overlap(part, (struct range){ at, at + range_length(range) });

		if (!range_is_empty(here))
			err = device_read(disk, (uint8_t *)data + (here.start - part.start),
					  range_length(here),
					  address_offset(range.start) + (here.start - at));
	}
	return err;
}

/* One on a disk that is spinning, if there is one. */
static const struct shadow *next_holder(const struct shadows *shadows, const struct dirblock *block,
					disk_mask tried)
{
	const struct shadow *holder = NULL;

	FOR_EACH_DISK(number, shadows->opened & ~tried) {
		const struct shadow *shadow = shadows->all[number];

		if (shadow_copy_of(shadow, block) &&
		    (!holder || (disk_is_awake(shadow->disk) && !disk_is_awake(holder->disk))))
			holder = shadow;
	}
	return holder;
}

static int read_copy(void *shadows, const struct dirblock *block, uint64_t *tried,
		     struct range bytes, void *pages)
{
	const struct shadow *shadow = next_holder(shadows, block, *tried);
	struct rangeset ranges = { 0 }; /* the copy's own may be replaced during the read */
	struct disk_view view;

	if (!shadow)
		return -ENOENT;
	*tried |= disk_bit(shadow_number(shadow));
	disk_view_init(&view, shadow->disk);
	disk_announce(shadow->disk, (struct disk_user){ .cause = METAFS_WOKEN_BY_SHADOW });

	int err = rangeset_add_all(&ranges, &shadow_copy_of(shadow, block)->ranges);

	if (!err)
		err = read_scattered(&view.device, &ranges, bytes, pages);
	rangeset_clear(&ranges);
	return err;
}

void shadow_offer_copies(struct shadow *shadow)
{
	store_use_copies(shadow->store, (struct block_copies){ disk_name(shadow->disk), read_copy,
							       shadow->shadows });
}
