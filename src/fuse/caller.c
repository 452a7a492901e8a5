/* What the user behind a request may do, where the kernel leaves that to the daemon. */
#include <unistd.h>

#include "fuse/internal.h"
#include "names/access.h"
#include "volume/parts.h"

#define GROUPS_MAX 65536

bool may_administer(const struct fuse_ctx *caller)
{
	return !caller->uid || caller->uid == getuid();
}

/* Returns false if the supplementary groups cannot be learned. Free them in either case. */
static bool identify(fuse_req_t req, struct credentials *caller)
{
	gid_t *groups = calloc(GROUPS_MAX, sizeof *groups);
	int count = groups ? fuse_req_getgroups(req, GROUPS_MAX, groups) : -ENOMEM;

	*caller = (struct credentials){ fuse_req_ctx(req)->uid, fuse_req_ctx(req)->gid, groups,
					(size_t)CLAMP(count, 0, GROUPS_MAX) };
	return count >= 0;
}

bool caller_keeps_setgid(fuse_req_t req, gid_t group)
{
	struct credentials caller;

	identify(req, &caller);

	bool keeps = !caller.uid || credentials_include(&caller, group);

	free((void *)caller.groups);
	return keeps;
}

int caller_check_write(fuse_req_t req, fuse_ino_t ino)
{
	struct fs *fs = fs_of(req);
	struct credentials caller;
	int err = -EACCES; /* an unknown group could be one that is shut out */

	if (identify(req, &caller)) {
		fs_lock(fs);
		err = fs_unlock(fs, ino,
				names_check_write(volume_parts(fs).names, ino, &caller,
						  !mount_of(req)->request->no_acls));
	}
	free((void *)caller.groups);
	return err;
}
