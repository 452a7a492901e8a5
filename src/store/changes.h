/* An ordered set of record changes: those of one transaction, or all that are not yet merged. */
#ifndef METAFS_STORE_CHANGES_H
#define METAFS_STORE_CHANGES_H

#include "base/containers.h"
#include "store/record.h"

struct change {
	RB_ENTRY(change) by_key;
	struct key key;
	LIST_ENTRY(change) link;
	uint64_t sequence; /* of the commit that has it, or will */
	uint32_t length;
	uint32_t hidden_bytes; /* of the record in its block that it replaces or deletes */
	bool is_weighed;       /* otherwise that is an estimate */
	bool deleted, fresh;
	bool deletes_stored; /* it was counted as deleting a record of its block */
	bool logged; /* a commit has an earlier change to this key, which replay must undo */
	uint8_t value[];
};

LIST_HEAD(change_list, change);

/* Zero-initialised, it is empty. */
struct changes {
	RB_HEAD(change_tree, change) tree;
	size_t count;
	uint64_t bytes;
};

/* An upper bound on what it takes up, encoded. */
static inline uint64_t change_bytes(const struct change *change)
{
	return RECORD_OVERHEAD_BYTES + change->length;
}

static inline struct record change_record(const struct change *change)
{
	return (struct record){ change->key, change->value, change->length, change->deleted,
				change->fresh };
}

/* Copies the value. Free it with free(). */
struct change *change_new(const struct record *record);

/* Returns the change that it replaces, if any. */
struct change *changes_put(struct changes *changes, struct change *change);
void changes_remove(struct changes *changes, struct change *change);
void changes_clear(struct changes *changes);

struct change *changes_find(const struct changes *changes, struct key key);
/* The first within a range, and the one after `change` up to `last`. */
struct change *changes_first(const struct changes *changes, struct key_range range);
struct change *changes_next(struct change *change, struct key last);

#endif
