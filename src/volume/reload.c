#include "volume/reload.h"

#include "base/text.h"
#include "volume/internal.h"

int reload_store_from_shadow(struct fs *fs, bool *fell_back, struct error *error)
{
	const char *name = fs->devices.disk->name;
	int err = -EUCLEAN;

	*fell_back = false;
	for (bool has_root = shadow_stamp(fs->shadow).sequence; has_root;) {
		store_reset(fs->store);
		err = shadow_load(fs->shadow);
		if (!err)
			err = space_adopt_totals(fs->space);
		if (!err || err == -ENOMEM || !fs->options.accept_loss || *fell_back)
			break;
		has_root = *fell_back = shadow_fall_back(fs->shadow);
	}
	if (err == -ENOMEM)
		return FAIL(error, err, "%s: out of memory", name);
	return err ? FAIL(error, err,
			  "%s: the shadow of the metadata is damaged; if the stick is at hand, mount with it, which rebuilds the shadow",
			  name) :
		     0;
}

int source_open(struct fs *target, struct device *disk, const struct superblock *label,
		const struct fs_options *options, struct source *source, struct error *error)
{
	struct fs_options source_options = *options;

	*source = (struct source){ 0 };
	source_options.runtime = target->runtime;
	source_options.read_only = true;
	runtime_unlock(target->runtime);

	int err = volume_new(&(struct devices){ .disk = disk }, &source_options, &source->fs);

	if (err)
		fs_lock(target);
	else
		err = volume_adopt_superblocks(source->fs, &(struct superblocks){ .disk = *label },
					       false);
	if (err)
		return FAIL(error, err, "%s: out of memory", disk->name);
	source->newest = shadow_stamp(source->fs->shadow);
	return reload_store_from_shadow(source->fs, &source->fell_back, error);
}

void source_close(struct fs *target, struct source *source)
{
	if (!source->fs)
		return;
	volume_free(source->fs);
	fs_lock(target);
}

/*
 * The low half of a filled stick's salt is random, and the high half names the root it came from.
 */
static uint64_t salt_for(const struct shadow_stamp *root, uint32_t random)
{
	const le64 source[] = { le64_of(root->sequence), le64_of(root->mount_id) };

	return checksum_seeded(source, sizeof source, random) << 32 | random;
}

bool reload_was_interrupted(const struct fs *fs)
{
	uint64_t salt = fs->superblocks.stick.salt;
	struct shadow_stamp stamp = shadow_stamp(fs->shadow);

	return salt == salt_for(&stamp, (uint32_t)salt);
}

/*
 * The superblock goes first, with a new salt: until the last anchor, the stick has no checkpoint.
 */
int source_fill_stick(struct fs *fs, const struct source *source, struct error *error)
{
	const struct shadow_stamp *newest = &source->newest;
	struct store_state *state = store_state(fs->store);

	store_reset(fs->store);

	int err = volume_begin_store(fs, salt_for(newest, (uint32_t)runtime_random(fs->runtime)));

	if (!err)
		err = store_load(fs->store, source->fs->store, fs->options.progress,
				 fs->options.context);
	recover_leap_generation(fs);
	state->version = MAX(state->version, newest->version + 1);
	state->base_sequence = newest->sequence;
	state->base_mount_id = newest->mount_id;
	state->healed += fs->findings.journal_damaged || fs->findings.stick_behind;
	if (fs->superblocks.stick.generation == newest->generation) /* same stick: keep wear */
		store_add_wear(fs->store, store_stick(source->fs->store)->written_bytes);
	if (!err)
		err = store_finish(fs->store);
	return err ? FAIL(error, err,
			  "filling %s from the shadow on %s failed: %s; try again, or with another stick",
			  fs->devices.stick->name, source->fs->devices.disk->name, strerror(-err)) :
		     0;
}

int source_check_fit(const struct fs *fs, const struct source *source, struct error *error)
{
	struct store *store = source->fs->store;
	const struct device *disk = source->fs->devices.disk;
	uint64_t needed = store_used_bytes(store),
		 disk_bytes = store_totals(store)[TOTAL_DISK_BYTES];
	uint64_t capacity = store_capacity_of(&fs->superblocks.stick, fs->devices.journal);

	if (disk_bytes > disk->size_bytes)
		return devices_refuse_shrunk(disk, disk_bytes, error);
	/* Unmerged changes count on top of what they replace, so a full stick may seem overfull. */
	if (needed > capacity && store_measure(store, &needed))
		needed = store_used_bytes(store);
	if (needed > capacity)
		return FAIL(
			error, -ENOSPC,
			"%s is too small: it has room for %s of metadata, and the volume has %s; use a larger stick",
			fs->devices.stick->name, size_text(capacity).text, size_text(needed).text);
	return 0;
}

int reload_stick(struct fs *fs, struct error *error)
{
	struct superblock *stick = &fs->superblocks.stick;
	struct source source;
	int err = source_open(fs, fs->devices.disk, disk_label(fs->disk), &fs->options, &source,
			      error);

	/* The stick is about to be overwritten, so the shadow had better be whole. */
	if (!err && !fs->options.accept_loss && shadow_verify(source.fs->shadow))
		err = FAIL(error, -EUCLEAN,
			   "%s and the shadow on %s are both damaged; run check_metafs --repair",
			   fs->devices.stick->name, fs->devices.disk->name);
	if (!err) {
		stick->block_count =
			MAX(stick->block_count,
			    MIN(store_stick(source.fs->store)->block_count,
				superblock_blocks_within(stick, fs->devices.stick->size_bytes)));
		err = source_check_fit(fs, &source, error);
	}
	if (!err)
		err = source_fill_stick(fs, &source, error);
	source_close(fs, &source);
	return err;
}
