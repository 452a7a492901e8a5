#include "admin/roster.h"

#include "schema/totals.h"
#include "shadow/shadow.h"
#include "volume/parts.h"

static void copy_table(struct store *store, struct roster *roster)
{
	const uint64_t *totals = store_totals(store);

	for (unsigned number = 1; number <= MAX_DISKS; number++) {
		if (!totals[disk_total(number, DISK_BYTES)])
			continue;
		roster->members |= disk_bit(number);
		roster->ids[number] = totals[disk_total(number, DISK_ID)];
	}
	roster->version = store_state(store)->version;
	roster->is_known = true;
}

void roster_read(const struct device_paths *paths, const struct superblock *stick,
		 struct roster *roster)
{
	struct device_paths flash = { .stick = paths->stick, .journal = paths->journal };
	struct devices devices;
	struct error unused; /* whoever opens the volume will meet the same, and say so */
	struct fs *fs;

	*roster = (struct roster){ .stick = *stick };
	if (!superblock_is_of_pool(stick)) {
		roster->is_known = true;
		roster->members = stick->parts & PART_DISK ? disk_bit(1) : 0;
		return;
	}
	if (devices_open(&flash, DEVICE_READ, &devices, &unused))
		return;
	if (!fs_open(&devices, &(struct fs_options){ .read_only = true }, &fs, &unused)) {
		fs_lock(fs);
		copy_table(volume_parts(fs).store, roster);
		fs_unlock(fs, ROOT_INO, 0);
		fs_close(fs);
	}
	devices_close(&devices);
}

bool roster_lists(const struct roster *roster, const struct superblock *label)
{
	return roster->members & disk_bit(label->disk_number) &&
	       roster->ids[label->disk_number] == label->disk_id;
}

bool roster_is_behind(const struct roster *roster, const char *path, const struct superblock *label)
{
	const struct shadow_stamp own = { .sequence = 1,
					  .generation = roster->stick.generation,
					  .version = roster->version };
	struct shadow_stamp root;
	struct device *device;
	struct error unused;

	if (device_open(path, DEVICE_READ, &device, &unused))
		return false;

	bool is_behind = !shadow_read_stamp(device, label, &root) && root.sequence &&
			 shadow_stamp_is_newer(&root, &own);

	device_close(device);
	return is_behind;
}
