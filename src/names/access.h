/* Permissions, for the requests that the kernel passes on unchecked. */
#ifndef METAFS_NAMES_ACCESS_H
#define METAFS_NAMES_ACCESS_H

#include "names/names.h"

struct credentials {
	uid_t uid;
	gid_t gid;
	const gid_t *groups; /* the supplementary ones */
	size_t group_count;
};

bool credentials_include(const struct credentials *user, gid_t group);

/* -EACCES unless a user without privileges may write the node. May wait. */
int names_check_write(struct names *names, uint64_t ino, const struct credentials *user,
		      bool obeys_acl);

#endif
