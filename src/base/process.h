/* Who is behind a request. */
#ifndef METAFS_BASE_PROCESS_H
#define METAFS_BASE_PROCESS_H

#include <sys/types.h>

struct process {
	pid_t id;
	char name[16]; /* any bytes, ended by a NUL */
};

/* One that has ended, or cannot be seen, gets the thread's number and no name. */
struct process process_of_thread(pid_t thread);

#endif
