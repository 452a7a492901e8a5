/* Saving the version of what a transaction is about to change, by N1. */
#include "history/internal.h"

/* The newest snapshot that looks at a key; or NO_RANK. */
static int find_keeper(const struct history *history, struct txn *txn, struct key key, size_t *rank)
{
	bool needs = false;
	int err = 0;

	*rank = history->count;
	while (!err && !needs && (*rank = living_before(history, *rank)) != NO_RANK) {
		if (key_id(key) >= history->snapshots[*rank].next_ino) {
			*rank = NO_RANK; /* the older ones know of even fewer nodes */
			break;
		}
		err = view_needs(history, txn, *rank, key, &needs);
	}
	return err;
}

/* A map has versions of its own, so that all the units of a segment can be found in one place. */
static void insert_without_map(struct txn *txn, struct version_name name, const struct record *old)
{
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct writer out = WRITER_OVER(bytes);
	bool may_be_node = key_space(old->key) == SPACE_NODE || key_space(old->key) == SPACE_ENTRY;
	struct node node;

	if (may_be_node && !node_decode(old, &node) && node.inline_map_bytes) {
		node.inline_map_bytes = 0;
		node.flags |= NODE_HAS_EXTENTS;
		node_encode(&node, &out);
	} else if (old->length <= sizeof bytes) { /* only damage is longer */
		put_bytes(&out, old->value, old->length);
	}
	version_insert(txn, name, (struct span){ out.data, out.length });
}

static int save_change(const struct history *history, struct txn *txn, const struct record *change)
{
	struct version version;
	struct record old;
	size_t rank;
	int err = find_keeper(history, txn, change->key, &rank);

	if (err || rank == NO_RANK)
		return err;
	err = version_oldest(history, txn, change->key, ranks_from(history, rank), &version);
	/* What has come and gone since the newest snapshot leaves no trace. */
	if (!err && change->deleted && !version.value.length && version.rank == history->count - 1)
		version_delete(txn, version.name);
	if (err != -ENOENT)
		return err;

	struct version_name name = { change->key, history->snapshots[rank].number };

	err = txn_get_unchanged(txn, change->key, &old);
	if (!err)
		insert_without_map(txn, name, &old);
	else if (err == -ENOENT && !change->deleted)
		version_insert(txn, name, (struct span){ 0 });
	return err == -ENOENT ? 0 : err;
}

/* Names come before xattrs, whose keeper depends on them. */
int save_changes(struct history *history, struct txn *txn)
{
	struct key_range keys = { keys_of_space(SPACE_NODE).first,
				  keys_of_space(SPACE_XATTR).last };
	struct record change;
	int err = 0;

	if (txn->is_retroactive)
		return 0;
	while (!err && history_count(history) && txn_next_change(txn, &keys, &change))
		if (key_space(change.key) != SPACE_EXTENT &&
		    key_space(change.key) != SPACE_PREALLOCATED)
			err = save_change(history, txn, &change);
	return err;
}

/* Leaves the newest version of the segment in `segment`; -ENOENT if it has none. */
static int save_segment(const struct history *history, struct txn *txn, const struct node *node,
			uint64_t offset, struct version *newest, struct segment *segment)
{
	struct key key = extent_key(node->ino, offset, 0);
	size_t rank;
	int err = find_keeper(history, txn, key, &rank);

	/* With no keeper, a snapshot that is dying or has lost the name may have a version. */
	if (!err)
		err = version_newest(history, txn, key,
				     ranks_from(history, rank == NO_RANK ? 0 : rank), newest);
	if (!err)
		return segment_version_read(geometry_of(history), txn, newest->name, segment);
	if (err != -ENOENT || rank == NO_RANK)
		return err;
	*newest =
		(struct version){ .name = { key, history->snapshots[rank].number }, .rank = rank };
	err = segment_read(geometry_of(history), txn, node, offset, segment);
	if (!err)
		segment_version_insert(geometry_of(history), txn, newest->name, segment);
	return err;
}

/* By N3, a live unit that is in any version is in the newest. */
int history_before_remap(struct history *history, struct txn *txn, const struct node *node,
			 uint64_t offset, struct units *lost)
{
	struct segment segment;
	struct version newest;
	struct units held;
	int err = history->count ? save_segment(history, txn, node, offset, &newest, &segment) :
				   -ENOENT;

	if (err)
		return err == -ENOENT ? 0 : err;
	held.count = 0;
	for (size_t i = 0; i < lost->count; i++)
		if (segment_has_unit(&segment, &lost->at[i]))
			held.at[held.count++] = lost->at[i];
	units_drop_common(lost, &segment);
	return tally_add(history, txn, &newest, &held);
}
