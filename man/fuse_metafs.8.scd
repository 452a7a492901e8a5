fuse_metafs(8)

# NAME

fuse_metafs - mount a MetaFS volume

# SYNOPSIS

*fuse_metafs* _MOUNTPOINT_ *--meta* _DEV_ [*--data* _DEV_]... [*--journal* _DEV_] [*-f*] [*-o* _OPTIONS_]++
*fuse_metafs* [*-f*] [*-o* _OPTIONS_] _MOUNTPOINT_ _DEV_++
*fuse_metafs* _DEV_ _MOUNTPOINT_ [*-o* *data=*_DEV_,_OPTIONS_]

# DESCRIPTION

Mounts a volume and returns once it is usable. A daemon stays behind, which logs
to syslog as _metafs_. After a power cut the mount recovers by itself.

_DEV_ is a block device, an image file, *UUID=*_uuid_ or *LABEL=*_label_. A stick
finds its disks and journal by itself; see *metafs*(5). Image files need no root.

*umount*(8) returns when the devices are safe to pull. *fusermount3 -u* returns
while the daemon is still writing; a mount or a check that follows waits for it.
SIGTERM, SIGINT and SIGHUP unmount cleanly too.

# OPTIONS

*--meta* _DEV_
	The stick, which holds the metadata.

*--data* _DEV_
	A disk, which holds file contents. Give it for any of a pool's disks, in any
	order; the others are searched for, and the pool mounts without those that
	are missing. With *-o ro* and no stick, the volume is read from the newest
	shadow on the disks.

*--journal* _DEV_
	The journal, if it is not on the stick.

*-o* _OPTIONS_
	Mount options, separated by commas; see *metafs*(5).

*-f*, *--foreground*
	Stays in the foreground, and logs to standard error.

*-d*, *--debug*
	The same, and prints every request.

*-s*
	Accepted as by other FUSE programs, and ignored.

*-h*, *--help*
	Prints a summary.

*-V*, *--version*
	Prints the version.

# EXIT STATUS

0 once mounted, 1 on failure, 16 for a bad command line. In the foreground, 0
means that the volume was unmounted cleanly, and 1 that it was not, or that an
error ended the mount.

# EXAMPLES

```
fuse_metafs /mnt/media --meta /dev/sdb --data /dev/sdc
fuse_metafs /mnt/media LABEL=media -o allow_other
fuse_metafs /mnt/rescue --data LABEL=media -o ro
```

# SEE ALSO

*metafs*(5), *create_metafs*(8), *check_metafs*(8), *metafsctl*(8),
*mount.metafs*(8), *fusermount3*(1)
