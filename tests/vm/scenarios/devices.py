"""How the volume's devices look to the system's tools, and to MetaFS's own."""

import re

from machine import Machine
from scenario import expect, expect_equal, scenario
from volume import LABEL, MOUNT, Volume, new_stick, usb_volume

CACHE_WARNING = re.compile(r"write.cache|write.through", re.IGNORECASE)


@scenario
def devices_named(machine: Machine) -> None:
    """lsblk -f names both devices, straight after formatting and after they are plugged in again."""
    volume, *drives = usb_volume(machine)
    for drive in drives:
        naming = f"udevadm settle; lsblk --noheadings --raw --output FSTYPE,LABEL,UUID {drive}"
        expect_equal(f"the new {drive.name}", machine.run(naming), f"metafs {LABEL} {volume.uuid}")
        machine.pull(drive)
        machine.plug(drive)
        expect_equal(f"the returned {drive.name}", machine.run(naming), f"metafs {LABEL} {volume.uuid}")


@scenario
def devices_taken(machine: Machine) -> None:
    """wipefs lists a signature on both devices, and mkfs.ext4 asks before it formats them."""
    volume, *drives = usb_volume(machine)
    volume.mount()
    volume.write_files()
    volume.unmount()
    for drive in drives:
        expect(machine.run(f"wipefs --noheadings {drive}"), f"wipefs finds nothing on the {drive.name}")
        # It asks only on a terminal.
        mkfs = machine.attempt(f"script --quiet --return --command 'mkfs.ext4 {drive}' /dev/null", stdin=b"n\n")
        expect(mkfs.status and "Proceed anyway?" in mkfs.output, f"mkfs.ext4 did not ask: {mkfs}")
    volume.mount()
    volume.expect_whole()


@scenario
def devices_listed(machine: Machine) -> None:
    """metafsctl list shows a volume and its devices, mounted or not, and not a blank device."""
    volume, *drives = usb_volume(machine)
    blank = machine.new_drive("blank", "64M")
    *nodes, blank_node = machine.run(f"realpath {drives[0]} {drives[1]} {blank}").split()

    def expect_listed(*words: str) -> None:
        listing = machine.run("metafsctl list")
        expect_equal("missing from the list", [word for word in words if word not in listing], [])
        expect(blank_node not in listing, f"the blank device is listed: {listing}")

    expect_listed(volume.uuid, LABEL, *nodes)
    volume.mount()
    expect_listed(volume.uuid, LABEL, *nodes)


@scenario
def devices_write_through(machine: Machine) -> None:
    """Formatting and mounting warn of a disk that reports no write cache, and not of the stick that has one."""
    stick, disk = new_stick(machine), machine.new_drive("disk", "1G", write_cache=False)
    for drive, mode in [(stick, "write back"), (disk, "write through")]:
        found = machine.run(f"cat /sys/block/$(basename $(realpath {drive}))/queue/write_cache")
        expect_equal(f"the {drive.name}'s cache", found, mode)
    stick_names, disk_names = ([str(drive), machine.run(f"realpath {drive}")] for drive in (stick, disk))

    volume = Volume(machine, stick, disk)
    formatting = f"{volume.formatting.output}\n{volume.formatting.errors}"
    mounting = machine.run(f"mount {MOUNT} 2>&1") + "\n" + volume.log()
    for step, said in [("formatting", formatting), ("mounting", mounting)]:
        warnings = "\n".join(filter(CACHE_WARNING.search, said.splitlines()))
        expect(any(name in warnings for name in disk_names), f"{step} does not warn of the disk: {said}")
        expect(not any(name in warnings for name in stick_names), f"{step} warns of the stick: {said}")
