/* declare_rates FILE play|record: declares each rate it is sent, and answers with the errno. */
#include <err.h>
#include <fcntl.h>
#include <metafs/stream.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	int fd = argc == 3 ? open(argv[1], O_RDWR) : -1;
	char line[32];

	if (fd < 0)
		errx(EXIT_FAILURE, "give a file and a direction");

	enum metafs_direction direction = !strcmp(argv[2], "play") ? METAFS_PLAY : METAFS_RECORD;

	while (fgets(line, sizeof line, stdin)) {
		printf("%d\n", -metafs_stream_declare(fd, direction, strtoull(line, NULL, 10),
						      METAFS_NORMAL_SPEED));
		fflush(stdout);
	}
	return EXIT_SUCCESS;
}
