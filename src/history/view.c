/* Deriving the records of nodes in snapshots, by N1, and those of the folder that has them all. */
#include "history/internal.h"

static struct key with_id(struct key key, uint64_t id)
{
	return key_of((enum key_space)key_space(key), id, key.minor);
}

/*
 * Moves on to the first key that has a live record, which it gives, or a version. Both are searched
 * a stretch at a time, or each entry of a deleted folder would pass all deletions after it again.
 */
static int find_candidate(struct txn *txn, struct key_range *keys, struct record *live,
			  bool *is_live, bool *is_changed)
{
	for (struct key_range stretch; !key_range_is_empty(*keys);
	     keys->first = key_after(stretch.last)) {
		struct key_range rest = stretch = txn_first_stretch(txn, *keys);
		struct key changed;
		int err = txn_next(txn, &rest, live);

		if (err && err != -ENOENT)
			return err;
		*is_live = !err;
		err = history_next_changed(
			txn, (struct key_range){ keys->first, *is_live ? live->key : stretch.last },
			&changed);
		if (err && err != -ENOENT)
			return err;
		*is_changed = !err;
		*is_live = *is_live && (err || !key_compare(changed, live->key));
		if (*is_changed || *is_live) {
			keys->first = *is_changed ? changed : live->key;
			return 0;
		}
	}
	return -ENOENT;
}

/* Like next_extent, it takes live keys of one id. */
static int next_record(const struct history *history, struct txn *txn, size_t rank,
		       struct key_range *keys, struct record *record)
{
	bool is_listing = key_space(keys->first) == SPACE_ENTRY && keys->last.minor == UINT64_MAX;
	bool is_live, is_changed;
	int err;

	while (!(err = find_candidate(txn, keys, record, &is_live, &is_changed))) {
		struct key key = keys->first;
		struct version version;

		err = is_changed ? version_oldest(history, txn, key, ranks_from(history, rank),
						  &version) :
				   -ENOENT;
		if (err && err != -ENOENT)
			break;
		keys->first = key_after(key);
		if (!err)
			*record = (struct record){ .key = key,
						   .value = version.value.data,
						   .length = (uint32_t)version.value.length };
		if (err ? is_live : record->length != 0)
			return 0;
		if (is_listing && (err = txn_pass(txn)))
			break;
	}
	return err;
}

/* The first of `parts`, which are of one segment. A live inline map stands for its part 0. */
static int next_part(const struct history *history, struct txn *txn, size_t rank,
		     struct key_range parts, struct record *record)
{
	struct key key = parts.first, first = { key.major, key.minor >> PART_BITS << PART_BITS };
	struct version version;
	struct node node;
	int err = version_oldest(history, txn, first, ranks_from(history, rank), &version);

	if (!err) {
		err = txn_get(txn, version_key((struct version_name){ key, version.name.number }),
			      record);
		record->key = key;
		return !err && !record->length ? -ENOENT : err;
	}
	if (err != -ENOENT)
		return err;
	err = txn_next(txn, &parts, record);
	if (err != -ENOENT || key.minor || (err = live_file(txn, key_id(key), &node)))
		return err;
	if (!node.inline_map_bytes)
		return -ENOENT;
	return txn_derive(
		txn, key,
		&(struct writer){ .data = node.inline_map, .length = node.inline_map_bytes },
		record);
}

static int next_extent(const struct history *history, struct txn *txn, size_t rank,
		       struct key_range *keys, struct record *record)
{
	while (!key_range_is_empty(*keys)) {
		struct key end = { keys->first.major,
				   MIN(keys->first.minor | ((1 << PART_BITS) - 1),
				       keys->last.minor) };
		int err = next_part(history, txn, rank, (struct key_range){ keys->first, end },
				    record);

		if (!err)
			keys->first = key_after(record->key);
		if (err != -ENOENT)
			return err;
		keys->first = key_after(end);
		if ((err = find_candidate(txn, keys, record, &(bool){ 0 }, &(bool){ 0 })))
			return err;
		keys->first.minor = round_down(keys->first.minor, 1 << PART_BITS);
	}
	return -ENOENT;
}

int view_needs(const struct history *history, struct txn *txn, size_t rank, struct key key,
	       bool *needs)
{
	struct key_range names = keys_from(SPACE_BACK, key_id(key), 0);
	struct record record;

	*needs = key_id(key) < history->snapshots[rank].next_ino;
	if (!*needs || key_id(key) == ROOT_INO ||
	    (key_space(key) != SPACE_EXTENT && key_space(key) != SPACE_XATTR))
		return 0;

	int err = next_record(history, txn, rank, &names, &record);

	*needs = !err;
	return err == -ENOENT ? 0 : err;
}

static struct key entry_key_of(const struct txn *txn, const struct snapshot *snapshot)
{
	return key_of(
		SPACE_ENTRY, SNAPSHOTS_INO,
		name_cookie(txn->totals[TOTAL_HASH_SEED], SNAPSHOTS_INO, span_of(snapshot->name)));
}

static bool includes(struct key_range keys, struct key key)
{
	return key_compare(keys.first, key) <= 0 && key_compare(key, keys.last) <= 0;
}

static int derive_node(struct txn *txn, const struct node *node, struct record *record)
{
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct writer out = WRITER_OVER(bytes);

	node_encode(node, &out);
	return txn_derive(txn, node->key, &out, record);
}

/* The kernel drops a listing that it has cached when it sees another mtime. */
static int derive_folder(const struct history *history, struct txn *txn, struct key_range keys,
			 struct record *record)
{
	struct node folder = { .ino = SNAPSHOTS_INO,
			       .key = key_of(SPACE_NODE, SNAPSHOTS_INO, 0),
			       .mode = S_IFDIR | 0755,
			       .nlink = 2 + (uint32_t)history_count(history),
			       .size = history_count(history),
			       .atime = history->changed_at,
			       .mtime = history->changed_at,
			       .ctime = history->changed_at };

	return includes(keys, folder.key) ? derive_node(txn, &folder, record) : -ENOENT;
}

/* The entry of a snapshot has the root directory of then in it. */
static int derive_entry(const struct history *history, struct txn *txn, struct key_range keys,
			struct record *record)
{
	const struct snapshot *first = NULL;
	struct node root;

	for (size_t rank = 0; rank < history->count; rank++) {
		const struct snapshot *snapshot = &history->snapshots[rank];
		struct key key = entry_key_of(txn, snapshot);

		if (!snapshot->is_dying && includes(keys, key)) {
			first = snapshot;
			keys.last = key;
		}
	}
	if (!first)
		return -ENOENT;

	int err = required(node_at(
		txn, key_of(SPACE_NODE, ino_in_snapshot(first->number, ROOT_INO), 0), &root));

	if (err || !S_ISDIR(root.mode))
		return err ? err : -EUCLEAN;
	root.key = keys.last;
	root.name = span_of(first->name);
	return derive_node(txn, &root, record);
}

static int derive_back(const struct snapshot *snapshot, struct txn *txn, struct key_range keys,
		       struct record *record)
{
	struct key entry = entry_key_of(txn, snapshot), key = { keys.first.major, entry.minor };
	uint8_t bytes[16];
	struct writer out = WRITER_OVER(bytes);

	back_encode(entry, &out);
	return includes(keys, key) ? txn_derive(txn, key, &out, record) : -ENOENT;
}

static int next_in_snapshot(const struct history *history, struct txn *txn,
			    const struct snapshot *snapshot, struct key_range *keys,
			    struct record *record)
{
	uint64_t ino = key_id(keys->first), id = live_ino(ino);
	struct key_range live = { with_id(keys->first, id), with_id(keys->last, id) };
	unsigned space = key_space(keys->first);

	if (id >= snapshot->next_ino || space == SPACE_UNFINISHED || space == SPACE_PREALLOCATED)
		return -ENOENT;

	int err = (space == SPACE_EXTENT ? next_extent : next_record)(
		history, txn, rank_of(history, snapshot->number), &live, record);

	keys->first = key_range_is_empty(live) ? key_after(keys->last) : with_id(live.first, ino);
	if (!err)
		record->key = with_id(record->key, ino);
	return err;
}

int view_next_derived(void *context, struct txn *txn, struct key_range *keys, struct record *record)
{
	const struct history *history = context;
	uint64_t ino = key_id(keys->first);
	unsigned space = key_space(keys->first);
	const struct snapshot *snapshot = history_snapshot(history, snapshot_of(ino));
	int err;

	if (space < SPACE_UNFINISHED || space > SPACE_XATTR || ino == INO_MAX ||
	    key_range_is_empty(*keys))
		return txn_next_stored(txn, keys, record);
	if (ino == SNAPSHOTS_INO)
		err = (space == SPACE_ENTRY ? derive_entry : derive_folder)(history, txn, *keys,
									    record);
	else if (!snapshot)
		return -ESTALE;
	else if (is_top_of_snapshots(ino) && space == SPACE_BACK)
		err = derive_back(snapshot, txn, *keys, record);
	else
		return next_in_snapshot(history, txn, snapshot, keys, record);
	if (!err)
		keys->first = key_after(record->key);
	return err;
}
