mount.metafs(8)

# NAME

mount.metafs, mount.fuse.metafs - MetaFS helper for mount(8)

# SYNOPSIS

*mount -t metafs* _DEV_ _MOUNTPOINT_ [*-o* _OPTIONS_]++
*mount.metafs* _DEV_ _MOUNTPOINT_ [*-fnsv*] [*-N* _NAMESPACE_] [*-t* _TYPE_] [*-o* _OPTIONS_]

# DESCRIPTION

Mounts a volume as *fuse_metafs*(8) does. _DEV_ is the stick,
*metafs:UUID=*_uuid_ or *metafs:LABEL=*_label_.

It waits up to 15 seconds for devices that are missing, since USB devices appear
late at boot. If the volume is already mounted there, it does nothing and
succeeds, so *mount -a* can be repeated.

# OPTIONS

*-o* _OPTIONS_
	See *metafs*(5).

*-f*
	Finds the devices, but does not mount.

*-v*
	Prints the devices.

*-N* _NAMESPACE_
	Mounts in the mount namespace that this file stands for.

*-n*, *-s*, *-t* _TYPE_
	Ignored.

# EXIT STATUS

0 on success, 32 on failure, 16 for a bad command line.

# SEE ALSO

*metafs*(5), *mount*(8), *umount.metafs*(8)
