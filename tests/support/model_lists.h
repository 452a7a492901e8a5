/* What the model, and the comparison of a volume with it, both need. */
#ifndef METAFS_TESTS_MODEL_LISTS_H
#define METAFS_TESTS_MODEL_LISTS_H

#include "disk/buffers.h"
#include "support/model.h"

/* In place of the digest of a window that cannot be read. */
#define ABSENT_WINDOW 0
#define ITEMS(list, type) ((type *)(list).data)
#define ITEM_COUNT(list, type) ((list).length / sizeof(type))

static inline void append(struct writer *list, const void *item, size_t bytes)
{
	model_is_allocating = true;
	put_bytes(list, item, bytes);
	model_is_allocating = false;
	assert_false(list->failed);
}

static inline struct frozen_node *frozen_node(const struct model_snapshot *snapshot, uint64_t ino)
{
	return ino < ITEM_COUNT(snapshot->nodes, struct frozen_node) ?
		       ITEMS(snapshot->nodes, struct frozen_node) + ino :
		       NULL;
}

static inline size_t operation_count(const struct model *model)
{
	return ITEM_COUNT(model->history, struct tree_state);
}

static inline struct range window_at(uint64_t offset, size_t size)
{
	return (struct range){ offset, MIN(offset + WINDOW_BYTES, size) };
}

static inline void append_digest(struct writer *digests, const uint8_t *bytes, struct range window)
{
	uint64_t digest =
		bytes ? checksum(bytes + window.start, range_length(window)) : ABSENT_WINDOW;

	append(digests, &digest, sizeof digest);
}

/* A tree's digest is the sum of these, so the order of the entries does not matter. */
static inline uint64_t entry_digest(uint64_t directory, const char *name, uint64_t ino,
				    const struct model_node *node)
{
	uint64_t fields[7 + MODEL_XATTRS] = { directory,	  ino,
					      node->mode,	  node->uid,
					      node->nlink,	  (uint64_t)node->atime,
					      node->target_digest };

	memcpy(fields + 7, node->xattr_digests, sizeof node->xattr_digests);
	return checksum_seeded(fields, sizeof fields, checksum(name, strlen(name)));
}

#endif
