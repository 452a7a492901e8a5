/*
 * One hard disk: its device and label, and the four parts that decide what it does next. It knows
 * addresses and checksums, and nothing of files.
 */
#ifndef METAFS_DISK_DISK_H
#define METAFS_DISK_DISK_H

#include "device/superblock.h"
#include "disk/readahead.h"
#include "disk/throttle.h"

struct disk;

/* The device stays the caller's. Nothing is read or written. */
int disk_new(struct runtime *runtime, struct device *device, const struct superblock *label,
	     struct disk **disk);
/* Starts its parts. Buffered writes are held to what it can write in `dirty_span`. */
int disk_start(struct disk *disk, uint64_t buffer_bytes, nanos dirty_span);
/* Fails the requests that are still queued. May wait. */
void disk_stop(struct disk *disk);
/* It must be stopped, and all borrowed frames must have been given back. */
void disk_destroy(struct disk *disk);

struct runtime *disk_runtime(const struct disk *disk);
struct device *disk_device(const struct disk *disk);
struct superblock *disk_label(struct disk *disk);
/* How much of the device the volume uses. Until that is set, all of it. */
uint64_t disk_used_bytes(const struct disk *disk);
void disk_set_used_bytes(struct disk *disk, uint64_t bytes);

/* Not 0 once a write or a flush has failed, or after disk_refuse_writes. See S3. */
int disk_failure(const struct disk *disk);
void disk_refuse_writes(struct disk *disk);

/* These four work once it is started. */
struct scheduler *disk_scheduler(struct disk *disk);
struct buffers *disk_buffers(struct disk *disk);
struct readahead *disk_readahead(struct disk *disk);
struct throttle *disk_throttle(struct disk *disk);

#endif
