mount.metafs(8)

# NAME

mount.metafs, mount.fuse.metafs - MetaFS helper for mount(8)

# SYNOPSIS

*mount -t metafs* _DEV_ _MOUNTPOINT_ [*-o* _OPTIONS_]++
*mount.metafs* _DEV_ _MOUNTPOINT_ [*-fnsv*] [*-N* _NAMESPACE_] [*-t* _TYPE_] [*-o* _OPTIONS_]

# DESCRIPTION

Mounts a volume as *fuse_metafs*(8) does. _DEV_ is the stick,
*metafs:UUID=*_uuid_ or *metafs:LABEL=*_label_.

If the volume is already mounted there, it reads no device and succeeds, so
*mount -a* can be repeated.

# WAITING FOR DEVICES

USB devices appear late at boot, so it waits for those that are missing, and
after a second says which. It waits for 85 seconds, just short of the 90 after
which systemd kills a mount, or for 15 if standard error is a terminal.

After that, a pool is mounted without the disks that are still missing, as long
as one is there; see POOLS in *metafs*(5).

*x-systemd.device-timeout=* in the mount point's line in *fstab*(5) sets another
limit, such as _30_, _2min_ or _infinity_. Above 85 seconds, give a longer
*x-systemd.mount-timeout=* too. On the command line of *mount*(8) the option has
no effect, since mount does not pass it on.

# REMOUNTING

*mount -o remount* changes the flags that the kernel keeps, such as *ro*,
*nosuid*, *nodev*, *noexec* and *sync*.

When *remount,ro* returns, all changes are safe from a power cut. The daemon keeps
its devices and may still write the shadow, so unmount before pulling one.
*remount,rw* is refused if the volume was first mounted with *ro*, or a device has
failed.

All other options, and *dirsync*, are fixed until the volume is unmounted. One
that is given with *remount* is refused, unless it is in fstab: that one takes
effect at the next mount. So *remount,sync* makes writes to files synchronous,
but does not turn *dirsync* on, and *remount,async* does not turn it off.

# OPTIONS

*-o* _OPTIONS_
	See *metafs*(5).

*-f*
	Finds the devices, but does not mount.

*-v*
	Prints the devices, also of a volume that is mounted already.

*-N* _NAMESPACE_
	Mounts in the mount namespace that this file stands for.

*-n*, *-s*, *-t* _TYPE_
	Ignored.

# EXIT STATUS

0 on success, 32 on failure, 16 for a bad command line.

# SEE ALSO

*metafs*(5), *mount*(8), *umount.metafs*(8)
