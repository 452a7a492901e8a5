/*
 * plant_entry STICK DISK [DIRECTORY NAME INODE]...
 * Puts a copy of each node into a directory under any name at all, as no mount would.
 */
#include <err.h>

#include "names/nodes.h"
#include "volume/internal.h"

static int try_plant(struct fs *fs, struct txn *txn, char **words, uint64_t cookie)
{
	struct node node;
	int err = node_load(fs->names, txn, strtoull(words[2], NULL, 10), &node);

	if (err)
		return err;
	node.key = key_of(SPACE_ENTRY, strtoull(words[0], NULL, 10), cookie);
	node.name = span_of(words[1]);
	node_insert(txn, &node);
	return 0;
}

int main(int argc, char **argv)
{
	struct devices devices;
	struct error error;
	struct fs *fs;
	int err = 0;

	if (argc < 3 || argc % 3)
		errx(EXIT_FAILURE, "wrong number of arguments");

	struct device_paths paths = { .stick = argv[1], .disks = { argv[2] }, .disk_count = 1 };

	if (devices_open(&paths, DEVICE_WRITE, &devices, &error) ||
	    fs_open(&devices, &(struct fs_options){ 0 }, &fs, &error))
		errx(EXIT_FAILURE, "%s", error.text);
	fs_lock(fs);
	for (int i = 3; !err && i < argc; i += 3)
		err = TRANSACT(fs->store,
			       try_plant(fs, txn, argv + i, (uint64_t)i * COOKIE_COLLISIONS));
	if (fs_unlock(fs, ROOT_INO, err) || fs_close(fs))
		errx(EXIT_FAILURE, "cannot plant the entries");
	devices_close(&devices);
	return EXIT_SUCCESS;
}
