"""The parts that have a volume of their own."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from ..testbed.system import BenchError, MiB
from .figures import Figure
from .library import Shape, subject, timed
from .pictures import BUDGET_MIB

PATIENCE_SECONDS = 60


def disk(scale: float) -> Iterator[Figure]:
    """format and mount time at 100 TB and at 20 GB"""
    for name, size in (("20 GB", 20 * 10**9), ("100 TB", 100 * 10**12)):
        with subject(size // MiB * MiB) as empty:
            yield Figure(f"format of {name}", empty.format_seconds, "s")
            yield Figure(f"mount of {name}", statistics.median(empty.mount_seconds() for _ in range(3)), "s", 1)


def await_free_blocks(root: Path, wanted: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while os.statvfs(root).f_bfree < wanted:
        if time.monotonic() > deadline:
            raise BenchError(f"df does not show the space {PATIENCE_SECONDS} s after the unlink")
        time.sleep(0.001)


def unlink(scale: float) -> Iterator[Figure]:
    """deleting a file of 36 GB"""
    size = max(MiB, round(36e9 * scale))
    with subject() as recorder:
        recorder.drive("record", 1, 1, size)
        recorder.drive("compact")
        with recorder.volume.mounted() as root:
            (show,) = (root / "shows").iterdir()
            wanted = (room := os.statvfs(root)).f_bfree + 0.99 * size / room.f_frsize
            seconds = timed(show.unlink)
            until_free = seconds + timed(await_free_blocks, root, wanted)
    yield Figure(f"unlink of {size / 1e9:g} GB", seconds * 1e3, "ms", 10)
    yield Figure("until df shows the space", until_free * 1e3, "ms")


def directory(scale: float) -> Iterator[Figure]:
    """one directory of a million names, through the library"""
    count = max(1, round(1e6 * scale))
    with subject() as flat:
        took = flat.drive("names", count)
    for step in ("create", "lookup", "list", "unlink"):
        yield Figure(f"{count:,} names: {step}", took[step] / count * 1e6, "µs each")
    yield Figure(f"{count:,} names: processor time for all four", took["cpu_seconds"] / count * 1e6, "µs each")
    yield Figure(f"{count:,} names: peak memory", took["peak_bytes"] / MiB, "MiB", BUDGET_MIB)


def tenfold(scale: float) -> Iterator[Figure]:
    """ten times the picture library without payload, through the library"""
    shape = Shape.at(10 * scale)
    name, nodes = f"{shape.files:,} files", shape.files + shape.directories
    with subject() as large:
        took = large.fill(shape, payload_bytes=0)
        yield Figure(f"{name}: created", nodes / took["seconds"], "nodes/s")
        yield Figure(f"{name}: processor time", took["cpu_seconds"] / nodes * 1e6, "µs a node")
        yield Figure(f"{name}: peak memory", took["peak_bytes"] / MiB, "MiB", BUDGET_MIB)
        yield Figure(f"{name}: mount", large.mount_seconds(), "s", 1)
        yield Figure(f"{name}: records a file", large.drive("compact")["used_bytes"] / shape.files, "bytes", 128)
