/*
 * Takes a long, fast pass over a file out of the kernel's cache as it goes. Left there, a film that
 * is only being copied pushes out the library's names, and makes its own unlink and the unmount
 * take a tenth of a second for each gigabyte.
 *
 * The start of every file stays, and so does all that moves at a stream's pace, since a viewer may
 * be following. Nothing is dropped twice: a file that somebody comes back to ends up cached.
 */
#ifndef METAFS_FUSE_DROPBEHIND_H
#define METAFS_FUSE_DROPBEHIND_H

#include "base/rangeset.h"
#include "base/runtime.h"

#define DROP_FROM_BYTES (64 * MiB)
/* Between one and two steps stay behind a pass: the kernel has read them ahead of its reader. */
#define DROP_STEP_BYTES (8 * MiB)
#define DROP_FILES 64

/* Offsets are the file's. */
struct pass {
	uint64_t ino;
	struct range kept; /* passed, and not judged yet */
	nanos kept_since;
	struct range doomed; /* waits for the task; its end stays, as the mark of what has been
				dropped */
};

struct dropbehind {
	struct runtime *runtime;
	struct task task;
	/* Called by the task, without the lock. It may wait for requests to be served. */
	void (*drop)(void *context, uint64_t ino, struct range range);
	void *context;
	struct pass passes[DROP_FILES];
};

/* Unlike those below this layer, these three take the lock themselves. */

/* `runtime`, `drop` and `context` are set, and the rest is zero. */
int dropbehind_start(struct dropbehind *behind);
/* Requests must still be served. */
void dropbehind_stop(struct dropbehind *behind);
/* Hears of each read and write. It has no effect unless the task is running. */
void dropbehind_note(struct dropbehind *behind, uint64_t ino, struct range range);

#endif
