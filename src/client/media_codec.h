/*
 * Describes a track that has no model in another file. Each codec has its own description, and
 * some are derived from the samples, so libavformat's muxer is run on the track, in memory.
 */
#ifndef METAFS_CLIENT_MEDIA_CODEC_H
#define METAFS_CLIENT_MEDIA_CODEC_H

#include <libavcodec/codec_par.h>
#include <metafs/media.h>

#include "client/media_box.h"

struct media_codec;

int media_codec_open(const struct metafs_track *track, struct media_codec **opened);
void media_codec_close(struct media_codec *codec);

const AVCodecParameters *media_codec_parameters(const struct media_codec *codec);

/*
 * Gives a sample in the form that MP4 stores, such as H.264 without start codes, until the next
 * call. That is empty if the sample is held back to be joined with the next.
 */
int media_codec_convert(struct media_codec *codec, const struct metafs_sample *sample,
			struct span *stored);

/* After one sample or more: the content of a trak box, which lasts until the codec is closed. */
int media_codec_finish(struct media_codec *codec, struct span *trak);

#endif
