#include "base/rangeset.h"

struct range_node {
	RB_ENTRY(range_node) link;
	struct range range;
};

static int by_end(const struct range_node *a, const struct range_node *b)
{
	return COMPARE(a->range.end, b->range.end);
}

RB_GENERATE_LOCAL(range_tree, range_node, link, by_end)

static struct range_node *first_ending_from(const struct rangeset *set, uint64_t end)
{
	struct range_node probe = { .range.end = end };

	return RB_NFIND(range_tree, (struct range_tree *)&set->tree, &probe);
}

static void link_node(struct rangeset *set, struct range_node *node, struct range range)
{
	node->range = range;
	RB_INSERT(range_tree, &set->tree, node);
	set->total += range_length(range);
	set->count++;
}

static void drop_node(struct rangeset *set, struct range_node *node)
{
	RB_REMOVE(range_tree, &set->tree, node);
	set->total -= range_length(node->range);
	set->count--;
	free(node);
}

static void resize_node(struct rangeset *set, struct range_node *node, struct range range)
{
	set->total += range_length(range) - range_length(node->range);
	node->range = range;
}

int rangeset_add(struct rangeset *set, struct range range)
{
	if (range_is_empty(range))
		return 0;

	struct range_node *node = first_ending_from(set, range.start), *next;

	if (!node || node->range.start > range.end) {
		node = malloc(sizeof *node);
		if (!node)
			return -ENOMEM;
		link_node(set, node, range);
		return 0;
	}
	range.start = MIN(range.start, node->range.start);
	range.end = MAX(range.end, node->range.end);
	while ((next = RB_NEXT(range_tree, &set->tree, node)) && next->range.start <= range.end) {
		range.end = MAX(range.end, next->range.end);
		drop_node(set, next);
	}
	resize_node(set, node, range);
	return 0;
}

int rangeset_remove(struct rangeset *set, struct range range)
{
	struct range_node *node;

	while (!range_is_empty(range) && (node = first_ending_from(set, range.start + 1)) &&
	       node->range.start < range.end) {
		struct range before = { node->range.start, range.start };
		struct range after = { range.end, node->range.end };

		if (range_is_empty(before) && range_is_empty(after)) {
			drop_node(set, node);
		} else if (range_is_empty(before) || range_is_empty(after)) {
			resize_node(set, node, range_is_empty(before) ? after : before);
		} else {
			struct range_node *split = malloc(sizeof *split);

			if (!split)
				return -ENOMEM;
			resize_node(set, node, after);
			link_node(set, split, before);
		}
	}
	return 0;
}

int rangeset_add_all(struct rangeset *set, const struct rangeset *from)
{
	int err = 0;

	for (struct range range = { 0 }; !err && rangeset_next(from, range.end, &range);)
		err = rangeset_add(set, range);
	return err;
}

void rangeset_clear(struct rangeset *set)
{
	while (!RB_EMPTY(&set->tree))
		drop_node(set, RB_ROOT(&set->tree));
}

bool rangeset_next(const struct rangeset *set, uint64_t at, struct range *found)
{
	const struct range_node *node = at < UINT64_MAX ? first_ending_from(set, at + 1) : NULL;

	if (node)
		*found = node->range;
	return node;
}

bool rangeset_overlaps(const struct rangeset *set, struct range range)
{
	struct range next;

	return rangeset_next(set, range.start, &next) &&
	       !range_is_empty(range_overlap(next, range));
}

struct range rangeset_first_gap(const struct rangeset *set, struct range within)
{
	struct range next;

	while (!range_is_empty(within) && rangeset_next(set, within.start, &next)) {
		if (next.start > within.start)
			return (struct range){ within.start, MIN(within.end, next.start) };
		within.start = MIN(next.end, within.end);
	}
	return within;
}
