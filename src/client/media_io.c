#include "client/media_io.h"

#include <metafs/media.h>
#include <unistd.h>

#define BUFFER_BYTES (64 * KiB)

#if LIBAVFORMAT_VERSION_MAJOR < 61
typedef uint8_t outgoing_byte;
#else
typedef const uint8_t outgoing_byte;
#endif

static int remember_failure(struct media_io *io)
{
	if (!io->error)
		io->error = -errno;
	return io->error;
}

static void apply_overlay(const struct media_io *io, uint8_t *data, int64_t bytes)
{
	int64_t start = MAX(io->position, io->overlay_offset);
	int64_t end = MIN(io->position + bytes, io->overlay_offset + io->overlay_bytes);

	if (start < end)
		memcpy(data + (start - io->position), io->overlay + (start - io->overlay_offset),
		       end - start);
}

static int read_some(void *context, uint8_t *data, int bytes)
{
	struct media_io *io = context;
	ssize_t got;

	if (io->position >= io->end)
		return AVERROR_EOF;
	got = TEMP_FAILURE_RETRY(
		pread(io->fd, data, MIN(bytes, io->end - io->position), io->position));
	if (got < 0)
		return remember_failure(io);
	apply_overlay(io, data, got);
	io->position += got;
	return got ? (int)got : AVERROR_EOF;
}

static int write_all(void *context, outgoing_byte *data, int bytes)
{
	struct media_io *io = context;

	for (int done = 0; done < bytes;) {
		ssize_t put =
			TEMP_FAILURE_RETRY(pwrite(io->fd, data + done, bytes - done, io->position));

		if (put < 0)
			return remember_failure(io);
		done += put;
		io->position += put;
	}
	return bytes;
}

/*
 * The file's size is withheld. Knowing it, the demuxer would trust a segment index and load
 * fragments as they are reached, but the reader counts on an index of every sample.
 */
static int64_t seek_to(void *context, int64_t position, int whence)
{
	struct media_io *io = context;

	if (whence != SEEK_SET || position < 0)
		return AVERROR(ENOSYS);
	io->position = position;
	return position;
}

static int refuse_other_files(AVFormatContext *format, AVIOContext **context, const char *url,
			      int flags, AVDictionary **options)
{
	(void)format, (void)context, (void)url, (void)flags, (void)options;
	return MEDIA_EXTERNAL;
}

int media_io_open(struct media_io *io, bool writing)
{
	uint8_t *buffer = av_malloc(BUFFER_BYTES);

	if (!buffer)
		return -ENOMEM;
	io->context = avio_alloc_context(buffer, BUFFER_BYTES, writing, io,
					 writing ? NULL : read_some, write_all, seek_to);
	if (!io->context) {
		av_free(buffer);
		return -ENOMEM;
	}
	return 0;
}

int media_io_attach(struct media_io *io, AVFormatContext *format)
{
	int err = io->context ? 0 : media_io_open(io, false);

	if (err)
		return err;
	if (avio_seek(io->context, 0, SEEK_SET) < 0)
		return media_io_outcome(io, AVERROR(EIO), -EIO);
	format->pb = io->context;
	format->flags |= AVFMT_FLAG_CUSTOM_IO;
	format->io_open = refuse_other_files;
	return 0;
}

void media_io_release(struct media_io *io)
{
	if (io->context)
		av_free(io->context->buffer);
	avio_context_free(&io->context);
	if (io->fd >= 0)
		close(io->fd);
}

int media_io_outcome(const struct media_io *io, int av_result, int otherwise)
{
	if (io->error)
		return io->error;
	if (av_result >= 0)
		return 0;
	return av_result == AVERROR(ENOMEM) ? -ENOMEM : otherwise;
}

const char *metafs_media_strerror(int code)
{
	switch (code) {
	case MEDIA_FOREIGN:
		return "not an MP4 file";
	case MEDIA_TRUNCATED:
		return "the MP4 file is truncated, or is still being written";
	case MEDIA_DAMAGED:
		return "the MP4 file is damaged";
	case MEDIA_EXTERNAL:
		return "the MP4 file keeps samples in other files, which are never opened";
	case MEDIA_ENCRYPTED:
		return "the samples are encrypted";
	case MEDIA_MIXED_CODECS:
		return "a fragmented track with more than one codec cannot be read";
	case MEDIA_NOT_REGULAR:
		return "not a regular file";
	case MEDIA_NO_TRACK:
		return "no such track";
	case MEDIA_UNWRITABLE:
		return "a track's codec or its parameters cannot be written to MP4";
	case MEDIA_BAD_TIME:
		return "a sample's time stamps are out of order or out of range";
	case MEDIA_AUDIO_GAP:
		return "uncompressed audio has a gap or an overlap, which its sample tables cannot hold";
	case -EBUSY:
		return "the disk cannot carry this rate beside its other streams";
	default:
		return strerror(-code);
	}
}
