/*
 * Going on after the stick has been away. Memory has all that the stick has, and by M3 and M4 has
 * kept off all that the stick's last whole commit needs. So one checkpoint puts the stick right.
 */
#include "store/internal.h"

#define READERS_POLL (10 * MILLISECOND)

/* Where a stick's journal ends. */
struct ending {
	uint64_t mount_id, version, next_sequence;
	struct anchors anchors;
};

/* Without the lock. */
static int read_ending(const struct store *store, struct store_devices devices,
		       struct ending *ending)
{
	struct runtime runtime;
	struct journal_end end;
	struct store *found;

	runtime_init(&runtime);

	int err = store_new(&runtime,
			    &(struct store_config){ .cache_bytes = store->config.cache_bytes },
			    &found);

	if (err)
		return err;
	runtime_lock(&runtime);
	store_attach(found, devices);
	err = store_replay(found, &end);
	*ending = (struct ending){ found->last_mount_id, found->state.version,
				   found->journal.next.sequence, found->anchors };
	store_destroy(found);
	runtime_unlock(&runtime);
	if (devices.stick->is_gone || (devices.journal && devices.journal->is_gone))
		return -ENODEV;
	return err == -EUCLEAN || (!err && end.damaged) ? -ESTALE : err;
}

/* The commit that failed may have reached the stick, or not. */
static bool is_as_left(const struct store *store, const struct ending *ending)
{
	return (ending->mount_id == store->mount_id || ending->mount_id == store->last_mount_id) &&
	       ending->version >= store->durable_version &&
	       ending->version <= store->closed_version;
}

/* A commit with a later number than the stick expects would look like damage after a cut, by J3. */
static void renumber_open_commit(struct store *store, uint64_t sequence)
{
	for (struct change *change = changes_first(&store->changes, ALL_KEYS); change;
	     change = changes_next(change, KEY_MAX))
		change->sequence = change->sequence == store->open_sequence ?
					   sequence :
					   MIN(change->sequence, sequence - 1);
	store->open_sequence = store->journal.next.sequence = sequence;
}

int store_resume(struct store *store, struct store_devices devices)
{
	struct ending ending = { 0 };

	if (store->writable)
		store->failure = -EIO;
	event_signal(&store->progress);
	task_stop(&store->merge_task);
	task_stop(&store->commit_task);

	runtime_unlock_to_wait(store->runtime);

	int err = read_ending(store, devices, &ending);

	runtime_lock(store->runtime);
	if (err || !is_as_left(store, &ending))
		return err ? err : -ESTALE;
	while (store->stick.device != devices.stick && store->stick.device->users)
		runtime_sleep(store->runtime, READERS_POLL);
	if (store->stick.device != devices.stick) /* else it may be being read */
		store->stick.device = devices.stick;
	store->journal_flash.device = devices.journal;
	if (!store->writable)
		return 0;

	store->anchors = ending.anchors;
	renumber_open_commit(store, ending.next_sequence);
	store->must_restart = true;
	store->failure = 0;
	err = store_start(store);
	if (err)
		store_fail(store, devices.stick, "starting a thread", err);
	return err ? err : store_sync(store);
}
