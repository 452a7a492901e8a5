"""Streams that are played and recorded at a broadcast's own pace."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from ..testbed.system import GiB, KiB, MiB
from .job import Figures, Job, check_noise, clock, noise, read_file, timed, together, write_file

RATE = 19.4e6 / 8  # bytes a second of one ATSC broadcast
PIECE = 256 * KiB
SYNC_EVERY = 50  # pieces: about every 5 s, as recorders do to bound their loss
TOLERATED_LAG = 1.0
SCRATCH_BUDGET = 10 * GiB  # a simulated disk keeps its contents in memory


def pieces_in(seconds: float) -> int:
    return max(1, int(seconds * RATE / PIECE))


class Stream:
    """Its lag is how far it is behind its schedule after a call: the buffer that it would need."""

    def __init__(self, path: Path, pieces: int, records: bool, sync_phase: int = 0) -> None:
        self.path, self.pieces, self.records, self.sync_phase = path, pieces, records, sync_phase
        self.worst_lag, self.due = 0.0, math.inf

    def lag(self) -> float:
        """The worst so far, counting a call that has not yet returned."""
        return max(self.worst_lag, clock() - self.due)

    def run(self, stop: threading.Event) -> float:
        with open(self.path, "wb" if self.records else "rb", buffering=0) as file:
            start = clock()
            for n in range(self.pieces):
                self.due = start + n * PIECE / RATE
                if stop.wait(max(0, self.due - clock())):
                    break
                if not self.records:
                    check_noise(self.path, n * PIECE, file.read(PIECE))
                elif file.write(noise(n * PIECE, PIECE)) != PIECE:
                    raise OSError(f"{self.path}: short write")
                elif (n + 1 + self.sync_phase) % SYNC_EVERY == 0:
                    os.fdatasync(file.fileno())
                self.worst_lag = self.lag()
            self.due = math.inf
        return self.worst_lag


def recorder(job: Job) -> Figures:
    seconds, never = 40 * job.scale, threading.Event()
    pieces = pieces_in(seconds)

    def prepare(root: Path) -> None:
        together(
            [partial(write_file, root / f"show{n}", pieces * PIECE, PIECE) for n in range(8)]
            + [partial(write_file, root / f"old{n}", 128 * MiB, PIECE) for n in range(4)]
        )

    def bulk(root: Path) -> float:
        start, copied = clock(), 0
        while not copied or (clock() < start + seconds and copied < 8 * GiB):
            write_file(last := root / f"bulk{copied}", 64 * MiB)
            copied += 64 * MiB
        with open(last, "rb") as file:
            os.fsync(file.fileno())
        return copied

    def expire(root: Path) -> float:
        time.sleep(seconds / 2)
        return sum(timed((root / f"old{n}").unlink) for n in range(4))

    def evening(root: Path) -> None:
        streams = [Stream(root / f"show{n}", pieces, records=False) for n in range(8)]
        streams += [Stream(root / f"new{n}", pieces, records=True) for n in range(8)]
        tasks = [partial(stream.run, never) for stream in streams]
        results.extend(together([*tasks, partial(bulk, root), partial(expire, root)]))

    results: list[float] = []
    job.format()
    job.cold("prepare", prepare)
    elapsed = job.cold("play and record", evening)
    return {
        "play_worst_lag_s": max(results[:8]),
        "record_worst_lag_s": max(results[8:16]),
        "bulk_s_per_gb": elapsed / (results[16] / 1e9),
        "replay_s": job.cold("replay", lambda root: read_file(root / "new3", pieces * PIECE)),
    }


def all_keep_up(streams: list[Stream]) -> bool:
    """Runs the streams, and stops them all as soon as one is late."""
    stop = threading.Event()

    def on_time() -> bool:
        return all(stream.lag() <= TOLERATED_LAG for stream in streams)

    with ThreadPoolExecutor(len(streams)) as pool:
        try:
            running = [pool.submit(stream.run, stop) for stream in streams]
            while wait(running, timeout=0.1).not_done and on_time():
                pass
            kept_up = on_time()
        finally:
            stop.set()
    for future in running:
        future.result()
    return kept_up


def largest(passes: Callable[[int], bool], start: int, most: int) -> int:
    """The largest count up to `most` that passes, or 0. Grows from `start` until one fails, then bisects."""
    good, bad, count = 0, most + 1, min(start, most)
    while bad - good > 1:
        if passes(count):
            good = count
        else:
            bad = count
        count = min(most, good + (good + 1) // 2) if bad > most else (good + bad) // 2
    return good


def capacity(job: Job) -> Figures:
    volume, pieces = job.volume, pieces_in(60 * job.scale)
    room = min(SCRATCH_BUDGET if volume.disk.profile else math.inf, 0.9 * volume.disk.size)
    most = int(room // (pieces * PIECE))

    def passes(count: int) -> bool:
        players, recorders = count // 2, count - count // 2
        shows = [volume.root / f"show{n}" for n in range(players)]
        job.say(f"{count} streams: prepare")
        volume.erase()  # gives the last trial's memory back
        volume.format()
        if shows:
            with volume.mounted():
                together([partial(write_file, show, pieces * PIECE, PIECE) for show in shows])
        job.say(f"{count} streams: play and record")
        with volume.mounted() as root:
            # Independent recordings do not all sync in the same instant.
            return all_keep_up(
                [Stream(show, pieces, records=False) for show in shows]
                + [Stream(root / f"new{n}", pieces, True, n * SYNC_EVERY // recorders) for n in range(recorders)]
            )

    if (found := largest(passes, job.start, most)) == most:
        job.note(f"{most} streams fill the space, so this is a lower bound; a smaller --scale leaves room for more")
    return {"streams": found}
