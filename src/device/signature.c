/* What a device held before MetaFS, according to libblkid. */
#include <blkid.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "device/file.h"

/* Nearly all signatures lie this near an end. */
#define END_BYTES (2 * MiB)

/* libblkid hops between the ends in small reads, and on a disk each costs a seek. */
static void preload_ends(int fd, uint64_t size_bytes)
{
	for (int far = 0; far < 2; far++)
		for (uint64_t at = 0; at < END_BYTES; at += 128 * KiB)
			posix_fadvise(
				fd, (off_t)((far ? minus_or_zero(size_bytes, END_BYTES) : 0) + at),
				128 * KiB, POSIX_FADV_WILLNEED);
}

/* Calls `visit` for each signature. libblkid makes unaligned transfers, so it gets its own open. */
static int each_signature(struct device *device, int open_flags,
			  int (*visit)(blkid_probe probe, void *context), void *context)
{
	int fd = open(device->name, open_flags | O_CLOEXEC);
	blkid_probe probe = fd < 0 ? NULL : blkid_new_probe();
	int result = probe && !blkid_probe_set_device(probe, fd, 0, 0) ? 0 : -EIO;

	if (!result) {
		if (device->is_rotational)
			preload_ends(fd, device->size_bytes);
		blkid_probe_enable_superblocks(probe, true);
		blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_MAGIC |
								 BLKID_SUBLKS_BADCSUM);
		blkid_probe_enable_partitions(probe, true);
		blkid_probe_set_partitions_flags(probe, BLKID_PARTS_MAGIC | BLKID_PARTS_FORCE_GPT);
	}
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
	if (strtoull(offset, NULL, 10) >= search->within_bytes)
		return 0;
	snprintf(search->found, search->size, is_table ? "a %s partition table" : "%s data", type);
	return 1;
}

int device_find_signature(struct device *device, uint64_t within_bytes, char *found, size_t size)
{
	struct search search = { within_bytes, found, size };

	*found = '\0';
	return device->has_path ? each_signature(device, O_RDONLY, describe, &search) : 0;
}

static int wipe(blkid_probe probe, void *context)
{
	(void)context;
	return blkid_do_wipe(probe, false) ? -EIO : 0;
}

int device_wipe_signatures(struct device *device)
{
	return each_signature(device, O_RDWR, wipe, NULL);
}
