/* Stands in for libFuzzer: runs a target on each file of a directory. */
#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include "input.h"

#define INPUT_MAX_BYTES (64 * KiB)

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void replay(const char *path)
{
	static uint8_t data[INPUT_MAX_BYTES];
	FILE *file = fopen(path, "rb");

	if (!file)
		err(EXIT_FAILURE, "%s", path);

	size_t size = fread(data, 1, sizeof data, file);

	if (!feof(file))
		errx(EXIT_FAILURE, "%s cannot be read, or is too long", path);
	fclose(file);
	fprintf(stderr, "%s\n", path);
	LLVMFuzzerTestOneInput(data, size);
}

int main(int argc, char **argv)
{
	struct dirent **entries;

	if (argc != 2)
		errx(EXIT_FAILURE, "usage: %s DIRECTORY", argv[0]);

	int count = chdir(argv[1]) ? -1 : scandir(".", &entries, is_visible, alphasort);

	if (count <= 0)
		errx(EXIT_FAILURE, "%s: no inputs", argv[1]);
	for (int i = 0; i < count; i++) {
		replay(entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return EXIT_SUCCESS;
}
