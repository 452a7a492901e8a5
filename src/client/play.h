/* Reads a file at the pace of a player, through the public calls of libmetafs-media. */
#ifndef METAFS_CLIENT_PLAY_H
#define METAFS_CLIENT_PLAY_H

#include <metafs/media.h>

/* What a player has in hand. A sample that is delayed for longer is late. */
#define PLAY_BUFFER_SECONDS 0.5

struct play_report {
	uint64_t samples, bytes, late_samples;
	double seconds, worst_late_seconds;
};

/* Plays every track. `on_late` is told of each late sample as it comes. */
int play(struct metafs_media *media, int32_t speed_percent,
	 void (*on_late)(const struct metafs_sample *sample, double late_seconds),
	 struct play_report *report);

#endif
