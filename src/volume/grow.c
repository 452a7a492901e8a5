/* Growing a volume to fill devices that have been enlarged. */
#include "volume/internal.h"

static int grow_disk(struct fs *fs, uint64_t *gain)
{
	struct device *device = disk_device(fs->disk);
	uint64_t bytes;
	int err = device->ops->measure(device, &bytes);

	if (!err)
		err = space_grow(fs->space, MIN(bytes, FILE_MAX_BYTES), gain);
	return err || !*gain ? err : shadow_move_far_end(fs->shadow);
}

int fs_grow(struct fs *fs, uint64_t *stick_gain_bytes, uint64_t *disk_gain_bytes)
{
	const struct flash *stick = store_stick(fs->store);
	uint64_t bytes;

	*stick_gain_bytes = *disk_gain_bytes = 0;
	fs_lock(fs);

	uint32_t blocks_before = stick->block_count;
	int err = space_admit(fs->space, CHANGE_REMOVES);

	if (!err)
		err = stick->device->ops->measure(stick->device, &bytes);
	if (!err)
		err = store_grow(fs->store, bytes);
	*stick_gain_bytes =
		(uint64_t)(stick->block_count - blocks_before) * stick->superblock.block_bytes;
	if (!err && fs->devices.disk)
		err = grow_disk(fs, disk_gain_bytes);
	return fs_unlock(fs, ROOT_INO, err ? err : store_sync(fs->store));
}
