mkfs.metafs(8)

# NAME

mkfs.metafs, mkfs.fuse.metafs - MetaFS helper for mkfs(8)

# SYNOPSIS

*mkfs -t metafs* [*--data* _DISK_] [*-L* _LABEL_] [*-f*] [_OPTIONS_] _STICK_

# DESCRIPTION

These are other names of *create_metafs*(8), whose *--meta* is _STICK_.

Without *--data* the volume holds names and attributes, but no file contents.

# SEE ALSO

*create_metafs*(8), *mkfs*(8), *metafs*(5)
