/* Finding a file's data, holes and extents. */
#include <unistd.h>

#include "file/internal.h"

int file_next_run(struct files *files, struct txn *txn, uint64_t ino, uint64_t offset,
		  struct fs_extent *run)
{
	struct node node;
	int err = node_load_file(files->names, txn, ino, &node);

	return err ? required(err) : map_next_run(files->space, txn, &node, offset, run);
}

int file_next_extent(struct files *files, struct txn *txn, uint64_t ino, uint64_t offset,
		     struct fs_extent *extent)
{
	struct preallocation aside;
	struct node node;
	int err = node_load_file(files->names, txn, ino, &node);

	if (err)
		return required(err);

	int written = map_next_run(files->space, txn, &node, offset, extent);

	if (written && written != -ENOENT)
		return written;
	err = prealloc_next(files->space, txn, &node, offset, &aside);
	if (err)
		return err == -ENOENT ? written : err;
	if (written || aside.file.start < extent->file.start)
		*extent = (struct fs_extent){ aside.file, aside.address, true };
	return 0;
}

static int seek(struct files *files, uint64_t ino, uint64_t *at, bool wants_data)
{
	struct fs_extent run;
	struct node node;
	int err = files_drain(files, ino);

	if (!err)
		err = TRANSACT(files->store, node_load_file(files->names, txn, ino, &node));
	if (err || *at >= node.size)
		return err ? err : -ENXIO;
	while (!(err = TRANSACT(files->store, file_next_run(files, txn, ino, *at, &run)))) {
		if (wants_data) {
			*at = MAX(*at, run.file.start);
			return *at < node.size ? 0 : -ENXIO;
		}
		if (run.file.start > *at)
			break;
		*at = run.file.end;
	}
	*at = MIN(*at, node.size);
	return err != -ENOENT ? err : wants_data ? -ENXIO : 0;
}

int files_seek(struct files *files, uint64_t ino, uint64_t offset, int whence, uint64_t *found)
{
	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return -EINVAL;
	*found = offset;
	return seek(files, ino, found, whence == SEEK_DATA);
}

static bool continues(const struct fs_extent *extent, const struct fs_extent *next)
{
	return next->file.start == extent->file.end && next->preallocated == extent->preallocated &&
	       next->address == extent->address + range_length(extent->file);
}

int files_next_extent(struct files *files, uint64_t ino, uint64_t offset, struct fs_extent *extent)
{
	struct fs_extent next;

	int err = offset < FILE_MAX_BYTES ? files_drain(files, ino) : -ENOENT;

	if (!err)
		err = TRANSACT(files->store, file_next_extent(files, txn, ino, offset, extent));
	while (!err &&
	       !TRANSACT(files->store,
			 file_next_extent(files, txn, ino, extent->file.end, &next)) &&
	       continues(extent, &next))
		extent->file.end = next.file.end;
	return err;
}
