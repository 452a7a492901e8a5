/*
 * Checks that the versions belong to snapshots and can be read, and counts the space that only they
 * hold.
 */
#include "check/internal.h"

/* The other passes leave such records out, and no lookup reaches them. */
static int reject_misnumbered(struct check *check, const struct record *record, void *context)
{
	(void)context;
	return reject_record(check, PROBLEM_BAD_RECORD, 0, record->key);
}

static int judge_snapshot(struct check *check, const struct record *record, void *context)
{
	struct snapshot snapshot;
	struct schedule schedule;
	struct tally tally;
	int err = key_id(record->key)		       ? snapshot_decode(record, &snapshot) :
		  record->key.minor == LEDGER_SCHEDULE ? schedule_decode(record, &schedule) :
		  record->key.minor == LEDGER_TALLY    ? tally_decode(record, &tally) :
							 0;

	(void)context;
	return err ? reject_record(check, PROBLEM_SNAPSHOT, 0, record->key) : 0;
}

int check_snapshot_list(struct check *check)
{
	int err = walk_records(check, keys_of_space(SPACE_SNAPSHOT), judge_snapshot, NULL);

	for (enum key_space space = SPACE_UNFINISHED; !err && space <= SPACE_XATTR; space++)
		err = walk_records(check,
				   (struct key_range){ key_of(space, IN_SNAPSHOT, 0),
						       keys_of_space(space).last },
				   reject_misnumbered, NULL);
	return err;
}

/* The node that a version is about, if its key tells. */
static uint64_t subject_of(struct version_name name)
{
	return ino_in_snapshot(name.number, key_id(name.key));
}

static bool found_version(struct check *check, struct version_name name, const char *what)
{
	return found(check, PROBLEM_SNAPSHOT, subject_of(name),
		     "the version of key %u:%" PRIu64 ":%" PRIx64 " %s", key_space(name.key),
		     key_id(name.key), name.key.minor, what);
}

static int replace_version(struct check *check, struct version_name name, const char *what)
{
	return found_version(check, name, what) ?
		       REPAIR(check, history_replace_lost(check->volume.history, txn, name)) :
		       0;
}

static int try_list_as_changed(struct txn *txn, struct version_name name)
{
	txn_put(txn, changed_key(name), &(struct writer){ 0 });
	return 0;
}

static int look_up(struct check *check, struct key key)
{
	struct record record;

	return TRANSACT(check->volume.store, txn_get(txn, key, &record));
}

static bool is_later_part(struct key key)
{
	return key_space(key) == SPACE_EXTENT && key.minor % (1 << PART_BITS);
}

static int try_read_segment(struct check *check, struct txn *txn, struct version_name name)
{
	name.key.minor = round_down(name.key.minor, 1 << PART_BITS);
	return segment_version_read(geometry_of(check), txn, name, &check->segment);
}

static int judge_later_part(struct check *check, struct version_name name, struct key key)
{
	int err = TRANSACT(check->volume.store, try_read_segment(check, txn, name));

	if (err && err != -EUCLEAN)
		return err;
	if (!err &&
	    name.key.minor % (1 << PART_BITS) < div_up(check->segment.count, PART_MAX_SLICES))
		return 0;
	return reject_record(check, PROBLEM_SNAPSHOT, subject_of(name), key);
}

static int try_put_back_version(struct txn *txn, struct version_name entry, struct key back)
{
	struct version_name name = { back, entry.number };
	uint8_t bytes[16];
	struct writer out = WRITER_OVER(bytes);

	back_encode(entry.key, &out);
	version_delete(txn, name);
	version_insert(txn, name, (struct span){ out.data, out.length });
	return 0;
}

static int try_find_entry(struct txn *txn, struct version_name name, uint64_t ino)
{
	struct record record;
	struct entry entry;
	int err = txn_get(txn, key_of(SPACE_ENTRY, subject_of(name), name.key.minor), &record);

	return err							   ? err :
	       entry_decode(&record, &entry) || live_ino(entry.ino) != ino ? -ENOENT :
									     0;
}

/* Without it, by N2, a snapshot that sees the entry would not keep the file's map. */
static int check_back_version(struct check *check, struct version_name name, uint64_t ino)
{
	const struct snapshot *seer = history_living_up_to(check->volume.history, name.number);

	if (!seer || key_id(name.key) >= seer->next_ino)
		return 0;
	if (ino <= ROOT_INO || ino >= seer->next_ino)
		return seer->number == name.number ? -EUCLEAN : 0;
	name.number = seer->number;

	uint64_t seen = ino_in_snapshot(name.number, ino);
	int err = look_up(check, key_of(SPACE_BACK, seen, name.key.minor));

	if (err != -ENOENT)
		return err;
	if ((err = TRANSACT(check->volume.store, try_find_entry(txn, name, ino))))
		return err == -ENOENT ? 0 : err;
	return found(check, PROBLEM_BACK_RECORD, seen, "its entry is in directory %" PRIu64,
		     subject_of(name)) ?
		       REPAIR(check, try_put_back_version(
					     txn, name, key_of(SPACE_BACK, ino, name.key.minor))) :
		       0;
}

static int check_value(struct check *check, struct version_name name, struct record record)
{
	struct entry entry = { .embeds_node = true };
	struct node node;
	uint64_t directory;

	record.key = name.key;
	if (key_space(name.key) == SPACE_EXTENT)
		return TRANSACT(check->volume.store, try_read_segment(check, txn, name));
	if (!record.length || key_space(name.key) == SPACE_XATTR)
		return record.length > VALUE_PORTABLE_BYTES ? -EUCLEAN : 0;
	if (key_space(name.key) == SPACE_BACK)
		return back_decode(&record, &directory);
	if (key_space(name.key) == SPACE_ENTRY && entry_decode(&record, &entry))
		return -EUCLEAN;
	if (entry.embeds_node && (node_decode(&record, &node) || node.inline_map_bytes))
		return -EUCLEAN;
	return key_space(name.key) == SPACE_ENTRY ? check_back_version(check, name, entry.ino) : 0;
}

static bool is_in_place(const struct check *check, struct version_name name)
{
	uint64_t offset;

	return history_knows(check->volume.history, name.number) && key_id(name.key) &&
	       (key_space(name.key) != SPACE_EXTENT || !extent_key_decode(name.key, &offset));
}

/* While only looking, the versions of a snapshot that stays unknown are reported one by one. */
static int revive_owner(struct check *check, struct version_name name)
{
	struct history *history = check->volume.history;

	return is_repairing(check) && history_may_revive(history, name.number) &&
			       found(check, PROBLEM_SNAPSHOT, 0, "number %u is lost", name.number) ?
		       REPAIR(check, history_revive(history, txn, name.number)) :
		       0;
}

static int judge_version(struct check *check, const struct record *record, void *context)
{
	struct version_name name = version_key_decode(record->key);
	int err = revive_owner(check, name);

	(void)context;
	if (err)
		return err;
	if (!is_in_place(check, name) || key_compare(version_key(name), record->key) != 0)
		return reject_record(check, PROBLEM_SNAPSHOT, 0, record->key);
	if (is_later_part(name.key))
		return judge_later_part(check, name, record->key);
	err = check_value(check, name, *record);
	if (err == -EUCLEAN)
		return replace_version(check, name, "makes no sense");
	if (err || (err = look_up(check, changed_key(name))) != -ENOENT)
		return err;
	return found_version(check, name, "is not among its snapshot's changes") ?
		       REPAIR(check, try_list_as_changed(txn, name)) :
		       0;
}

static int judge_changed_key(struct check *check, const struct record *record, void *context)
{
	struct version_name name = changed_key_decode(record->key);

	(void)context;
	if (!is_in_place(check, name) || is_later_part(name.key))
		return reject_record(check, PROBLEM_SNAPSHOT, 0, record->key);

	int err = look_up(check, version_key(name));

	return err == -ENOENT ? replace_version(check, name, "is lost") : err;
}

static int check_versions_in(struct check *check, enum key_space space)
{
	return walk_records(check, keys_of_space(SPACE_VERSIONS + space), judge_version, NULL) ?:
		       walk_records(check, keys_of_space(SPACE_CHANGED + space), judge_changed_key,
				    NULL);
}

int check_name_versions(struct check *check)
{
	int err = 0;

	for (size_t i = 0; !err && i < COUNT_OF(versioned_spaces); i++)
		if (versioned_spaces[i] != SPACE_EXTENT)
			err = check_versions_in(check, versioned_spaces[i]);
	return err;
}

/* A lost one is inferred with the help of the live map, which must be sound by now. */
int check_map_versions(struct check *check)
{
	return check_versions_in(check, SPACE_EXTENT);
}

static int try_drop_unit(const struct check *check, struct txn *txn, uint64_t ino,
			 const struct unit *unit)
{
	struct version_name name = { extent_key(live_ino(ino), unit->file_offset, 0),
				     snapshot_of(ino) };
	struct segment segment;
	size_t kept = 0;
	int err = segment_version_read(geometry_of(check), txn, name, &segment) ?:
			  version_hand_on(txn, name, 0);

	if (err)
		return err;
	for (size_t i = 0; i < segment.count; i++)
		if (!units_are_equal(&segment.slices[i].unit, unit))
			segment.slices[kept++] = segment.slices[i];
	segment.count = kept;
	segment_version_insert(geometry_of(check), txn, name, &segment);
	return 0;
}

/*
 * An older snapshot that has a dropped unit too is its last holder by the time that the walk gets
 * there.
 */
static int count_held(struct check *check, const struct node *node, const struct segment *segment,
		      void *context)
{
	struct units units;
	int err = 0;

	(void)context;
	segment_units(segment, &units);
	for (const struct unit *unit = units.at; !err && unit < units.at + units.count; unit++) {
		bool is_taken =
			rangeset_overlaps(&check->used, unit->disk) ||
			geometry_of(check)->parity & disk_bit(address_disk(unit->disk.start));

		if (is_taken &&
		    found(check, PROBLEM_SNAPSHOT, node->ino,
			  "bytes %" PRIu64 " to %" PRIu64 " lie in space that has another owner",
			  unit->file_offset, unit_in_file(unit).end - 1))
			err = REPAIR(check, try_drop_unit(check, txn, node->ino, unit));
		else
			err = rangeset_add(&check->used, unit->disk);
	}
	return err;
}

static int try_put_tally(struct txn *txn, const struct tally *tally)
{
	tally_put(txn, tally);
	return 0;
}

static int judge_tally(struct check *check)
{
	struct tally counted;
	int err = history_count_afresh(check->volume.history, &counted);
	const struct tally *stated = history_tally(check->volume.history);

	if (err || (!memcmp(stated->held, counted.held, sizeof counted.held) &&
		    (stated->recount.ino ||
		     !memcmp(stated->expendable, counted.expendable, sizeof counted.expendable))))
		return err;
	return found(check, PROBLEM_TOTAL, 0, "bytes that snapshots hold") ?
		       REPAIR(check, try_put_tally(txn, &counted)) :
		       0;
}

int check_held(struct check *check)
{
	uint64_t before = check->problems;
	int err = walk_held(check, count_held, NULL);

	check->report->used_bytes = check->used.total;
	return err || check->problems != before ? err : judge_tally(check);
}
