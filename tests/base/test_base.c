/* Sizes, names, integers and range sets. */
#include "base/bytes.h"
#include "base/rangeset.h"
#include "base/text.h"
#include "support/testing.h"

TEST(sizes_are_read_as_people_type_them)
{
	static const char *const four_mib[] = { "4194304", "4m",    "4M",	"4MB",
						"4MiB",	   "4 mib", " 4096k\n", "4.0M" };
	static const char *const nonsense[] = { "",	 "M",	"-4M",	"4,5M",	 "4MM",
						"4 M x", "1e3", "0x10", "1.2.3", "9999999E" };
	struct error error;
	uint64_t bytes;

	for (size_t i = 0; i < COUNT_OF(four_mib); i++) {
		assert_ok(parse_size("--size", four_mib[i], &bytes, &error));
		assert_int_equal(bytes, 4 * MiB);
	}
	for (size_t i = 0; i < COUNT_OF(nonsense); i++) {
		assert_int_not_equal(parse_size("--size", nonsense[i], &bytes, &error), 0);
		assert_non_null(strstr(error.text, "--size"));
	}
	assert_string_equal(size_text(1536 * MiB).text, "1.5 GiB");
	assert_string_equal(size_text(1023).text, "1023 B");
}

TEST(durations_are_read_as_people_type_them)
{
	static const struct {
		const char *text;
		int seconds;
	} good[] = { { "90", 90 },	{ "90s", 90 },	   { "30m", 1800 },
		     { "30min", 1800 }, { "1h", 3600 },	   { "1H", 3600 },
		     { "1.5 h", 5400 }, { "1h30m", 5400 }, { "2 days", 172800 } };
	static const char *const bad[] = { "", "h", "1x", "-1h", "1h30", "1 2", "5ms", "1month" };
	double seconds;

	for (size_t i = 0; i < COUNT_OF(good); i++) {
		assert_true(parse_duration(good[i].text, &seconds));
		assert_int_equal((int)seconds, good[i].seconds);
	}
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		assert_false(parse_duration(bad[i], &seconds));
}

TEST(names_are_escaped_to_printable_text)
{
	char text[64], tiny[8];

	assert_string_equal(escape_name(text, sizeof text, "Grüße.jpg"), "Grüße.jpg");
	assert_string_equal(escape_name(text, sizeof text, "a\n\033[2J\xff\\"),
			    "a\\x0a\\x1b[2J\\xff\\\\");
	assert_string_equal(escape_name(text, sizeof text, "\xc2\x9b\xe2\x82"),
			    "\\xc2\\x9b\\xe2\\x82");
	assert_string_equal(escape_name(tiny, sizeof tiny, "\1\2\3"), "\\x01");
}

TEST(integers_come_back_and_a_short_stream_fails)
{
	struct chance chance = chance_from(test_seed());

	for (int i = 0; i < 1000; i++) {
		uint64_t value = chance_next(&chance) >> chance_below(&chance, 64);
		uint8_t bytes[32];
		struct writer out = WRITER_OVER(bytes);

		put_varint(&out, value);
		put_signed(&out, -value);

		struct reader in = reader_over(bytes, out.length),
			      cut = reader_over(bytes, out.length - 1);

		assert_int_equal(get_varint(&in), value);
		assert_int_equal(get_signed(&in), -value);
		assert_true(!in.failed && !in.left);
		get_varint(&cut);
		get_signed(&cut);
		assert_true(cut.failed);
	}
}

TEST(a_range_set_agrees_with_a_bitmap)
{
	struct chance chance = chance_from(test_seed());
	struct rangeset set = { 0 };
	uint64_t bits = 0;

	for (int i = 0; i < 20000; i++) {
		uint64_t start = chance_below(&chance, 63), found = 0;
		struct range range = { start, start + chance_size(&chance, 64 - start) - 1 };
		uint64_t mask = (UINT64_C(1) << range.end) - (UINT64_C(1) << range.start);
		struct range gap = rangeset_first_gap(&set, range);
		bool adds = chance_below(&chance, 2);

		assert_int_equal(rangeset_overlaps(&set, range), (bits & mask) != 0);
		assert_int_equal(range_is_empty(gap), !(~bits & mask));
		assert_true(range_is_empty(gap) ||
			    gap.start == (uint64_t)__builtin_ctzll(~bits & mask));
		assert_ok((adds ? rangeset_add : rangeset_remove)(&set, range));
		bits = adds ? bits | mask : bits & ~mask;
		for (struct range each = { 0 }; rangeset_next(&set, each.end, &each);)
			found |= (UINT64_C(1) << each.end) - (UINT64_C(1) << each.start);
		assert_int_equal(found, bits);
		assert_int_equal(set.total, __builtin_popcountll(bits));
		assert_int_equal(set.count, __builtin_popcountll(bits & ~(bits << 1)));
	}
	rangeset_clear(&set);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_read_as_people_type_them),
		cmocka_unit_test(durations_are_read_as_people_type_them),
		cmocka_unit_test(names_are_escaped_to_printable_text),
		cmocka_unit_test(integers_come_back_and_a_short_stream_fails),
		cmocka_unit_test(a_range_set_agrees_with_a_bitmap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
