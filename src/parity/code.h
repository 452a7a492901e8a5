/*
 * The Reed-Solomon code, over GF(2^8) with the polynomial 0x11d. A parity is the sum of each member
 * times a coefficient. Those form a Cauchy matrix, so any members can be solved for from as many
 * parities. None of this needs the lock.
 */
#ifndef METAFS_PARITY_CODE_H
#define METAFS_PARITY_CODE_H

#include "schema/address.h"

/* It depends only on the two disks' numbers, so a disk joins without a change to any row. */
uint8_t code_coefficient(unsigned parity, unsigned member);

/* Adds `data` times a factor to `sum`. Adding it again takes it out. `length` is whole pages. */
void code_add(uint8_t *sum, const uint8_t *data, size_t length, uint8_t factor);
/* The same without ISA-L. */
void code_add_by_table(uint8_t *sum, const uint8_t *data, size_t length, uint8_t factor);

/*
 * The factors by which `parities` and `known` members add up to `wanted`, which is one of the
 * `lost` members. There must be as many parities as those.
 */
void code_solve(unsigned wanted, disk_mask lost, disk_mask parities, disk_mask known,
		uint8_t factors[static MAX_DISKS + 1]);

#endif
