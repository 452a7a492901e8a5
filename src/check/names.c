/* How nodes, names and directories fit together, judged from the census. */
#include "check/internal.h"

int check_root(struct check *check)
{
	if (census_node(check, ROOT_INO) || !found(check, PROBLEM_NO_ROOT, 0, "%" PRIu64 " entries",
						   census_entries(check, ROOT_INO).entries))
		return 0;
	return REPAIR(check, repair_root(&check->volume, txn));
}

static int try_match_back(struct txn *txn, const struct mention *mention, bool *matches)
{
	struct record record;
	uint64_t directory;
	int err = txn_get(txn, key_of(SPACE_BACK, mention->ino, mention->cookie), &record);

	*matches = !err && !back_decode(&record, &directory) && directory == mention->directory;
	return err == -ENOENT ? 0 : err;
}

/* Of several entries that hold the same node, the one that has the back record goes first. */
static int choose_holder(struct check *check, struct mention *first, struct mention *end)
{
	for (struct mention *other = first + 1; other < end && other->kind == MENTION_EMBEDDED;
	     other++) {
		struct mention chosen = *other;
		bool matches;
		int err = TRANSACT(check->volume.store, try_match_back(txn, other, &matches));

		if (err)
			return err;
		if (matches) {
			*other = *first;
			*first = chosen;
		}
	}
	return 0;
}

static int reject_rival(struct check *check, struct mention *rival)
{
	struct key key = mention_key(rival);

	rival->is_void = true;
	if (rival->kind == MENTION_ORPHAN)
		return reject_record(check, PROBLEM_DUPLICATE_INODE, rival->ino, key);
	if (!found(check, PROBLEM_DUPLICATE_INODE, rival->ino, "the other is in directory %" PRIu64,
		   key_id(key)))
		return 0;
	return REPAIR(check, repair_renumber(txn, key));
}

static int judge_link(struct check *check, const struct mention *holder, struct mention *link)
{
	struct key key = mention_key(link);

	if (holder->kind != MENTION_NODE || holder->type != link->type) {
		link->is_void = true;
		return reject_record(check, PROBLEM_DANGLING_LINK, link->ino, key);
	}
	/* The cookie keys the back record, so a node's names must differ in it. */
	if (link[-1].cookie != link->cookie || link[-1].is_void)
		return 0;
	if (!found(check, PROBLEM_MISPLACED_ENTRY, link->ino,
		   "its name in directory %" PRIu64 " has the cookie of another", key_id(key)))
		return 0;
	return REPAIR(check, repair_entry_key(txn, key));
}

static int judge_group(struct check *check, struct mention *first, struct mention *end)
{
	bool has_name = first->kind != MENTION_NODE || first->ino == ROOT_INO;
	int err = first->kind == MENTION_EMBEDDED ? choose_holder(check, first, end) : 0;

	for (struct mention *each = first; !err && each < end; each++) {
		if (each->kind == MENTION_LINK) {
			err = judge_link(check, first, each);
			has_name |= !each->is_void;
		} else if (each != first) {
			err = reject_rival(check, each);
		}
	}
	if (err || has_name ||
	    !found(check, PROBLEM_NAMELESS_NODE, first->ino, "#%" PRIu64, (uint64_t)first->ino))
		return err;
	return REPAIR(check, repair_rescue_node(&check->volume, txn, first->ino));
}

int check_names(struct check *check)
{
	struct check_report *report = check->report;
	int err = 0;

	report->nodes = report->directories = 0;
	for (size_t at = 0; !err && at < check->mention_count;) {
		struct mention *first = &check->mentions[at], *end = census_group_end(check, first);

		report->nodes += first->kind != MENTION_LINK;
		report->directories += S_ISDIR(mention_type(first));
		err = judge_group(check, first, end);
		at += (size_t)(end - first);
	}
	return err;
}

static struct key back_key(const struct mention *mention)
{
	return key_of(SPACE_BACK, mention->ino, mention->cookie);
}

static int try_restore_back(struct txn *txn, const struct mention *name)
{
	txn->is_retroactive = true;
	return repair_back(txn, name->ino, mention_key(name));
}

static int want_back(struct check *check, const struct mention *name)
{
	if (!found(check, PROBLEM_BACK_RECORD, name->ino, "its entry is in directory %" PRIu64,
		   (uint64_t)name->directory))
		return 0;
	return REPAIR(check, try_restore_back(txn, name));
}

/* Moves on to the first name whose back record is not before `key`. Those passed have none. */
static int pass_names_before(struct check *check, size_t *at, struct key key)
{
	int err = 0;

	for (; !err && *at < check->mention_count; ++*at) {
		const struct mention *mention = &check->mentions[*at];

		if (!mention->directory || mention->is_void)
			continue;
		if (key_compare(back_key(mention), key) >= 0)
			break;
		err = want_back(check, mention);
	}
	return err;
}

/* The names and the back records are in the same order, so they are read side by side. */
static int match_back(struct check *check, const struct record *record, void *context)
{
	size_t *at = context;
	uint64_t directory;
	int err = pass_names_before(check, at, record->key);

	if (err)
		return err;
	if (*at == check->mention_count ||
	    key_compare(back_key(&check->mentions[*at]), record->key) != 0)
		return reject_record(check, PROBLEM_BACK_RECORD, key_id(record->key), record->key);

	const struct mention *name = &check->mentions[(*at)++];

	return back_decode(record, &directory) || directory != name->directory ?
		       want_back(check, name) :
		       0;
}

int check_back_records(struct check *check)
{
	size_t at = 0;
	int err = walk_records(check, keys_of_nodes(SPACE_BACK, 0), match_back, &at);

	return err ? err : pass_names_before(check, &at, KEY_MAX);
}

static struct mention *live_directory(const struct check *check, uint64_t ino)
{
	struct mention *node = census_node(check, ino);

	return node && S_ISDIR(mention_type(node)) && node->kind != MENTION_ORPHAN ? node : NULL;
}

static int rescue_entry(struct check *check, const struct record *record, void *context)
{
	(void)context;
	return REPAIR(check, repair_rescue_entry(&check->volume, txn, record->key));
}

static int judge_directory(struct check *check, struct entry_count count)
{
	uint64_t ino = count.directory;

	if (ino == ROOT_INO || live_directory(check, ino) ||
	    !found(check, PROBLEM_LOST_DIRECTORY, ino, "%" PRIu64 " entries", count.entries))
		return 0;
	if (census_node(check, ino))
		return walk_records(check, keys_from(SPACE_ENTRY, ino, 0), rescue_entry, NULL);
	return REPAIR(check, repair_revive(&check->volume, txn, ino, S_IFDIR, 0));
}

/* Climbs until it meets a directory that was climbed from before, so each is passed twice. */
static int climb(struct check *check, struct mention *start)
{
	struct mention *at = start;
	int err = 0;

	for (; at && at->reach == REACH_UNKNOWN; at = live_directory(check, at->directory))
		at->reach = REACH_VISITING;
	if (at && at->reach == REACH_VISITING &&
	    found(check, PROBLEM_DIRECTORY_LOOP, 0, "#%" PRIu64, (uint64_t)at->ino))
		err = REPAIR(check, repair_rescue_entry(&check->volume, txn, mention_key(at)));
	for (at = start; at && at->reach == REACH_VISITING;
	     at = live_directory(check, at->directory))
		at->reach = REACH_SETTLED;
	return err;
}

int check_tree(struct check *check)
{
	int err = 0;

	for (size_t i = 0; !err && i < check->count_count; i++)
		err = judge_directory(check, check->counts[i]);
	for (size_t i = 0; !err && i < check->mention_count; i++)
		if (S_ISDIR(mention_type(&check->mentions[i])) && !check->mentions[i].is_void)
			err = climb(check, &check->mentions[i]);
	return err;
}
