/* Nodes, entries and xattrs within a transaction, for the layers that have their own. */
#ifndef METAFS_NAMES_NODES_H
#define METAFS_NAMES_NODES_H

#include "names/names.h"
#include "schema/xattr.h"

int node_load(struct names *names, struct txn *txn, uint64_t ino, struct node *node);
/* As node_load, but -EISDIR or -EINVAL for anything but a regular file. */
int node_load_file(struct names *names, struct txn *txn, uint64_t ino, struct node *node);
/* Applies all of a change but its size. The caller saves the node. */
int attr_apply(struct names *names, struct txn *txn, struct node *node,
	       const struct fs_attr_change *change);

/*
 * Gives a node a name that is not in use. If the node's key is not in SPACE_NODE, the node moves
 * into the entry, and its old record is the caller's to delete. The directory's node is left alone.
 */
int entry_add(struct txn *txn, uint64_t directory, struct span name, struct node *node);

/* A NULL value removes it. Changes the node's flags, which the caller saves. */
int xattr_set(struct txn *txn, struct node *node, const char *name, const void *value,
	      size_t length);
/* Sets `*name` to that of an ACL of the node which makes no sense, or to NULL. */
int acl_find_unsound(struct txn *txn, const struct node *node, const char **name);

#endif
