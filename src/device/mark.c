#include "device/mark.h"

#include <endian.h>
#include <stdalign.h>

#include "base/text.h"

#define XFS_LOG_MAGIC 0xfeedbabe
#define XFS_LOG_VERSION 2
#define XFS_LOG_LITTLE_ENDIAN 1

static const char explanation[] =
	"MetaFS uses this device. This page is no XFS log: it only keeps mkfs away.\n";

static be32 be32_of(uint32_t value)
{
	be32 field;

	value = htobe32(value);
	memcpy(field.b, &value, sizeof value);
	return field;
}

/* It fills in just what libblkid checks. */
static void mark_encode(const uint8_t uuid[UUID_BYTES], struct ondisk_mark *raw)
{
	*raw = (struct ondisk_mark){ .magic = be32_of(XFS_LOG_MAGIC),
				     .version = be32_of(XFS_LOG_VERSION),
				     .length = be32_of(512),
				     .byte_order = be32_of(XFS_LOG_LITTLE_ENDIAN) };
	memcpy(raw->uuid, uuid, UUID_BYTES);
	memcpy(raw->text, explanation, sizeof explanation);
}

bool mark_is_present(struct device *device)
{
	alignas(IO_ALIGN) struct ondisk_mark found;

	return !device_read(device, &found, sizeof found, MARK_OFFSET) &&
	       !memcmp(found.text, explanation, sizeof explanation);
}

static int mark_device(struct device *device, const uint8_t uuid[UUID_BYTES])
{
	alignas(IO_ALIGN) struct ondisk_mark found, wanted;

	mark_encode(uuid, &wanted);
	if (!device_read(device, &found, sizeof found, MARK_OFFSET) &&
	    !memcmp(&found, &wanted, sizeof found))
		return 0;
	return device_write(device, &wanted, sizeof wanted, MARK_OFFSET);
}

void mark_devices(const struct devices *devices)
{
	struct device *all[MAX_DEVICES];
	struct superblock first;
	struct error unused;
	char name[1024];
	int unreadable = superblock_read(devices_first(devices), &first, &unused);

	for (size_t i = 0, count = devices_list(devices, all); i < count; i++) {
		int err = unreadable ?: mark_device(all[i], first.uuid);

		if (err)
			log_line(
				LOG_WARNING,
				"%s cannot be marked as taken: %s; other programs may take it for blank",
				escape_name(name, sizeof name, all[i]->name), strerror(-err));
	}
}
