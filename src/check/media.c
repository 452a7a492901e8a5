/*
 * What lies below the records: superblocks, the journal, directory blocks and the shadows. The
 * bitmap has been compared with the block map and the journal's chain by then: a checkpoint in
 * which they disagree counts as damaged.
 */
#include <stdio.h>

#include "check/internal.h"

void check_findings(struct check *check)
{
	const struct findings *findings = volume_findings(check->fs);
	const struct devices *devices = &check->devices;
	const struct device *stick = devices_first(devices);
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

static int check_shadow(struct check *check, unsigned number)
{
	struct shadow *shadow = shadow_of(check->volume.shadows, number);
	struct shadow_stamp stamp = shadow_stamp(shadow);
	int damaged = shadow_verify(shadow);
	char places[32];

	if (damaged < 0)
		return damaged;
	if (damaged) {
		snprintf(places, sizeof places, ", in %d places", damaged);
		found_disk(check, PROBLEM_SHADOW, number, places);
		check->damaged_shadows |= disk_bit(number);
	}
	if (shadow_ends_are_damaged(shadow)) {
		found_disk(check, PROBLEM_LABEL, number, "");
		check->damaged_labels |= disk_bit(number);
	} else if (stamp.is_bare || !stamp.sequence) {
		check->report->shadowless_disks |= disk_bit(number);
	}
	check->report->shadow_lags |= shadow_is_behind(shadow);
	return 0;
}

/*
 * Runs after all reading of records, because one damaged chunk makes shadow_verify forget the
 * whole copy that it is in.
 */
int check_shadows(struct check *check)
{
	int err = 0;

	check->report->shadow_lags = false;
	check->report->shadowless_disks = 0;
	FOR_EACH_DISK(number, err ? 0 : shadows_opened(check->volume.shadows))
		err = check_shadow(check, number);
	return err;
}

int repair_media(struct check *check)
{
	const struct volume_parts *volume = &check->volume;
	int err = store_compact(volume->store);

	/* A shadow may need space that is leaving. */
	parity_unpause(volume->parity);
	FOR_EACH_DISK(number, err ? 0 : shadows_opened(volume->shadows))
		err = shadow_repair(shadow_of(volume->shadows, number),
				    check->stray_shadows & disk_bit(number));
	parity_pause(volume->parity);
	check->stray_shadows = 0;
	return err;
}

void report_repaired_media(struct check *check)
{
	if (check->report->found[PROBLEM_BLOCK])
		found(check, PROBLEM_BLOCK, 0, "%s", check->devices.stick->name);
	FOR_EACH_DISK(number, check->damaged_shadows)
		found_disk(check, PROBLEM_SHADOW, number, "");
	FOR_EACH_DISK(number, check->damaged_labels)
		found_disk(check, PROBLEM_LABEL, number, "");
}
