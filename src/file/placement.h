/*
 * Which disk a file's contents go to. A file stays on its disk until that is full. A new one goes
 * to the first of these that has room, is not stuck, and that its streams can spare:
 *
 *   1. the home of its folder, or of the nearest above that has one;
 *   2. the disk on which its folder's files lie;
 *   3. a disk that is awake and has a tenth free or, with PLACE_SPREAD, the emptiest;
 *   4. the disk with the most room.
 */
#ifndef METAFS_FILE_PLACEMENT_H
#define METAFS_FILE_PLACEMENT_H

#include "file/files.h"

/* Number 0 takes the home away. May wait. */
int placement_set_home(struct files *files, uint64_t directory, unsigned number);

/*
 * A disk that is closed gets contents only if no other has room. It opens again by itself, a while
 * after the last file was moved off it.
 */
void placement_close(struct files *files, unsigned number);
void placement_reopen(struct files *files, unsigned number);
/* The disks that take writes, and are not closed. */
disk_mask placement_open_disks(const struct files *files);
bool placement_is_closed(const struct files *files, unsigned number);

#endif
