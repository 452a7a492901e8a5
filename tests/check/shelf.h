/* A pool of three disks, with a film on each, and one that has spilled from the first. */
#ifndef METAFS_TESTS_CHECK_SHELF_H
#define METAFS_TESTS_CHECK_SHELF_H

#include "support/rig.h"

#define SHELF_DISKS (disk_bit(1) | disk_bit(2) | disk_bit(3))
#define FILM_BYTES (2 * MiB)
#define EPIC_BYTES (12 * MiB)
#define SHELF_BYTES (3 * FILM_BYTES + EPIC_BYTES)

/* Each file's contents have its number as their tag. */
struct shelf {
	struct rig rig;
	uint64_t films[4];	  /* /film1 and so on, by the number of their disk */
	uint64_t film_offsets[4]; /* where they start on it */
	uint64_t epic;		  /* /epic */
	disk_mask epic_disks;
};

/* The pool that each test starts with. It is closed. */
extern struct shelf shelf;

#define WITH_SHELF(test) cmocka_unit_test_setup_teardown(test, shelf_set_up, shelf_tear_down)
int shelf_set_up(void **state);
int shelf_tear_down(void **state);

/* A new file in the root that starts on this disk. The volume must be open. */
uint64_t shelf_add(struct rig *rig, const char *name, unsigned number, uint64_t bytes);
/* Changes a bit of the film on a disk. */
void shelf_damage_film(unsigned number, uint64_t offset);

#endif
