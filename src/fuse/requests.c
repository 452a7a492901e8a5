/*
 * Requests in, replies out. There is no open, flush or release: refusing them once saves the kernel
 * three round trips for every file.
 */
#include <sys/xattr.h>

#include "fuse/internal.h"

/* Every change comes through this mount, so what the kernel has cached stays true. */
#define CACHE_SECONDS (24.0 * 60 * 60)
#define MAX_BACKGROUND 512
#define GROUPS_MAX 65536

static struct fs *fs_of(fuse_req_t req)
{
	return mount_of(req)->fs;
}

static void on_init(void *user, struct fuse_conn_info *connection)
{
	const struct mount_request *request = ((struct mount *)user)->request;
	unsigned wanted = FUSE_CAP_READDIRPLUS | FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_EXPORT_SUPPORT |
			  FUSE_CAP_DONT_MASK | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_IOCTL_DIR;

	if (!request->no_acls)
		wanted |= FUSE_CAP_POSIX_ACL;
	connection->want |= wanted & connection->capable;
	connection->want &= ~(unsigned)(FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_ATOMIC_O_TRUNC |
					FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_HANDLE_KILLPRIV |
					FUSE_CAP_SPLICE_READ | FUSE_CAP_WRITEBACK_CACHE);
	connection->max_background = MAX_BACKGROUND;
	connection->congestion_threshold = MAX_BACKGROUND;
}

static struct fuse_entry_param entry_of(const struct fs_attr *attr)
{
	return (struct fuse_entry_param){ .ino = attr->stat.st_ino,
					  .generation = attr->generation,
					  .attr = attr->stat,
					  .attr_timeout = CACHE_SECONDS,
					  .entry_timeout = CACHE_SECONDS };
}

static void reply_entry(fuse_req_t req, int err, const struct fs_attr *attr)
{
	struct fs *fs = fs_of(req);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	struct fuse_entry_param entry = entry_of(attr);

	if (fuse_reply_entry(req, &entry))
		fs_forget(fs, entry.ino, 1);
}

static void reply_attr(fuse_req_t req, int err, const struct fs_attr *attr)
{
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_attr(req, &attr->stat, CACHE_SECONDS);
}

/* Frees `data`. */
static void reply_bytes(fuse_req_t req, int err, char *data, size_t length)
{
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_buf(req, data, length);
	free(data);
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct fs_attr attr;
	int err = fs_lookup(fs_of(req), parent, name, &attr);

	if (err == -ENOENT)
		fuse_reply_entry(req, &(struct fuse_entry_param){ .entry_timeout = CACHE_SECONDS });
	else
		reply_entry(req, err, &attr);
}

static void on_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		fs_forget(fs_of(req), forgets[i].ino, forgets[i].nlookup);
	fuse_reply_none(req);
}

static void on_forget(fuse_req_t req, fuse_ino_t ino, uint64_t references)
{
	on_forget_multi(req, 1, &(struct fuse_forget_data){ ino, references });
}

static void on_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	struct fs_attr attr;

	reply_attr(req, fs_getattr(fs_of(req), ino, &attr), &attr);
}

static void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *given, int valid,
		       struct fuse_file_info *file)
{
	static const struct {
		int theirs;
		unsigned ours;
	} flags[] = {
		{ FUSE_SET_ATTR_MODE, SET_MODE },
		{ FUSE_SET_ATTR_UID, SET_UID },
		{ FUSE_SET_ATTR_GID, SET_GID },
		{ FUSE_SET_ATTR_SIZE, SET_SIZE },
		{ FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_ATIME_NOW, SET_ATIME },
		{ FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_MTIME_NOW, SET_MTIME },
	};
	const struct timespec now = { .tv_nsec = UTIME_NOW };
	struct fs_attr_change change = {
		.mode = given->st_mode,
		.uid = given->st_uid,
		.gid = given->st_gid,
		.size = (uint64_t)given->st_size,
		.atime = valid & FUSE_SET_ATTR_ATIME_NOW ? now : given->st_atim,
		.mtime = valid & FUSE_SET_ATTR_MTIME_NOW ? now : given->st_mtim,
	};
	struct fs_attr attr;

	for (size_t i = 0; i < COUNT_OF(flags); i++)
		change.which |= valid & flags[i].theirs ? flags[i].ours : 0;
	reply_attr(req, fs_setattr(fs_of(req), ino, &change, &attr), &attr);
}

static void on_readlink(fuse_req_t req, fuse_ino_t ino)
{
	char target[SYMLINK_MAX_BYTES + 1];
	int err = fs_readlink(fs_of(req), ino, target);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_readlink(req, target);
}

static void create_node(fuse_req_t req, fuse_ino_t parent, const char *name,
			struct fs_new_node what)
{
	const struct fuse_ctx *caller = fuse_req_ctx(req);
	struct fs_attr attr;

	what.uid = caller->uid;
	what.gid = caller->gid;
	what.umask = caller->umask;
	reply_entry(req, fs_create(fs_of(req), parent, name, &what, &attr), &attr);
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
	create_node(req, parent, name, (struct fs_new_node){ .mode = mode, .rdev = rdev });
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	create_node(req, parent, name, (struct fs_new_node){ .mode = S_IFDIR | (mode & ALLPERMS) });
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	create_node(req, parent, name,
		    (struct fs_new_node){ .mode = S_IFLNK | ACCESSPERMS, .target = target });
}

static void on_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct fs_attr attr;

	reply_entry(req, fs_link(fs_of(req), ino, parent, name, &attr), &attr);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	fuse_reply_err(req, -fs_unlink(fs_of(req), parent, name));
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	fuse_reply_err(req, -fs_rmdir(fs_of(req), parent, name));
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		      const char *new_name, unsigned flags)
{
	fuse_reply_err(req, -fs_rename(fs_of(req), parent, name, new_parent, new_name, flags));
}

static void on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	fuse_reply_err(req, ENOSYS);
}

static void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	char *data = malloc(MAX(size, 1));
	size_t done = 0;
	int err = data ? fs_read(fs_of(req), ino, data, size, (uint64_t)offset,
				 fuse_req_ctx(req)->pid, &done) :
			 -ENOMEM;

	reply_bytes(req, err, data, done);
}

static void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	size_t done;
	int err = fs_write(fs_of(req), ino, data, size, (uint64_t)offset, &done);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_write(req, done);
}

static void on_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *file)
{
	fuse_reply_err(req, -fs_fsync(fs_of(req), ino));
}

/* sync(2) never reaches a FUSE daemon, so `sync MOUNTPOINT` stands in for it. */
static void on_fsyncdir(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *file)
{
	fuse_reply_err(req, -(ino == ROOT_INO && !data_only ? fs_sync_all : fs_commit)(fs_of(req)));
}

struct listing {
	fuse_req_t req;
	bool plus;
	char *data;
	size_t size, used;
	struct writer referenced; /* inode numbers, to take back if the reply is not delivered */
};

static bool add_entry(void *context, const char *name, const struct fs_attr *attr, uint64_t cookie)
{
	struct listing *listing = context;
	struct fuse_entry_param entry = entry_of(attr);
	bool is_dot = !strcmp(name, ".") || !strcmp(name, "..");
	char *at = listing->data + listing->used;
	size_t left = listing->size - listing->used;

	if (is_dot)
		entry.ino = 0;

	size_t needed = listing->plus ? fuse_add_direntry_plus(listing->req, at, left, name, &entry,
							       (off_t)cookie) :
					fuse_add_direntry(listing->req, at, left, name, &attr->stat,
							  (off_t)cookie);

	if (needed > left)
		return false;
	listing->used += needed;
	if (listing->plus && !is_dot)
		put_u64(&listing->referenced, entry.ino);
	return true;
}

static void list(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie, bool plus)
{
	struct listing listing = { .req = req, .plus = plus, .data = malloc(size), .size = size };
	struct fs *fs = fs_of(req);
	int err = listing.data ? fs_readdir(fs, ino, (uint64_t)cookie, plus, add_entry, &listing) :
				 -ENOMEM;

	/* What came before an error is delivered; the next request meets the error first. */
	if (err && !listing.used)
		fuse_reply_err(req, -err);
	else if (fuse_reply_buf(req, listing.data, listing.used))
		for (struct reader in =
			     reader_over(listing.referenced.data, listing.referenced.length);
		     in.left;)
			fs_forget(fs, get_u64(&in), 1);
	writer_free(&listing.referenced);
	free(listing.data);
}

static void on_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
		       struct fuse_file_info *file)
{
	list(req, ino, size, cookie, false);
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
			   struct fuse_file_info *file)
{
	list(req, ino, size, cookie, true);
}

static void on_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct statvfs room;
	int err = fs_statfs(fs_of(req), &room);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_statfs(req, &room);
}

static bool has_prefix(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* ENOSYS makes the kernel stop asking for good, which saves a request for every write. */
static int check_xattr_name(fuse_req_t req, const char *name)
{
	static const char *const spaces[] = { "user.", "trusted.", "security." };
	const struct mount_request *request = mount_of(req)->request;

	if (request->no_xattrs)
		return -ENOSYS;
	for (size_t i = 0; i < COUNT_OF(spaces); i++)
		if (has_prefix(name, spaces[i]))
			return name[strlen(spaces[i])] ? 0 : -EINVAL;
	return acl_is_name(name) && !request->no_acls ? 0 : -EOPNOTSUPP;
}

static void reply_xattr(fuse_req_t req, int err, char *data, size_t size, size_t length)
{
	if (err || size) {
		reply_bytes(req, !err && length > size ? -ERANGE : err, data, length);
	} else {
		fuse_reply_xattr(req, length);
		free(data);
	}
}

static void on_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
	char *value = malloc(MAX(size, 1));
	size_t length = 0;
	int err = value ? check_xattr_name(req, name) : -ENOMEM;

	if (!err)
		err = fs_getxattr(fs_of(req), ino, name, value, size, &length);
	/* Otherwise `ls -l` asks every file for its label. */
	if (err == -ENODATA && !strcmp(name, "security.selinux"))
		err = -EOPNOTSUPP;
	reply_xattr(req, err, value, size, length);
}

/* Returns the length of what is left. */
static size_t hide_private_names(fuse_req_t req, char *names, size_t length)
{
	size_t kept = 0;

	for (size_t at = 0, bytes; at < length; at += bytes) {
		bytes = strlen(names + at) + 1;
		if (check_xattr_name(req, names + at) ||
		    (fuse_req_ctx(req)->uid && has_prefix(names + at, "trusted.")))
			continue;
		memmove(names + kept, names + at, bytes);
		kept += bytes;
	}
	return kept;
}

static void on_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
	char *names = malloc(XATTR_MAX_BYTES);
	size_t length = 0;
	int err = mount_of(req)->request->no_xattrs ? -ENOSYS : names ? 0 : -ENOMEM;

	if (!err)
		err = fs_listxattr(fs_of(req), ino, names, XATTR_MAX_BYTES, &length);
	reply_xattr(req, err, names, size, err ? 0 : hide_private_names(req, names, length));
}

static bool caller_is_in_group(fuse_req_t req, gid_t group)
{
	gid_t *groups = calloc(GROUPS_MAX, sizeof *groups);
	int count = groups ? fuse_req_getgroups(req, GROUPS_MAX, groups) : 0;
	bool found = fuse_req_ctx(req)->gid == group;

	for (int i = 0; i < MIN(count, GROUPS_MAX); i++)
		found |= groups[i] == group;
	free(groups);
	return found;
}

/* As chmod does for somebody who is not in the file's group. */
static bool acl_clears_setgid(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	struct fs_attr attr;

	return fuse_req_ctx(req)->uid && !strcmp(name, "system.posix_acl_access") &&
	       !fs_getattr(fs_of(req), ino, &attr) && attr.stat.st_mode & S_ISGID &&
	       !caller_is_in_group(req, attr.stat.st_gid);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value,
			size_t size, int flags)
{
	int err = check_xattr_name(req, name);

	flags &= XATTR_CREATE | XATTR_REPLACE;
	if (!err)
		err = fs_setxattr(
			fs_of(req), ino, name, value, size,
			flags | (acl_clears_setgid(req, ino, name) ? XATTR_CLEAR_SETGID : 0));
	fuse_reply_err(req, -err);
}

static void on_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	int err = check_xattr_name(req, name);

	fuse_reply_err(req, err ? -err : -fs_removexattr(fs_of(req), ino, name));
}

static void on_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
			 struct fuse_file_info *file)
{
	fuse_reply_err(req,
		       -fs_fallocate(fs_of(req), ino, mode, (uint64_t)offset, (uint64_t)length));
}

static void on_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence,
		     struct fuse_file_info *file)
{
	uint64_t found;
	int err = fs_seek(fs_of(req), ino, (uint64_t)offset, whence, &found);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_lseek(req, (off_t)found);
}

const struct fuse_lowlevel_ops mount_operations = {
	.init = on_init,
	.lookup = on_lookup,
	.forget = on_forget,
	.forget_multi = on_forget_multi,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.readlink = on_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.link = on_link,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.open = on_open,
	.opendir = on_open,
	.read = on_read,
	.write = on_write,
	.fsync = on_fsync,
	.fsyncdir = on_fsyncdir,
	.readdir = on_readdir,
	.readdirplus = on_readdirplus,
	.statfs = on_statfs,
	.getxattr = on_getxattr,
	.listxattr = on_listxattr,
	.setxattr = on_setxattr,
	.removexattr = on_removexattr,
	.fallocate = on_fallocate,
	.lseek = on_lseek,
	.ioctl = on_ioctl,
};
