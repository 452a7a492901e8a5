#ifndef METAFS_CLIENT_MEDIA_READER_H
#define METAFS_CLIENT_MEDIA_READER_H

#include <libavformat/avformat.h>
#include <metafs/media.h>

/* Time stamps lie within this of zero, so that sums and differences of them cannot overflow. */
#define MAX_TICKS (INT64_MAX / 4)

/* libavformat's view of a track; NULL if there is no such track. */
const AVStream *media_stream_by_id(const struct metafs_media *media, uint32_t track_id);

#endif
