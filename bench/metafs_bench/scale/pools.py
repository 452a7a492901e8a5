"""The parts that have a pool of their own, which is nearly full of videos."""

import os
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..figures import Figure
from ..testbed.pool import Pool, simulated_pool
from ..testbed.system import BenchError, MiB, built, run
from ..workloads.job import together, write_file
from .library import PAYLOAD_BYTES, Shape, Subject
from .pictures import BUDGET_MIB, peak_mib

GB, TB = 10**9, 10**12
VIDEOS, VIDEO_BYTES = 57_000, GB  # their records take 4 GB of memory
FULLNESS = 0.95
MOVED_MIB = 1000


@dataclass(frozen=True)
class Budget:
    key: str
    label: str
    disks: int
    disk_bytes: int
    flash: str
    flash_bytes: int
    libraries: int = 1  # how many times the pictures
    block_size: str = "4M"


def set_the_rest_aside(pool: Pool) -> float:
    """Preallocates until each disk is nearly full; the stick must promise the records. Returns df's used bytes."""
    room = os.statvfs(pool.root)
    rest = (room.f_bavail - (1 - FULLNESS) * room.f_blocks) * room.f_frsize // len(pool.disks)
    for number in pool.disks if rest > 0 else []:
        with open(pool.root / f"videos_{number}/rest", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, int(rest))
    room = os.statvfs(pool.root)
    return (room.f_blocks - room.f_bfree) * room.f_frsize


def walk(root: Path, nodes: int) -> None:
    """Ends early in a larger tree, since the kernel would keep a kilobyte for each node."""
    with subprocess.Popen(["find", root, "-printf", r"%s\n"], stdout=subprocess.PIPE) as find:
        assert find.stdout
        seen = sum(1 for _ in zip(range(nodes), find.stdout, strict=False))
        find.terminate()
    if seen < nodes:
        raise BenchError(f"the walk saw {seen} of {nodes} files and directories")


def read_zeros(path: Path, size: int) -> None:
    with open(path, "rb", buffering=0) as file:
        if any(file.read(MiB) != bytes(MiB) for _ in range(size // MiB)):
            raise BenchError(f"{path}: wrong bytes")


def use_every_disk(pool: Pool, scale: float) -> None:
    size = max(1, round(MOVED_MIB * min(scale, 1) / len(pool.disks))) * MiB
    folders = [pool.root / f"videos_{number}" for number in pool.disks]
    together(
        [partial(read_zeros, folder / "00000.mkv", size) for folder in folders]
        + [partial(write_file, folder / "new.mkv", size) for folder in folders]
    )


def measure(budget: Budget, scale: float) -> Iterator[Figure]:
    def figure(key: str, label: str, value: float, unit: str, at_most: float | None = None) -> Figure:
        return Figure(f"{budget.key}_{key}", f"{budget.label}: {label}", value, unit, at_most)

    shape, walked = Shape.at(budget.libraries * scale), Shape.at(scale)
    videos = max(1, int(VIDEOS * min(scale, 1) / budget.disks))
    sizes = [budget.disk_bytes // MiB * MiB] * budget.disks
    with simulated_pool(sizes, "hdd", budget.flash, budget.flash_bytes // MiB * MiB) as pool:
        pool.format_options = ["--block-size", budget.block_size]
        library = Subject(pool)
        yield figure("format_s", "format", library.format_seconds, "s")
        payload = PAYLOAD_BYTES if budget.libraries == 1 else 0
        made = library.drive("pool", shape.files, shape.directories, payload, videos, VIDEO_BYTES)
        yield figure("files", "holds", shape.files + videos * budget.disks, "files")
        yield figure("records_gb", "records", made["used_bytes"] / GB, "GB")
        yield figure("build_peak_mib", "peak memory while it is made", made["peak_bytes"] / MiB, "MiB", BUDGET_MIB)
        with pool.mounted():
            yield figure("used_tb", "written or preallocated", set_the_rest_aside(pool) / TB, "TB")
        yield figure("mount_s", "mount", statistics.median(library.mount_seconds() for _ in range(3)), "s", 1)
        with pool.mounted() as root:
            yield figure("mount_peak_mib", "daemon's peak after the mount", peak_mib(library), "MiB", BUDGET_MIB)
            walk(root, walked.files + walked.directories)
            yield figure("walk_peak_mib", "the same after a walk", peak_mib(library), "MiB", BUDGET_MIB)
            use_every_disk(pool, scale)
            run(built("metafsctl"), "sync", root)
            yield figure("peak_mib", "the same after using every disk too", peak_mib(library), "MiB", BUDGET_MIB)


def pool(scale: float) -> Iterator[Figure]:
    """6 disks, 60 TB and 1.4 million files, on a stick of 32 GB"""
    return measure(Budget("pool", "6 disks", 6, 10 * TB, "stick", 32 * GB), scale)


def pool_tenfold(scale: float) -> Iterator[Figure]:
    """the same with ten times the pictures, which are empty"""
    return measure(Budget("pool_tenfold", "6 disks, tenfold", 6, 10 * TB, "stick", 32 * GB, libraries=10), scale)


def pool_largest(scale: float) -> Iterator[Figure]:
    """32 disks of 30 TB, with an SSD of 256 GB for a stick"""
    # A sixteenth is written. Blocks of a sixteenth the size make its lists of blocks as long as those of the whole.
    return measure(Budget("pool_largest", "32 disks", 32, 30 * TB, "ssd", 256 * GB, block_size="256K"), scale)
