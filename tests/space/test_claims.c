/* The way of disk space: claimed, placed, taken, freed and pinned. */
#include "support/inside.h"
#include "support/rig.h"

#define SHARE_BYTES (64 * KiB)
#define CLAIMS_MAX 512

static struct rig rig;
static struct space *space;

static int start(void **state)
{
	(void)state;
	rig_start(&rig, (struct rig_shape){ .disk_bytes = 16 * MiB }, 1);
	space = rig.fs->space;
	fs_lock(rig.fs);
	return 0;
}

static int finish(void **state)
{
	(void)state;
	fs_unlock(rig.fs, ROOT_INO, 0);
	rig_destroy(&rig);
	return 0;
}

static void place_all(struct claim *claim, struct reservation *reservation)
{
	struct range placed;

	while (claim->disk_bytes)
		assert_ok(TRANSACT(rig.fs->store, space_place(space, txn, claim, reservation,
							      claim->disk_bytes, MiB, &placed)));
}

/* Holds A1 and A3: every claim finds a place, and no two get the same, before the records know. */
TEST(all_claims_can_be_placed_and_none_overlap)
{
	static struct claim claims[CLAIMS_MAX];
	struct reservation reservations[3] = { 0 };
	struct rangeset all = { 0 };
	uint64_t free_before = space_figures(space, disk_bit(1), 0).disk_free_bytes;
	size_t count = 0;

	while (!space_claim(space, &claims[count], 1, SHARE_BYTES, false))
		assert_in_range(++count, 1, CLAIMS_MAX - 1);
	assert_int_equal(count, free_before / SHARE_BYTES);
	for (size_t i = 0; i < count; i++) {
		place_all(&claims[i], &reservations[i % COUNT_OF(reservations)]);
		assert_ok(rangeset_add_all(&all, &claims[i].placed));
	}
	assert_int_equal(all.total, count * SHARE_BYTES);
	for (size_t i = 0; i < count; i++) {
		space_unplace(space, &claims[i]);
		space_release(space, &claims[i]);
	}
	for (size_t i = 0; i < COUNT_OF(reservations); i++)
		space_unreserve(space, &reservations[i]);
	assert_int_equal(space_figures(space, disk_bit(1), 0).disk_free_bytes, free_before);
	rangeset_clear(&all);
}

static struct range find_at(uint64_t goal)
{
	struct range found;

	assert_ok(TRANSACT(rig.fs->store, space_find(space, txn, 1, goal, SHARE_BYTES, &found)));
	return found;
}

/* Holds A2: freed space counts as free at once, but is not given out until the shadow knows. */
TEST(freed_space_is_reused_only_after_the_shadow_has_caught_up)
{
	uint64_t free_before = space_figures(space, disk_bit(1), 0).disk_free_bytes;
	struct range taken;

	assert_ok(TRANSACT(rig.fs->store, space_allocate(space, txn, 1, 0, SHARE_BYTES, &taken)));
	assert_ok(TRANSACT(rig.fs->store, space_free(space, txn, taken)));
	assert_int_equal(space_figures(space, disk_bit(1), 0).disk_free_bytes, free_before);
	assert_true(range_is_empty(range_overlap(find_at(taken.start), taken)));
	assert_ok(shadow_sync(first_shadow(rig.fs)));
	assert_int_equal(find_at(taken.start).start, taken.start);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(all_claims_can_be_placed_and_none_overlap, start,
						finish),
		cmocka_unit_test_setup_teardown(
			freed_space_is_reused_only_after_the_shadow_has_caught_up, start, finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
