/* The holes that the kernel has read, for as long as it holds their inode. */
#include "volume/internal.h"

/* Beyond this, a range is joined to the next, which costs a seek time but no truth. */
#define MAX_RANGES 65536

int inode_note_cached_hole(struct fs *fs, struct inode *inode, struct range hole)
{
	struct range next;

	if (!fs->options.reads_are_cached || fs->options.read_only || range_is_empty(hole))
		return 0;
	if (!inode->cached_holes && !(inode->cached_holes = calloc(1, sizeof *inode->cached_holes)))
		return -ENOMEM;
	if (inode->cached_holes->count >= MAX_RANGES &&
	    !rangeset_overlaps(inode->cached_holes,
			       (struct range){ minus_or_zero(hole.start, 1), hole.end }) &&
	    rangeset_next(inode->cached_holes, hole.end, &next))
		hole.end = MAX(hole.end, next.start);
	return rangeset_add(inode->cached_holes, hole);
}

void inode_forget_cached_holes(struct inode *inode)
{
	if (inode->cached_holes)
		rangeset_clear(inode->cached_holes);
	free(inode->cached_holes);
	inode->cached_holes = NULL;
}

int fs_note_cached_hole(struct fs *fs, uint64_t ino, struct range hole)
{
	fs_lock(fs);

	struct inode *inode = inode_find(fs, ino);

	return fs_unlock(fs, ino, inode ? inode_note_cached_hole(fs, inode, hole) : 0);
}

int fs_next_cached_hole(struct fs *fs, uint64_t ino, uint64_t offset, struct range *hole)
{
	fs_lock(fs);

	const struct inode *inode = inode_find(fs, ino);
	bool found =
		inode && inode->cached_holes && rangeset_next(inode->cached_holes, offset, hole);

	return fs_unlock(fs, ino, found ? 0 : -ENOENT);
}
