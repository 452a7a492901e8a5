/* seek_to FILE TRACK_ID TIME...: prints the offset of the sample that each seek leads to. */
#include <inttypes.h>
#include <metafs/media.h>
#include <stdio.h>
#include <stdlib.h>

static int print_offset(struct metafs_media *media, uint32_t track_id, int64_t time)
{
	struct metafs_sample sample;

	if (metafs_media_select(media, track_id) || metafs_media_seek(media, track_id, time) ||
	    metafs_media_read(media, &sample) != 1)
		return 1;
	printf("%" PRIu64 "\n", sample.offset);
	return 0;
}

int main(int argc, char **argv)
{
	struct metafs_media *media;
	int failed = 0;

	if (argc < 3 || metafs_media_open(argv[1], METAFS_NORMAL_SPEED, &media))
		return 1;
	for (int i = 3; i < argc; i++)
		failed |= print_offset(media, atoi(argv[2]), atoll(argv[i]));
	metafs_media_close(media);
	return failed;
}
