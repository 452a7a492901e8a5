"""The guest as a scenario sees it: power, USB devices and a shell."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from channel import Message
from host import GUEST_FILES, Failure, run_tool
from qemu import Qemu
from shell import TIMEOUT, Job, Shell

BOOT_TIMEOUT = 300
SNAPSHOT = "installed"


@dataclass(frozen=True)
class Drive:
    """A USB device. As a string it is its path in the guest, whichever /dev/sdX it gets."""

    name: str
    file: Path
    write_cache: bool

    def __str__(self) -> str:
        return f"/dev/disk/by-id/usb-QEMU_QEMU_HARDDISK_{self.name}-0:0"


class Machine:
    """Its files go into `directory`. The file `saved` holds a running guest, which `install` makes."""

    shell: Shell
    _qemu: Qemu

    def __init__(self, image: Path, saved: Path, directory: Path, log: TextIO) -> None:
        self._image, self._saved, self._directory, self._log = image, saved, directory, log
        self._root = directory / "root.qcow2"
        self._plugged: list[Drive] = []
        self._began = time.monotonic()
        self.running = False

    def note(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:6.1f}] {text}", file=self._log, flush=True)

    # Commands

    def attempt(self, command: str, timeout: float = TIMEOUT, stdin: bytes = b"") -> Job:
        """Runs a command that may fail."""
        return self.shell.finish(self.shell.start(command, stdin), timeout)

    def run(self, command: str, timeout: float = TIMEOUT, stdin: bytes = b"") -> str:
        """Runs a command that must succeed, and returns what it prints."""
        job = self.attempt(command, timeout, stdin)
        if job.status:
            raise Failure(str(job))
        return job.output

    def refused(self, command: str, message: str = "", timeout: float = TIMEOUT) -> Job:
        """Runs a command that must fail, with this in its error message."""
        job = self.attempt(command, timeout)
        if job.status in (0, 126, 127) or message not in job.errors:
            raise Failure(f"should have been refused{message and f' with {message!r}'}: {job}")
        return job

    def await_true(self, condition: str, timeout: float = TIMEOUT) -> None:
        self.run(f"until {condition}; do sleep 0.2; done", timeout)

    # Devices

    def new_drive(self, name: str, size: str, write_cache: bool = True) -> Drive:
        """Plugs in a blank device.

        It is a qcow2 file with small clusters: QEMU keeps their table in memory until the guest flushes, so that a
        power cut loses the unflushed writes to new places, as a disk's cache would.
        """
        drive = Drive(name, self._directory / f"{name}.usb", write_cache)
        run_tool("qemu-img", "create", "-f", "qcow2", "-o", "cluster_size=4096", drive.file, size)
        self.plug(drive)
        return drive

    def plug(self, drive: Drive) -> None:
        self.note(f"plugging in {drive.name}")
        self._attach(drive)
        self._plugged.append(drive)
        self.await_true(f"[[ -b {drive} ]]")

    def pull(self, drive: Drive) -> None:
        self.note(f"pulling {drive.name}")
        self._qemu.execute("device_del", {"id": drive.name})
        self._qemu.await_event("DEVICE_DELETED", TIMEOUT, device=drive.name)
        self._plugged.remove(drive)
        self.await_true(f"[[ ! -e {drive} ]]")
        self._qemu.execute("blockdev-del", {"node-name": drive.name})

    def leave_out(self, drive: Drive) -> None:
        """Unplugs a device while the machine is off."""
        self._plugged.remove(drive)

    def throttle(self, drive: Drive, requests_per_second: int) -> None:
        limits = dict.fromkeys(("bps", "bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0) | {"iops": requests_per_second}
        self._qemu.execute("block_set_io_throttle", {"id": self._statistics(drive)["qdev"], **limits})

    def bytes_written(self, drive: Drive) -> int:
        """What has reached the device since it was plugged in."""
        return int(self._statistics(drive)["stats"]["wr_bytes"])

    def _statistics(self, drive: Drive) -> Message:
        devices: list[Message] = self._qemu.execute("query-blockstats")
        return next(device for device in devices if device.get("node-name") == drive.name)

    def _attach(self, drive: Drive) -> None:
        file = {"driver": "file", "filename": str(drive.file), "cache": {"no-flush": True}}
        self._qemu.execute("blockdev-add", {"node-name": drive.name, "driver": "qcow2", "file": file})
        usb = {"id": drive.name, "serial": drive.name}
        if drive.write_cache:
            self._qemu.execute("device_add", {"driver": "usb-storage", "drive": drive.name, **usb})
            return
        # usb-storage always reports a cache, so this puts the same device together from its parts.
        disk = {"bus": f"{drive.name}.0", "drive": drive.name, "write-cache": "off"}
        self._qemu.execute("device_add", {"driver": "usb-bot", **usb})
        self._qemu.execute("device_add", {"driver": "scsi-hd", **disk})
        self._qemu.execute("qom-set", {"path": drive.name, "property": "attached", "value": True})

    # Power

    def install(self, package: Path) -> None:
        """Boots the bare image, installs the package and the guest's programs, and saves the running guest."""
        run_tool("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", self._image / "root", self._root)
        self.boot()
        self.run("cat >/run/metafs.deb; dpkg --install /run/metafs.deb", BOOT_TIMEOUT, package.read_bytes())
        for program in GUEST_FILES.glob("*.py"):
            self.run(f"cat >/opt/{program.name}", stdin=program.read_bytes())
        self.run("modprobe --all usb-storage uas sd_mod sg; systemctl is-system-running --wait; sync", BOOT_TIMEOUT)
        self._qemu.execute("stop")
        if error := self._qemu.execute("human-monitor-command", {"command-line": f"savevm {SNAPSHOT}"}):
            raise Failure(error)
        self._qemu.execute("quit")
        self._qemu.await_end()
        self.cut_power()
        self._root.rename(self._saved)

    def resume(self) -> None:
        """Starts the saved guest, and plugs in the devices. It knows nothing of earlier ones, and needs no boot."""
        self.note("resuming the saved guest")
        shutil.copyfile(self._saved, self._root)
        self._start(SNAPSHOT)
        self.run(f"date --set @{time.time()}")
        for drive in self._plugged:
            self.await_true(f"[[ -b {drive} ]]")

    def boot(self) -> None:
        """Boots with the root filesystem as it was left. Returns early in the boot, about when fstab is mounted."""
        self.note("booting")
        self._start(None)
        self.shell.finish(self.shell.greeting, BOOT_TIMEOUT)

    def shut_down(self) -> None:
        self.shell.start("systemctl poweroff")
        self._qemu.await_event("SHUTDOWN", 80, reason="guest-shutdown")  # systemd gives up on a unit after 90 s
        self._qemu.await_end()
        self.cut_power()

    def cut_power(self) -> None:
        if self.running:
            self.running = False
            self._qemu.kill()
            self.shell.drain()
            self.note("the power is off")

    def _start(self, snapshot: str | None) -> None:
        self._qemu = Qemu(self._image, self._root, self._log, snapshot)
        self.shell = Shell(self._qemu.agent, self.note)
        self.running = True
        for drive in self._plugged:
            self._attach(drive)
        self._qemu.execute("cont")
