/* Finding the newest state that is whole: in the journal, with or without anchors, or the shadow.
 */
#include "volume/internal.h"

/*
 * Commits that are lost may have raised the node generation too, by one for each unclean end, and
 * so may an earlier recovery from the same shadow. A long leap of random length clears both.
 */
#define GENERATION_LEAP (UINT64_C(1) << 19)

void recover_leap_generation(struct fs *fs)
{
	fs->store.state.totals[TOTAL_GENERATION] +=
		GENERATION_LEAP + runtime_random(fs->runtime) % GENERATION_LEAP;
}

/* Without a checkpoint, it goes by the anchors. */
static int replay(struct fs *fs, const struct journal_position *checkpoint, struct journal_end *end)
{
	struct store *store = &fs->store;

	volume_reset_store(fs);
	store_attach(store, fs->devices.stick, &fs->superblocks.stick, fs->devices.journal,
		     &fs->superblocks.journal);

	int err = checkpoint ? store_replay_from(store, checkpoint, end) : store_replay(store, end);

	return err ? err : volume_adopt_totals(fs);
}

static enum kinship kinship_of(const struct fs *fs)
{
	return fs->devices.disk ? shadow_compare(&fs->shadow, &fs->store) : STICK_IS_CURRENT;
}

/* Anchors that have lost their latest pages lead to a journal that seems to end early. */
static bool anchors_are_in_doubt(const struct fs *fs, const struct journal_end *end)
{
	const struct store *store = &fs->store;

	return end->damaged || kinship_of(fs) == STICK_IS_BEHIND ||
	       (!store->is_clean &&
		journal_restarted_since(store->journal.flash, store->journal.next.sequence));
}

/* Without anchors, what a search finds may be the journal of an earlier mount. */
static void doubt_unanchored(struct fs *fs, struct journal_end *end)
{
	recover_leap_generation(fs);
	/* Then it is, and nothing tells how far the lost one went. */
	if (kinship_of(fs) == STICK_IS_BEHIND)
		*end = (struct journal_end){ .damaged = true };
}

/* Replays the journal from its anchors or, if a search finds that it goes further, from there. */
static int replay_to_the_end(struct fs *fs, struct journal_end *end)
{
	struct journal_survey survey;
	int err = replay(fs, NULL, end);

	if (err == -ENOMEM || err == -ERANGE || (!err && !anchors_are_in_doubt(fs, end)))
		return err;

	/* Earlier mounts have left journals too. None that ends before the anchored one counts. */
	uint64_t anchored = fs->store.anchors.checkpoint_sequence;
	uint64_t reached = err || end->damaged ? anchored : fs->store.journal.next.sequence - 1;

	if (journal_survey(fs->store.journal.flash, &survey))
		return -ENOMEM;
	for (size_t i = 0; i < survey.checkpoint_count; i++) {
		const struct journal_position *checkpoint = &survey.checkpoints[i];

		if (checkpoint->sequence <= reached)
			break;
		err = replay(fs, checkpoint, end);
		if (err == -ENOMEM || err == -ERANGE)
			return err;
		if (err || end->damaged || fs->store.journal.next.sequence < survey.newest_sequence)
			continue;
		/* A commit follows only a checkpoint that has been anchored; otherwise a cut did
		 * it. */
		fs->findings.anchor = !anchored || end->newest_sequence > checkpoint->sequence;
		if (!anchored)
			doubt_unanchored(fs, end);
		return 0;
	}
	err = replay(fs, NULL, end);
	if (survey.newest_sequence > end->newest_sequence && survey.newest_sequence >= anchored) {
		end->damaged |= survey.newest_sequence > fs->store.journal.next.sequence;
		end->newest_version = MAX(end->newest_version, survey.newest_version);
		if (!err && end->damaged)
			store_skip_damage(&fs->store, survey.newest_sequence);
	}
	return err;
}

static int turn_to_shadow(struct fs *fs, struct error *error)
{
	struct journal_end end;
	bool fell_back;

	if (fs->options.read_only) {
		int err = restore_load_shadow(fs, &fell_back, error);

		fs->findings.commits_lost |= fell_back;
		return err;
	}
	assert(fs->devices.stick); /* a writable volume has one */
	log_line(LOG_WARNING, "%s is %s; reloading it from the shadow on %s",
		 fs->devices.stick->name,
		 fs->findings.journal_damaged ? "damaged" : "behind the disk",
		 fs->devices.disk->name);

	int err = restore_reload(fs, error);

	if (!err && (err = replay(fs, NULL, &end)))
		error_set(error,
			  "%s does not keep what is written to it; see create_metafs --restore",
			  fs->devices.stick->name);
	return err;
}

static int refuse_damage(const struct fs *fs, int err, bool has_fallback, struct error *error)
{
	const char *name = fs->store.journal.flash->device->name;

	if (has_fallback)
		return FAIL(
			error, -EUCLEAN,
			"%s: the journal %s, and the newest changes may be lost; check_metafs --repair keeps all before them, and -o salvage shows that",
			name, err == -EIO ? "cannot be read" : "is damaged");
	bool lacks_disk = !fs->devices.disk && fs->superblocks.stick.parts & PART_DISK;

	return FAIL(error, -EUCLEAN,
		    "%s: the checkpoint %s, and there is no shadow to heal it from%s%s", name,
		    err == -EIO ? "cannot be read" : "is damaged", lacks_disk ? "; add " : "",
		    lacks_disk ? role_option(ROLE_DISK) : "");
}

/* Whether a damaged journal may have had commits that the shadow lacks. */
static bool may_have_been_ahead(const struct fs *fs, const struct journal_end *end, int err)
{
	if (err && err != -EUCLEAN)
		return true;
	/* Of a journal that has left no trace, nothing can be said, unless it never began. */
	return end->newest_version ? end->newest_version > fs->shadow.root.version :
				     !restore_was_interrupted(fs);
}

static int choose_state(struct fs *fs, struct error *error)
{
	struct findings *findings = &fs->findings;
	unsigned outages = devices_outages(&fs->devices);
	struct journal_end end;
	int err = replay_to_the_end(fs, &end);

	if (devices_check_present(&fs->devices, outages, error))
		return -ENODEV;
	if (err == -ENOMEM)
		return FAIL(error, err, "%s: out of memory", fs->devices.stick->name);
	if (err == -ERANGE)
		return open_refuse_shrunk(fs->devices.stick,
					  fs->superblocks.stick.first_block_offset +
						  (uint64_t)fs->store.stick.block_count *
							  fs->superblocks.stick.block_bytes,
					  error);

	enum kinship kinship = err ? STICK_IS_CURRENT : kinship_of(fs);
	bool shadow_is_better = fs->shadow.root.sequence && (err || kinship == STICK_IS_BEHIND);

	if (kinship == DISK_IS_BEHIND)
		return FAIL(
			error, -ESTALE,
			"%s is older than %s: is it an earlier copy? Use the newer disk, or make a stick for this one with create_metafs --restore",
			fs->devices.disk->name, fs->devices.stick->name);
	findings->unclean = !err && !fs->store.is_clean;
	findings->anchor |= fs->store.anchors.degraded && !findings->unclean;
	findings->journal_damaged = err || end.damaged;
	findings->stick_behind = shadow_is_better && !findings->journal_damaged;
	findings->commits_lost = findings->journal_damaged &&
				 (!shadow_is_better || may_have_been_ahead(fs, &end, err));
	if ((err && !shadow_is_better) || (findings->commits_lost && !fs->options.accept_loss))
		return refuse_damage(fs, err, !err || shadow_is_better, error);
	if (shadow_is_better)
		return turn_to_shadow(fs, error);
	/* Inode numbers that were given out after the last commit will be given out again. */
	if (findings->journal_damaged)
		recover_leap_generation(fs);
	else if (findings->unclean)
		fs->store.state.totals[TOTAL_GENERATION]++;
	return 0;
}

int recover(struct fs *fs, struct error *error)
{
	return fs->devices.stick ? choose_state(fs, error) : turn_to_shadow(fs, error);
}
