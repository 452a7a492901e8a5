/*
 * What moves the disk's head.
 *
 * S1. A write is done only once it has been flushed, so whoever hears of it may commit records
 *     that point to it, and a commit never has to touch the disk.
 * S2. Lanes share the disk's time by weight. Streams weigh most, and no lane starves.
 * S3. After a failed write or flush, every later write fails.
 * S4. The drive has one thing to do at a time, except that a bulk read which has the disk to itself
 *     is joined by its sequel. So no read overlaps a write.
 */
#ifndef METAFS_DISK_SCHEDULER_H
#define METAFS_DISK_SCHEDULER_H

#include <limits.h>

#include "base/containers.h"
#include "base/rangeset.h"
#include "base/runtime.h"
#include "device/device.h"

/* Work is measured in bytes; a seek counts as what a disk moves in the same time. */
#define SEEK_COST_BYTES (2 * MiB)
/* The most that one transfer moves, and so the longest that others wait for it. */
#define TRANSFER_MAX_BYTES (8 * MiB)

enum lane {
	LANE_STREAM, /* paced readers and writers, and small fsyncs: by deadline */
	LANE_READ,   /* all other reads: by deadline, which is their order of arrival */
	LANE_WRITE,  /* all other writes: in one sweep across the disk, unless overdue */
	LANE_IDLE,   /* scrubbing */
	LANES,
};

struct urgency {
	enum lane lane;
	nanos deadline;
};

struct request {
	TAILQ_ENTRY(request) link;
	struct urgency urgency;
	struct range range;
	const struct iovec *pieces;
	int piece_count; /* at most IOV_MAX */
	bool is_write, queued;
	bool goes_alone; /* joined to a neighbour, it would fail for that one's bad sector */
	/* Called by the scheduler's task, with the lock. It must not wait. */
	void (*done)(struct request *request, int err);
};

TAILQ_HEAD(request_list, request);

struct lane_queue {
	struct request_list requests;
	uint64_t bytes;
	nanos pass; /* time spent on this lane, divided by its weight */
	nanos served_at;
};

struct disk_counters {
	uint64_t read_bytes, written_bytes, flushes;
	uint64_t late_requests; /* of streams, done after their deadline */
	nanos touched_at;	/* 0: not since the mount */
};

struct scheduler {
	struct runtime *runtime;
	struct device *device;
	struct task tasks[2]; /* alike; whichever is free sends the sequel */
	struct lane_queue lanes[LANES];
	nanos pass; /* that of the lane served last */
	uint64_t head, sweep;
	nanos busy_since;
	bool follows_reader;

	unsigned at_drive; /* transfers or flushes */
	nanos drive_began; /* on the first of them */
	bool takes_sequel; /* the last of them does */

	/* A turn is a series of writes from one lane, and the flush that ends it. */
	struct request_list unflushed;
	enum lane turn_lane;
	uint64_t turn_cost;
	nanos turn_start;

	uint64_t bytes_per_second; /* of long transfers, as measured */
	uint64_t sample_bytes;
	nanos sample_time;
	nanos read_at;
	int failure;
	struct disk_counters counters;
	struct event transfer_done;
	struct task *wake_on_activity; /* optional: woken when the disk is used after a rest */
	struct task *wake_on_write;    /* optional: woken when the queue of writes has shrunk */
};

int scheduler_start(struct scheduler *scheduler, struct runtime *runtime, struct device *device);
/* Fails what is still queued. May wait. */
void scheduler_stop(struct scheduler *scheduler);

void scheduler_submit(struct scheduler *scheduler, struct request *request);
/* Moves a request that is still queued to a better lane or an earlier deadline. */
void scheduler_hasten(struct scheduler *scheduler, struct request *request, struct urgency urgency);
/* The request must be queued. Its `done` is not called. */
void scheduler_withdraw(struct scheduler *scheduler, struct request *request);

struct transfer {
	struct range range;
	void *data;
};

/* Queue the transfers and wait for them. A read goes alone; a write is flushed by then. */
int scheduler_read(struct scheduler *scheduler, enum lane lane, struct transfer transfer);
int scheduler_write(struct scheduler *scheduler, enum lane lane, const struct transfer *transfers,
		    size_t count);

/* A view of the disk whose reads go through one lane. Unlike a real device, it wants the lock. */
struct scheduled_device {
	struct device device;
	struct scheduler *scheduler;
	enum lane lane;
};

void scheduled_device_init(struct scheduled_device *view, struct scheduler *scheduler,
			   enum lane lane);

/* Whether the disk has been used so lately that it is surely still spinning. */
bool scheduler_is_awake(const struct scheduler *scheduler);
bool scheduler_is_reading(const struct scheduler *scheduler);

#endif
