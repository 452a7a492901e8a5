/* The one file that libavformat may touch, and what its failures mean. */
#ifndef METAFS_CLIENT_MEDIA_IO_H
#define METAFS_CLIENT_MEDIA_IO_H

#include <libavformat/avformat.h>

#include "base/common.h"

/* The errno values to which the media library gives a meaning of its own. */
enum {
	MEDIA_FOREIGN = -EMEDIUMTYPE,
	MEDIA_TRUNCATED = -ENODATA,
	MEDIA_DAMAGED = -EBADMSG,
	MEDIA_EXTERNAL = -EREMOTE,
	MEDIA_ENCRYPTED = -ENOKEY,
	MEDIA_MIXED_CODECS = -EPROTO,
	MEDIA_NOT_REGULAR = -ESPIPE,
	MEDIA_NO_TRACK = -ESRCH,
	MEDIA_UNWRITABLE = -ENOTSUP,
	MEDIA_BAD_TIME = -EDOM,
	MEDIA_AUDIO_GAP = -ETIME,
};

struct media_io {
	int fd;
	int64_t position;
	int64_t end; /* for reading: the size at opening, though the file may have grown since */
	const uint8_t *overlay; /* is read in place of the file's bytes at `overlay_offset` */
	int64_t overlay_offset, overlay_bytes;
	int error; /* the first failed transfer, which libavformat may take for the file's end */
	AVIOContext *context;
};

/* Sets up `io->context` on `io->fd`. `io` must not move afterwards. */
int media_io_open(struct media_io *io, bool writing);
/* Makes `io->fd`, from its start, the only input of `format`. Opens `io` if need be. */
int media_io_attach(struct media_io *io, AVFormatContext *format);
/* Also closes the file, if it is open. */
void media_io_release(struct media_io *io);

/* The outcome of a libavformat call as 0 or an errno; `otherwise` stands for its own codes. */
int media_io_outcome(const struct media_io *io, int av_result, int otherwise);

#endif
