"""What the tests of pools share."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from ctlkit import HELPERS, ctl, ctl_json
from mountkit import PATIENCE_SECONDS, Volume
from trees import noise

MOVE, REPLACE, FINISH_REMOVING = 10, 13, 15  # the numbers of their ioctls
LOOP_SET_STATUS64, LOOP_GET_STATUS64 = 0x4C04, 0x4C05


def new_pool(new_volume: Callable[..., Volume], first="64M", *more, **parts) -> Volume:
    pool = new_volume("--block-size", "256K", disk=first, more_disks=more or ["64M"], **parts)
    return pool.mount("" if os.geteuid() else "allow_other")


def disks(volume: Volume) -> dict[int, dict]:
    return {disk["number"]: disk for disk in ctl_json("disk", "list", volume.root, status=None)["disks"]}


def states(volume: Volume) -> dict[int, str]:
    return {number: disk["state"] for number, disk in disks(volume).items()}


def disks_of(path: Path) -> set[int]:
    return {extent["disk"] for extent in ctl_json("extents", path)["extents"]}


def plant(folder: Path, disk: int, count: int = 3, size: int = 200_000) -> dict[Path, bytes]:
    """Makes a folder whose files lie on that disk."""
    folder.mkdir(parents=True)
    ctl("move", folder, "--to", disk)
    files = {folder / f"{index:02}": noise(size, (folder.name, index)) for index in range(count)}
    for path, data in files.items():
        path.write_bytes(data)
    ctl("sync", folder)
    return files


def assert_intact(files: dict[Path, bytes]) -> None:
    assert [path for path, data in files.items() if path.read_bytes() != data] == []


def mount_without(volume: Volume, *absent: Path) -> None:
    volume.unmount()
    present = [word for disk in volume.disks if disk not in absent for word in ("--data", disk)]
    volume.mount(volume.options, ["--meta", volume.stick, *present])


def set_plugged(loop: Path, plugged: bool) -> None:
    """An unplugged device has size 0. This gives a loop device that size, and leaves its image as it is."""
    with open(loop, "rb") as device:
        status = bytearray(fcntl.ioctl(device, LOOP_GET_STATUS64, bytes(232)))
        struct.pack_into("Q", status, 32, 0 if plugged else 1)  # lo_sizelimit, in bytes
        fcntl.ioctl(device, LOOP_SET_STATUS64, status)


class Paused:
    """A command that has been paused. Its report and its messages are there once it has ended."""

    def __init__(self, process: subprocess.Popen):
        self.process = process
        self.report: dict = {}
        self.stderr = ""

    def interrupt(self) -> None:
        self.process.send_signal(signal.SIGINT)


@contextlib.contextmanager
def paused(ioctl: int, count: int, *arguments, status: int | None = 0) -> Iterator[Paused]:
    """Runs metafsctl --json up to that call of the ioctl, then the body, and then the rest of the command."""
    with subprocess.Popen(
        [HELPERS / "pausing_metafsctl", "--json", *map(str, arguments)],
        env=os.environ | {"PAUSE_AT": f"{ioctl} {count}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert event.si_code == os.CLD_STOPPED, process.communicate()
            command = Paused(process)
            yield command
            process.send_signal(signal.SIGCONT)
            output, command.stderr = process.communicate(timeout=PATIENCE_SECONDS)
            assert status in (None, process.returncode), output + command.stderr
            command.report = json.loads(output or "{}")
        finally:
            process.kill()
