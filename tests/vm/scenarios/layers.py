"""md and LUKS between the USB devices and the volume."""

from machine import Drive, Machine
from scenario import expect_equal, scenario
from volume import MOUNT, Volume, new_disk, new_stick

MIRROR = "/dev/md/mirror"
KEY = b"a passphrase"


def mirrored_volume(machine: Machine) -> tuple[Volume, Drive, list[Drive]]:
    """Returns the volume, its stick and its legs.

    Metadata 1.0 lies at the end of a leg, so each leg begins like the volume's disk.
    """
    stick, legs = new_stick(machine), [new_disk(machine, name) for name in ("left", "right")]
    no_resync = "--assume-clean --bitmap internal --bitmap-chunk 1M"
    machine.run(f"mdadm --create {MIRROR} --metadata 1.0 --level 1 {no_resync} --raid-devices 2 {legs[0]} {legs[1]}")
    volume = Volume(machine, stick, MIRROR)
    volume.mount()
    volume.write_files()
    return volume, stick, legs


@scenario
def md_mirror(machine: Machine) -> None:
    """A volume on a mirror is found by its UUID, after a power cut too, and outlives a leg."""
    volume, _, legs = mirrored_volume(machine)
    volume.start_load()
    machine.cut_power()

    volume.power_on()
    volume.mount()  # udev assembles the mirror
    volume.expect_whole()
    machine.pull(legs[0])
    volume.write_files()
    volume.remount()
    volume.expect_whole_and_clean()


@scenario
def md_lone_leg(machine: Machine) -> None:
    """A leg of a mirror that is not assembled is never mounted for writing, whether found or named."""
    volume, stick, (leg, other) = mirrored_volume(machine)
    volume.unmount()
    machine.run(f"echo 'AUTO -all' >/etc/mdadm/mdadm.conf; udevadm settle; mdadm --stop {MIRROR}")
    machine.pull(other)
    written = machine.bytes_written(leg)

    machine.refused(f"fuse_metafs {MOUNT} --meta {stick}")
    machine.refused(f"fuse_metafs {MOUNT} --meta {stick} --data {leg}")
    machine.refused(f"timeout 5 mount {MOUNT}")  # it may wait for the mirror
    machine.refused(f"findmnt {MOUNT}")
    expect_equal("bytes written to the leg", machine.bytes_written(leg) - written, 0)

    machine.plug(other)
    machine.run(f"mdadm --assemble {MIRROR} {leg} {other}")
    volume.mount()
    volume.expect_whole_and_clean()


def unlock(machine: Machine, drives: list[Drive]) -> None:
    for drive in drives:
        machine.run(f"cryptsetup open --key-file - {drive} {drive.name}", stdin=KEY)


@scenario
def luks(machine: Machine) -> None:
    """A volume with both devices encrypted is found by its UUID, survives a power cut, and lets go of them."""
    drives = [new_stick(machine), new_disk(machine)]
    cheap = "--pbkdf pbkdf2 --pbkdf-force-iterations 1000 --luks2-keyslots-size 256k"
    for drive in drives:
        machine.run(f"cryptsetup luksFormat --batch-mode {cheap} --key-file - {drive}", stdin=KEY)
    unlock(machine, drives)
    volume = Volume(machine, "/dev/mapper/stick", "/dev/mapper/disk")
    volume.mount()
    volume.start_load()
    machine.cut_power()

    volume.power_on()
    unlock(machine, drives)
    volume.mount()
    volume.expect_whole_and_clean()
    machine.run("cryptsetup close stick; cryptsetup close disk")
