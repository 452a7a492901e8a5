"""A MetaFS volume in the guest, handled as the manual says."""

import json
import re
from typing import Any

from host import Failure
from machine import Drive, Machine
from scenario import expect, expect_equal
from shell import Job

MOUNT = "/mnt/media"
UNIT = "mnt-media"
LABEL = "media"
FIRST_FILE = f"{MOUNT}/load0/0"
FEW_FILES = 7
LOAD = "python3 /opt/load.py"
CALLS = "python3 /opt/calls.py"


def new_stick(machine: Machine) -> Drive:
    return machine.new_drive("stick", "256M")


def new_disk(machine: Machine, name: str = "disk") -> Drive:
    return machine.new_drive(name, "1G")


class Volume:
    """Formats the devices, and adds the line to fstab."""

    def __init__(self, machine: Machine, stick: Drive | str, disk: Drive | str, options: str = "") -> None:
        self.machine = machine
        self.devices = f"--meta {stick} --data {disk}"
        self.formatting = machine.attempt(f"create_metafs {self.devices} --label {LABEL}")
        if self.formatting.status or not (found := re.search(r"metafs:UUID=(\S+)", self.formatting.output)):
            raise Failure(str(self.formatting))
        self.uuid = found[1]
        self._options = ",".join(filter(None, ["allow_other,nofail", options]))
        self._loads: dict[str, Job] = {}
        self.add_to_fstab()

    def add_to_fstab(self) -> None:
        line = f"metafs:UUID={self.uuid} {MOUNT} fuse.metafs {self._options} 0 0"
        self.machine.run(f"mkdir -p {MOUNT}; echo '{line}' >>/etc/fstab; sync")

    def mount(self) -> None:
        self.machine.run(f"mount {MOUNT}")

    def unmount(self) -> None:
        self.machine.run(f"umount {MOUNT}")

    def remount(self) -> None:
        self.unmount()
        self.mount()

    def power_on(self) -> None:
        """After the power went off: a fresh guest with the same devices and fstab line, and nothing mounted."""
        self.machine.resume()
        self.add_to_fstab()

    def daemon(self) -> int:
        return int(self.machine.run("find /proc/[0-9]*/fd -lname /dev/fuse -print -quit").split("/")[2])

    def status(self) -> dict[str, Any]:
        job = self.machine.attempt(f"metafsctl status --json {MOUNT}")
        expect(job.status in (0, 4), str(job))
        return dict(json.loads(job.output))

    def log(self) -> str:
        return self.machine.run("journalctl --sync; journalctl --identifier metafs --output cat --quiet")

    def write_files(self) -> None:
        """Writes a few files into a new directory, with fsync."""
        load = self.machine.shell.finish(self._start_writer(FEW_FILES))
        expect(not load.status, str(load))

    def start_load(self, acknowledged: int = 10) -> Job:
        """Writes files without end. Returns when fsync has acknowledged that many."""
        load = self._start_writer("")
        self.machine.shell.await_lines(load, acknowledged)
        return load

    def _start_writer(self, count: int | str) -> Job:
        directory = f"{MOUNT}/load{len(self._loads)}"
        self._loads[directory] = self.machine.shell.start(f"{LOAD} write {directory} {count}")
        return self._loads[directory]

    def expect_whole(self) -> None:
        """The mount is healthy, and has all that fsync acknowledged."""
        for directory, load in self._loads.items():
            self.machine.run(f"{LOAD} verify {directory} {len(load.lines)}")
        status = self.status()
        expect_equal("problems", status["problems"], [])
        expect(status["healthy"] and not status["read_only"], f"not healthy and writable: {status}")

    def expect_clean(self, after_cut: bool = False) -> None:
        """The checker finds nothing wrong with the unmounted volume."""
        report = json.loads(self.machine.run(f"check_metafs {self.devices} --scrub --json"))
        expect_equal("findings", report["findings"], [])
        expect_equal("unclean_end", report["unclean_end"], after_cut)
        expect(after_cut or not report["shadow_lags"], "the shadow lags after an unmount")

    def expect_whole_and_clean(self) -> None:
        self.expect_whole()
        self.unmount()
        self.expect_clean()


def usb_volume(machine: Machine, options: str = "") -> tuple[Volume, Drive, Drive]:
    """Returns a new volume, its stick and its disk."""
    stick, disk = new_stick(machine), new_disk(machine)
    return Volume(machine, stick, disk, options), stick, disk


def mounted_volume(machine: Machine, options: str = "") -> Volume:
    volume, _, _ = usb_volume(machine, options)
    volume.mount()
    return volume
