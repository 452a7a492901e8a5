/*
 * An inode is what memory has for a node that is in use: the kernel has references to it, or the
 * layer above holds it. The node's attributes stay in the store.
 */
#ifndef METAFS_NAMES_INODE_H
#define METAFS_NAMES_INODE_H

#include "names/names.h"

struct inode;

/* How the layer above takes part. Only the last two may wait. */
struct inode_hooks {
	size_t notes_bytes; /* which it gets with each inode, as zeros at first */
	void (*free_notes)(void *notes);
	/* Adds what is not yet in the records to a regular file's size and blocks. */
	void (*add_buffered)(void *context, const void *notes, struct stat *stat);
	bool (*has_buffered_writes)(void *context, uint64_t ino);
	bool (*has_lost_writes)(void *context, uint64_t ino);
	/* Returns once a file's buffered writes are in the records. */
	int (*drain)(void *context, uint64_t ino);
	/* A node has lost its last name and its last reference. */
	void (*on_abandoned)(void *context, uint64_t ino);
	void *context;
};

/* Before any other call. */
void names_set_hooks(struct names *names, const struct inode_hooks *hooks);

/* NULL if the node is not in use. */
struct inode *inode_find(struct names *names, uint64_t ino);
/* There is one hold at most. It keeps the inode until inode_release, and makes it if need be. */
int inode_hold(struct names *names, uint64_t ino, struct inode **inode);
void inode_release(struct names *names, struct inode *inode);

void *inode_notes(struct inode *inode);
bool inode_is_referenced(const struct inode *inode);
/* It has neither a name nor a reference. */
bool inode_is_abandoned(const struct inode *inode);

#endif
