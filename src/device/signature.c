#include "device/signature.h"

#include <blkid.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/sysfs.h"

/* Nearly all signatures lie this near an end. */
#define END_BYTES (2 * MiB)

/* libblkid hops about in small reads, and on a disk each costs a seek. */
static void preload(int fd, uint64_t offset)
{
	for (uint64_t at = 0; at < END_BYTES; at += 128 * KiB)
		posix_fadvise(fd, (off_t)(offset + at), 128 * KiB, POSIX_FADV_WILLNEED);
}

static bool is_rotational(blkid_probe probe)
{
	dev_t number = blkid_probe_get_devno(probe);

	return number && sysfs_number(sysfs_whole_device(number), "queue/rotational");
}

enum scope { EVERYTHING, ARRAYS_ONLY };

static void set_scope(blkid_probe probe, enum scope scope)
{
	if (is_rotational(probe)) {
		int fd = blkid_probe_get_fd(probe);

		if (scope == EVERYTHING)
			preload(fd, 0);
		preload(fd, minus_or_zero((uint64_t)blkid_probe_get_size(probe), END_BYTES));
	}
	blkid_probe_enable_superblocks(probe, true);
	blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_MAGIC |
							 BLKID_SUBLKS_BADCSUM);
	if (scope == ARRAYS_ONLY) {
		blkid_probe_filter_superblocks_usage(probe, BLKID_FLTR_ONLYIN, BLKID_USAGE_RAID);
		return;
	}
	blkid_probe_enable_partitions(probe, true);
	blkid_probe_set_partitions_flags(probe, BLKID_PARTS_MAGIC | BLKID_PARTS_FORCE_GPT);
}

/* Calls `visit` for each signature. libblkid makes unaligned transfers, so it gets its own open. */
static int each_signature(const char *path, int open_flags, enum scope scope,
			  int (*visit)(blkid_probe probe, void *context), void *context)
{
	int fd = open(path, open_flags | O_CLOEXEC);
	blkid_probe probe = fd < 0 ? NULL : blkid_new_probe();
	int result = probe && !blkid_probe_set_device(probe, fd, 0, 0) ? 0 : -EIO;

	if (!result)
		set_scope(probe, scope);
	while (!result) {
		int status = blkid_do_probe(probe);

		if (status > 0)
			break;
		result = status < 0 ? -EIO : visit(probe, context);
	}
	blkid_free_probe(probe);
	if (fd >= 0)
		close(fd);
	return MIN(result, 0);
}

struct search {
	uint64_t within_bytes;
	const char *except;
	char *found;
	size_t size;
};

static int describe(blkid_probe probe, void *context)
{
	struct search *search = context;
	const char *type, *offset = "0";
	bool is_table = blkid_probe_lookup_value(probe, "TYPE", &type, NULL);

	if (is_table && blkid_probe_lookup_value(probe, "PTTYPE", &type, NULL))
		return 0;
	blkid_probe_lookup_value(probe, is_table ? "PTMAGIC_OFFSET" : "SBMAGIC_OFFSET", &offset,
				 NULL);
	if (strtoull(offset, NULL, 10) >= search->within_bytes ||
	    (search->except && !strcmp(type, search->except)))
		return 0;
	snprintf(search->found, search->size, is_table ? "a %s partition table" : "%s data", type);
	return 1;
}

int device_find_signature(struct device *device, uint64_t within_bytes, const char *except,
			  char *found, size_t size)
{
	struct search search = { within_bytes, except, found, size };

	*found = '\0';
	return device->path ?
		       each_signature(device->name, O_RDONLY, EVERYTHING, describe, &search) :
		       0;
}

static int wipe(blkid_probe probe, void *context)
{
	(void)context;
	return blkid_do_wipe(probe, false) ? -EIO : 0;
}

int device_wipe_signatures(struct device *device)
{
	return each_signature(device->name, O_RDWR, EVERYTHING, wipe, NULL);
}

struct member_search {
	uint64_t end_bytes;
	struct membership *membership;
	dev_t whole; /* once the search has gone on from a partition to its device; or 0 */
};

static int note_membership(blkid_probe probe, void *context)
{
	const struct member_search *search = context;
	struct membership *membership = search->membership;
	uint64_t size_bytes = (uint64_t)blkid_probe_get_size(probe);
	const char *type, *offset;

	if (blkid_probe_lookup_value(probe, "TYPE", &type, NULL) ||
	    blkid_probe_lookup_value(probe, "SBMAGIC_OFFSET", &offset, NULL))
		return 0;
	membership->offset = strtoull(offset, NULL, 10);
	if (membership->offset + search->end_bytes < round_down(size_bytes, search->end_bytes))
		return 0;
	/* The end of the last partition can be the end of the device too. */
	if (search->whole && sysfs_is_in_partition(search->whole, membership->offset))
		return 0;
	snprintf(membership->type, sizeof membership->type, "%s", type);
	return 1;
}

void device_find_membership(const char *path, uint64_t end_bytes, struct membership *membership)
{
	struct member_search search = { .end_bytes = end_bytes, .membership = membership };
	struct stat status;

	*membership = (struct membership){ 0 };
	each_signature(path, O_RDONLY, ARRAYS_ONLY, note_membership, &search);
	if (*membership->type || stat(path, &status) || !S_ISBLK(status.st_mode))
		return;

	dev_t whole = sysfs_whole_device(status.st_rdev);
	char *whole_path = whole == status.st_rdev ? NULL : blkid_devno_to_devname(whole);

	search.whole = whole;
	if (whole_path)
		each_signature(whole_path, O_RDONLY, ARRAYS_ONLY, note_membership, &search);
	if (whole_path && *membership->type)
		snprintf(membership->whole, sizeof membership->whole, "%s", whole_path);
	free(whole_path);
}
