/*
 * The part of each disk that is set aside for the shadow. Ordinary transactions keep it large
 * enough for two shadows, so writing the next one allocates nothing, and works on a full disk.
 */
#ifndef METAFS_SPACE_SHADOW_AREA_H
#define METAFS_SPACE_SHADOW_AREA_H

#include "space/space.h"

const struct rangeset *shadow_area(const struct space *space, unsigned number);
bool shadow_area_is_too_small(const struct space *space, unsigned number);
/* How large it could grow if nothing were pinned. */
uint64_t shadow_area_potential_bytes(const struct space *space, unsigned number);

/*
 * These three may wait. The first reads those of all disks from the records, and passes over bad
 * ones if `is_lenient`.
 */
int shadow_areas_load(struct space *space, bool is_lenient);
/* As far as it should and can, even into half of the disk's reserve. */
int shadow_area_grow(struct space *space, unsigned number);
/* Grows it if it is too small, and shrinks it, around what is `in_use`, if it is far too large. */
void shadow_area_adjust(struct space *space, unsigned number, const struct rangeset *in_use);

#endif
