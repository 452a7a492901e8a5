/* MetaFS's entries in the kernel's table of mounts. Reading it asks no daemon. */
#ifndef METAFS_TOOLS_MOUNT_TABLE_H
#define METAFS_TOOLS_MOUNT_TABLE_H

#include <libmount.h>
#include <stdbool.h>

/* Exits with `failure` if it cannot. Free it with mnt_unref_table. */
struct libmnt_table *mount_table_read(int failure);

/* The first MetaFS mount after `previous`, which is NULL at first; NULL after the last. */
struct libmnt_fs *mount_table_next(struct libmnt_table *table, struct libmnt_fs *previous);

/* The topmost mount there if that is MetaFS, or else NULL. Asks no daemon if it need not. */
struct libmnt_fs *mount_table_find(struct libmnt_table *table, const char *mountpoint);

#endif
