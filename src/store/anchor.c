#include "store/anchor.h"

#include <stdalign.h>

struct anchor {
	uint64_t sequence; /* 0: none */
	uint32_t page;
	struct journal_position checkpoint;
};

static int read_anchor(const struct flash *stick, uint32_t block, uint32_t page,
		       struct anchor *anchor)
{
	alignas(IO_ALIGN) uint8_t data[IO_ALIGN];
	const struct ondisk_anchor *raw = (const struct ondisk_anchor *)data;
	const struct superblock *superblock = &stick->superblock;
	int err =
		flash_read(stick, block, (size_t)page * superblock->page_bytes, data, sizeof data);

	*anchor = (struct anchor){ .page = page };
	if (err || !seal_holds(raw, sizeof *raw, ANCHOR_MAGIC, superblock->salt) ||
	    memcmp(raw->uuid, superblock->uuid, UUID_BYTES) != 0)
		return err;
	anchor->sequence = le64_get(raw->sequence);
	anchor->checkpoint = (struct journal_position){ .sequence = le64_get(raw->commit_sequence),
							.link = le64_get(raw->link),
							.block = le32_get(raw->block),
							.page = le32_get(raw->page) };
	return 0;
}

/*
 * Binary search. Sequence numbers rise from page 0 to the newest anchor; the pages after it are
 * empty, or left from before the block wrapped round.
 */
static int newest_in(const struct flash *stick, uint32_t block, struct anchor *newest)
{
	uint32_t end = flash_pages_per_block(stick);
	int err = read_anchor(stick, block, 0, newest);

	while (!err && newest->sequence && newest->page + 1 < end) {
		struct anchor middle;

		err = read_anchor(stick, block, (newest->page + end) / 2, &middle);
		if (middle.sequence > newest->sequence)
			*newest = middle;
		else
			end = middle.page;
	}
	if (err)
		newest->sequence = 0;
	return err;
}

int anchors_read(struct anchors *anchors, const struct flash *stick,
		 struct journal_position *checkpoint)
{
	struct anchor found[ANCHOR_BLOCKS];
	int errors[ANCHOR_BLOCKS];

	for (uint32_t block = 0; block < ANCHOR_BLOCKS; block++)
		errors[block] = newest_in(stick, block, &found[block]);

	unsigned newer = found[1].sequence > found[0].sequence;

	if (!found[newer].sequence)
		return errors[0] || errors[1] ? -EIO : -EUCLEAN;
	*checkpoint = found[newer].checkpoint;
	*anchors = (struct anchors){ .sequence = found[newer].sequence,
				     .first = !newer,
				     .degraded = found[0].sequence != found[1].sequence };
	anchors->next_page[newer] = found[newer].page + 1;
	anchors->next_page[!newer] = anchors->degraded ? 0 : found[!newer].page + 1;
	return 0;
}

int anchors_append(struct anchors *anchors, struct flash *stick,
		   const struct journal_position *checkpoint)
{
	const struct superblock *superblock = &stick->superblock;
	struct ondisk_anchor *raw = io_alloc(superblock->page_bytes);
	int err = 0;

	if (!raw)
		return -ENOMEM;
	memset(raw, 0, superblock->page_bytes);
	*raw = (struct ondisk_anchor){ .sequence = le64_of(++anchors->sequence),
				       .commit_sequence = le64_of(checkpoint->sequence),
				       .link = le64_of(checkpoint->link),
				       .block = le32_of(checkpoint->block),
				       .page = le32_of(checkpoint->page) };
	memcpy(raw->uuid, superblock->uuid, UUID_BYTES);
	seal_set(raw, sizeof *raw, ANCHOR_MAGIC, superblock->salt);
	for (unsigned i = 0; i < ANCHOR_BLOCKS && !err; i++) {
		uint32_t block = (anchors->first + i) % ANCHOR_BLOCKS;
		uint32_t page = anchors->next_page[block] % flash_pages_per_block(stick);

		anchors->next_page[block] = page + 1;
		err = flash_write(stick, block, (size_t)page * superblock->page_bytes, raw,
				  superblock->page_bytes);
		if (!err)
			err = device_flush(stick->device);
	}
	free(raw);
	return err;
}
