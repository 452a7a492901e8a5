check_metafs(8)

# NAME

check_metafs - check, scrub and repair a MetaFS volume

# SYNOPSIS

*check_metafs* *--meta* _DEV_ [*--data* _DEV_]... [*--journal* _DEV_] [*--scrub*] [*--repair*] [*--json*]

*check_metafs* _DEV_ *1*|*2*|*3*|*4* [*--journal* _DEV_] [*--json*]

*check_metafs* [*-a*|*-p*|*-y*|*-n*] [*-f*] _DEV_

# DESCRIPTION

*check_metafs* reads all metadata of a volume, on the stick and in the shadow on
each disk, and verifies that names, nodes, extents, the rows of parity and free
space agree. It refuses a volume that is mounted. Unless it is to repair, it opens
the devices read-only. On a terminal it shows its progress.

A power cut calls for no check: the next mount recovers, and what a power cut
leaves behind is not counted as a problem.

Each problem is one line on standard output, which starts with *found*, *mended*
(repaired) or, for what could not be repaired, *left*. In paths, a backslash is
doubled, and a byte that is not printable UTF-8 is written as \\x_NN_.

# OPTIONS

*--meta* _DEV_
	The stick. A lone _DEV_ means the same. A device may also be named as
	*UUID=*_uuid_ or *LABEL=*_label_. The disks and the journal of a stick
	that is a block device are searched for if they are not given.

*--data* _DEV_
	A disk, parity disks too; give it once for each, in any order. Without any,
	no shadow is checked, and neither *--scrub* nor *--repair* works. Without
	*--meta*, the newest shadow is checked in place of the stick. See also
	MISSING DISKS.

*--journal* _DEV_
	The journal, if it is not on the stick.

*--scrub*
	Also read all file contents and parity, all disks side by side, and name
	each damaged file and range of bytes. With *--repair*, *metafsctl status*
	lists them from then on. Unless parity gives them back, damaged contents
	cannot be repaired: restore the file, or mount with *-o salvage* and copy
	what is left. See also PARITY.

*-y*, *--repair*
	Repair what can be repaired, then check again. What has lost its directory
	goes into _/lost+found_. Metadata that is damaged in all copies is given
	up. A repair that is interrupted can be run again.

*--lose-metadata*
	With *--repair*: repair even if that gives up metadata which a missing disk
	may still have.

*-a*, *-p*
	Exit with 0 at once, as is right at boot. With *-f*, check, and repair
	only if all that is found can be healed from a second copy.

*-f*
	See *-a*.

*-n*
	Do not repair.

*-r*, *-v*, *-C*[_FD_]
	Ignored; *fsck*(8) may pass them on.

*--json*
	Print one JSON object, also if the check fails.

*-h*, *--help*; *-V*, *--version*
	Print the help or the version.

# MISSING DISKS

A volume that lacks some of its disks is checked and repaired as far as it can be,
and is reported as incomplete, with their numbers. Nothing on a missing disk is
called damaged or dropped. An old copy of a disk, or one that has been replaced or
removed, is refused by name and left alone.

If a repair would give up records or changes, or reload the stick, none is made
while a disk is missing, since its shadow may have them. Connect the disk or, if it
is gone for good, add *--lose-metadata*.

# PARITY

*--scrub* tells contents that parity gives back (the kind *healable*) from those
that are lost (*payload*), and names each parity disk that has damaged rows
(*parity*). With *--repair* it rewrites those contents, computes that parity again,
and reads both back. It does so only once the metadata is sound.

A repair never frees space that a row covers. It drops a row that makes no sense,
and the next mount protects those contents again; *metafsctl sync* waits for that.
If the record of a row has vanished, parity that may have depended on it is computed
again too, and that problem is left for as long as a data disk is missing.

# BLOCK REPORTS

The second form reads the blocks that hold an unmounted stick's metadata, past
the page cache, and reports on them. It needs no disk, and writes nothing. They
are directory blocks, and those of the journal unless that is elsewhere.

*1*
	The volume's parameters, state and metadata size; fill rates; and the time to
	read each header.

*2*
	The time to read whole blocks, in order.

*3*
	The time to read each header, then its content.

*4*
	The time to read whole blocks, in random order.

Each ends with the total, mean, median, 99th percentile and MB/s. On a terminal, a
long list becomes a histogram, and report 1 adds a fill map. The JSON fields of the
reports are in _docs/choosing-a-stick.md_.

# JSON

A check prints these fields.

*findings*
	A list. Each has *kind*, *stage* (*found*, *mended* or *left*), *message*,
	and, or else null: *inode*, *path*, the number of the *disk*, and for damaged
	file contents (the kinds *payload* and *healable*) *offset* and *length* in
	bytes and the *cause*, unreadable or wrong_checksum.
	After 2,000 findings only damaged contents have a path. The
	kinds are listed in _docs/checking.md_.

*clean*, *exit_status*, *error*
	Whether all that was asked for was done, and the volume now has no problem;
	the exit status; and why the check did not run to its end, or null.

*problems*, *repaired*, *left*
	How many problems were found, how many of them are gone, and how many the
	volume has now.

*unclean_end*, *shadow_lags*, *disk_missing*
	Whether the last mount ended without an unmount; a shadow is behind the
	stick; the volume has a disk that was not checked.

*disks*, *missing_disks*, *disks_without_shadow*
	The numbers of all of the volume's disks; of those that were not checked; and
	of those that are too full for a shadow, or have yet to get their first.

*refused_devices*, *repair_needs_disks*
	The names of the disks that were refused; and whether a repair needs the
	missing disks, or *--lose-metadata*.

*files*, *directories*
	The number of files of all types, directories included; and of directories.

*used_bytes*, *free_bytes*, *scrubbed_bytes*
	The space that files have on all disks, the space that is free, and how much
	was read by *--scrub*. Parity disks count in none of them.

*parity_disks*, *scrubbed_parity_bytes*
	The numbers of the disks that hold parity, and how much of it was read by
	*--scrub*.

# EXIT STATUS

*0*
	No problem was found.

*1*
	All problems were repaired.

*4*
	Problems are left, or the volume is too damaged to be opened.

*8*
	The check could not be done: a device is missing, in use, or failing. If
	*--scrub* or a repair had to do without some of the disks, 8 is added to 0, 1
	or 4.

*16*
	The command line is wrong.

# EXAMPLES

List the files that have damaged contents:

```
check_metafs --meta /dev/sdb --data /dev/sdc --scrub --json |
    jq -r '.findings[] | select(.kind == "payload") | .path' | sort -u
```

# SEE ALSO

*create_metafs*(8), *fuse_metafs*(8), *metafsctl*(8), *metafs*(5), *fsck.metafs*(8)
