/* Getting, listing and setting extended attributes. */
#include <sys/xattr.h>

#include "names/internal.h"

#define LIST_MAX_BYTES (64 * KiB)

static uint64_t fragment_count(const struct xattr_head *head)
{
	return MAX(div_up(head->value_bytes, XATTR_FRAGMENT_BYTES), 1);
}

/* Finds the next xattr, and skips its fragments unread. A fragment without a head is damage. */
static int next_head(struct txn *txn, struct key_range *keys, struct key *key,
		     struct xattr_head *head)
{
	struct record record;
	int err = txn_next(txn, keys, &record);

	if (!err)
		err = record.key.minor % XATTR_FRAGMENTS ? -EUCLEAN :
							   xattr_head_decode(&record, head);
	if (err)
		return err;
	*key = record.key;
	keys->first.minor = key->minor + fragment_count(head);
	return 0;
}

/* On -ENODATA, `*key` is where the attribute could go. */
static int find(struct txn *txn, const struct node *node, const char *name, struct key *key,
		struct xattr_head *head)
{
	uint64_t first = xattr_first_minor(txn->totals[TOTAL_HASH_SEED], span_of(name));
	struct key vacant = key_of(SPACE_XATTR, node->ino, first);
	struct key_range keys = { vacant, key_of(SPACE_XATTR, node->ino,
						 first + XATTR_COLLISIONS * XATTR_FRAGMENTS - 1) };
	int err = node->flags & NODE_HAS_XATTRS ? 0 : -ENOENT;

	while (!err && !(err = next_head(txn, &keys, key, head))) {
		if (span_equal(head->name, span_of(name)))
			return 0;
		if (key->minor == vacant.minor)
			vacant.minor += XATTR_FRAGMENTS;
	}
	*key = vacant;
	return err != -ENOENT ? err : vacant.minor > keys.last.minor ? -ENOSPC : -ENODATA;
}

int xattr_get(struct txn *txn, const struct node *node, const char *name, struct writer *value)
{
	struct xattr_head head;
	struct key key;
	int err = find(txn, node, name, &key, &head);

	if (err)
		return err;
	value->length = 0;
	put_bytes(value, head.first_fragment.data, head.first_fragment.length);
	while (value->length < head.value_bytes && !value->failed) {
		struct record record;

		key.minor++;
		err = required(txn_get(txn, key, &record));
		if (err)
			return err;
		if (record.length != MIN(head.value_bytes - value->length, XATTR_FRAGMENT_BYTES))
			return -EUCLEAN;
		put_bytes(value, record.value, record.length);
	}
	return value->failed ? -ENOMEM : 0;
}

static void put_fragments(struct txn *txn, struct key key, const char *name, const uint8_t *value,
			  size_t length)
{
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct writer out = WRITER_OVER(bytes);
	size_t at = 0;

	put_varint(&out, strlen(name));
	put_bytes(&out, name, strlen(name));
	put_varint(&out, length);
	do {
		put_bytes(&out, value + at, MIN(length - at, XATTR_FRAGMENT_BYTES));
		txn_insert(txn, key, &out);
		out.length = 0;
		key.minor++;
		at += XATTR_FRAGMENT_BYTES;
	} while (at < length);
}

int xattr_set(struct txn *txn, struct node *node, const char *name, const void *value,
	      size_t length)
{
	struct xattr_head head;
	struct key key;
	int err = find(txn, node, name, &key, &head);

	if (err && err != -ENODATA)
		return err;
	for (uint64_t i = 0; !err && i < fragment_count(&head); i++)
		txn_delete(txn, (struct key){ key.major, key.minor + i });
	if (value) {
		put_fragments(txn, key, name, value, length);
		node->flags |= NODE_HAS_XATTRS;
	}
	return 0;
}

static int try_get(struct names *names, struct txn *txn, uint64_t ino, const char *name,
		   struct writer *value)
{
	struct node node;
	int err = node_load(names, txn, ino, &node);

	return err ? err : xattr_get(txn, &node, name, value);
}

/* Frees `found`. */
static int hand_over(int err, struct writer *found, void *out, size_t size, size_t *length)
{
	*length = found->length;
	if (!err && size && found->length > size)
		err = -ERANGE;
	if (!err && size && found->length)
		memcpy(out, found->data, found->length);
	writer_free(found);
	return err;
}

int names_getxattr(struct names *names, uint64_t ino, const char *name, void *value, size_t size,
		   size_t *length)
{
	struct writer found = { 0 };

	int err = TRANSACT(names->store, try_get(names, txn, ino, name, &found));

	return hand_over(err, &found, value, size, length);
}

static int try_list(struct names *names, struct txn *txn, uint64_t ino, struct writer *list)
{
	struct key_range keys = keys_from(SPACE_XATTR, ino, 0);
	struct xattr_head head;
	struct node node;
	struct key key;
	int err = node_load(names, txn, ino, &node);

	list->length = 0;
	if (err || !(node.flags & NODE_HAS_XATTRS))
		return err;
	while (!(err = next_head(txn, &keys, &key, &head))) {
		put_bytes(list, head.name.data, head.name.length);
		put_u8(list, '\0');
		if (list->length > LIST_MAX_BYTES)
			return -E2BIG;
	}
	return err != -ENOENT ? err : list->failed ? -ENOMEM : 0;
}

int names_listxattr(struct names *names, uint64_t ino, char *list, size_t size, size_t *length)
{
	struct writer found = { 0 };

	int err = TRANSACT(names->store, try_list(names, txn, ino, &found));

	return hand_over(err, &found, list, size, length);
}

static int try_set(struct names *names, struct txn *txn, uint64_t ino, const char *name,
		   const void *value, size_t length, int flags)
{
	struct xattr_head head;
	struct node node;
	struct key key;
	int err = node_load(names, txn, ino, &node);

	if (!err)
		err = node_permits(&node, ACCESS_CHANGE);
	if (err)
		return err;
	err = find(txn, &node, name, &key, &head);
	if (!err && flags & XATTR_CREATE)
		return -EEXIST;
	if (err && (err != -ENODATA || flags & XATTR_REPLACE))
		return err;
	err = (acl_is_name(name) ? acl_set : xattr_set)(txn, &node, name, value, length);
	if (err)
		return err;
	if (flags & XATTR_CLEAR_SETGID)
		node.mode &= ~(uint32_t)S_ISGID;
	node.ctime = runtime_wall_clock(names->runtime);
	node_put(txn, &node);
	return 0;
}

static int change(struct names *names, uint64_t ino, const char *name, const void *value,
		  size_t length, int flags)
{
	if (!*name || strlen(name) > NAME_MAX_BYTES)
		return -ERANGE;
	if (length > XATTR_MAX_BYTES)
		return -E2BIG;

	int err = space_admit(names->space, value ? CHANGE_ADDS : CHANGE_REMOVES);

	if (!err)
		err = TRANSACT(names->store, try_set(names, txn, ino, name, value, length, flags));
	return err;
}

int names_setxattr(struct names *names, uint64_t ino, const char *name, const void *value,
		   size_t length, int flags)
{
	return change(names, ino, name, length ? value : "", length, flags);
}

int names_removexattr(struct names *names, uint64_t ino, const char *name)
{
	/* Removing an ACL that is not there succeeds, as on every Linux filesystem. */
	return change(names, ino, name, NULL, 0, acl_is_name(name) ? 0 : XATTR_REPLACE);
}
