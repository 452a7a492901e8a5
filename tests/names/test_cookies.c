/* readdir with cookies of 31 bits, in a directory so large that some share their top. */
#include "support/rig.h"

#define NAMES 100000

struct step {
	uint64_t cookie;
	char name[16];
	bool has_entry;
};

static bool take_one(void *context, const char *name, const struct fs_attr *attr, uint64_t cookie)
{
	struct step *step = context;

	(void)attr;
	if (step->has_entry)
		return false;
	assert_in_range(cookie, step->cookie + 1, INT32_MAX);
	step->cookie = cookie;
	snprintf(step->name, sizeof step->name, "%s", name);
	return step->has_entry = true;
}

/* An entry a call, so that every cookie is resumed from. Returns how many shared their top. */
static int list_each_once(struct rig *rig, bool deletes)
{
	static bool seen[NAMES];
	struct step step = { 0 };
	int count = 0, shared = 0;

	memset(seen, 0, sizeof seen);
	for (;;) {
		uint64_t before = step.cookie;

		step.has_entry = false;
		assert_ok(fs_readdir(rig->fs, ROOT_INO, step.cookie, false, take_one, &step));
		if (!step.has_entry)
			break;
		if (*step.name == '.')
			continue;

		long number = strtol(step.name, NULL, 10);

		assert_false(seen[number]);
		seen[number] = true;
		count++;
		shared += before >> 3 == step.cookie >> 3;
		if (deletes)
			assert_ok(fs_unlink(rig->fs, ROOT_INO, step.name));
	}
	assert_int_equal(count, NAMES);
	return shared;
}

TEST(every_name_is_listed_once_also_while_they_are_deleted)
{
	struct rig rig;
	char name[16];

	rig_format(&rig,
		   (struct rig_shape){ .stick_bytes = 128 * MiB,
				       .block_bytes = MiB,
				       .cache_bytes = 64 * MiB,
				       .no_disk = true },
		   test_seed());
	rig.options.short_cookies = true;
	rig_remount(&rig);
	for (int i = 0; i < NAMES; i++) {
		snprintf(name, sizeof name, "%d", i);
		rig_create(&rig, ROOT_INO, name, S_IFREG);
	}
	assert_true(list_each_once(&rig, false) > 0);
	assert_true(list_each_once(&rig, true) > 0);
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_name_is_listed_once_also_while_they_are_deleted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
