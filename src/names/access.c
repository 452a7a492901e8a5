#include "names/access.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

#include "names/internal.h"

bool credentials_include(const struct credentials *user, gid_t group)
{
	bool found = user->gid == group;

	for (size_t i = 0; i < user->group_count; i++)
		found |= user->groups[i] == group;
	return found;
}

/*
 * For anybody but the owner. An entry for the user decides; else any of the user's groups may grant
 * it; and only one who has no entry at all is among the others. The mode's group bits are the mask.
 */
static bool acl_lets_write(const struct writer *acl, const struct node *node,
			   const struct credentials *user)
{
	bool has_group = false, group_may = false, mask_allows = node->mode & S_IWGRP;
	struct posix_acl_xattr_entry entry;

	for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof entry <= acl->length;
	     at += sizeof entry) {
		memcpy(&entry, acl->data + at, sizeof entry);

		unsigned tag = le16toh(entry.e_tag);
		uint32_t id = tag == ACL_GROUP_OBJ ? node->gid : le32toh(entry.e_id);
		bool grants = le16toh(entry.e_perm) & ACL_WRITE;

		if (tag == ACL_USER && id == user->uid)
			return grants && mask_allows;
		if ((tag == ACL_GROUP_OBJ || tag == ACL_GROUP) && credentials_include(user, id)) {
			has_group = true;
			group_may |= grants;
		}
	}
	return has_group ? group_may && mask_allows : node->mode & S_IWOTH;
}

static bool mode_lets_write(const struct node *node, const struct credentials *user)
{
	if (node->uid == user->uid)
		return node->mode & S_IWUSR;
	return node->mode & (credentials_include(user, node->gid) ? S_IWGRP : S_IWOTH);
}

static int try_check_write(struct names *names, struct txn *txn, uint64_t ino,
			   const struct credentials *user, bool obeys_acl)
{
	struct writer acl = { 0 };
	struct node node;
	int err = node_load(names, txn, ino, &node);

	if (err)
		return err;
	if (node.flags & NODE_IMMUTABLE)
		return -EACCES;

	/* Linux, too, does not look at an ACL whose mask is empty. */
	bool asks_acl = obeys_acl && node.uid != user->uid && node.mode & S_IRWXG;

	err = asks_acl ? xattr_get(txn, &node, XATTR_NAME_POSIX_ACL_ACCESS, &acl) : -ENODATA;
	if (err == -ENODATA)
		err = mode_lets_write(&node, user) ? 0 : -EACCES;
	else if (!err && !acl_lets_write(&acl, &node, user))
		err = -EACCES;
	writer_free(&acl);
	return err;
}

int names_check_write(struct names *names, uint64_t ino, const struct credentials *user,
		      bool obeys_acl)
{
	return TRANSACT(names->store, try_check_write(names, txn, ino, user, obeys_acl));
}
