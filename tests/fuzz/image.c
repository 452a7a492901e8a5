#include "image.h"

#include "sample.h"
#include "support/memdev.h"

static struct memdev *memdev_of(struct device *device)
{
	return (struct memdev *)device;
}

struct device *image_new(const char *name, uint64_t size_bytes)
{
	return &memdev_new(name, size_bytes)->device;
}

struct device *image_copy(struct device *device)
{
	return device ? &memdev_clone(memdev_of(device))->device : NULL;
}

void image_resize(struct device *device, uint64_t size_bytes)
{
	if (size_bytes > device->size_bytes)
		memdev_enlarge(memdev_of(device), size_bytes);
	device->size_bytes = size_bytes;
}

static int forbid_writes(void *context, const struct memdev_request *request)
{
	(void)context;
	MUST(request->operation != MEMDEV_WRITE);
	return 0;
}

void image_protect(struct device *device, bool is_protected)
{
	if (device)
		memdev_of(device)->hook = is_protected ? forbid_writes : NULL;
}

void image_get(struct device *device, uint64_t offset, size_t length, struct writer *bytes)
{
	uint8_t *data = malloc(length);

	MUST(data);
	memdev_peek(memdev_of(device), data, length, offset);
	put_bytes(bytes, data, length);
	free(data);
}

void image_put(struct device *device, uint64_t offset, const struct writer *bytes)
{
	memdev_poke(memdev_of(device), bytes->data, bytes->length, offset);
}
