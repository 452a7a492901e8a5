/* Blocking reads and writes through the scheduler. */
#include "disk/internal.h"

static void transfer_done(struct request *request, int err)
{
	struct pending_transfer *pending = (struct pending_transfer *)request;

	pending->is_pending = false;
	pending->err = err;
	event_signal(&pending->scheduler->transfer_done);
}

void transfer_start(struct pending_transfer *pending, struct scheduler *scheduler, enum lane lane,
		    bool is_write, struct transfer transfer)
{
	*pending = (struct pending_transfer){
		.request = { .urgency = { lane, runtime_now(scheduler->runtime) + SECOND },
			     .range = transfer.range,
			     .iov = &pending->vector,
			     .iov_count = 1,
			     .is_write = is_write,
			     .goes_alone = !is_write,
			     .done = transfer_done },
		.vector = { transfer.data, range_length(transfer.range) },
		.scheduler = scheduler,
		.is_pending = true
	};
	scheduler_submit(scheduler, &pending->request);
}

int transfer_await(struct pending_transfer *pending)
{
	while (pending->is_pending)
		runtime_wait(pending->scheduler->runtime, &pending->scheduler->transfer_done);
	return pending->err;
}

static int transfer_and_wait(struct scheduler *scheduler, enum lane lane, bool is_write,
			     const struct transfer *transfers, size_t count)
{
	struct pending_transfer *all = calloc(MAX(count, 1), sizeof *all);
	int err = 0;

	if (!all)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		transfer_start(&all[i], scheduler, lane, is_write, transfers[i]);
	for (size_t i = 0; i < count; i++) {
		int result = transfer_await(&all[i]);

		err = err ? err : result;
	}
	free(all);
	return err;
}

int scheduler_read(struct scheduler *scheduler, enum lane lane, struct transfer transfer)
{
	return transfer_and_wait(scheduler, lane, false, &transfer, 1);
}

int scheduler_write(struct scheduler *scheduler, enum lane lane, const struct transfer *transfers,
		    size_t count)
{
	return transfer_and_wait(scheduler, lane, true, transfers, count);
}

static int transfer_in_lane(struct device *device, const struct iovec *iov, uint64_t offset,
			    bool is_write)
{
	struct scheduled_device *view = (struct scheduled_device *)device;
	uint64_t start = address_of(view->scheduler->number, offset), end = start + iov->iov_len;
	int err = 0;

	for (uint64_t at = start; !err && at < end; at += TRANSFER_MAX_BYTES)
		err = transfer_and_wait(
			view->scheduler, view->lane, is_write,
			&(struct transfer){ { at, MIN(at + TRANSFER_MAX_BYTES, end) },
					    (uint8_t *)iov->iov_base + (at - start) },
			1);
	return err;
}

static int read_in_lane(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	assert(count == 1);
	return transfer_in_lane(device, iov, offset, false);
}

static int write_in_lane(struct device *device, const struct iovec *iov, int count, uint64_t offset)
{
	assert(count == 1);
	return transfer_in_lane(device, iov, offset, true);
}

/* By S1. */
static int is_flushed_already(struct device *device)
{
	(void)device;
	return 0;
}

void scheduled_device_init(struct scheduled_device *view, struct scheduler *scheduler,
			   enum lane lane)
{
	static const struct device_ops ops = { .read = read_in_lane,
					       .write = write_in_lane,
					       .flush = is_flushed_already };

	*view = (struct scheduled_device){ { .ops = &ops,
					     .name = scheduler->device->name,
					     .size_bytes = scheduler->device->size_bytes,
					     .is_view = true },
					   scheduler,
					   lane };
}
