/* The Reed-Solomon code. */
#include "parity/code.h"
#include "support/testing.h"

static unsigned pick(struct chance *chance, disk_mask among)
{
	unsigned number = disk_after(among, 0);

	for (uint64_t skipped = chance_below(chance, disks_in(among)); skipped; skipped--)
		number = disk_after(among, number);
	return number;
}

/* They are part of the format. */
TEST(the_coefficients_are_the_inverses_of_the_numbers_xored)
{
	assert_int_equal(code_coefficient(3, 2), 0x01);
	assert_int_equal(code_coefficient(3, 1), 0x8e);
	assert_int_equal(code_coefficient(2, 1), 0xf4);
	assert_int_equal(code_coefficient(5, 1), 0x47);
}

TEST(the_table_agrees_with_the_library_for_every_factor)
{
	struct chance chance = chance_from(test_seed());
	uint8_t data[IO_ALIGN], fast[IO_ALIGN], plain[IO_ALIGN];

	chance_fill(&chance, data, IO_ALIGN);
	chance_fill(&chance, fast, IO_ALIGN);
	memcpy(plain, fast, IO_ALIGN);
	for (unsigned factor = 0; factor < 256; factor++) {
		code_add(fast, data, IO_ALIGN, (uint8_t)factor);
		code_add_by_table(plain, data, IO_ALIGN, (uint8_t)factor);
		assert_memory_equal(fast, plain, IO_ALIGN);
	}
}

TEST(any_members_come_back_from_as_many_parities)
{
	struct chance chance = chance_from(test_seed());
	static uint8_t pages[MAX_DISKS + 1][IO_ALIGN];

	for (unsigned round = 0; round < 100; round++) {
		disk_mask members = (disk_bit(MAX_DISKS) - 1) << 1, parities = 0, lost = 0;
		uint8_t factors[MAX_DISKS + 1];

		for (unsigned i = 0; i <= round % MAX_PARITY_DISKS; i++) {
			parities |= disk_bit(pick(&chance, members & ~parities & ~lost));
			lost |= disk_bit(pick(&chance, members & ~parities & ~lost));
		}
		members &= ~parities;
		memset(pages, 0, sizeof pages);
		FOR_EACH_DISK(member, members) {
			chance_fill(&chance, pages[member], IO_ALIGN);
			FOR_EACH_DISK(parity, parities)
				code_add(pages[parity], pages[member], IO_ALIGN,
					 code_coefficient(parity, member));
		}
		FOR_EACH_DISK(wanted, lost) {
			memset(pages[0], 0, IO_ALIGN);
			code_solve(wanted, lost, parities, members & ~lost, factors);
			FOR_EACH_DISK(source, parities | (members & ~lost))
				code_add(pages[0], pages[source], IO_ALIGN, factors[source]);
			assert_memory_equal(pages[0], pages[wanted], IO_ALIGN);
		}
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_coefficients_are_the_inverses_of_the_numbers_xored),
		cmocka_unit_test(the_table_agrees_with_the_library_for_every_factor),
		cmocka_unit_test(any_members_come_back_from_as_many_parities),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
