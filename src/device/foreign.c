#include "device/foreign.h"

#include <stdalign.h>

#include "device/mark.h"

int foreign_find_content(struct device *device, char *found, size_t size)
{
	return device_find_signature(device, UINT64_MAX, mark_is_present(device) ? MARK_TYPE : NULL,
				     found, size);
}

/*
 * md and bcache put their superblocks in the second page. MetaFS has a shadow root there on the
 * disk, and nothing on flash.
 */
static bool second_page_is_strange(struct device *device)
{
	alignas(IO_ALIGN) struct ondisk_root page;

	if (!device->path || device_read(device, &page, sizeof page, IO_ALIGN))
		return false;
	return le64_get(page.seal.magic) && le64_get(page.seal.magic) != ROOT_MAGIC;
}

/*
 * Only signatures that explain what is amiss count: further in, the volume's own contents could
 * look like anything. A device that cannot be probed has merely a bad sector.
 */
void foreign_find_reuse(struct device *device, const struct superblock *superblock, char *found,
			size_t size)
{
	*found = '\0';
	if (superblock->is_second_copy)
		device_find_signature(device, DISK_END_BYTES, MARK_TYPE, found, size);
	else if (second_page_is_strange(device))
		device_find_signature(device, 2 * IO_ALIGN, NULL, found, size);
}

void foreign_find_membership(const char *path, struct membership *membership)
{
	device_find_membership(path, DISK_END_BYTES, membership);
}

int foreign_refuse_member(const char *path, const struct membership *membership,
			  struct error *error)
{
	bool is_part = *membership->whole;

	return FAIL(error, -EEXIST,
		    "%s%s%s%s is a member of an array (%s at offset %#" PRIx64
		    "); assemble the array and use that, or see ARRAYS in metafs(5)",
		    path, is_part ? " lies on " : "", membership->whole, is_part ? ", which" : "",
		    membership->type, membership->offset);
}

int devices_check_not_reused(struct device *device, const struct superblock *superblock,
			     struct error *error)
{
	struct membership membership = { 0 };
	char found[128];

	foreign_find_reuse(device, superblock, found, sizeof found);
	if (*found)
		return FAIL(
			error, -EEXIST,
			"%s holds %s, written over a MetaFS volume; if that was a mistake, see OVERWRITTEN DEVICES in metafs(5)",
			device->name, found);
	if (device->path)
		foreign_find_membership(device->name, &membership);
	return *membership.type ? foreign_refuse_member(device->name, &membership, error) : 0;
}
