"""A family's day on disks that fall asleep. The pauses are cut to what a disk needs to do so."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..figures import Figure
from ..testbed.pool import Pool, simulated_pool
from ..testbed.system import BenchError, GiB, KiB, MiB, run, scratch
from ..workloads.broadcasts import PIECE, Stream, pieces_in
from ..workloads.job import clock, write_file

DISKS = [size * GiB for size in (2000, 1000, 500, 4000)]
FOLDERS = {"films": 1, "series": 2, "pictures": 3}
# A real disk waits for minutes. This is just above the 30 s for which MetaFS takes one to be awake after its last use.
SLEEP_SECONDS, SPIN_UP_SECONDS = 32, 10
FILM_SECONDS, SHADOW_DELAY_SECONDS = 10, 100
TITLES, PICTURES = 6, 40
REQUESTS = ("reads", "writes", "flushes")


@dataclass(frozen=True)
class Use:
    """Files whose contents a process has read or written."""

    paths: frozenset[Path] = frozenset()
    process: int = 0


def as_process(*command: object) -> int:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        if process.wait():
            raise BenchError(f"{command[0]} failed with exit status {process.returncode}")
    return process.pid


class Family:
    def __init__(self, root: Path, card: Path, scale: float) -> None:
        self.root, self.card, self.pieces = root, card, pieces_in(FILM_SECONDS * scale)

    def stock(self, pool: Pool) -> None:
        films, series, pictures = (pool.folder_on(number, name) for name, number in FOLDERS.items())
        for title in (shelf / str(number) for shelf in (films, series) for number in range(TITLES)):
            title.mkdir()
            write_file(title / "video.mkv", self.pieces * PIECE)
            write_file(title / "poster.jpg", 300 * KiB)
        for number in range(PICTURES):
            write_file(pictures / f"{number}.jpg", 200 * KiB)
            write_file(self.card / f"{number}.jpg", MiB)

    def browse(self) -> Use:
        for command in (["ls", "-lR"], ["du"], ["df"], ["getfattr", "-Rd"]):
            run(*command, self.root)
        return Use()

    def tidy(self) -> Use:
        (favourites := self.root / "favourites").mkdir()
        (self.root / "series/1").rename(self.root / "films/pilot")
        (favourites / "best.mkv").hardlink_to(self.root / "films/1/video.mkv")
        for picture in (self.root / "pictures").iterdir():
            os.setxattr(picture, "user.rating", b"5")
        (self.root / "pictures/0.jpg").unlink()
        shutil.rmtree(self.root / "films/2")
        return Use()

    def watch(self, title: str) -> Use:
        Stream(video := self.root / title / "video.mkv", self.pieces, records=False).run(threading.Event())
        self.browse()
        return Use(frozenset([video]), os.getpid())

    def import_card(self) -> Use:
        process = as_process("cp", "-r", self.card, holiday := self.root / "holiday")
        return Use(frozenset(holiday.iterdir()), process)

    def delete(self) -> Use:
        for title in ("films/0", "series/0", "series/3"):
            shutil.rmtree(self.root / title)
        (self.root / "holiday/1.jpg").unlink()
        return Use()

    def acts(self) -> dict[str, Callable[[], Use]]:
        return {
            "browsing": self.browse,
            "renaming, tagging and deleting": self.tidy,
            "a film": partial(self.watch, "films/0"),
            "an import": self.import_card,
            "another film": partial(self.watch, "series/0"),
            "deleting": self.delete,
        }


class Observer:
    """Counts at the simulated disks, and holds MetaFS's own account against that."""

    def __init__(self, pool: Pool, sleep_seconds: float) -> None:
        self.pool, self.sleep_seconds = pool, sleep_seconds
        self.wanted = self.needless = self.misnamed = 0

    def counts(self, *kinds: str) -> dict[int, int]:
        stats = {number: disk.stats() for number, disk in self.pool.disks.items()}
        return {number: round(sum(stats[number][kind] for kind in kinds)) for number in stats}

    def await_sleep(self) -> None:
        """Until no disk has had a request for as long as it takes to fall asleep."""
        requests, since = self.counts(*REQUESTS), clock()
        while clock() < since + 1.05 * self.sleep_seconds:
            if requests != (requests := self.counts(*REQUESTS)):
                since = clock()
            time.sleep(self.sleep_seconds / 100)

    def woken_since(self, before: dict[int, int]) -> dict[int, int]:
        return {
            number: count - before[number]
            for number, count in self.counts("spin_ups").items()
            if count > before[number]
        }

    def waking(self, number: int) -> dict[str, object]:
        return self.pool.describe_disks()[number]["woken"] or {}

    def is_named(self, number: int, use: Use) -> bool:
        woken = self.waking(number)
        return bool(woken) and woken["pid"] == use.process and Path(f"{self.pool.root}{woken['path']}") in use.paths

    def watch(self, name: str, act: Callable[[], Use]) -> None:
        before, use = self.counts("spin_ups"), act()
        self.await_sleep()
        needed = {number for number in self.pool.disks if self.pool.files_on(number) & use.paths}
        woken = self.woken_since(before)
        print(f"day: {name}: files on disks {sorted(needed)}, spin-ups by disk {woken}", file=sys.stderr)
        for number in sorted(set(woken) - needed):  # another program may have probed the loop device
            print(f"day: disk {number}: MetaFS last woke it for {self.waking(number)}", file=sys.stderr)
        if needed - set(woken):
            raise BenchError(f"{name} did not find its disk asleep")
        self.wanted += len(needed)
        self.needless += sum(woken.values()) - len(needed)
        self.misnamed += sum(not self.is_named(number, use) for number in needed)


def day(scale: float) -> Iterator[Figure]:
    """spin-ups in a day of browsing, films, an import and deletions"""
    shadow_delay = max(1, round(SHADOW_DELAY_SECONDS * scale))
    with simulated_pool(DISKS) as pool, scratch() as card:
        family, observer = Family(pool.root, card, scale), Observer(pool, SLEEP_SECONDS * scale)
        pool.format()
        with pool.mounted():
            family.stock(pool)
        pool.mount_options = [f"shadow_delay={shadow_delay}"]
        with pool.mounted():
            for disk in pool.disks.values():
                disk.control(f"sleep {observer.sleep_seconds} {SPIN_UP_SECONDS * scale}")
            observer.await_sleep()
            dawn = observer.counts("spin_ups")
            for name, act in family.acts().items():
                observer.watch(name, act)
            time.sleep(shadow_delay)
            observer.await_sleep()
            at_night = sum(observer.woken_since(dawn).values()) - observer.wanted - observer.needless
            for disk in pool.disks.values():
                disk.control("sleep 0")
        pool.check()
    yield Figure("day_wanted_spin_ups", "by day, for a disk's own files", observer.wanted, "spin-ups")
    yield Figure("day_needless_spin_ups", "by day, for anything else", observer.needless, "spin-ups", 0)
    yield Figure("day_misnamed_spin_ups", "disk list gives a wrong file or process", observer.misnamed, "spin-ups", 0)
    yield Figure("night_spin_ups", "at night, when shadow_delay has passed", at_night, "spin-ups", 1)
