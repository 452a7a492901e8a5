/* libbsd's intrusive lists and trees. They never allocate, so linking cannot fail. */
#ifndef METAFS_BASE_CONTAINERS_H
#define METAFS_BASE_CONTAINERS_H

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>

/* RB_GENERATE_STATIC needs __unused, which glibc's headers use as a field name. */
#define RB_GENERATE_LOCAL(name, type, field, compare) \
	RB_GENERATE_INTERNAL(name, type, field, compare, __attribute__((unused)) static)

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#endif
