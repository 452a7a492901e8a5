/*
 * The last step of making an archive. It leaves a volume as a power cut would at a moment that
 * cannot be aimed at through a mount: within a truncation, and just after a merge. With -r, that is
 * also while a device is taking the place of the last disk.
 */
#include <err.h>
#include <unistd.h>

#include "names/nodes.h"
#include "volume/disks.h"
#include "volume/internal.h"

#define TRIMMED_BYTES 5000

static void must(int err, const char *what)
{
	if (err)
		errx(EXIT_FAILURE, "%s: %s", what, strerror(-err));
}

static int try_begin_trim(struct fs *fs, struct txn *txn, uint64_t ino)
{
	struct node node;
	int err = node_load_file(fs->names, txn, ino, &node);

	if (err)
		return err;
	node.size = TRIMMED_BYTES;
	node.flags |= NODE_TRIMMING;
	node_put(txn, &node);
	txn_put(txn, key_of(SPACE_UNFINISHED, ino, UNFINISHED_TRIM), &(struct writer){ 0 });
	return 0;
}

static void begin_replacing(struct fs *fs, unsigned number, const char *path)
{
	struct replacement_progress progress;
	struct device *device;
	struct error error;

	if (device_open(path, DEVICE_WRITE, &device, &error) ||
	    fs_begin_replacing(fs, number, device, &error) ||
	    fs_replace_step(fs, number, &progress, &error))
		errx(EXIT_FAILURE, "%s", error.text);
	if (progress.is_finished)
		errx(EXIT_FAILURE, "disk %u was replaced in one step; put more on it", number);
}

int main(int argc, char **argv)
{
	struct device_paths paths = { 0 };
	const char *replacement = NULL;
	struct devices devices;
	struct fs_attr attr;
	struct error error;
	struct fs *fs;

	while (getopt(argc, argv, "r:") == 'r')
		replacement = optarg;
	if (argc < optind + 2)
		errx(EXIT_FAILURE, "usage: cut_short [-r REPLACEMENT] STICK DISK...");
	paths.stick = argv[optind];
	for (int i = optind + 1; i < argc; i++)
		must(device_paths_add_disk(&paths, argv[i], &error), argv[i]);
	/* As for a repair, so that orphans and the truncation are left as they are. */
	if (devices_open(&paths, DEVICE_WRITE, &devices, &error) ||
	    fs_open(&devices, &(struct fs_options){ .for_repair = true }, &fs, &error))
		errx(EXIT_FAILURE, "%s", error.text);
	must(fs_lookup(fs, ROOT_INO, "trimmed", &attr), "trimmed");
	fs_lock(fs);
	must(fs_unlock(fs, ROOT_INO,
		       TRANSACT(fs->store, try_begin_trim(fs, txn, attr.stat.st_ino))),
	     "truncating");
	if (replacement)
		begin_replacing(fs, (unsigned)paths.disk_count, replacement);
	must(fs_sync_shadow(fs), "writing the shadow");
	fs_lock(fs);
	must(fs_unlock(fs, ROOT_INO, store_compact(fs->store)), "merging");
	must(fs_rename(fs, ROOT_INO, "in the shadow", ROOT_INO, "in the journal", 0), "renaming");
	must(fs_commit(fs), "committing");
	_exit(EXIT_SUCCESS);
}
