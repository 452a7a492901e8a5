/*
 * What has woken a disk. A drive does not say when it falls asleep, and asking can wake it. So a
 * use counts as a waking if it comes after a long rest, or after a short one and then has to wait.
 */
#include "disk/internal.h"

#define IDLE_TIME SECOND

static bool has_work(const struct disk *disk)
{
	return scheduler_has_work(&disk->scheduler) || disk->throttle.dirty_cost;
}

bool disk_is_awake(const struct disk *disk)
{
	return has_work(disk) || scheduler_is_awake(&disk->scheduler);
}

bool disk_is_idle(const struct disk *disk)
{
	return !has_work(disk) &&
	       runtime_now(disk->runtime) -
			       MAX(disk->scheduler.counters.touched_at, disk->suspect.at) >=
		       IDLE_TIME;
}

struct waking disk_last_waking(struct disk *disk)
{
	if (disk->suspect.at && scheduler_stalled_until(&disk->scheduler) > disk->suspect.at)
		disk->waking = disk->suspect;
	return disk->waking;
}

void disk_note_user(struct disk *disk, struct disk_user user)
{
	disk_last_waking(disk);
	disk->suspect = (struct waking){ .at = runtime_now(disk->runtime), .user = user };
	if (user.thread)
		disk->suspect.process = process_of_thread(user.thread);
	if (!scheduler_is_awake(&disk->scheduler))
		disk->waking = disk->suspect;
}

void disk_announce(struct disk *disk, struct disk_user user)
{
	if (disk_is_idle(disk))
		disk_note_user(disk, user);
}
