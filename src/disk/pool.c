#include "disk/internal.h"

int pool_new(struct runtime *runtime, struct pool **pool)
{
	*pool = calloc(1, sizeof **pool);
	if (!*pool)
		return -ENOMEM;
	(*pool)->runtime = runtime;
	return 0;
}

static int start_disk(struct pool *pool, struct disk *disk)
{
	throttle_init(&disk->throttle, &pool->buffers, &disk->scheduler, pool->dirty_span);
	disk->scheduler.wake_on_write = pool->wake_on_write;
	return scheduler_start(&disk->scheduler);
}

int pool_start(struct pool *pool, uint64_t buffer_bytes, nanos dirty_span)
{
	int err = buffers_init(&pool->buffers, pool, buffer_bytes);

	readahead_init(&pool->readahead, &pool->buffers);
	pool->dirty_span = dirty_span;
	pool->is_started = true;
	for (unsigned number = 1; !err && number <= MAX_DISKS; number++)
		if (pool->disks[number])
			err = start_disk(pool, pool->disks[number]);
	return err;
}

void pool_stop(struct pool *pool)
{
	for (unsigned number = 1; number <= MAX_DISKS; number++)
		if (pool->disks[number])
			scheduler_stop(&pool->disks[number]->scheduler);
}

void pool_destroy(struct pool *pool)
{
	if (!pool)
		return;
	buffers_destroy(&pool->buffers);
	for (unsigned number = 1; number <= MAX_DISKS; number++)
		free(pool->disks[number]);
	free(pool);
}

static int add_disk(struct pool *pool, unsigned number)
{
	struct disk *disk = malloc(sizeof *disk);

	if (!disk)
		return -ENOMEM;
	disk_init(disk, pool->runtime, number);

	int err = pool->is_started ? start_disk(pool, disk) : 0;

	if (err) {
		scheduler_stop(&disk->scheduler);
		free(disk);
		return err;
	}
	pool->disks[number] = disk;
	return 0;
}

int pool_enrol(struct pool *pool, unsigned number)
{
	int err = pool->disks[number] ? 0 : add_disk(pool, number);

	if (!err)
		pool->members |= disk_bit(number);
	return err;
}

void pool_dismiss(struct pool *pool, unsigned number)
{
	struct disk *disk = pool->disks[number];

	assert(!disk_has_device(disk));
	pool->members &= ~disk_bit(number);
	disk_forget_past(disk);
}

disk_mask pool_members(const struct pool *pool)
{
	return pool->members;
}

disk_mask pool_attached(const struct pool *pool)
{
	disk_mask disks = 0;

	FOR_EACH_DISK(number, pool->members)
		if (disk_has_device(pool->disks[number]))
			disks |= disk_bit(number);
	return disks;
}

disk_mask pool_writable(const struct pool *pool)
{
	disk_mask disks = 0;

	FOR_EACH_DISK(number, pool->members)
		if (!disk_failure(pool->disks[number]))
			disks |= disk_bit(number);
	return disks;
}

disk_mask pool_data_disks(const struct pool *pool)
{
	return pool->members & ~pool->parity_disks;
}

disk_mask pool_writable_data_disks(const struct pool *pool)
{
	return pool_writable(pool) & ~pool->parity_disks;
}

void pool_set_parity_disks(struct pool *pool, disk_mask disks)
{
	pool->parity_disks = disks;
}

struct disk *pool_disk(const struct pool *pool, unsigned number)
{
	assert(number <= MAX_DISKS && pool->disks[number]);
	return pool->disks[number];
}

struct runtime *pool_runtime(const struct pool *pool)
{
	return pool->runtime;
}

struct buffers *pool_buffers(struct pool *pool)
{
	return &pool->buffers;
}

struct readahead *pool_readahead(struct pool *pool)
{
	return &pool->readahead;
}

void pool_wake_on_write(struct pool *pool, struct task *task)
{
	pool->wake_on_write = task;
	for (unsigned number = 1; number <= MAX_DISKS; number++)
		if (pool->disks[number])
			pool->disks[number]->scheduler.wake_on_write = task;
}
