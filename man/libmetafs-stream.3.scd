libmetafs-stream(3)

# NAME

libmetafs-stream - declare the rate of a stream to MetaFS

# SYNOPSIS

```
#include <metafs/stream.h>

int metafs_stream_declare(int fd, enum metafs_direction direction,
                          uint64_t bytes_per_second, int32_t speed_percent);
int metafs_stream_withdraw(int fd, enum metafs_direction direction);
```

Compile and link with *pkg-config --cflags --libs metafs-stream*.

# DESCRIPTION

MetaFS detects streams by itself. A program that knows its rate can declare it,
and so learns beforehand whether the disk can carry it.

*metafs_stream_declare*() says that this process will read (*METAFS_PLAY*) or
write (*METAFS_RECORD*) the file _fd_ at _bytes_per_second_ times
_speed_percent_ / 100. A negative speed plays backwards. The speed is not 0, and
at most *METAFS_MAX_SPEED_PERCENT* (12800) either way; that of a recording is
*METAFS_NORMAL_SPEED* (100).

A declaration belongs to one process, file and direction, and a later one
replaces it. It lapses when the process ends, or after 10 seconds without a
transfer, so declare again after a pause. *metafs_stream_withdraw*(), or a rate
of 0, ends it at once.

If _fd_ is on another filesystem, or is not a regular file, both calls check
their arguments and succeed. Both may be called from any thread.

# RETURN VALUE

0, or a negative errno:

*-EBUSY*
	The disk cannot carry the rate beside those already declared. An earlier
	declaration stands, and the file can still be read and written.

*-EINVAL*
	The direction or the speed is out of range.

*-EBADF*
	_fd_ is not open.

# EXAMPLE

```
/* A broadcast of 19.4 Mbit/s. */
if (metafs_stream_declare(fd, METAFS_RECORD, 19400000 / 8,
                          METAFS_NORMAL_SPEED) == -EBUSY)
	warnx("too many streams; this recording may fall behind");
```

# SEE ALSO

*libmetafs-media*(3), *fuse_metafs*(8)
