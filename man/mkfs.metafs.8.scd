mkfs.metafs(8)

# NAME

mkfs.metafs, mkfs.fuse.metafs - MetaFS helper for mkfs(8)

# SYNOPSIS

*mkfs -t metafs* [*--data* _DISK_] [*-L* _LABEL_] [*-f*] [_OPTIONS_] _STICK_

# DESCRIPTION

Runs *create_metafs*(8) with _STICK_ as its *--meta*. *-L* stands for *--label*,
and *-f* and *-F* for *--force*. All other options, and the exit status, are those
of create_metafs.

Without *--data* the volume holds names and attributes, but no payload.

# SEE ALSO

*create_metafs*(8), *mkfs*(8), *metafs*(5)
