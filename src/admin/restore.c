/* Filling a stick from the shadow: a new one on request, or the same one when it is behind or
 * damaged. */
#include "admin/format.h"
#include "base/text.h"
#include "volume/internal.h"

int restore_load_shadow(struct fs *fs, bool *fell_back, struct error *error)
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

static void count_loss(void *context, struct key_range keys)
{
	struct restoration *restoration = context;

	(void)keys;
	restoration->losses++;
}

/* Opens the shadow as a volume of its own, on the caller's runtime, whose lock stays held. */
static int open_source(struct fs *target, const struct fs_options *options, struct fs **source,
		       struct shadow_stamp *newest, bool *fell_back, struct error *error)
{
	struct fs_options source_options = *options;

	source_options.runtime = target->runtime;
	source_options.read_only = true;
	runtime_unlock(target->runtime);

	int err = volume_new(&(struct devices){ .disk = target->devices.disk }, &source_options,
			     source);

	if (err) {
		fs_lock(target);
		*source = NULL;
	}
	if (!err)
		err = volume_add_disk(*source, &target->superblocks.disk, false);
	if (err)
		return FAIL(error, err, "%s: out of memory", target->devices.disk->name);
	*newest = shadow_stamp((*source)->shadow);
	return restore_load_shadow(*source, fell_back, error);
}

static void close_source(struct fs *target, struct fs *source)
{
	if (!source)
		return;
	volume_free(source);
	fs_lock(target);
}

/* The low half of a filled stick's salt is random, and the high half names the root it came from.
 */
static uint64_t salt_for(const struct shadow_stamp *root, uint32_t random)
{
	const le64 source[] = { le64_of(root->sequence), le64_of(root->mount_id) };

	return checksum_seeded(source, sizeof source, random) << 32 | random;
}

bool restore_was_interrupted(const struct fs *fs)
{
	uint64_t salt = fs->superblocks.stick.salt;
	struct shadow_stamp stamp = shadow_stamp(fs->shadow);

	return salt == salt_for(&stamp, (uint32_t)salt);
}

/* The superblock goes first, with a new salt: until the last anchor, the stick has no checkpoint.
 */
static int fill_stick(struct fs *fs, struct fs *source, const struct shadow_stamp *newest,
		      struct error *error)
{
	struct store_state *state = store_state(fs->store);

	store_reset(fs->store);

	int err = format_begin_store(fs, salt_for(newest, (uint32_t)runtime_random(fs->runtime)));

	if (!err)
		err = store_load(fs->store, source->store, fs->options.progress,
				 fs->options.context);
	recover_leap_generation(fs);
	state->version = MAX(state->version, newest->version + 1);
	state->base_sequence = newest->sequence;
	state->base_mount_id = newest->mount_id;
	state->healed += fs->findings.journal_damaged || fs->findings.stick_behind;
	if (fs->superblocks.stick.generation == newest->generation) /* the same stick, as worn */
		store_add_wear(fs->store, store_stick(source->store)->written_bytes);
	if (!err)
		err = store_finish(fs->store);
	return err ? FAIL(error, err,
			  "filling %s from the shadow on %s failed: %s; try again, or with another stick",
			  fs->devices.stick->name, fs->devices.disk->name, strerror(-err)) :
		     0;
}

static int check_fit(const struct fs *fs, struct fs *source, struct error *error)
{
	uint64_t needed = store_used_bytes(source->store);
	uint64_t capacity = store_capacity_of(&fs->superblocks.stick, fs->devices.journal);

	if (store_totals(source->store)[TOTAL_DISK_BYTES] > fs->devices.disk->size_bytes)
		return open_refuse_shrunk(fs->devices.disk,
					  store_totals(source->store)[TOTAL_DISK_BYTES], error);
	/* Unmerged changes count on top of what they replace, so a full stick may seem overfull. */
	if (needed > capacity && store_measure(source->store, &needed))
		needed = store_used_bytes(source->store);
	if (needed > capacity)
		return FAIL(
			error, -ENOSPC,
			"%s is too small: it has room for %s of metadata, and the volume has %s; use a larger stick",
			fs->devices.stick->name, size_text(capacity).text, size_text(needed).text);
	return 0;
}

int restore_reload(struct fs *fs, struct error *error)
{
	struct superblock *stick = &fs->superblocks.stick;
	struct shadow_stamp newest;
	struct fs *source;
	bool fell_back;
	int err = open_source(fs, &fs->options, &source, &newest, &fell_back, error);

	/* The stick is about to be overwritten, so the shadow had better be whole. */
	if (!err && !fs->options.accept_loss && shadow_verify(source->shadow))
		err = FAIL(error, -EUCLEAN,
			   "%s and the shadow on %s are both damaged; run check_metafs --repair",
			   fs->devices.stick->name, fs->devices.disk->name);
	if (!err) {
		stick->block_count =
			MAX(stick->block_count,
			    MIN(store_stick(source->store)->block_count,
				superblock_blocks_within(stick, fs->devices.stick->size_bytes)));
		err = check_fit(fs, source, error);
	}
	if (!err)
		err = fill_stick(fs, source, &newest, error);
	close_source(fs, source);
	return err;
}

void restore_inherit_identity(struct superblock *superblock, const struct superblock *label,
			      uint64_t generation)
{
	memcpy(superblock->uuid, label->uuid, UUID_BYTES);
	memcpy(superblock->label, label->label, sizeof label->label);
	superblock->created_seconds = label->created_seconds;
	superblock->compatible = label->compatible;
	superblock->read_only_compatible = label->read_only_compatible;
	superblock->incompatible = label->incompatible;
	superblock->generation = generation;
}

static int restore(struct fs *fs, struct restoration *restoration, bool writes, struct error *error)
{
	struct fs_options options = { .accept_loss = true,
				      .on_loss = count_loss,
				      .context = restoration };
	struct superblocks *all = &fs->superblocks;
	struct shadow_stamp newest;
	struct fs *source;
	int err = open_source(fs, &options, &source, &newest, &restoration->fell_back, error);

	if (!err) {
		restore_inherit_identity(&all->stick, &all->disk, newest.generation + 1);
		restore_inherit_identity(&all->journal, &all->disk, newest.generation + 1);
		restoration->shadow_seconds = shadow_stamp(source->shadow).written_seconds;
		restoration->nodes = store_totals(source->store)[TOTAL_NODES];
		restoration->layout.sector_bytes = space_geometry(source->space)->sector_bytes;
		restoration->layout.disk_bytes = disk_used_bytes(source->disk);
		err = check_fit(fs, source, error);
	}
	if (!err && writes && (err = format_erase_leftovers(&fs->devices)))
		error_set(error, "%s cannot be written: %s; use another stick",
			  fs->devices.stick->name, strerror(-err));
	if (!err && writes)
		err = fill_stick(fs, source, &newest, error);
	restoration->layout.superblocks = *all;
	close_source(fs, source);
	return err;
}

static int plan_and_restore(const struct devices *devices, const struct format_options *options,
			    struct restoration *restoration, bool writes, struct error *error)
{
	struct superblocks found;
	struct fs *fs;

	*restoration = (struct restoration){ 0 };

	int err = devices_identify(&(struct devices){ .disk = devices->disk }, &found, error);

	if (!err)
		err = open_check_writable(devices->disk, &found.disk, error);
	if (!err)
		err = format_plan(devices, options, &restoration->layout, error);
	if (err)
		return err;
	if (volume_new(devices, &options->volume, &fs))
		return FAIL(error, -ENOMEM, "out of memory");
	fs->superblocks = restoration->layout.superblocks;
	fs->superblocks.disk = found.disk;
	err = restore(fs, restoration, writes, error);
	volume_free(fs);
	return err;
}

int restore_plan(const struct devices *devices, const struct format_options *options,
		 struct restoration *restoration, struct error *error)
{
	return plan_and_restore(devices, options, restoration, false, error);
}

int fs_restore(const struct devices *devices, const struct format_options *options,
	       struct restoration *restoration, struct error *error)
{
	struct fs_options volume = { .runtime = options->volume.runtime,
				     .for_repair = true,
				     .accept_loss = true };
	struct fs *fs;
	int err = plan_and_restore(devices, options, restoration, true, error);

	/* Closing the volume rewrites the shadow from the new stick, with the new generation. */
	if (!err)
		err = fs_open(devices, &volume, &fs, error);
	if (!err && (err = fs_close(fs)))
		error_set(
			error,
			"%s is filled, but the shadow on %s could not be rewritten: %s; run the restore again",
			devices->stick->name, devices->disk->name, strerror(-err));
	return err;
}
