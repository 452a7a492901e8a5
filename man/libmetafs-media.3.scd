libmetafs-media(3)

# NAME

libmetafs-media - read and write MP4 files by track and sample

# SYNOPSIS

```
#include <metafs/media.h>

int metafs_media_open(const char *path, int32_t speed_percent,
        struct metafs_media **media);
int metafs_media_open_unedited(const char *path, int32_t speed_percent,
        struct metafs_media **media);
void metafs_media_close(struct metafs_media *media);
int metafs_media_set_speed(struct metafs_media *media, int32_t speed_percent);
uint64_t metafs_media_bytes_per_second(const struct metafs_media *media);

size_t metafs_media_track_count(const struct metafs_media *media);
const struct metafs_track *metafs_media_track_at(
        const struct metafs_media *media, size_t index);
const struct metafs_track *metafs_media_track_by_id(
        const struct metafs_media *media, uint32_t id);
const void *metafs_media_iod(const struct metafs_media *media, size_t *bytes);

int metafs_media_select(struct metafs_media *media, uint32_t track_id);
int metafs_media_seek(struct metafs_media *media, uint32_t track_id,
        int64_t time);
int metafs_media_read(struct metafs_media *media,
        struct metafs_sample *sample);

int metafs_media_create(const char *path, uint64_t bytes_per_second,
        struct metafs_media_writer **writer);
int metafs_media_add_track(struct metafs_media_writer *writer,
        const struct metafs_track *track);
int metafs_media_add_track_like(struct metafs_media_writer *writer,
        const struct metafs_media *media, uint32_t track_id);
int metafs_media_add_metadata_like(struct metafs_media_writer *writer,
        const struct metafs_media *media,
        metafs_media_left_out_fn *on_left_out, void *context);
int metafs_media_write(struct metafs_media_writer *writer,
        const struct metafs_sample *sample);
int metafs_media_finish(struct metafs_media_writer *writer);
void metafs_media_abandon(struct metafs_media_writer *writer);

const char *metafs_media_strerror(int code);
```

Compile and link with *pkg-config --cflags --libs metafs-media*.

# DESCRIPTION

The library works on any filesystem. On MetaFS it also declares the stream, as
*libmetafs-stream*(3) describes. A _path_ always names a local file, whatever
characters it holds, and no file that it refers to is opened. A handle serves
one thread at a time. The header describes the fields of the two structures.

## Opening

*metafs_media_open*() reads the index and declares play at _speed_percent_ of
the file's own rate, its size divided by its length, which
*metafs_media_bytes_per_second*() gives. A speed of 100 is normal, a negative
one is backwards, and 0 declares nothing. *metafs_media_set_speed*() declares
anew; call it after a pause, too. *metafs_media_close*() withdraws. Handles that
one process has on one file share a declaration.

*metafs_media_track_at*() counts from 0, and *metafs_media_track_by_id*() goes
by the id in the file. Both give NULL if there is no such track. Durations and
time stamps are in ticks, of which the track's _time_scale_ make a second, with
the edit list applied. *metafs_media_iod*() gives the initial object descriptor
from its tag on, or NULL. These results last until the file is closed.

*metafs_media_open_unedited*() opens a file without applying its edit lists:
every stored sample comes once, at its stored time, and none is hidden. Use it
to copy a file, and *metafs_media_open*() to play one.

## Reading

*metafs_media_read*() gives the next sample, in decoding order within each
track, and returns 1, or 0 at the end. The sample's pointers last until the next
read or seek. If a read fails, close the file.

Samples may share a decoding time; all but the last of them then have a
_duration_ of 0. A sample's _description_ says which of the track's sample
descriptions applies to it, and is 0 in fragments. In a track with several
codecs, _codec_ and _config_ are those of description 0.

At first the samples of all tracks come interleaved. *metafs_media_select*()
starts again from the beginning, in one track or in *METAFS_ALL_TRACKS*. If
samples have been read and no seek follows, that loads the index again.

*metafs_media_seek*() moves a track to a key sample that is presented at or
before _time_, normally the last such, or else to its first sample. It never
stops between samples that share a decoding time, but at an earlier key sample.
The other tracks follow. Reading always runs forwards: to play backwards, seek
to ever earlier times and read up to where the previous step began.

## Writing

*metafs_media_create*() starts a file under a hidden name
(_.metafs-media-XXXXXXXX_) beside _path_, and declares a recording of
_bytes_per_second_ unless that is 0.

Add every track before the first sample. *metafs_media_add_track*() takes a
zeroed structure with _id_, _time_scale_, _codec_ and _config_ filled in, and
_width_ and _height_ or _sample_rate_ and _channels_; _creation_time_ is
optional. Such a track is not written unless it gets a sample.

*metafs_media_add_track_like*() takes a track of an open file as the model, of
any kind or codec, with all its settings and its references to other added
tracks, such as chapters and time codes. If that file was opened unedited, the
track keeps its edit list and expects times as they are stored. The first model
decides whether the new file is MP4 or QuickTime.

*metafs_media_add_metadata_like*() takes the tags, cover art, initial object
descriptor and other metadata of an open file, in place of any taken before.
Unless _on_left_out_ is NULL, it is called with _context_ and the name of each
part that cannot be carried over. *metafs_media*(1) lists those.

*metafs_media_write*() appends a sample, so the caller interleaves the tracks.
Within a track _dts_ must rise, but may stay the same after a sample whose
_duration_ is 0. _pts_ is not below _dts_. Each sample of uncompressed audio
must begin where the one before it ends; fill a gap with silence.

*metafs_media_finish*() writes the index, syncs the file and renames it to
_path_, replacing any file there. *metafs_media_abandon*() removes it. Both free
the writer. A file that is never finished has no index and cannot be played.

# RETURN VALUE

Failures are negative errno values, which *metafs_media_strerror*() puts into
words. Besides those of the system:

*-EBUSY*
	The disk cannot carry the rate beside its other streams.

*-EMEDIUMTYPE*, *-ENODATA*, *-EBADMSG*
	The file is not MP4, is truncated, or is damaged.

*-EREMOTE*, *-ENOKEY*
	The samples are in other files, or are encrypted.

*-EPROTO*
	A fragmented track has several codecs, and cannot be read.

*-ESPIPE*
	_path_ is not a regular file.

*-ESRCH*, *-EEXIST*
	There is no track with this id, or there is one already.

*-ENOTSUP*
	The codec cannot be written to MP4, or a sample has a _config_ or
	_description_ that its track lacks.

*-EDOM*
	A sample's time stamps are out of order or out of range.

*-ETIME*
	Uncompressed audio has a gap or an overlap.

*-EINVAL*
	An argument is out of range, or a track is added after a sample.

# NOTES

A fragmented file that is truncated between two fragments looks like a shorter
one.

A written track keeps its time scale and its time stamps, to the tick. Unless it
keeps a model's edit list, it gets one that presents it from its first sample
that is not hidden, or from time 0 if that is later, to its last such sample.
*METAFS_SAMPLE_HIDDEN* has no effect in between, so to keep several edits, open
the model unedited.

libavformat prints its own remarks on standard error, unless the program calls
*av_log_set_level*().

The library is under the MIT licence, but Debian builds libavformat under the
GPL, version 2 or later. A program that is distributed linked with that build
must comply with the GPL.

# SEE ALSO

*metafs_media*(1), *libmetafs-stream*(3)
