/* Reading and changing a node's attributes. */
#include "volume/file.h"

static int getattr(struct fs *fs, uint64_t ino, struct fs_attr *attr)
{
	struct node node;
	int err = TRANSACT(fs->store, node_load(fs, txn, ino, &node));

	if (!err)
		node_attr(fs, &node, attr);
	return err;
}

int fs_getattr(struct fs *fs, uint64_t ino, struct fs_attr *attr)
{
	fs_lock(fs);
	return fs_unlock(fs, ino, getattr(fs, ino, attr));
}

static int try_readlink(struct fs *fs, struct txn *txn, uint64_t ino, char *target)
{
	struct node node;
	int err = node_load(fs, txn, ino, &node);

	if (err || !S_ISLNK(node.mode))
		return err ? err : -EINVAL;
	memcpy(target, node.target.data, node.target.length);
	target[node.target.length] = '\0';
	return 0;
}

int fs_readlink(struct fs *fs, uint64_t ino, char target[static SYMLINK_MAX_BYTES + 1])
{
	fs_lock(fs);
	return fs_unlock(fs, ino, TRANSACT(fs->store, try_readlink(fs, txn, ino, target)));
}

static struct timespec given_or(struct timespec given, struct timespec now)
{
	return given.tv_nsec == UTIME_NOW ? now : given;
}

int attr_apply(struct fs *fs, struct txn *txn, struct node *node,
	       const struct fs_attr_change *change)
{
	node->ctime = volume_now(fs);
	if (change->which & SET_SIZE)
		node->mtime = node->ctime;
	if (change->which & SET_MTIME)
		node->mtime = given_or(change->mtime, node->ctime);
	if (change->which & SET_ATIME)
		node->atime = given_or(change->atime, node->ctime);
	if (change->which & SET_UID)
		node->uid = change->uid;
	if (change->which & SET_GID)
		node->gid = change->gid;
	if (!(change->which & SET_MODE))
		return 0;
	node->mode = (node->mode & S_IFMT) | (change->mode & ALLPERMS);
	return acl_follow_mode(txn, node);
}

/* An append-only file can be touched; and before a write, the kernel takes its set-ID bits off. */
static bool goes_with_appending(const struct node *node, const struct fs_attr_change *change)
{
	uint32_t set_id = node->mode & (S_ISUID | S_ISGID);

	if (change->which == (SET_ATIME | SET_MTIME))
		return change->atime.tv_nsec == UTIME_NOW && change->mtime.tv_nsec == UTIME_NOW;
	return !change->which || (change->which == SET_MODE && set_id &&
				  ((change->mode | set_id) & ALLPERMS) == (node->mode & ALLPERMS));
}

static void protect(struct node *node, unsigned protection)
{
	node->flags &= ~(uint32_t)(NODE_IMMUTABLE | NODE_APPEND_ONLY);
	node->flags |= (protection & PROTECT_IMMUTABLE ? NODE_IMMUTABLE : 0) |
		       (protection & PROTECT_APPEND_ONLY ? NODE_APPEND_ONLY : 0);
}

static int try_setattr(struct fs *fs, struct txn *txn, uint64_t ino,
		       const struct fs_attr_change *change)
{
	struct node node;
	int err = node_load(fs, txn, ino, &node);

	if (!err && change->which == SET_PROTECTION)
		protect(&node, change->protection);
	else if (!err)
		err = node_permits(&node, goes_with_appending(&node, change) ? ACCESS_APPEND :
									       ACCESS_CHANGE);
	if (!err)
		err = attr_apply(fs, txn, &node, change);
	if (!err)
		node_put(txn, &node);
	return err;
}

static bool time_is_valid(bool given, struct timespec time)
{
	return !given || time.tv_nsec == UTIME_NOW || (time.tv_nsec >= 0 && time.tv_nsec < SECOND);
}

static int setattr(struct fs *fs, uint64_t ino, const struct fs_attr_change *change)
{
	struct file *file;
	int err;

	if (!time_is_valid(change->which & SET_ATIME, change->atime) ||
	    !time_is_valid(change->which & SET_MTIME, change->mtime))
		return -EINVAL;
	if (!(change->which & SET_SIZE)) {
		err = space_admit(fs->space, CHANGE_OVERWRITES);
		return err ? err : TRANSACT(fs->store, try_setattr(fs, txn, ino, change));
	}
	err = change->size > FILE_MAX_BYTES ? -EFBIG : file_begin_change(fs, ino, &file);
	if (err)
		return err;
	err = file_truncate(fs, file, change);
	file_end_change(fs, file);
	return err;
}

int fs_setattr(struct fs *fs, uint64_t ino, const struct fs_attr_change *change,
	       struct fs_attr *attr)
{
	fs_lock(fs);

	int err = setattr(fs, ino, change);
	struct inode *inode = err ? NULL : inode_find(fs, ino);

	if (inode && change->which & (SET_MTIME | SET_SIZE))
		inode->mtime_set_at =
			change->which & SET_MTIME && change->mtime.tv_nsec != UTIME_NOW ?
				runtime_now(fs->runtime) :
				0;
	return fs_unlock(fs, ino, err ? err : getattr(fs, ino, attr));
}
