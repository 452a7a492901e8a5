#include "fuse/dropbehind.h"

#include "data/pace.h"

/* The kernel's reads arrive out of order. */
#define SLACK_BYTES (2 * MiB)
#define STEP_TIME ((nanos)(DROP_STEP_BYTES * SECOND / PACE_MAX_BYTES_PER_SECOND))

static struct pass *pass_over(struct dropbehind *behind, uint64_t ino)
{
	struct pass *oldest = behind->passes;

	for (struct pass *pass = oldest; pass < behind->passes + DROP_FILES; pass++) {
		if (pass->ino == ino)
			return pass;
		if (pass->kept_since < oldest->kept_since)
			oldest = pass;
	}
	*oldest = (struct pass){ .ino = ino };
	return oldest;
}

static void doom(struct dropbehind *behind, struct pass *pass, struct range range)
{
	range.start = MAX(range.start, pass->doomed.end);
	if (range_is_empty(range))
		return;
	if (range.start > pass->doomed.end)
		pass->doomed.start = range.start;
	pass->doomed.end = range.end;
	task_wake(&behind->task);
}

static void advance(struct dropbehind *behind, struct pass *pass, struct range range)
{
	nanos now = runtime_now(behind->runtime);
	struct range *kept = &pass->kept;

	if (range.start > kept->end + SLACK_BYTES || range.end + SLACK_BYTES < kept->end) {
		*kept = range;
		pass->kept_since = now;
	}
	kept->end = MAX(kept->end, range.end);
	if (range_length(*kept) < 2 * DROP_STEP_BYTES)
		return;

	struct range step = { kept->start, kept->start + DROP_STEP_BYTES };

	if (now - pass->kept_since < STEP_TIME)
		doom(behind, pass, step);
	kept->start = step.end;
	pass->kept_since = now;
}

void dropbehind_note(struct dropbehind *behind, uint64_t ino, struct range range)
{
	if (range.start < DROP_FROM_BYTES)
		return;
	runtime_lock(behind->runtime);
	advance(behind, pass_over(behind, ino), range);
	runtime_unlock(behind->runtime);
}

static nanos drop_doomed(void *context)
{
	struct dropbehind *behind = context;

	for (struct pass *pass = behind->passes; pass < behind->passes + DROP_FILES; pass++) {
		struct pass taken = *pass;

		if (range_is_empty(taken.doomed))
			continue;
		pass->doomed.start = pass->doomed.end;
		runtime_unlock(behind->runtime);
		behind->drop(behind->context, taken.ino, taken.doomed);
		runtime_lock(behind->runtime);
	}
	return NEVER;
}

int dropbehind_start(struct dropbehind *behind)
{
	runtime_lock(behind->runtime);

	int err = task_start(&behind->task, behind->runtime, "metafs-drop", drop_doomed, behind);

	runtime_unlock(behind->runtime);
	return err;
}

void dropbehind_stop(struct dropbehind *behind)
{
	runtime_lock(behind->runtime);
	task_stop(&behind->task);
	runtime_unlock(behind->runtime);
}
