/*
 * What lies below the records: superblocks, the journal, directory blocks and the shadow. The
 * bitmap has been compared with the block map and the journal's chain by then: a checkpoint in
 * which they disagree counts as damaged.
 */
#include "check/internal.h"

void check_findings(struct check *check)
{
	const struct findings *findings = volume_findings(check->fs);
	const struct devices *devices = &check->devices;
	const struct device *stick = devices->stick ? devices->stick : devices->disk;
	const struct device *journal = devices->journal ? devices->journal : stick;
	const struct {
		bool holds;
		enum problem_kind kind;
		const struct device *device;
	} all[] = {
		{ findings->stick_superblock, PROBLEM_SUPERBLOCK, stick },
		{ findings->journal_superblock, PROBLEM_SUPERBLOCK, journal },
		{ findings->anchor, PROBLEM_ANCHOR, stick },
		{ findings->journal_damaged, PROBLEM_JOURNAL, journal },
		{ findings->commits_lost, PROBLEM_COMMITS_LOST, journal },
		{ findings->stick_behind, PROBLEM_STICK_BEHIND, stick },
	};

	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i].holds)
			found(check, all[i].kind, 0, "%s", all[i].device->name);
}

/* Goes by keys, since a repair merges blocks meanwhile. */
int check_blocks(struct check *check)
{
	struct store *store = check->volume.store;
	uint64_t done = 0;
	struct key next = KEY_MIN;
	int err;

	do {
		size_t index = store_block_index(store, next);
		struct dirblock *block = store_block_at(store, index);
		bool is_damaged;

		next = key_after(store_block_keys(store, index).last);
		store_hold_block(block);
		err = store_verify_block(store, block, &is_damaged);
		if (is_damaged && !is_repairing(check))
			found(check, PROBLEM_BLOCK, 0, "block %u", block->location);
		err = block->retired ? 0 : err;
		done += block->fill_bytes;
		store_release_block(store, block);
		show_progress(check, "Reading blocks", done, store_figures(store).block_fill_bytes);
	} while (!err && key_compare(next, KEY_MIN) != 0);
	return err;
}

/*
 * Runs after all reading of records, because one damaged chunk makes shadow_verify forget the
 * whole copy that it is in.
 */
int check_shadow(struct check *check)
{
	const struct volume_parts *volume = &check->volume;

	if (!volume->shadow)
		return 0;

	int damaged = shadow_verify(volume->shadow);

	if (damaged < 0)
		return damaged;
	if (damaged)
		found(check, PROBLEM_SHADOW, 0, "%s, in %d places", check->devices.disk->name,
		      damaged);
	if (shadow_ends_are_damaged(volume->shadow))
		found(check, PROBLEM_LABEL, 0, "%s", check->devices.disk->name);
	check->report->shadow_lags = shadow_is_behind(volume->shadow);
	return 0;
}

int repair_media(struct check *check)
{
	const struct volume_parts *volume = &check->volume;
	int err = store_compact(volume->store);

	if (err || !volume->shadow)
		return err;
	err = shadow_repair(volume->shadow, check->shadow_strays);
	check->shadow_strays = false;
	return err;
}
