"""Whether the disks of a pool work side by side, and hold each other up when one stalls."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..figures import Figure
from ..testbed.devices import SIZES
from ..testbed.pool import Pool, simulated_pool
from ..testbed.system import MiB
from ..workloads.broadcasts import PIECE, TOLERATED_LAG, Stream, pieces_in
from ..workloads.job import clock, read_file, timed, together, write_file

DISKS = [SIZES["hdd"]] * 3
FILE_MIB, RUNS = 512, 3
STALL_SECONDS, CALM_SECONDS = 60, 15
STUCK_READERS, STUCK_WRITERS = 8, 2


def file_bytes(scale: float) -> int:
    return max(1, round(FILE_MIB * scale)) * MiB


def save(path: Path, size: int) -> None:
    write_file(path, size)
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def processor_ticks() -> tuple[int, int]:
    """Of all cores: how long they have been idle, and how long in all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def race(pool: Pool, work: Callable[[Path], object], paths: list[Path]) -> tuple[float, float]:
    """On a fresh mount: the seconds until all have finished, and how busy the processors were."""
    with pool.mounted():
        before = processor_ticks()
        seconds = timed(partial(together, [partial(work, path) for path in paths]))
        idle, total = (now - then for now, then in zip(processor_ticks(), before, strict=True))
    return seconds, 1 - idle / max(total, 1)


def races(size: int) -> dict[tuple[str, int], tuple[float, float]]:
    """By who runs, and how many of them."""
    works: dict[str, Callable[..., object]] = {"writers": save, "readers": read_file}
    with simulated_pool(DISKS) as pool:
        pool.format()
        with pool.mounted():
            films = [pool.folder_on(number, str(number)) / "film" for number in pool.disks]
        return {
            (who, len(paths)): race(pool, partial(work, size=size), paths)
            for who, work in works.items()
            for paths in ([films[0].with_name("alone")], films)
        }


def parallel(scale: float) -> Iterator[Figure]:
    """three readers, and three writers, on a disk each, beside one"""
    runs = [races(file_bytes(scale)) for _ in range(RUNS if scale >= 1 else 1)]
    for who in ("readers", "writers"):
        one, three = (statistics.median(run[who, count][0] for run in runs) for count in (1, 3))
        busy = statistics.median(run[who, 3][1] for run in runs)
        yield Figure(f"{who}_one_s", f"{who}: one", one, "s")
        yield Figure(f"{who}_three_s", f"{who}: three", three, "s")
        yield Figure(f"{who}_ratio", f"{who}: three beside one", three / one, "times", 1.25)
        yield Figure(f"{who}_busy_percent", f"{who}: processors busy with three", 100 * busy, "%")


class Bystanders:
    """The users of disks 2 and 3: a copy out and a copy in on one, a player and a recorder on the other."""

    def __init__(self, pool: Pool, name: str, seconds: float, size: int) -> None:
        self.copies, self.streams = pool.folder_on(2, f"{name} copies"), pool.folder_on(3, f"{name} streams")
        self.seconds, self.pieces, self.size = seconds, pieces_in(seconds), size
        write_file(self.copies / "old", size)
        write_file(self.streams / "old", self.pieces * PIECE)

    def copy(self) -> dict[str, float]:
        time.sleep(self.seconds / 2)  # until whatever can pile up behind a stalled disk has done so
        return {
            "read": timed(partial(read_file, self.copies / "old", self.size)),
            "write": timed(partial(save, self.copies / "new", self.size)),
        }

    def stream(self, who: str, name: str) -> dict[str, float]:
        return {who: Stream(self.streams / name, self.pieces, records=name == "new").run(threading.Event())}

    def change_names(self) -> dict[str, float]:
        worst, end = 0.0, clock() + self.seconds
        while clock() < end:
            worst = max(worst, timed((self.copies / "name").touch), timed((self.copies / "name").unlink))
            time.sleep(0.1)
        return {"names": worst}

    def run(self) -> dict[str, float]:
        tasks: list[Callable[[], dict[str, float]]] = [self.copy, self.change_names]
        tasks += [partial(self.stream, "player", "old"), partial(self.stream, "recorder", "new")]
        return {key: value for part in together(tasks) for key, value in part.items()}


def stall(scale: float) -> Iterator[Figure]:
    """the other disks, while one stalls for a minute under load"""
    size, seconds = file_bytes(scale), STALL_SECONDS * scale
    with simulated_pool(DISKS) as pool:
        pool.format()
        with pool.mounted():
            calm = Bystanders(pool, "calm", CALM_SECONDS * scale, size)
            troubled = Bystanders(pool, "troubled", seconds, size)
            stuck = pool.folder_on(1, "stuck")
            for number in range(STUCK_READERS):
                write_file(stuck / f"old{number}", size // STUCK_READERS)
        with pool.mounted():
            usual = calm.run()
        with pool.mounted():
            load: list[Callable[[], object]] = [
                *(partial(read_file, stuck / f"old{n}", size // STUCK_READERS) for n in range(STUCK_READERS)),
                *(partial(save, stuck / f"new{n}", size) for n in range(STUCK_WRITERS)),
            ]
            found: dict[str, float] = {}

            def stall_and_go_on() -> None:
                time.sleep(0.5 * scale)  # so that the disk has requests under way
                pool.disks[1].control(f"stall {seconds}")
                found.update(troubled.run())

            together([stall_and_go_on, *load])
        with pool.mounted():
            for number in range(STUCK_WRITERS):
                read_file(stuck / f"new{number}", size)
        pool.check()
    for work in ("read", "write"):
        yield Figure(
            f"stall_{work}_ratio", f"bulk {work} beside its usual time", found[work] / usual[work], "times", 1.1
        )
    for who in ("player", "recorder"):
        yield Figure(f"calm_{who}_lag_s", f"{who}'s worst lag, as usual", usual[who], "s")
        yield Figure(f"stall_{who}_lag_s", f"{who}'s worst lag, during the stall", found[who], "s", TOLERATED_LAG)
    yield Figure("stall_names_ms", "slowest create or unlink, during the stall", found["names"] * 1e3, "ms", 1000)
