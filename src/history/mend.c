/* The checker's remedies that depend on the order of the snapshots. */
#include "history/internal.h"

bool history_may_revive(const struct history *history, unsigned number)
{
	return history->count && number && number <= SNAPSHOT_NUMBER_MAX &&
	       !history_knows(history, number);
}

/*
 * Until they go round, numbers rise with time. They also order snapshots of one sequence, so it is
 * enough to share that of a neighbour.
 */
int history_revive(const struct history *history, struct txn *txn, unsigned number)
{
	const struct snapshot *before = NULL;

	for (const struct snapshot *each = history->snapshots;
	     each < history->snapshots + history->count; each++)
		if (each->number < number && (!before || each->number > before->number))
			before = each;

	const struct snapshot *neighbour = before ?: history->snapshots;

	snapshot_put(txn, &(struct snapshot){ .number = number,
					      .sequence = neighbour->sequence,
					      .next_ino = neighbour->next_ino,
					      .is_dying = true,
					      .name = "lost" });
	return 0;
}

const struct snapshot *history_living_up_to(const struct history *history, unsigned number)
{
	size_t rank = rank_of(history, number);

	if (rank != NO_RANK)
		rank = living_before(history, rank + 1);
	return rank == NO_RANK ? NULL : &history->snapshots[rank];
}

/* By N3, a unit that both neighbours have was in it too. */
static int infer_segment(const struct history *history, struct txn *txn, struct version_name name,
			 struct segment *segment)
{
	size_t rank = rank_of(history, name.number), kept = 0;
	struct segment earlier;
	struct version version;
	int err = version_newest(history, txn, name.key, (struct range){ 0, rank }, &version)	  ?:
			  segment_version_read(geometry_of(history), txn, version.name, &earlier) ?:
			  segment_at_rank(history, txn, name.key, rank + 1, segment);

	for (size_t i = 0; !err && i < segment->count; i++)
		if (segment_has_unit(&earlier, &segment->slices[i].unit))
			segment->slices[kept++] = segment->slices[i];
	segment->count = kept;
	return err == -ENOENT || err == -EUCLEAN ? 0 : err;
}

int history_replace_lost(const struct history *history, struct txn *txn, struct version_name name)
{
	struct segment segment;
	int err = 0;

	segment.count = 0;
	if (key_space(name.key) == SPACE_EXTENT)
		err = infer_segment(history, txn, name, &segment);
	if (err || (err = version_hand_on(txn, name, 0)))
		return err;
	/* Deleting first tells the store that a block may have the key. */
	txn_delete(txn, version_key(name));
	if (segment.count)
		segment_version_insert(geometry_of(history), txn, name, &segment);
	else
		version_insert(txn, name, (struct span){ 0 });
	return 0;
}

int history_move_unit(const struct history *history, struct txn *txn, uint64_t ino,
		      const struct unit *unit, struct range place)
{
	struct key key = extent_key(ino, unit->file_offset, 0);
	struct segment segment;
	struct version version;
	int err;

	for (size_t end = history->count;
	     !(err = version_newest(history, txn, key, (struct range){ 0, end }, &version));
	     end = version.rank) {
		err = segment_version_read(geometry_of(history), txn, version.name, &segment);
		if (err || !segment_move_unit(&segment, *unit, place) ||
		    (err = version_hand_on(txn, version.name, 0)))
			break;
		segment_version_insert(geometry_of(history), txn, version.name, &segment);
	}
	return err == -ENOENT || err == -EUCLEAN ? 0 : err;
}
