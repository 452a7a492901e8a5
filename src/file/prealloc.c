/* The runs that fallocate sets aside. Each is keyed by its end, so a search forwards finds it. */
#include "file/map.h"

static struct key key_for(const struct space *space, const struct node *node, uint64_t end)
{
	return key_of(SPACE_PREALLOCATED, node->ino, end / space_geometry(space)->sector_bytes);
}

int prealloc_next(struct space *space, struct txn *txn, const struct node *node, uint64_t offset,
		  struct preallocation *run)
{
	struct key_range keys =
		keys_from(SPACE_PREALLOCATED, node->ino, key_for(space, node, offset).minor + 1);
	struct record record;
	int err = node->flags & NODE_HAS_PREALLOCATED ? txn_next(txn, &keys, &record) : -ENOENT;

	return err ? err : preallocation_decode(space_geometry(space), &record, run);
}

static void insert(struct space *space, struct txn *txn, struct node *node,
		   const struct preallocation *run, struct range part)
{
	uint64_t sector = space_geometry(space)->sector_bytes;
	uint8_t bytes[32];
	struct writer out = WRITER_OVER(bytes);

	if (range_is_empty(part))
		return;
	put_varint(&out, address_disk(run->address) - 1);
	put_varint(&out, range_length(part) / sector);
	put_varint(&out, address_offset(preallocation_on_disk(run, part).start) / sector);
	txn_insert(txn, key_for(space, node, part.end), &out);
	node->allocated_sectors += range_length(part) / sector;
	node->flags |= NODE_HAS_PREALLOCATED;
	space_count_preallocated(txn, range_length(part), 0);
}

void prealloc_remove(struct space *space, struct txn *txn, struct node *node,
		     const struct preallocation *run, struct range part)
{
	txn_delete(txn, key_for(space, node, run->file.end));
	node->allocated_sectors =
		minus_or_zero(node->allocated_sectors,
			      range_length(run->file) / space_geometry(space)->sector_bytes);
	space_count_preallocated(txn, 0, range_length(run->file));
	insert(space, txn, node, run, (struct range){ run->file.start, part.start });
	insert(space, txn, node, run, (struct range){ part.end, run->file.end });
}

int prealloc_add(struct space *space, struct txn *txn, struct node *node, struct preallocation run)
{
	struct preallocation before;
	int err = run.file.start ? prealloc_next(space, txn, node, run.file.start - 1, &before) :
				   -ENOENT;

	if (err && err != -ENOENT)
		return err;
	if (!err && before.file.end == run.file.start &&
	    preallocation_on_disk(&before, before.file).end == run.address) {
		prealloc_remove(space, txn, node, &before, before.file);
		run = (struct preallocation){ { before.file.start, run.file.end }, before.address };
	}
	insert(space, txn, node, &run, run.file);
	return 0;
}
