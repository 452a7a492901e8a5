#include "disk/internal.h"

int disk_new(struct runtime *runtime, struct device *device, const struct superblock *label,
	     struct disk **out)
{
	struct disk *disk = calloc(1, sizeof *disk);

	if (!disk)
		return -ENOMEM;
	disk->runtime = runtime;
	disk->device = device;
	disk->label = *label;
	disk->used_bytes = device->size_bytes;
	*out = disk;
	return 0;
}

int disk_start(struct disk *disk, uint64_t buffer_bytes, nanos dirty_span)
{
	int err = scheduler_start(&disk->scheduler, disk->runtime, disk->device);

	if (!err)
		err = buffers_init(&disk->buffers, &disk->scheduler, buffer_bytes);
	if (err)
		return err;
	readahead_init(&disk->readahead, &disk->buffers, disk_usable_range(disk->used_bytes));
	throttle_init(&disk->throttle, &disk->buffers, dirty_span);
	return 0;
}

void disk_stop(struct disk *disk)
{
	scheduler_stop(&disk->scheduler);
}

void disk_destroy(struct disk *disk)
{
	if (disk)
		buffers_destroy(&disk->buffers);
	free(disk);
}

struct runtime *disk_runtime(const struct disk *disk)
{
	return disk->runtime;
}

struct device *disk_device(const struct disk *disk)
{
	return disk->device;
}

struct superblock *disk_label(struct disk *disk)
{
	return &disk->label;
}

uint64_t disk_used_bytes(const struct disk *disk)
{
	return disk->used_bytes;
}

void disk_set_used_bytes(struct disk *disk, uint64_t bytes)
{
	disk->used_bytes = bytes;
	disk->readahead.disk = disk_usable_range(bytes);
}

int disk_failure(const struct disk *disk)
{
	return disk->scheduler.failure;
}

void disk_refuse_writes(struct disk *disk)
{
	disk->scheduler.failure = -EIO;
}

struct scheduler *disk_scheduler(struct disk *disk)
{
	return &disk->scheduler;
}

struct buffers *disk_buffers(struct disk *disk)
{
	return &disk->buffers;
}

struct readahead *disk_readahead(struct disk *disk)
{
	return &disk->readahead;
}

struct throttle *disk_throttle(struct disk *disk)
{
	return &disk->throttle;
}
