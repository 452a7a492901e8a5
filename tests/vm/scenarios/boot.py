"""Mounts that systemd makes and ends."""

import time

from machine import Machine
from scenario import expect_equal, scenario
from volume import MOUNT, UNIT, mounted_volume, usb_volume

LATENESS = 30  # seconds from the start of the mount
SHOW = f"systemctl show {UNIT}.mount --value --property"


def mount_state(machine: Machine) -> str:
    return machine.run(f"{SHOW} ActiveState")


@scenario
def boot_late_disk(machine: Machine) -> None:
    """fstab's mount waits at boot for a disk that comes half a minute late."""
    volume, _, disk = usb_volume(machine)
    volume.mount()
    volume.write_files()
    volume.unmount()
    machine.cut_power()
    machine.leave_out(disk)

    machine.boot()
    machine.await_true(f"[[ $({SHOW} InactiveExitTimestampMonotonic) != 0 ]]")
    began = int(machine.run(f"{SHOW} InactiveExitTimestampMonotonic")) / 1e6
    now = float(machine.run("cat /proc/uptime").split()[0])
    time.sleep(max(began + LATENESS - now, 0))
    expect_equal(f"the mount unit after {LATENESS} s", mount_state(machine), "activating")
    machine.plug(disk)
    machine.await_true(f"systemctl is-active --quiet {UNIT}.mount", 30)
    volume.expect_whole_and_clean()


@scenario
def boot_after_cut(machine: Machine) -> None:
    """After a power cut under load, the next boot mounts the volume by itself."""
    volume = mounted_volume(machine)
    volume.start_load()
    machine.cut_power()

    machine.boot()
    machine.await_true(f"systemctl is-active --quiet {UNIT}.mount", 90)
    volume.expect_whole_and_clean()


@scenario
def shutdown(machine: Machine) -> None:
    """A shutdown leaves a clean volume, with what was written without fsync."""
    volume, _, _ = usb_volume(machine, "commit=3600")
    machine.run(f"systemctl daemon-reload; systemctl start {UNIT}.mount")
    volume.write_files()
    written = machine.run(f"head -c 20M /dev/urandom | tee {MOUNT}/unsynced | md5sum")
    machine.shut_down()

    volume.power_on()
    volume.expect_clean()
    volume.mount()
    expect_equal("the last file", machine.run(f"md5sum <{MOUNT}/unsynced"), written)
    volume.expect_whole()


@scenario
def automount(machine: Machine) -> None:
    """With x-systemd.automount, the first access mounts the volume, and so does the first after an unmount."""
    volume, _, _ = usb_volume(machine, "x-systemd.automount")
    machine.run(f"systemctl daemon-reload; systemctl start {UNIT}.automount")
    expect_equal("the mount unit before any access", mount_state(machine), "inactive")
    machine.run(f"ls {MOUNT}", 30)
    expect_equal("the mount unit after an access", mount_state(machine), "active")
    volume.write_files()

    machine.run(f"systemctl stop {UNIT}.mount")
    volume.expect_clean()
    volume.expect_whole()
