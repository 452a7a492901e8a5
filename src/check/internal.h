/*
 * What the checker's passes share. All of them run under the volume's lock, and may wait.
 *
 * C1. A repair starts over after each pass that has changed anything. So in a repair, a pass may
 *     rely on all before it; while only looking, it must bear with what they found.
 * C2. Each remedy is a transaction that leaves the volume no worse, and commits keep their order.
 * C3. Nothing is written to a disk before the map of its space is right.
 * C4. A missing disk is no damage, and nothing is given up that it might heal.
 * C5. What a row covers, and where its parity lies, is never free. Parity's own task is paused in a
 *     repair until the map of space is right.
 * C6. A remedy that puts back what was lost is retroactive, since the snapshots that share a record
 *     have lost it too. Others save versions like any change, so those of names are mended first.
 */
#ifndef METAFS_CHECK_INTERNAL_H
#define METAFS_CHECK_INTERNAL_H

#include "check/check.h"
#include "file/damage.h"
#include "file/map.h"
#include "names/nodes.h"
#include "parity/parity.h"
#include "shadow/shadows.h"
#include "volume/parts.h"

/* Of several records that hold one node, the earliest kind counts. */
enum mention_kind { MENTION_NODE, MENTION_EMBEDDED, MENTION_ORPHAN, MENTION_LINK };
enum reach { REACH_UNKNOWN, REACH_VISITING, REACH_SETTLED };

#define MENTION_TYPE_SHIFT 12
#define MENTION_FLAGS (NODE_HAS_EXTENTS | NODE_HAS_PREALLOCATED | NODE_HAS_XATTRS | NODE_TRIMMING)

/* A record that holds a node or names one. This is all that the checker keeps for each file. */
struct mention {
	uint64_t ino : ID_BITS, kind : 2, reach : 2, is_void : 1;
	uint64_t directory : ID_BITS, type : 4, flags : 4;
	uint64_t cookie;
};

static_assert(sizeof(struct mention) == 24, "there are millions of these");

/* What the entries under one directory number add up to. */
struct entry_count {
	uint64_t directory, entries, subdirectories;
};

struct check {
	const struct check_options *options;
	struct check_report *report;
	struct devices devices; /* without those that the volume has refused */
	struct fs *fs;
	struct volume_parts volume; /* of `fs` */
	enum problem_stage stage;
	bool muted;	   /* records that have been judged are being read again */
	uint64_t problems; /* in this stage */
	uint64_t highest_ino;
	unsigned outages; /* of the devices, at the start */

	/* What a scrub has found, for the volume to remember. */
	struct damage damage[DAMAGE_REMEMBERED];
	uint64_t damaged_units;
	struct rangeset damaged_rows; /* by number; empty without parity */
	bool scrub_is_news;

	struct mention *mentions; /* by number, kind and cookie */
	size_t mention_count;
	struct entry_count *counts; /* by directory */
	size_t count_count;

	struct rangeset covered, places;	 /* addresses: in rows, and of their parities */
	uint64_t dropped_members[MAX_DISKS + 1]; /* records that made no sense, with their rows */

	/*
	 * Addresses: of files, then also of what is leaving, of parities and of the shadow areas.
	 */
	struct rangeset used;
	uint64_t shared_units;
	bool may_copy;		 /* shared units may now be copied: see C3 */
	disk_mask stray_shadows; /* those that lay outside their areas */
	disk_mask damaged_shadows, damaged_labels;
	struct segment segment;
};

static inline bool is_repairing(const struct check *check)
{
	return check->stage == STAGE_REPAIRED;
}

static inline const uint64_t *totals_of(const struct check *check)
{
	return store_totals(check->volume.store);
}

static inline const struct disk_geometry *geometry_of(const struct check *check)
{
	return space_geometry(check->volume.space);
}

/* The last parity disk has gone. What is left of the rows and notes means nothing any more. */
static inline bool is_dismantling(const struct check *check)
{
	return geometry_of(check)->row_bytes && !geometry_of(check)->parity;
}

/* Moves `gap` on to the next stretch before `end` that is not in the set. */
static inline bool next_gap(const struct rangeset *set, uint64_t end, struct range *gap)
{
	if (gap->end >= end)
		return false;
	*gap = rangeset_first_gap(set, (struct range){ gap->end, end });
	return !range_is_empty(*gap);
}

#define FOR_EACH_GAP(gap, set, within) \
	for (struct range gap = { 0, (within).start }; !err && next_gap(set, (within).end, &(gap));)

static inline bool covers(const struct rangeset *set, struct range range)
{
	return range_is_empty(rangeset_first_gap(set, range));
}

static inline uint32_t mention_type(const struct mention *mention)
{
	return (uint32_t)mention->type << MENTION_TYPE_SHIFT;
}

/* problems.c */

/* Reports a problem, and returns whether to repair it now. `ino` may be 0. */
bool found(struct check *check, enum problem_kind kind, uint64_t ino, const char *format, ...)
	PRINTF_LIKE(4, 5);
/* The same, for a disk as a whole or for some of its addresses. */
void found_disk(struct check *check, enum problem_kind kind, unsigned number, const char *remark);
bool found_addresses(struct check *check, enum problem_kind kind, struct range addresses);
/* A scrub names its stage, since the first pass comes after any repair of the records. */
void found_damaged_contents(struct check *check, enum problem_kind kind, enum problem_stage stage,
			    const struct damage *damage);
void found_damaged_parity(struct check *check, enum problem_stage stage, unsigned number,
			  uint64_t rows);
/* Reports a record, and deletes it in a repair. */
int reject_record(struct check *check, enum problem_kind kind, uint64_t ino, struct key key);
int verify_total(struct check *check, enum total total, const char *name, uint64_t expected);
int verify_disk_total(struct check *check, unsigned number, enum disk_total total, const char *name,
		      uint64_t expected);
void show_progress(const struct check *check, const char *activity, uint64_t done, uint64_t total);

/* repair.c. Those that take a transaction are attempts for REPAIR. */

#define REPAIR(check, attempt) \
	(store_throttle((check)->volume.store) ? -EIO : TRANSACT((check)->volume.store, attempt))

int repair_delete(struct txn *txn, struct key key);
int repair_total(struct txn *txn, size_t total, uint64_t value);
int repair_run(const struct volume_parts *volume, struct txn *txn, enum key_space space,
	       struct range run);
/* Has the next mount look for contents in these rows that are not covered. */
int repair_survey(struct txn *txn, struct range rows);
int repair_load_node(struct txn *txn, struct key key, struct node *node);
/* Gives the node at `wanted->key` the counts, size and flags of `wanted`. */
int repair_node(struct txn *txn, const struct node *wanted);
int repair_flags(struct txn *txn, struct key key, uint32_t flags);
int repair_back(struct txn *txn, uint64_t ino, struct key entry_key);
int repair_root(const struct volume_parts *volume, struct txn *txn);
/* Gives an entry the key that its name calls for, and a suffix if that name is taken. */
int repair_entry_key(struct txn *txn, struct key key);
int repair_renumber(struct txn *txn, struct key key);
/* These three put something into lost+found: an entry, a node without one, and a new node. */
int repair_rescue_entry(const struct volume_parts *volume, struct txn *txn, struct key key);
int repair_rescue_node(const struct volume_parts *volume, struct txn *txn, uint64_t ino);
int repair_revive(const struct volume_parts *volume, struct txn *txn, uint64_t ino, uint32_t type,
		  uint64_t size);

/* walk.c */

typedef int record_visitor(struct check *check, const struct record *record, void *context);
typedef int node_visitor(struct check *check, struct node *node, void *context);
typedef int segment_visitor(struct check *check, const struct node *node,
			    const struct segment *segment, void *context);

int walk_records(struct check *check, struct key_range keys, record_visitor *visit, void *context);
/* Those of SPACE_UNFINISHED, SPACE_NODE and SPACE_ENTRY. `activity` may be NULL. */
int walk_node_records(struct check *check, const char *activity, record_visitor *visit,
		      void *context);
/* Every node that can be decoded, in the order of the keys. */
int walk_nodes(struct check *check, const char *activity, node_visitor *visit, void *context);
/* A file's segments, in order. Extents that make no sense are rejected on the way. */
int walk_segments(struct check *check, const struct node *node, segment_visitor *visit,
		  void *context);
/* What only snapshots hold. The visitor's node has only a number, and the largest size. */
int walk_held(struct check *check, segment_visitor *visit, void *context);
/* From the first to the last live byte of a slice's unit; empty unless it is the first slice. */
struct range unit_live_span(const struct segment *segment, size_t index);

/* census.c */

int check_census(struct check *check);
void census_drop(struct check *check);
struct key mention_key(const struct mention *mention);
/* The mention that holds a node, or NULL. Its links follow it. */
struct mention *census_node(const struct check *check, uint64_t ino);
/* Just past the mentions of the same node. */
struct mention *census_group_end(const struct check *check, struct mention *mention);
struct entry_count census_entries(const struct check *check, uint64_t directory);

/* names.c */

int check_root(struct check *check);
int check_names(struct check *check);
int check_back_records(struct check *check);
int check_tree(struct check *check);

/* attachments.c */

int check_owners(struct check *check);
int check_xattrs(struct check *check, const struct node *node);

/* rows.c */

#define ALL_ROWS ((struct range){ 0, DISK_MAX_BYTES / ROW_MIN_BYTES })

int check_rows(struct check *check);

/* contents.c */

int check_contents(struct check *check);

/* snapshots.c */

int check_snapshot_list(struct check *check);
int check_name_versions(struct check *check); /* of all but maps */
int check_map_versions(struct check *check);
int check_held(struct check *check);

/* leaving.c */

int check_leaving(struct check *check);
int check_waiting(struct check *check);

/* space.c */

int check_shadow_areas(struct check *check);
int check_free_space(struct check *check);

/* media.c */

void check_findings(struct check *check);
int check_blocks(struct check *check);
int check_shadows(struct check *check);
/* Rewrites the damaged blocks, and makes the shadows whole and up to date. */
int repair_media(struct check *check);
void report_repaired_media(struct check *check);

/* scrub.c */

/* The last two read only `damaged_rows`, so a volume that has none is never opened for writing. */
enum scrub_pass {
	SCRUB_ALL = STAGE_FOUND,
	SCRUB_HEALING = STAGE_REPAIRED,
	SCRUB_AGAIN = STAGE_LEFT
};

int scrub_volume(struct check *check, enum scrub_pass pass);
/* Leaves the outcome in a writable volume, for its status to show. */
void record_scrub(struct check *check);

/* scrub_parity.c */

int scrub_parity_disk(struct check *check, unsigned number, enum scrub_pass pass,
		      uint64_t *damaged_rows);
void recompute_damaged_parity(struct check *check);

#endif
