/* The block reports' figures, on a stick whose reads take a microsecond for each KiB. */
#include "check/report.h"
#include "support/rig.h"

#define FILES 6000

static struct rig rig;
static uint64_t unreadable_offset;

static int pace_reads(void *context, const struct memdev_request *request)
{
	(void)context;
	assert_int_equal(request->operation, MEMDEV_READ);
	rig.runtime.clock += (nanos)(request->length / KiB) * MICROSECOND;
	return unreadable_offset && request->offset == unreadable_offset ? -EIO : 0;
}

static int make_volume(void **state)
{
	char name[64];

	(void)state;
	rig_start(&rig, (struct rig_shape){ .stick_bytes = 8 * MiB, .block_bytes = 32 * KiB },
		  test_seed());
	for (int i = 0; i < FILES; i++) {
		snprintf(name, sizeof name, "a picture from the holidays %d", i);
		rig_create(&rig, ROOT_INO, name, S_IFREG | 0644);
	}
	assert_ok(rig_close(&rig));
	rig_set_hook(&rig, pace_reads, NULL);
	return 0;
}

static int destroy_volume(void **state)
{
	(void)state;
	rig_destroy(&rig);
	return 0;
}

static struct report take(enum report_kind kind)
{
	struct devices devices = rig_devices(&rig);
	struct report report;

	assert_ok(report_take(&devices, kind, &(struct fs_options){ .runtime = &rig.runtime },
			      &report, &rig.error));
	assert_true(report.count > 4);
	return report;
}

static nanos time_for(uint64_t bytes)
{
	return (nanos)(round_up(bytes, IO_ALIGN) / KiB) * MICROSECOND;
}

TEST(sums_up_by_nearest_rank)
{
	nanos times[200];

	for (size_t i = 0; i < COUNT_OF(times); i++)
		times[i] = (nanos)(i * 7 % 200 + 1) * MILLISECOND;

	struct timing_summary summary = timing_summarize(times, COUNT_OF(times), 201000000);

	assert_int_equal(summary.total, 20100 * MILLISECOND);
	assert_int_equal(summary.mean, 100500 * MICROSECOND);
	assert_int_equal(summary.median, 100500 * MICROSECOND);
	assert_int_equal(summary.p99, 198 * MILLISECOND);
	assert_float_equal(summary.mb_per_s, 10, 1e-6);
	assert_int_equal(timing_summarize(times, 1, 1).p99, MILLISECOND);
	assert_float_equal(timing_summarize(times, 0, 0).mb_per_s, 0, 0);
}

TEST(each_report_reads_its_part_in_its_order)
{
	for (enum report_kind kind = REPORT_HEADERS; kind <= REPORT_AT_RANDOM; kind++) {
		struct report report = take(kind);
		uint64_t fill_bytes = 0;
		bool in_order = true;

		for (size_t i = 0; i < report.count; i++) {
			const struct block_reading *reading = &report.readings[i];
			bool is_whole = kind == REPORT_IN_ORDER || kind == REPORT_AT_RANDOM;
			uint64_t bytes = is_whole		? 32 * KiB :
					 kind == REPORT_HEADERS ? IO_ALIGN :
								  reading->fill_bytes;

			assert_int_equal(reading_time(reading), time_for(bytes));
			assert_int_equal(reading->header_time, is_whole ? 0 : time_for(IO_ALIGN));
			fill_bytes += reading->is_journal ? 0 : reading->fill_bytes;
			in_order &= !i || reading[-1].block < reading->block;
		}
		assert_int_equal(in_order, kind != REPORT_AT_RANDOM);
		assert_int_equal(fill_bytes, report.block_fill_bytes);
		assert_int_equal(report.summary.total, time_for(report.summary.bytes));
		assert_int_equal(report.nodes, FILES + 1);
		assert_int_equal(report.damaged_count, 0);
		assert_in_range(report.count - report.directory_blocks, 1, report.journal_blocks);
		assert_int_equal(report.directory_blocks + report.journal_blocks +
					 report.free_blocks + ANCHOR_BLOCKS,
				 report.superblock.block_count);
		report_free(&report);
	}
}

TEST(goes_on_past_an_unreadable_block)
{
	struct report before = take(REPORT_HEADERS);

	unreadable_offset = before.superblock.first_block_offset +
			    (uint64_t)before.readings[2].block * before.superblock.block_bytes;

	struct report report = take(REPORT_IN_ORDER);

	unreadable_offset = 0;
	assert_int_equal(report.count, before.count);
	assert_int_equal(report.damaged_count, 1);
	assert_true(report.readings[2].damaged);
	report_free(&report);
	report_free(&before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sums_up_by_nearest_rank),
		cmocka_unit_test(each_report_reads_its_part_in_its_order),
		cmocka_unit_test(goes_on_past_an_unreadable_block),
	};

	return cmocka_run_group_tests(tests, make_volume, destroy_volume);
}
