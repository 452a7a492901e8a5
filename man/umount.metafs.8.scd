umount.metafs(8)

# NAME

umount.metafs, umount.fuse.metafs - MetaFS helper for umount(8)

# SYNOPSIS

*umount* _MOUNTPOINT_++
*umount.metafs* _MOUNTPOINT_ [*-flnrv*] [*-N* _NAMESPACE_] [*-t* _TYPE_]

# DESCRIPTION

Unmounts a volume, and waits until its daemon has written everything and closed
its devices, however long that takes, and also if one of them has been pulled.
They are then safe to pull.

The daemon stays for as long as the volume is mounted anywhere. If a bind mount
remains, the helper does not wait; if the volume is in use where it cannot see,
as in a container, it warns. It also warns if it can reach neither the daemon
nor the stick, and so cannot wait.

For a mount that is neither root's nor the caller's, it waits for at most 10
minutes, and then warns.

When run by root, *umount*(8) calls the helper only for a mount that is listed
in _/run/mount/utab_, and only root's mounts are. To wait for another user's
mount, or for a bind mount, root must use *umount -c*. The same holds while that
file is locked or cannot be written; the daemon enters its mount once it can.

# OPTIONS

*-l*
	Detaches the mount now, and does not wait.

*-f*, *-n*, *-r*, *-v*, *-N* _NAMESPACE_
	As for *umount*(8).

*-t* _TYPE_
	Ignored.

# EXIT STATUS

That of *umount*(8), or 16 for a bad command line. A failure of the daemon's
last writes goes to syslog.

# SEE ALSO

*metafs*(5), *mount.metafs*(8), *fuse_metafs*(8)
