/* Blocking reads and writes through the scheduler. */
#include "disk/internal.h"

struct awaited_request {
	struct request request;
	struct iovec vector;
	struct event *event;
	bool finished;
	int err;
};

static void awaited_done(struct request *request, int err)
{
	struct awaited_request *awaited = (struct awaited_request *)request;

	awaited->finished = true;
	awaited->err = err;
	event_signal(awaited->event);
}

static int transfer_and_wait(struct scheduler *scheduler, enum lane lane, bool is_write,
			     const struct transfer *transfers, size_t count)
{
	struct awaited_request *all = calloc(MAX(count, 1), sizeof *all);
	nanos deadline = runtime_now(scheduler->runtime) + SECOND;
	int err = 0;

	if (!all)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		all[i].vector =
			(struct iovec){ transfers[i].data, range_length(transfers[i].range) };
		all[i].event = &scheduler->transfer_done;
		all[i].request = (struct request){ .urgency = { lane, deadline },
						   .range = transfers[i].range,
						   .iov = &all[i].vector,
						   .iov_count = 1,
						   .is_write = is_write,
						   .goes_alone = !is_write,
						   .done = awaited_done };
		scheduler_submit(scheduler, &all[i].request);
	}
	for (size_t i = 0; i < count; i++) {
		while (!all[i].finished)
			runtime_wait(scheduler->runtime, &scheduler->transfer_done);
		err = err ? err : all[i].err;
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
