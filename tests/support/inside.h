/* For tests that look at, or tamper with, what the modules keep to themselves. */
#ifndef METAFS_S_SUPPORT_INSIDE_H
#define METAFS_S_SUPPORT_INSIDE_H

#include "disk/internal.h"
#include "file/internal.h"
#include "names/internal.h"
#include "shadow/internal.h"
#include "shadow/shadows.h"
#include "store/internal.h"
#include "volume/internal.h"

/* For tests of a volume of one disk. */
static inline struct disk *first_disk(const struct fs *fs)
{
	return pool_disk(fs->pool, 1);
}

static inline struct shadow *first_shadow(const struct fs *fs)
{
	return shadow_of(fs->shadows, 1);
}

#endif
