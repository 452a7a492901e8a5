metafsctl(8)

# NAME

metafsctl - find, watch, verify and grow a MetaFS volume, or copy files out of one

# SYNOPSIS

*metafsctl list* [*--json*]++
*metafsctl status* _MOUNTPOINT_ [*--json*]++
*metafsctl scrub* _MOUNTPOINT_ [*--restart*] [*--json*]++
*metafsctl grow* _MOUNTPOINT_ [*--json*]++
*metafsctl extents* _FILE_ [*--json*]++
*metafsctl extract* *--data* _DEV_ [*--meta* _DEV_] [*--salvage*] [*--json*] _DEST_ [_PATH_...]

# COMMANDS

Any path on the volume will do for _MOUNTPOINT_. Paths in reports start at the
volume's root. In them a backslash is doubled, and a byte that is not printable
UTF-8 is written as \\xNN.

*list*
	Shows every MetaFS device on this machine: its volume's label and UUID,
	its role, its number if it is a data disk, its state, and where it is
	mounted. It searches as a mount does (see *metafs*(5)), which takes root
	and wakes the disks. Of image files it shows the mounted sticks, and
	those that *METAFS_DEVICES* matches.

	The state is _in_use_ by a mount or another MetaFS program; _idle_;
	_replaced_ by a restored stick that is listed too; or _array_member_, one
	member of an array that is not assembled. A disk whose stick has been
	pulled is in use, but shows no mount point.

*status*
	Shows the volume's health, its devices and the space on them, the stick's wear,
	how far the shadow is behind, the use of memory, current streams, and the
	latest damage that is still there. It does not wake the disk.

	Wear is an estimate: it assumes that the stick can be overwritten 500
	times. A stream's read or write is late if it takes longer than its bytes
	take to play at the stream's rate, and more than 0.1 s.

*scrub*
	Verifies the stick's directory blocks and the shadow, healing each from
	the other, and then every file, and names the damaged ranges. It has the lowest
	priority on the disk. SIGINT or SIGTERM stops it, and the next run goes
	on from there, also after a remount. A read-only mount keeps the position
	and the result only until it is unmounted. If a device is
	disconnected, the scrub fails, and counts nothing as damaged.

	Once a scrub has found damage, *status* reports the volume as unhealthy
	until a later scrub has finished without finding any.

*grow*
	Uses the added space of a stick or disk that has been enlarged, or copied
	to a bigger one. A power cut leaves each at its old size or its new.

*extents*
	Lists where a file lies on the disk, in bytes. Holes are left out.

*extract*
	Copies the volume, which must not be mounted, or only each _PATH_ in it,
	to the same path below the directory _DEST_, which is made if need be.
	Without *--meta* it reads the shadow, and says how old that is. It never
	writes to the devices.

	Owners, modes, times, xattrs, ACLs, hard links, symlinks, special files
	and holes are kept. Users other than root get the files as their own,
	without set-ID bits and the xattrs that only root may set.

	Nothing outside _DEST_ is written, whatever the volume holds, and no
	symlink in _DEST_ is followed. Existing directories gain entries, and
	all else that exists is reported and left as it is. A damaged file is
	reported and left out.

	If it is killed, the file being copied is incomplete, and a directory
	_.metafs-links-\*_ may be left in _DEST_. Begin again with an empty
	_DEST_.

# OPTIONS

*--json*
	Prints one object; see *JSON*.

*--restart*
	Scrubs from the beginning, instead of going on.

*--data* _DEV_, *--meta* _DEV_, *--journal* _DEV_
	The data disk, the metadata stick, and the stick's journal if that is
	on a device of its own. Each is a path, *UUID=*_uuid_ or *LABEL=*_label_;
	see *metafs*(5).

*--salvage*
	Also copies damaged files, with wrong bytes or zeros where the damage
	is, and goes past metadata that cannot be healed. They are still
	reported.

*-h*, *--help*
	Prints a summary.

*-V*, *--version*
	Prints the version.

# PERMISSIONS

Only root and the user who mounted the volume may *scrub* or *grow*. Anybody
with access to the mount may ask for its *status*, and for the *extents* of a
file that they can read.

Users other than root see an inode number in place of a path, unless the mode of
each directory on the way lets them list it, whatever other groups they are in.
A directory with an access ACL counts as closed to all but its owner.

# JSON

A field ending in _\_time_ is in seconds since 1970, or null for never. Later
releases may add fields and problems.

*list*
	_devices_: a list of _device_, _uuid_, _label_, _role_ (meta, data or
	journal), _number_ (null unless it is a data disk), _state_ and
	_mount_point_ (or null).

*status*
	_uuid_, _label_, _healthy_, _read_only_, _files_, _stream_count_, and:

	- _problems_: a list of stick_missing, stick_failed, stick_full,
	  stick_worn, stick_wearing_fast, disk_missing, disk_failed,
	  disk_unreadable, shadow_failed, metadata_damaged, files_damaged,
	  scrub_found_damage and writes_lost.
	- _devices_: a list of _device_ and _role_, as for *list*.
	- _stick_: _size_bytes_, _capacity_bytes_, _used_bytes_, _free_files_,
	  _written_bytes_, _wear_percent_, _healed_. Null without a stick.
	- _disk_: _size_bytes_, _capacity_bytes_, _used_bytes_, and since the
	  mount _read_bytes_, _written_bytes_, _touched_time_. Null without a
	  disk, as are the next two.
	- _shadow_: _behind_, _lag_seconds_, _written_time_.
	- _buffers_: _limit_bytes_, _read_bytes_, _write_bytes_.
	- _cache_: _limit_bytes_, _used_bytes_, _hits_, _misses_.
	- _scrub_: _under_way_, _done_bytes_, _expected_bytes_, _damaged_; and of
	  the last whole scrub, _finished_time_ and _finished_damaged_.
	- _streams_: at most 256 of _path_, _inode_, _direction_ (play or
	  record), _declared_, _bytes_per_second_, _late_calls_.
	- _damage_: a list of _path_, _inode_, _offset_, _length_, _found_time_
	  and _cause_: wrong_checksum, unreadable or not_written.

	A _path_ is null if the file has none, or the caller may not know it.

*scrub*
	_finished_; _done_bytes_ and _damaged_ (pieces of up to 128 KiB) of the
	whole scrub; and the _damage_ that this run found, as above. A length of
	0 stands for the file's metadata, and inode 0 for a block of the stick.

*grow*
	_stick_gain_bytes_, _disk_gain_bytes_.

*extents*
	_extents_: a list of _offset_, _length_, _disk_offset_, _preallocated_.

*extract*
	_files_, _bytes_, _shadow_time_ (null if the stick was read), and
	_failures_: a list of _path_ and _reason_.

# EXIT STATUS

*0*
	All is well.

*4*
	The volume is unhealthy, the scrub has found damage, or something could
	not be extracted.

*8*
	The command failed: for instance, no MetaFS volume is mounted there.

*16*
	The command line is wrong.

*32*
	The scrub was stopped, with no damage so far.

# SEE ALSO

*metafs*(5), *check_metafs*(8), *create_metafs*(8), *fuse_metafs*(8)
