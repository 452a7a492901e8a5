#include "parity/code.h"

#ifdef HAVE_ISAL
#include <isa-l/erasure_code.h>
#endif

#define POLYNOMIAL 0x11d

static uint8_t times(uint8_t a, uint8_t b)
{
	unsigned product = 0;

	for (unsigned shifted = a; b; b >>= 1) {
		product ^= b & 1 ? shifted : 0;
		shifted = shifted << 1 ^ (shifted & 0x80 ? POLYNOMIAL : 0);
	}
	return (uint8_t)product;
}

/* Its 254th power, which is the product of its 2nd, 4th, ... 128th. */
static uint8_t inverse(uint8_t a)
{
	uint8_t result = 1;

	for (int i = 0; i < 7; i++) {
		a = times(a, a);
		result = times(result, a);
	}
	return result;
}

uint8_t code_coefficient(unsigned parity, unsigned member)
{
	return inverse((uint8_t)(parity ^ member));
}

void code_add_by_table(uint8_t *sum, const uint8_t *data, size_t length, uint8_t factor)
{
	uint8_t products[256];

	for (unsigned byte = 0; byte < sizeof products; byte++)
		products[byte] = times((uint8_t)byte, factor);
	for (size_t i = 0; i < length; i++)
		sum[i] ^= products[data[i]];
}

void code_add(uint8_t *sum, const uint8_t *data, size_t length, uint8_t factor)
{
#ifdef HAVE_ISAL
	unsigned char tables[32];

	ec_init_tables(1, 1, &factor, tables);
	ec_encode_data_update((int)length, 1, 1, 0, tables, (unsigned char *)data, &sum);
#else
	code_add_by_table(sum, data, length, factor);
#endif
}

/* The product of the differences between a disk's number and those of others. */
static uint8_t differences(unsigned number, disk_mask others)
{
	uint8_t product = 1;

	FOR_EACH_DISK(other, others & ~disk_bit(number))
		product = times(product, (uint8_t)(number ^ other));
	return product;
}

/* The inverse of a Cauchy matrix has a closed form, so nothing has to be eliminated. */
void code_solve(unsigned wanted, disk_mask lost, disk_mask parities, disk_mask known,
		uint8_t factors[static MAX_DISKS + 1])
{
	assert(disks_in(lost) == disks_in(parities) && lost & disk_bit(wanted));
	memset(factors, 0, MAX_DISKS + 1);
	FOR_EACH_DISK(parity, parities) {
		uint8_t above = times(differences(parity, lost),
				      differences(wanted, parities & ~disk_bit(parity)));

		factors[parity] = times(above, inverse(times(differences(parity, parities),
							     differences(wanted, lost))));
		FOR_EACH_DISK(member, known)
			factors[member] ^= times(factors[parity], code_coefficient(parity, member));
	}
}
