/*
 * readdir cookies of 31 bits. Each is the top bits of the entry's full cookie, and a count of the
 * entries that share those bits and come after it. Counting from the end keeps a listing right
 * while what has been listed is deleted, and needs no memory, so a cookie outlives the mount.
 */
#include "names/internal.h"

#define COUNT_BITS 3
#define GROUP_BITS (31 - COUNT_BITS)
#define GROUP_SHIFT (63 - GROUP_BITS)
#define MAX_FOLLOWERS ((1U << COUNT_BITS) - 1)

/* Group 0 would give the cookies of "." and "..", so it belongs to group 1. */
static struct key_range keys_of_group(uint64_t directory, uint64_t group)
{
	return (struct key_range){
		key_of(SPACE_ENTRY, directory, group > 1 ? group << GROUP_SHIFT : 0),
		key_of(SPACE_ENTRY, directory, ((group + 1) << GROUP_SHIFT) - 1)
	};
}

static int count_entries(struct txn *txn, struct key_range keys, uint64_t most, uint64_t *count)
{
	struct record record;
	int err = 0;

	for (*count = 0; *count < most && !(err = txn_next(txn, &keys, &record));)
		++*count;
	return err == -ENOENT ? 0 : err;
}

int cookie_shorten(struct txn *txn, struct key entry_key, uint64_t *cookie)
{
	uint64_t group = MAX(entry_key.minor >> GROUP_SHIFT, 1), followers;
	struct key_range after = { key_after(entry_key),
				   keys_of_group(key_id(entry_key), group).last };
	int err = count_entries(txn, after, MAX_FOLLOWERS, &followers);

	*cookie = group << COUNT_BITS | (MAX_FOLLOWERS - followers);
	return err;
}

int cookie_resume(struct txn *txn, uint64_t directory, uint64_t cookie, struct key_range *keys)
{
	uint64_t group = cookie >> COUNT_BITS, followers = MAX_FOLLOWERS - (cookie & MAX_FOLLOWERS);
	struct record record;
	uint64_t members;

	*keys = keys_from(SPACE_ENTRY, directory, group >> GROUP_BITS ? UINT64_MAX : 0);
	if (!group || group >> GROUP_BITS)
		return 0;

	struct key_range left = keys_of_group(directory, group);
	int err = count_entries(txn, left, UINT64_MAX, &members);

	for (; !err && members > followers; members--)
		err = txn_next(txn, &left, &record);
	keys->first = left.first;
	return err;
}
