/* Going through records, nodes and extents in the order of their keys, in constant memory. */
#include "check/internal.h"

#define RECORDS_PER_PROGRESS 4096

int walk_records(struct check *check, struct key_range keys, record_visitor *visit, void *context)
{
	struct scan scan = scan_over(check->volume.store, keys);
	int err;

	while (!(err = scan_next(&scan)) && !(err = required(visit(check, &scan.record, context))))
		;
	scan_end(&scan);
	return err == -ENOENT ? 0 : err;
}

struct watched_walk {
	const char *activity;
	record_visitor *visit;
	void *context;
	uint64_t records;
};

/* Counts whole blocks, so it is only an estimate. */
static uint64_t bytes_before(const struct store *store, struct key key)
{
	uint64_t bytes = 0;

	for (size_t i = 1;
	     i < store_block_count(store) && key_compare(store_block_at(store, i)->first, key) <= 0;
	     i++)
		bytes += store_block_at(store, i - 1)->fill_bytes;
	return bytes;
}

static int visit_watched(struct check *check, const struct record *record, void *context)
{
	const struct store *store = check->volume.store;
	struct watched_walk *walk = context;

	if (++walk->records % RECORDS_PER_PROGRESS == 0)
		show_progress(check, walk->activity, bytes_before(store, record->key),
			      bytes_before(store, key_of(SPACE_BACK, 0, 0)) +
				      store_stick(store)->superblock.block_bytes);
	return is_in_snapshot(key_id(record->key)) ? 0 : walk->visit(check, record, walk->context);
}

int walk_node_records(struct check *check, const char *activity, record_visitor *visit,
		      void *context)
{
	struct key_range keys = { keys_of_space(SPACE_UNFINISHED).first,
				  keys_of_space(SPACE_ENTRY).last };

	return walk_records(check, keys, visit_watched,
			    &(struct watched_walk){ activity, visit, context, 0 });
}

struct node_walk {
	node_visitor *visit;
	void *context;
};

static int visit_node(struct check *check, const struct record *record, void *context)
{
	const struct node_walk *walk = context;
	struct node node;

	if ((key_space(record->key) != SPACE_ENTRY && record->key.minor) ||
	    node_decode(record, &node))
		return 0;

	/* Only one of several nodes with the same number has its records, which are read once. */
	const struct mention *holder = node.flags ? census_node(check, node.ino) : NULL;

	if (holder && key_compare(mention_key(holder), node.key) != 0)
		node.flags = 0;
	return walk->visit(check, &node, walk->context);
}

int walk_nodes(struct check *check, const char *activity, node_visitor *visit, void *context)
{
	return walk_node_records(check, activity, visit_node,
				 &(struct node_walk){ visit, context });
}

struct segment_walk {
	const struct node *node;
	segment_visitor *visit;
	void *context;
	bool first_is_inline;
};

static int finish_segment(struct check *check, const struct segment_walk *walk)
{
	int err = check->segment.count ?
			  walk->visit(check, walk->node, &check->segment, walk->context) :
			  0;

	check->segment.count = 0;
	return err;
}

/* Leaves the segment as it was if the part makes no sense. */
static bool append_part(struct check *check, struct span part)
{
	size_t count = check->segment.count;

	if (part.length &&
	    !extents_decode(space_geometry(check->volume.space), part, &check->segment))
		return true;
	check->segment.count = count;
	return false;
}

static int visit_part(struct check *check, const struct record *record, void *context)
{
	const struct segment_walk *walk = context;
	uint64_t offset;

	if (extent_key_decode(record->key, &offset) ||
	    record->key.minor % (1 << PART_BITS) >= SEGMENT_PARTS ||
	    (!offset && walk->first_is_inline))
		return reject_record(check, PROBLEM_EXTENT, walk->node->ino, record->key);

	int err = offset != check->segment.offset ? finish_segment(check, walk) : 0;

	check->segment.offset = offset;
	if (err || append_part(check, (struct span){ record->value, record->length }))
		return err;
	return reject_record(check, PROBLEM_EXTENT, walk->node->ino, record->key);
}

static int try_drop_inline_map(struct txn *txn, struct key key)
{
	struct node node;
	int err = repair_load_node(txn, key, &node);

	if (err)
		return err;
	node.inline_map_bytes = 0;
	node_put(txn, &node);
	return 0;
}

int walk_segments(struct check *check, const struct node *node, segment_visitor *visit,
		  void *context)
{
	struct segment_walk walk = { node, visit, context, false };
	int err = 0;

	check->segment.offset = check->segment.count = 0;
	walk.first_is_inline =
		append_part(check, (struct span){ node->inline_map, node->inline_map_bytes });
	if (node->inline_map_bytes && !walk.first_is_inline &&
	    found(check, PROBLEM_EXTENT, node->ino, "within the first %" PRIu64 " bytes",
		  SEGMENT_BYTES))
		err = REPAIR(check, try_drop_inline_map(txn, node->key));
	if (!err && node->flags & NODE_HAS_EXTENTS)
		err = walk_records(check, keys_from(SPACE_EXTENT, node->ino, 0), visit_part, &walk);
	return err ? err : finish_segment(check, &walk);
}

int walk_held(struct check *check, segment_visitor *visit, void *context)
{
	int err = 0;

	for (struct file_position next = HISTORY_WALK_START; !err && next.ino;) {
		err = TRANSACT(check->volume.store,
			       history_walk(check->volume.history, txn, &next, &check->segment));
		if (!err && check->segment.count)
			err = visit(check,
				    &(struct node){ .ino = next.ino, .size = FILE_MAX_BYTES },
				    &check->segment, context);
	}
	return err;
}

struct range unit_live_span(const struct segment *segment, size_t index)
{
	const struct slice *slices = segment->slices;
	const struct unit *unit = &slices[index].unit;
	struct range span = slices[index].live, within = unit_in_file(unit);

	for (size_t i = index; i-- && slices[i].live.end > within.start;)
		if (units_are_equal(&slices[i].unit, unit))
			return (struct range){ 0 };
	for (size_t i = index + 1; i < segment->count && slices[i].live.start < within.end; i++)
		if (units_are_equal(&slices[i].unit, unit))
			span.end = slices[i].live.end;
	return span;
}
