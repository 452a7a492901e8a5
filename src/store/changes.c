#include "store/changes.h"

static inline int by_key(const struct change *a, const struct change *b)
{
	return key_compare(a->key, b->key);
}

RB_GENERATE_LOCAL(change_tree, change, by_key, by_key)

struct change *change_new(const struct record *record)
{
	struct change *change = malloc(sizeof *change + record->length);

	if (!change)
		return NULL;
	*change = (struct change){ .key = record->key,
				   .length = record->length,
				   .deleted = record->deleted,
				   .fresh = record->fresh };
	if (record->length)
		memcpy(change->value, record->value, record->length);
	return change;
}

struct change *changes_put(struct changes *changes, struct change *change)
{
	struct change *replaced = RB_INSERT(change_tree, &changes->tree, change);

	if (replaced) {
		changes_remove(changes, replaced);
		RB_INSERT(change_tree, &changes->tree, change);
	}
	changes->count++;
	changes->bytes += change_bytes(change);
	return replaced;
}

void changes_remove(struct changes *changes, struct change *change)
{
	RB_REMOVE(change_tree, &changes->tree, change);
	changes->count--;
	changes->bytes -= change_bytes(change);
}

static void free_subtree(struct change *change)
{
	while (change) {
		struct change *right = RB_RIGHT(change, by_key);

		free_subtree(RB_LEFT(change, by_key));
		free(change);
		change = right;
	}
}

void changes_clear(struct changes *changes)
{
	free_subtree(RB_ROOT(&changes->tree));
	*changes = (struct changes){ 0 };
}

static struct change *up_to(struct change *change, struct key last)
{
	return change && key_compare(change->key, last) <= 0 ? change : NULL;
}

struct change *changes_first(const struct changes *changes, struct key_range range)
{
	struct change probe;

	probe.key = range.first;
	return up_to(RB_NFIND(change_tree, (struct change_tree *)&changes->tree, &probe),
		     range.last);
}

struct change *changes_find(const struct changes *changes, struct key key)
{
	return changes_first(changes, (struct key_range){ key, key });
}

struct change *changes_next(struct change *change, struct key last)
{
	return up_to(RB_NEXT(change_tree, NULL, change), last);
}
