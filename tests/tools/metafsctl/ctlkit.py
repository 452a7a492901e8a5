"""What the tests of metafsctl share."""

import json
import os
import random
import shutil
from pathlib import Path

from mountkit import BUILD, KiB, Volume, program, run

UNHEALTHY, TROUBLE, USAGE, STOPPED = 4, 8, 16, 32
UNIT = 128 * KiB
HELPERS = BUILD / "tests" / "tools" / "metafsctl"


def ctl(*arguments, **options):
    return run(program("metafsctl"), *arguments, **options)


def ctl_json(*arguments, **options):
    return json.loads(ctl(*arguments, "--json", **options).stdout)


def ctl_as(user: str, scratch: Path, *arguments, **options):
    """Other users may have no access to the build directory."""
    return run(shutil.copy(program("metafsctl"), scratch), *arguments, user=user, **options)


def write_noise(path: Path, size: int) -> bytes:
    data = random.Random(size).randbytes(size)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return data


def spoil(volume: Volume, path: Path, *offsets: int) -> None:
    """Changes the bytes of the disk that hold these bytes of the file."""
    extents = ctl_json("extents", path)["extents"]
    for offset in offsets:
        extent = next(extent for extent in extents if offset < extent["offset"] + extent["length"])
        with open(volume.disks[extent["disk"] - 1], "r+b", buffering=0) as disk:
            place = extent["disk_offset"] + offset - extent["offset"]
            os.pwrite(disk.fileno(), bytes([os.pread(disk.fileno(), 1, place)[0] ^ 1]), place)
            os.fsync(disk.fileno())


def ranges(report: dict) -> list[tuple]:
    return [(damage["path"], damage["offset"], damage["length"]) for damage in report["damage"]]
