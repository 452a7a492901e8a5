fsck.metafs(8)

# NAME

fsck.metafs, fsck.fuse.metafs - MetaFS helper for fsck(8)

# SYNOPSIS

*fsck -t metafs* [*-afnpy*] _STICK_ [*--* _OPTIONS_]++
*fsck.metafs* [*-afnpy*] [_OPTIONS_] _STICK_

# DESCRIPTION

Runs *check_metafs*(8) with _STICK_ as its *--meta*. Long options, and the exit
status, are those of check_metafs. Nothing is changed without *-y*.

# OPTIONS

*-a*, *-p*
	Succeeds at once: a mount recovers from a power cut by itself, so a boot
	needs no check.

*-f*
	Checks even with *-a* or *-p*.

*-y*
	Repairs.

*-n*
	Changes nothing, even with *-y*.

*-r*, *-v*, *-C*
	Ignored.

# SEE ALSO

*check_metafs*(8), *fsck*(8), *metafs*(5)
