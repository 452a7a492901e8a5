/* The holes that the kernel has read, for as long as it holds their inode. */
#include "file/internal.h"

/* Beyond this, a range is joined to the next. That slows lseek, but its answers stay right. */
#define MAX_RANGES 65536

int cached_holes_add(struct files *files, struct file_notes *notes, struct range hole)
{
	struct range next;

	if (!files->reads_are_cached || files->read_only || range_is_empty(hole))
		return 0;
	if (!notes->cached_holes && !(notes->cached_holes = calloc(1, sizeof *notes->cached_holes)))
		return -ENOMEM;
	if (notes->cached_holes->count >= MAX_RANGES &&
	    !rangeset_overlaps(notes->cached_holes,
			       (struct range){ minus_or_zero(hole.start, 1), hole.end }) &&
	    rangeset_next(notes->cached_holes, hole.end, &next))
		hole.end = MAX(hole.end, next.start);
	return rangeset_add(notes->cached_holes, hole);
}

void cached_holes_forget(struct file_notes *notes)
{
	if (notes->cached_holes)
		rangeset_clear(notes->cached_holes);
	free(notes->cached_holes);
	notes->cached_holes = NULL;
}

int files_note_cached_hole(struct files *files, uint64_t ino, struct range hole)
{
	struct file_notes *notes = notes_find(files, ino);

	return notes ? cached_holes_add(files, notes, hole) : 0;
}

int files_next_cached_hole(struct files *files, uint64_t ino, uint64_t offset, struct range *hole)
{
	const struct file_notes *notes = notes_find(files, ino);

	return notes && notes->cached_holes && rangeset_next(notes->cached_holes, offset, hole) ?
		       0 :
		       -ENOENT;
}
