#include "admin/restore.h"

#include "volume/reload.h"

static void count_loss(void *context, struct key_range keys)
{
	struct restoration *restoration = context;

	(void)keys;
	restoration->losses++;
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

static int restore(struct fs *fs, const struct devices *devices, struct restoration *restoration,
		   bool writes, struct error *error)
{
	struct fs_options options = { .accept_loss = true,
				      .on_loss = count_loss,
				      .context = restoration };
	struct superblocks *all = &restoration->layout.superblocks;
	struct source source;
	int err = source_open(fs, devices->disk, &all->disk, &options, &source, error);

	restoration->fell_back = source.fell_back;
	if (!err) {
		struct volume_parts parts = volume_parts(source.fs);

		restore_inherit_identity(&all->stick, &all->disk, source.newest.generation + 1);
		restore_inherit_identity(&all->journal, &all->disk, source.newest.generation + 1);
		restoration->shadow_seconds = shadow_stamp(parts.shadow).written_seconds;
		restoration->nodes = store_totals(parts.store)[TOTAL_NODES];
		restoration->layout.sector_bytes = space_geometry(parts.space)->sector_bytes;
		restoration->layout.disk_bytes = disk_used_bytes(parts.disk);
		volume_adopt_superblocks(fs, all, false); /* it has no disk, so this cannot fail */
		err = source_check_fit(fs, &source, error);
	}
	if (!err && writes && (err = format_erase_leftovers(devices)))
		error_set(error, "%s cannot be written: %s; use another stick",
			  devices->stick->name, strerror(-err));
	if (!err && writes)
		err = source_fill_stick(fs, &source, error);
	source_close(fs, &source);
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
		err = devices_check_writable(devices->disk, &found.disk, error);
	if (!err)
		err = format_plan(devices, options, &restoration->layout, error);
	if (err)
		return err;
	if (volume_new(&(struct devices){ .stick = devices->stick, .journal = devices->journal },
		       &options->volume, &fs))
		return FAIL(error, -ENOMEM, "out of memory");
	restoration->layout.superblocks.disk = found.disk;
	err = restore(fs, devices, restoration, writes, error);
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
