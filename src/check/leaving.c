/*
 * Checks what is on its way out of parity's rows, and into them. All that a row covers and no file
 * has must be leaving, since nothing else keeps it from being overwritten.
 */
#include "check/internal.h"

struct leaving {
	struct rangeset listed; /* by the records */
	struct rangeset wanted;
	uint64_t bytes[MAX_DISKS + 1];
};

static bool decode_leaving(const struct check *check, const struct record *record,
			   struct range *run)
{
	const struct disk_geometry *geometry = geometry_of(check);

	return geometry->row_bytes && !run_decode(geometry, record, run) &&
	       !(geometry->parity & disk_bit(address_disk(run->start)));
}

static int list_run(struct check *check, const struct record *record, void *listed)
{
	struct range run;

	return decode_leaving(check, record, &run) ? rangeset_add(listed, run) : 0;
}

static int add_unowned(const struct check *check, struct rangeset *to, const struct rangeset *from)
{
	int err = 0;

	for (struct range range = { 0 }; !err && rangeset_next(from, range.end, &range);) {
		FOR_EACH_GAP(gap, &check->used, range)
		err = rangeset_add(to, gap);
	}
	return err;
}

/* A run is right if it is a whole stretch of what is wanted, so that no two touch. */
static int judge_run(struct check *check, const struct record *record, void *context)
{
	struct leaving *leaving = context;
	struct range run, wanted;

	if (!decode_leaving(check, record, &run))
		return reject_record(check, PROBLEM_LEAVING, 0, record->key);
	if (rangeset_next(&leaving->wanted, run.start, &wanted) && wanted.start == run.start &&
	    wanted.end == run.end)
		return rangeset_add(&leaving->listed, run);
	return found_addresses(check, PROBLEM_LEAVING, run) ?
		       REPAIR(check, repair_delete(txn, record->key)) :
		       0;
}

/* Wrong runs go before the right ones come, so that no space is ever listed twice. */
static int judge_runs(struct check *check, struct leaving *leaving)
{
	struct key_range keys = keys_of_space(SPACE_LEAVING);
	int err = walk_records(check, keys, list_run, &leaving->listed)		 ?:
			  add_unowned(check, &leaving->wanted, &leaving->listed) ?:
			  add_unowned(check, &leaving->wanted, &check->covered);

	rangeset_clear(&leaving->listed);
	if (!err)
		err = walk_records(check, keys, judge_run, leaving);
	for (struct range run = { 0 }; !err && rangeset_next(&leaving->wanted, run.end, &run);) {
		leaving->bytes[address_disk(run.start)] += range_length(run);
		if (!rangeset_overlaps(&leaving->listed, run) &&
		    found_addresses(check, PROBLEM_LEAVING, run))
			err = REPAIR(check, repair_run(&check->volume, txn, SPACE_LEAVING, run));
	}
	return err;
}

int check_leaving(struct check *check)
{
	struct leaving leaving = { 0 };
	uint64_t before = check->problems;
	int err = judge_runs(check, &leaving) ?: rangeset_add_all(&check->used, &leaving.wanted);

	check->report->leaving_bytes = leaving.wanted.total;
	rangeset_clear(&leaving.listed);
	rangeset_clear(&leaving.wanted);
	if (check->problems != before && !is_repairing(check))
		return err;
	for (unsigned number = 1; !err && number <= MAX_DISKS; number++)
		err = verify_disk_total(check, number, DISK_LEAVING_BYTES, "leaving bytes",
					leaving.bytes[number]);
	return err;
}

/* A unit that is noted gets covered if its bytes are still there, so it must not be free. */
static int judge_note(struct check *check, const struct record *record, void *context)
{
	const struct disk_geometry *geometry = geometry_of(check);
	uint64_t *waiting = context;
	struct note note;

	if (note_decode(geometry, record, &note))
		return reject_record(check, PROBLEM_WAITING, 0, record->key);

	struct range units = { note.units->disk.start, note.units[note.count - 1].disk.end };
	uint64_t start = row_address(geometry, note.row, address_disk(units.start));

	if (!covers(&check->used,
		    range_overlap(units, (struct range){ start, start + geometry->row_bytes })))
		return reject_record(check, PROBLEM_WAITING, 0, record->key);
	waiting[note.queue] += note_bytes(geometry, &note);
	return 0;
}

/* A note that has gone may have had units that nothing else would ever have covered. */
int check_waiting(struct check *check)
{
	uint64_t before = check->problems, waiting[QUEUES] = { 0 };

	if (is_dismantling(check))
		return 0;

	int err = walk_records(check, keys_of_space(SPACE_WAITING), judge_note, waiting);

	if (check->problems != before && !is_repairing(check))
		return err;
	for (enum queue queue = 0; !err && queue < QUEUES; queue++) {
		enum total total = (enum total)(TOTAL_WAITING_BYTES + queue);

		if (totals_of(check)[total] > waiting[queue] && is_repairing(check) &&
		    geometry_of(check)->parity)
			err = REPAIR(check, repair_survey(txn, ALL_ROWS));
		if (!err)
			err = verify_total(check, total, "bytes that wait for parity",
					   waiting[queue]);
	}
	return err;
}
