#include "device/devices.h"

#include <uuid.h>

#include "base/text.h"

int device_paths_check(const struct device_paths *paths, struct error *error)
{
	const char *all[] = { [ROLE_STICK] = paths->stick,
			      [ROLE_DISK] = paths->disk,
			      [ROLE_JOURNAL] = paths->journal };

	for (enum role a = ROLE_STICK; a <= ROLE_JOURNAL; a++)
		for (enum role b = a + 1; b <= ROLE_JOURNAL; b++)
			if (all[a] && all[b] && device_paths_coincide(all[a], all[b]))
				return FAIL(
					error, -EINVAL,
					"%s (%s) and %s (%s) are the same device; give each its own device or partition",
					all[a], role_option(a), all[b], role_option(b));
	return 0;
}

int devices_open(const struct device_paths *paths, enum device_access access,
		 struct devices *devices, struct error *error)
{
	int err = device_paths_check(paths, error);

	*devices = (struct devices){ 0 };
	if (!err && paths->stick)
		err = device_open(paths->stick, access, &devices->stick, error);
	if (!err && paths->disk)
		err = device_open(paths->disk, access, &devices->disk, error);
	if (!err && paths->journal)
		err = device_open(paths->journal, access, &devices->journal, error);
	if (err)
		devices_close(devices);
	return err;
}

void devices_warn_of_dropped_flushes(const struct devices *devices)
{
	struct device *all[] = { devices->stick, devices->disk, devices->journal };
	char name[1024];

	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i] && all[i]->drops_flushes)
			log_line(
				LOG_WARNING,
				"%s reports no write cache, so the kernel sends it no flushes; if it has one, as disks behind USB bridges often do, a power cut can lose saved data; see WRITE CACHES in metafs(5)",
				escape_name(name, sizeof name, all[i]->name));
}

void devices_announce_closing(const struct devices *devices)
{
	struct device *all[] = { devices->stick, devices->disk, devices->journal };

	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i])
			device_announce_closing(all[i]);
}

void devices_close(struct devices *devices)
{
	device_close(devices->journal);
	device_close(devices->disk);
	device_close(devices->stick);
	*devices = (struct devices){ 0 };
}

static int identify(struct device *device, enum role role, struct superblock *superblock,
		    struct error *error)
{
	int err = device ? superblock_read(device, superblock, error) : 0;

	if (err || !device)
		return err;
	if (superblock->role != role)
		return FAIL(
			error, -EINVAL,
			"%s is %s of its volume, but was given as %s; give it as %s (are they swapped?)",
			device->name, role_name(superblock->role), role_option(role),
			role_option(superblock->role));
	if (role != ROLE_DISK &&
	    superblock_blocks_within(superblock, device->size_bytes) < superblock->block_count)
		return FAIL(
			error, -ERANGE,
			"%s has shrunk to %s since it was formatted; give it its size back, or see create_metafs --restore",
			device->name, size_text(device->size_bytes).text);
	return 0;
}

static int check_same_volume(const struct device *a, const struct superblock *of_a,
			     const struct device *b, const struct superblock *of_b,
			     struct error *error)
{
	char first[UUID_STR_LEN], second[UUID_STR_LEN];

	if (!a || !b || !memcmp(of_a->uuid, of_b->uuid, UUID_BYTES))
		return 0;
	uuid_unparse(of_a->uuid, first);
	uuid_unparse(of_b->uuid, second);
	return FAIL(
		error, -EINVAL,
		"%s and %s belong to different volumes (%s and %s); name the devices that were formatted together",
		a->name, b->name, first, second);
}

int devices_identify(const struct devices *devices, struct superblocks *superblocks,
		     struct error *error)
{
	*superblocks = (struct superblocks){ 0 };

	int err = identify(devices->stick, ROLE_STICK, &superblocks->stick, error);

	if (!err)
		err = identify(devices->disk, ROLE_DISK, &superblocks->disk, error);
	if (!err)
		err = identify(devices->journal, ROLE_JOURNAL, &superblocks->journal, error);
	if (!err)
		err = check_same_volume(devices->stick, &superblocks->stick, devices->disk,
					&superblocks->disk, error);
	return err ? err :
		     check_same_volume(devices->stick, &superblocks->stick, devices->journal,
				       &superblocks->journal, error);
}

unsigned devices_outages(const struct devices *devices)
{
	const struct device *all[] = { devices->stick, devices->disk, devices->journal };
	unsigned outages = 0;

	for (size_t i = 0; i < COUNT_OF(all); i++)
		outages += all[i] ? all[i]->outages : 0;
	return outages;
}

int devices_check_present(const struct devices *devices, unsigned outages_before,
			  struct error *error)
{
	const struct device *all[] = { devices->stick, devices->disk, devices->journal };
	bool any_went = devices_outages(devices) != outages_before;

	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i] && (all[i]->is_gone || (any_went && all[i]->outages)))
			return FAIL(
				error, -ENODEV,
				"%s stopped answering, which is no sign of damage; check its cable and its power, and try again",
				all[i]->name);
	return 0;
}

int devices_check_writable(struct device *device, const struct superblock *superblock,
			   struct error *error)
{
	if (device && superblock->read_only_compatible & ~KNOWN_READ_ONLY_FEATURES)
		return FAIL(
			error, -EROFS,
			"%s has newer features than this MetaFS can write; upgrade MetaFS, or mount with -o ro",
			device->name);
	return device ? devices_check_not_reused(device, superblock, error) : 0;
}

int devices_refuse_shrunk(const struct device *device, uint64_t needed_bytes, struct error *error)
{
	return FAIL(error, -ERANGE,
		    "%s has shrunk to %s, and the volume needs %s; give it its size back",
		    device->name, size_text(device->size_bytes).text, size_text(needed_bytes).text);
}
