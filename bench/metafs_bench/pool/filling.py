"""How much of a pool of unequal disks is left when a writer gets ENOSPC."""

import errno
import itertools
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path

from ..figures import Figure
from ..testbed.pool import simulated_pool
from ..testbed.system import BenchError, MiB
from ..workloads.job import read_file, write_file

WRITTEN_DISKS_MIB = (800, 1400, 2200, 3600)
SMALLEST_DISK_MIB = 16
REAL_DISKS_TB = (2, 4, 10, 18)
PICTURE_BYTES, FILM_BYTES, FILES_PER_FOLDER = 2e6, 20e9, 40


def preallocate(path: Path, size: int) -> None:
    with open(path, "wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)


def fill_up(root: Path, sizes: Iterator[int], store: Callable[[Path, int], None]) -> dict[Path, int]:
    """Stores files until the first ENOSPC, and returns their sizes. The last is as long as it got."""
    paths = []
    try:
        for number, size in enumerate(sizes):
            (folder := root / str(number // FILES_PER_FOLDER)).mkdir(exist_ok=True)
            paths.append(folder / str(number))
            store(paths[-1], size)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return {path: path.stat().st_size for path in paths if path.exists()}
    raise BenchError("the pool took more than its disks can hold")


def varying(mean: float) -> Iterator[int]:
    chance = random.Random(1)
    return (1 + int(chance.lognormvariate(-0.5, 1) * mean) for _ in itertools.count())


def unused(
    key: str, label: str, disks: list[int], sizes: Iterator[int], store: Callable[[Path, int], None]
) -> Iterator[Figure]:
    with simulated_pool(disks, "instant", "instant", 32 * 10**9 // MiB * MiB) as pool:
        pool.format()
        with pool.mounted() as root:
            room = os.statvfs(root)
            stored = fill_up(root, sizes, store)
        pool.check()
        if store is write_file:
            with pool.mounted():
                for path, size in stored.items():
                    read_file(path, size)
    held, promised = sum(stored.values()), room.f_bavail * room.f_frsize
    yield Figure(f"{key}_unused_percent", f"{label}: unused of what df promised", 100 * (1 - held / promised), "%", 1)
    yield Figure(f"{key}_lost_percent", f"{label}: unused of the devices", 100 * (1 - held / sum(disks)), "%", 1)


def fill(scale: float) -> Iterator[Figure]:
    """what is left of unequal disks at the first ENOSPC"""
    small = [max(round(size * scale), SMALLEST_DISK_MIB) * MiB for size in WRITTEN_DISKS_MIB]
    large = [round(size * 1e12 * scale / MiB + SMALLEST_DISK_MIB) * MiB for size in REAL_DISKS_TB]
    yield from unused("many_files", "many files", small, varying(PICTURE_BYTES), write_file)
    yield from unused("one_file", "one file", small, iter([sum(small)]), write_file)
    yield from unused("preallocated", "preallocated films", large, varying(FILM_BYTES * scale), preallocate)
