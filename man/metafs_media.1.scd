metafs_media(1)

# NAME

metafs_media - list, play and copy MP4 files by track and sample

# SYNOPSIS

*metafs_media tracks* _FILE_ [*--json*]++
*metafs_media samples* _FILE_ _TRACK_ID_++
*metafs_media play* _FILE_ [*--speed* _N_]++
*metafs_media copy* _IN_ _OUT_

# COMMANDS

*tracks*
	Lists the tracks, the file's rate and its initial object descriptor.

*samples*
	Prints a line for each sample of a track, in decoding order: its offset
	and size in bytes, its decoding time in the track's time scale, and 1 for
	a key sample or else 0. Samples that share a decoding time are all listed.
	The edit list is applied, so the samples that it leaves out are not listed.

*play*
	Declares the file's rate to MetaFS and reads every sample at the pace of
	a player, without decoding. A sample is late if it comes more than half a
	second after its time. Prints a line for each late sample, and a summary.
	Fails if MetaFS refuses the rate.

*copy*
	Writes the samples of _IN_ to a new file with the index last. _OUT_
	appears, or is replaced, only when it is whole, and may not be _IN_. No
	rate is declared.

	Every track is copied, whatever its kind or codec: captions, chapters,
	time codes and sensor data too. Time scales, time stamps and edit lists,
	and so start delays, stay exact. Tags, cover art and the initial object
	descriptor are kept. A QuickTime file stays one, whatever _OUT_ is called.

# OPTIONS

*--json*
	Prints an object with _tracks_, _bytes_per_second_ and
	_initial_object_descriptor_ (hexadecimal, or null). Each track has _id_,
	_kind_ (video, audio, subtitle or data), _codec_, _creation_time_ and
	_modification_time_ (Unix time, or null), _duration_ (in ticks),
	_time_scale_ (ticks a second) and _samples_. A track of chapter titles is
	of the kind data.

*--speed* _N_
	Plays _N_ times as fast, from 0.01 to 128. If _N_ is negative, plays
	backwards from the end.

*-h*, *--help*
	Prints a summary.

*-V*, *--version*
	Prints the version.

# LIMITS

*copy* leaves these out, each with a warning:

- data after the last box, which some cameras append;
- a _meta_ box with items (_iloc_), such as HEIF pictures;
- auxiliary information on samples (_saio_);
- the events and clock times of fragments (_emsg_, _prft_);
- metadata outside the index, beyond the first 256 MiB;
- the tags and track settings in a compressed index (_cmov_).

Of a fragment, *copy* keeps the samples with their times and key flags, but not
their groups or dependency flags.

*copy* fails if the samples are encrypted or in other files, if decoding times
run backwards, or if a fragmented track changes its codec's parameters. It also
fails rather than shift uncompressed audio after a gap or an overlap.
*samples*, *play* and *copy* fail on a fragmented track with several codecs.

# EXIT STATUS

0 on success, even if samples were late; 1 on failure; 8 if it ran out of memory
while printing; 16 for a bad command line.

# SEE ALSO

*libmetafs-media*(3), *libmetafs-stream*(3)
