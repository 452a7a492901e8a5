/*
 * Finding the newest state that is whole: in the journal, with or without anchors, or the shadow.
 */
#include "volume/internal.h"

/*
 * Commits that are lost may have raised the node generation too, by one for each unclean end, and
 * so may an earlier recovery from the same shadow. A long leap of random length clears both.
 */
#define GENERATION_LEAP (UINT64_C(1) << 19)

void recover_leap_generation(struct fs *fs)
{
	store_totals(fs->store)[TOTAL_GENERATION] +=
		GENERATION_LEAP + runtime_random(fs->runtime) % GENERATION_LEAP;
}

static enum lineage lineage_of(const struct fs *fs)
{
	return fs->devices.disk ? shadow_compare(fs->shadow) : STICK_IS_CURRENT;
}

static int check_totals(void *fs)
{
	return space_adopt_totals(((struct fs *)fs)->space);
}

static bool is_behind_shadow(void *fs)
{
	return lineage_of(fs) == STICK_IS_BEHIND;
}

static int replay(struct fs *fs, struct recovery *recovery)
{
	return store_recover(fs->store, volume_store_devices(fs),
			     &(struct recovery_checks){ check_totals, is_behind_shadow, fs },
			     recovery);
}

static int turn_to_shadow(struct fs *fs, struct error *error)
{
	struct recovery recovery;
	bool fell_back;

	if (fs->options.read_only) {
		int err = reload_store_from_shadow(fs, &fell_back, error);

		fs->findings.commits_lost |= fell_back;
		return err;
	}
	assert(fs->devices.stick); /* a writable volume has one */
	log_line(LOG_WARNING, "%s is %s; reloading it from the shadow on %s",
		 fs->devices.stick->name,
		 fs->findings.journal_damaged ? "damaged" : "behind the disk",
		 fs->devices.disk->name);

	int err = reload_stick(fs, error);

	if (err)
		return err;
	err = replay(fs, &recovery);
	if (!err && recovery.is_unanchored)
		err = -EUCLEAN;
	return err ? FAIL(error, err,
			  "%s does not keep what is written to it; see create_metafs --restore",
			  fs->devices.stick->name) :
		     0;
}

static int refuse_damage(const struct fs *fs, int err, bool has_fallback, struct error *error)
{
	const char *name = (fs->devices.journal ?: fs->devices.stick)->name;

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
	/*
	 * A journal that left no trace may have been ahead, unless an interrupted reload never
	 * began it.
	 */
	return end->newest_version ? end->newest_version > shadow_stamp(fs->shadow).version :
				     !reload_was_interrupted(fs);
}

static int choose_state(struct fs *fs, struct error *error)
{
	struct findings *findings = &fs->findings;
	unsigned outages = devices_outages(&fs->devices);
	struct recovery recovery;
	int err = replay(fs, &recovery);

	if (devices_check_present(&fs->devices, outages, error))
		return -ENODEV;
	if (err == -ENOMEM)
		return FAIL(error, err, "%s: out of memory", fs->devices.stick->name);
	if (err == -ERANGE)
		return devices_refuse_shrunk(fs->devices.stick,
					     fs->superblocks.stick.first_block_offset +
						     (uint64_t)store_stick(fs->store)->block_count *
							     fs->superblocks.stick.block_bytes,
					     error);

	enum lineage lineage = err ? STICK_IS_CURRENT : lineage_of(fs);
	bool shadow_is_better = fs->shadow && shadow_stamp(fs->shadow).sequence &&
				(err || lineage == STICK_IS_BEHIND);

	if (lineage == DISK_IS_BEHIND)
		return FAIL(
			error, -ESTALE,
			"%s is older than %s: is it an earlier copy? Use the newer disk, or make a stick for this one with create_metafs --restore",
			fs->devices.disk->name, fs->devices.stick->name);
	findings->unclean = !err && !store_is_clean(fs->store);
	findings->anchor = recovery.anchors_are_damaged;
	findings->journal_damaged = err || recovery.end.damaged;
	findings->stick_behind = shadow_is_better && !findings->journal_damaged;
	findings->commits_lost = findings->journal_damaged &&
				 (!shadow_is_better || may_have_been_ahead(fs, &recovery.end, err));
	if ((err && !shadow_is_better) || (findings->commits_lost && !fs->options.accept_loss))
		return refuse_damage(fs, err, !err || shadow_is_better, error);
	if (shadow_is_better)
		return turn_to_shadow(fs, error);
	/* Inode numbers that were given out after the last commit will be given out again. */
	if (findings->journal_damaged || recovery.is_unanchored)
		recover_leap_generation(fs);
	if (findings->unclean && !findings->journal_damaged)
		store_totals(fs->store)[TOTAL_GENERATION]++;
	return 0;
}

int recover(struct fs *fs, struct error *error)
{
	return fs->devices.stick ? choose_state(fs, error) : turn_to_shadow(fs, error);
}
