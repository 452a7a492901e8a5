/* A pool of two data disks and two parity disks, with a film on each of the first. */
#ifndef METAFS_TESTS_CHECK_GUARDED_H
#define METAFS_TESTS_CHECK_GUARDED_H

#include "shelf.h"
#include "support/inside.h"

#define FIRST_PARITY 3
#define SECOND_PARITY 4
#define GUARDED_PARITIES (disk_bit(FIRST_PARITY) | disk_bit(SECOND_PARITY))

/* It is made in `shelf`, which then has no third film and no epic. All is protected. */
#define WITH_GUARDED(test) cmocka_unit_test_setup_teardown(test, guarded_set_up, shelf_tear_down)
int guarded_set_up(void **state);

/* The row that has a byte of the film on a disk. The volume must be open and locked. */
struct row guarded_row(unsigned number, uint64_t offset);
/* Changes a bit of the parity over a byte of a film. The volume must be closed. */
void guarded_damage_parity(unsigned parity, unsigned number, uint64_t offset);
/* Both films read back with these disks left out. The volume must be closed. */
void guarded_assert_bears(disk_mask missing);

#endif
