fsck.metafs(8)

# NAME

fsck.metafs, fsck.fuse.metafs - MetaFS helper for fsck(8)

# SYNOPSIS

*fsck -t metafs* [*-afnpy*] _STICK_ [*--* _OPTIONS_]++
*fsck.metafs* [*-afnpy*] [_OPTIONS_] _STICK_

# DESCRIPTION

These are other names of *check_metafs*(8), which takes the flags of *fsck*(8).

With *-a* or *-p* it succeeds at once: a mount recovers from a power cut by
itself, so a boot needs no check. With *-f* as well, it checks, and heals what has
a second copy. Any other repair takes *-y*.

# SEE ALSO

*check_metafs*(8), *fsck*(8), *metafs*(5)
