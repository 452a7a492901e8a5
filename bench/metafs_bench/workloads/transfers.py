"""Reads and writes that go as fast as the filesystem lets them."""

import mmap
import os
import random
import statistics
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..testbed.system import KiB, MiB, run
from .job import NOISE, Figures, Job, clock, read_file, together, write_file


def sequential(job: Job) -> Figures:
    size = job.scaled(2048) * MiB
    job.format()
    return {
        "write_s": job.cold("write", lambda root: write_file(root / "film", size)),
        "read_s": job.cold("read", lambda root: read_file(root / "film", size)),
    }


def streams(job: Job) -> Figures:
    names, size, piece = [f"movie{n}" for n in range(50)], job.scaled(48) * MiB, 64 * KiB
    waits_ms: list[float] = []

    def write(root: Path) -> None:
        together([partial(write_file, root / name, size, piece) for name in names])

    def read(root: Path) -> None:
        for waits in together([partial(read_file, root / name, size, piece) for name in names]):
            waits_ms.extend(1e3 * wait for wait in waits)

    job.format()
    return {
        "write_s": job.cold("write", write),
        "read_s": job.cold("read", read),
        "read_mean_ms": statistics.mean(waits_ms),
        "read_deviation_ms": statistics.stdev(waits_ms),
        "read_worst_ms": max(waits_ms),
    }


def move_direct(path: Path, call: Callable[..., int], places_mib: list[int], until: float) -> list[float]:
    """Moves a MiB at each place, and at least two. Returns the clock before the first transfer and after each."""
    with mmap.mmap(-1, MiB) as buffer, open(os.open(path, os.O_RDWR | os.O_DIRECT), "rb", buffering=0) as file:
        buffer.write(NOISE[:MiB])
        marks = [clock()]
        for place in places_mib:
            if marks[-1] >= until and len(marks) > 2:
                break
            call(file.fileno(), [buffer], place * MiB)
            marks.append(clock())
    return marks


def peak_mean(marks: list[float], window: float = 5) -> float:
    """The mean time of a transfer in the worst window, or in the whole run if that is shorter."""
    counts = [sum(end - window <= mark <= end for mark in marks) for end in marks if end - marks[0] >= window]
    return window / min(counts) if counts else (marks[-1] - marks[0]) / (len(marks) - 1)


def hammer(job: Job) -> Figures:
    span_mib, read_files = job.volume.disk.size // 11 // MiB, (0, 9)

    def places(seed: int, count: int) -> list[int]:
        return random.Random(seed).sample(range(span_mib), min(span_mib, max(2, count)))

    slots = places(3, job.scaled(400))
    job.format()
    job.say("prepare")
    with job.volume.mounted() as root:
        for n in range(10):
            run("fallocate", "-l", span_mib * MiB, root / str(n))
        for n in read_files:
            move_direct(root / str(n), os.pwritev, sorted(slots), float("inf"))
    job.say("read and write")
    with job.volume.mounted() as root:
        until = clock() + 20 * job.scale
        marks = together(
            [partial(move_direct, root / str(n), os.preadv, slots, until) for n in read_files]
            + [partial(move_direct, root / str(n), os.pwritev, places(n, 9999), until) for n in range(1, 9)]
        )
    readers, writers = marks[:2], marks[2:]
    return {
        "write_peak_mean_ms": 1e3 * max(map(peak_mean, writers)),
        "read_mean_ms": 1e3 * statistics.mean(b - a for m in readers for a, b in pairwise(m)),
        "read_worst_of_two_ms": 1e3 * max((c - a) / 2 for m in readers for a, c in zip(m, m[2:], strict=False)),
        "writer_imbalance": max(map(len, writers)) / min(map(len, writers)),
    }


def durable(job: Job) -> Figures:
    count = job.scaled(200)
    script = "pragma journal_mode=wal; create table t(x);" + "insert into t values(randomblob(200));" * count

    def save(root: Path) -> None:
        for n in range(count):
            with open(root / str(n), "wb", buffering=0) as file:
                file.write(NOISE[:4000])
                os.fsync(file.fileno())

    job.format()
    return {
        "save_ms": 1e3 * job.cold("save", save) / count,
        "sqlite_commit_ms": 1e3 * job.cold("sqlite", lambda root: run("sqlite3", root / "db", feed=script)) / count,
    }
