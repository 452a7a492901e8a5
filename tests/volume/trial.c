#include "trial.h"

#include "rules.h"
#include "support/inside.h"
#include "support/verify.h"

/* A change of disks is given again after one cut in so many. */
#define REPEAT_ODDS 4

static bool violated(struct trial *trial, const char *when, const char *what)
{
	if (what && !*trial->violation)
		snprintf(trial->violation, sizeof trial->violation,
			 "round %" PRIu64 ", cut %" PRIu64 ", change %d of disk %u, %s: %s\n%s",
			 trial->seed, trial->cuts, trial->work.change.kind,
			 trial->work.change.number, when, what, log_taken());
	return *trial->violation;
}

static const char *mount_and_compare(struct trial *trial, struct rig *copy, bool repeats_change)
{
	if (rig_open(copy))
		return copy->error.text;
	if (rig_missing(copy))
		return "a disk is refused";

	int err = repeats_change ? disk_change_repeat(trial->work.change, copy) : 0;

	/* The snapshots that are in the way of a removal stay, to be compared. */
	if (err && (err != -ETXTBSY || !trial->workload.snapshots.taken))
		return *copy->error.text ? copy->error.text : "the change cannot be given again";

	const char *verdict = model_compare(&trial->workload.model, copy->fs, EXPECT_AFTER_CUT);

	/* Healing is for damage; a power cut must never need it. */
	if (!verdict && !trial->stickless.stick_was_away && !trial->stickless.superblock_was_cut &&
	    (copy->fs->store->state.healed || copy->fs->findings.journal_damaged))
		verdict = "the stick had to be healed";
	if (rig_close(copy) && !verdict)
		verdict = "closing failed";
	return verdict ? verdict : rig_problems(copy) ? "the checker finds problems" : NULL;
}

/*
 * A stick is as good as lost if it was being reloaded from a disk that is lost now. The mount must
 * say so, and stickless.c judges what a restore gives.
 */
static bool may_be_blank(const struct trial *trial, const struct rig *refused)
{
	struct superblock now;
	struct error error;

	return trial->is_recovering && !superblock_read(&refused->stick->device, &now, &error) &&
	       now.salt != trial->salt &&
	       strstr(refused->error.text, "the newest changes may be lost");
}

static const char *mount_without(struct trial *trial, struct rig *copy, disk_mask lost)
{
	const struct model *model = &trial->workload.model;
	struct disk_change change = trial->work.change;
	bool is_change_hit = change.kind && lost & disk_bit(change.number);
	bool rebuilds = is_change_hit && trial->workload.absent &&
			!chance_below(&trial->chance, REPEAT_ODDS);

	rig_leave_out(copy, lost);
	if (is_change_hit && change.kind != DISK_REMOVAL && !rebuilds)
		copy->bays[copy->disk_count - 1].is_left_out = true;
	if (rig_open(copy))
		return may_be_blank(trial, copy) ? NULL : copy->error.text;
	if (rig_missing(copy) & ~lost)
		return "a disk is refused";
	if (!model_bears(model, lost, rig_parity_disks(copy)) || !(rig_parity_disks(copy) & ~lost))
		rebuilds = false;
	else if (lost & rig_data_disks(copy))
		trial->borne_losses++;
	/* A parity disk has to wait until there is a data disk again. */
	rebuilds &= !change.is_parity || rig_data_disks(copy) & ~lost;
	trial->rebuilds_repeated += rebuilds;
	if (rebuilds && disk_change_repeat(change, copy))
		return copy->error.text;

	const char *verdict =
		model_compare_without(model, copy->fs, EXPECT_AFTER_CUT, rig_missing(copy));

	if (!verdict && rig_reports_damage(copy))
		verdict = "damage is reported";
	return rig_close(copy) && !verdict ? "closing failed" : verdict;
}

/* With the stick, and without each choice of as many disks as the round began with for parity. */
static void lose_disks(struct trial *trial, const struct rig *rig)
{
	struct disk_change change = trial->work.change;
	disk_mask members = change.kind ? disk_bit(change.number) : 0;
	disk_mask unsure = change.kind == DISK_REPLACEMENT ? 0 : members;

	for (size_t i = 0; i < rig->disk_count; i++)
		if (rig->bays[i].number && !rig->bays[i].is_former)
			members |= disk_bit(rig->bays[i].number);
	for (disk_mask lost = members; (lost = (lost - 1) & members) && !*trial->violation;) {
		struct rig copy;
		char when[48];

		if (disks_in(lost) != trial->stickless.losses || (lost | unsure) == members)
			continue;
		snprintf(when, sizeof when, "without disks %#" PRIx64, lost);
		log_taken();
		rig_copy(&copy, rig, NULL);
		violated(trial, when, mount_without(trial, &copy, lost));
		rig_destroy(&copy);
	}
}

struct second_cut {
	struct trial *trial;
	struct rig rig;
};

static void cut(struct trial *trial, const struct rig *rig, bool cuts_recovery);

/*
 * A flag is set in place, in one copy at a time. A cut may garble that copy, which is then healed.
 */
static bool writes_a_superblock(const struct memdev_request *request)
{
	return request->operation == MEMDEV_WRITE &&
	       le64_get(*(const le64 *)request->first_page) == SUPERBLOCK_MAGIC;
}

static int cut_during_recovery(void *context, const struct memdev_request *request)
{
	struct second_cut *recovery = context;

	if (request->operation != MEMDEV_READ) {
		recovery->trial->cuts_in_recovery++;
		recovery->trial->is_recovering = true;
		cut(recovery->trial, &recovery->rig, false);
		recovery->trial->is_recovering = false;
		recovery->trial->stickless.superblock_was_cut |= writes_a_superblock(request);
	}
	return 0;
}

static void cut(struct trial *trial, const struct rig *rig, bool cuts_recovery)
{
	struct second_cut recovery = { .trial = trial };
	bool repeats_change = trial->work.change.kind && !cuts_recovery &&
			      !chance_below(&trial->chance, REPEAT_ODDS);
	struct rig stickless;

	if (*trial->violation)
		return;

	/* What recovers and judges keeps all rules. */
	enum rule missing = take_out(NO_RULE);
	bool superblock_was_cut = trial->stickless.superblock_was_cut;

	trial->stickless.superblock_was_cut |= trial->unflushed_superblock != NULL;
	trial->cuts++;
	log_taken();
	rig_copy(&recovery.rig, rig, &trial->chance);
	rig_leave_out(&recovery.rig, 0);
	rig_copy(&stickless, &recovery.rig, NULL);
	if (cuts_recovery)
		rig_set_hook(&recovery.rig, cut_during_recovery, &recovery);
	trial->repeats += repeats_change;
	if (!violated(trial, repeats_change ? "after repeating the change" : "after the mount",
		      mount_and_compare(trial, &recovery.rig, repeats_change)))
		violated(trial, "without the stick",
			 stickless_judge(&trial->stickless, &stickless, trial->work.change,
					 chance_next(&trial->chance)));
	lose_disks(trial, &stickless);
	rig_destroy(&recovery.rig);
	rig_destroy(&stickless);
	trial->stickless.superblock_was_cut = superblock_was_cut;
	take_out(missing);
}

static struct range range_of(const struct memdev_request *request, const struct rig_bay *bay)
{
	uint64_t address = address_of(bay->number, request->offset);

	return (struct range){ address, address + request->length };
}

static enum flush_kind kind_of(const struct trial *trial, const struct memdev_request *request,
			       const struct rig_bay *bay)
{
	uint64_t magic = le64_get(*(const le64 *)request->first_page);

	if (!bay)
		return magic == JOURNAL_MAGIC ? FLUSH_COMMIT :
		       magic == ANCHOR_MAGIC  ? FLUSH_ANCHOR :
						FLUSH_DIRECTORY_BLOCK;
	if (magic == ROOT_MAGIC)
		return FLUSH_ROOT;
	if (!trial->rig.fs || bay->is_joining)
		return FLUSH_SHADOW;

	struct space *space = trial->rig.fs->space;

	if (rangeset_overlaps(shadow_area(space, bay->number), range_of(request, bay)))
		return FLUSH_SHADOW;
	return space_geometry(space)->parity & disk_bit(bay->number) ? FLUSH_PARITY :
								       FLUSH_CONTENTS;
}

void trial_cut(struct trial *trial)
{
	cut(trial, &trial->rig, false);
}

int trial_cut_before(void *context, const struct memdev_request *request)
{
	struct trial *trial = context;
	struct rig *rig = &trial->rig;
	bool is_flash = request->memdev == rig->stick || request->memdev == rig->journal;
	const struct rig_bay *bay = is_flash ? NULL : rig_bay(rig, request->memdev);
	enum flush_kind *pending = &trial->pending[bay ? 1 + (bay - rig->bays) : 0];

	if (request->operation == MEMDEV_READ)
		return 0;
	trial->workload.model.now = trial->rig.runtime.clock;
	if (!chance_below(&trial->chance, trial->stride))
		cut(trial, &trial->rig, !trial->left_out && !chance_below(&trial->chance, 64));
	if (writes_a_superblock(request))
		trial->unflushed_superblock = request->memdev;
	else if (request->operation == MEMDEV_FLUSH &&
		 request->memdev == trial->unflushed_superblock)
		trial->unflushed_superblock = NULL;
	if (request->operation == MEMDEV_WRITE) {
		*pending = kind_of(trial, request, bay);
		trial->writes[*pending]++;
		if (trial->ring && bay && ring_still_needs(trial->ring, range_of(request, bay)))
			violated(
				trial, "at a write",
				"a moved file's old place is reused before its new disk's shadow has the switch");
		return 0;
	}
	return trial->left_out && *pending == trial->left_out ? MEMDEV_PRETEND : 0;
}
