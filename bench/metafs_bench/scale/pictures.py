"""The parts that share one picture library. Each leaves all its pictures in place."""

import json
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..faults.trials import cut_power, restore_power
from ..figures import Figure
from ..testbed.filesystems import stores
from ..testbed.system import BenchError, MiB, built, run
from .library import PAYLOAD_BYTES, Shape, Subject, subject, timed

BUDGET_MIB = 512
PLACES, FIRST_CALLS = 100, 20
ERASE_BLOCK_BYTES, STICK_BYTES, ERASE_CYCLES = 4 * MiB, 16e9, 500
STREAMS, STREAM_BYTES_PER_SECOND, SYNC_SECONDS = 8, 2_425_000, 5
DAY_SECONDS, YEAR_DAYS = 86_400, 365

Action = Callable[[Path], object]
# What is timed on a picture, and what undoes it.
OPERATIONS: dict[str, tuple[Action, Action]] = {
    "stat": (os.stat, lambda picture: None),
    "create": (
        lambda picture: os.close(os.open(f"{picture}.new", os.O_CREAT | os.O_EXCL | os.O_WRONLY)),
        lambda picture: os.unlink(f"{picture}.new"),
    ),
    "rename": (
        lambda picture: os.rename(picture, f"{picture}.old"),
        lambda picture: os.rename(f"{picture}.old", picture),
    ),
    "unlink": (os.unlink, lambda picture: picture.write_bytes(bytes(PAYLOAD_BYTES))),
}


def mount(library: Subject, scale: float) -> Iterator[Figure]:
    """mount time"""
    yield Figure("mount_s", "mount", statistics.median(library.mount_seconds() for _ in range(3)), "s", 1)


def size(library: Subject, scale: float) -> Iterator[Figure]:
    """metadata bytes a file"""
    stored, shape = library.drive("compact"), library.shape
    used, nodes = stored["used_bytes"], shape.files + shape.directories
    yield Figure("record_bytes_per_file", "records a file, directories included", used / shape.files, "bytes", 128)
    yield Figure("record_bytes_per_node", "records a file or directory", used / nodes, "bytes")
    yield Figure("block_bytes_per_file", "whole blocks a file", stored["block_bytes"] / shape.files, "bytes")


def operation_costs(library: Subject, places: int) -> dict[str, float]:
    """Cold is the first use of a directory in a mount. Warm is another name in it, which the kernel has not cached.

    A small volume is soon cached whole, even for cold calls; only the first call of a mount finds nothing in memory.
    Each operation has albums of its own, so that it meets only what is stored in blocks.
    """
    albums = random.Random(1).sample(range(library.shape.directories), places * len(OPERATIONS))
    firsts = []
    for album in albums[:FIRST_CALLS]:
        with library.volume.mounted() as root:
            firsts.append(timed(os.stat, root / library.shape.pictures(album)[0]))
    costs = {"stat first": statistics.mean(firsts)}
    undoing: list[tuple[Action, Path]] = []
    for turn, (name, (operation, undo)) in enumerate(OPERATIONS.items()):
        with library.volume.mounted() as root:
            for index, (state, middle) in enumerate([("cold", statistics.mean), ("warm", statistics.median)]):
                paths = [root / library.shape.pictures(album)[index] for album in albums[turn :: len(OPERATIONS)]]
                costs[f"{name} {state}"] = middle([timed(operation, path) for path in paths])
                undoing += [(undo, path) for path in paths]
    with library.volume.mounted():
        for undo, path in undoing:
            undo(path)
    return costs


def operations(library: Subject, scale: float) -> Iterator[Figure]:
    """stat, create, rename and unlink beside a volume a hundredth the size"""
    with subject() as small:
        small.fill(Shape.at(scale / 100))
        for volume in (small, library):
            volume.drive("compact")  # or it would answer from unmerged changes, which are in memory
        places = min(PLACES, small.shape.directories // len(OPERATIONS))
        beside = operation_costs(small, places)
    for name, seconds in operation_costs(library, places).items():
        key = name.replace(" ", "_")
        yield Figure(f"{key}_us", name, seconds * 1e6, "µs")
        yield Figure(f"{key}_ratio", f"{name} beside a hundredth", seconds / beside[name], "times", 1.5)


def restore(library: Subject, scale: float) -> Iterator[Figure]:
    """a new stick from the shadow"""
    library.stick.erase()
    before = library.busy_seconds()
    seconds = timed(run, built("create_metafs"), "--restore", *stores(library.disk, library.stick))
    busy = library.busy_seconds() - before
    with library.volume.mounted() as root:
        (root / library.shape.pictures(library.shape.directories - 1)[-1]).read_bytes()
    yield Figure("restore_s", "restore", seconds, "s", 30)
    yield Figure("restore_devices_s", "restore: the devices' share", busy, "s")


def fill_journal(library: Subject, scale: float) -> float:
    """Leaves the journal near its longest, with no clean end, and returns its MiB."""
    shape = library.shape
    return library.drive("crash", shape.files, shape.directories, max(1, round(1000 * scale)))["journal_bytes"] / MiB


def cut_during_checkpoint(library: Subject) -> None:
    """The first commit after an unclean end is a checkpoint; until it is whole, the long journal counts."""
    volume, patience = library.volume, time.monotonic() + 10
    for device in volume.devices:
        device.faults = True
        device.replug()
    volume.mount()
    volume.root.chmod(0o700)
    with subprocess.Popen(["sync", volume.root], stderr=subprocess.DEVNULL):
        while not library.stick.stats()["writes"] and time.monotonic() < patience:
            time.sleep(0.001)
        cut_power(volume, random.Random(1))
    for device in volume.devices:
        device.faults = False
    restore_power(volume)


def crash(library: Subject, scale: float) -> Iterator[Figure]:
    """mount time after a kill and after a power cut, with the journal near its longest"""
    yield Figure("kill_journal_mib", "journal at the kill", fill_journal(library, scale), "MiB")
    yield Figure("kill_mount_s", "mount after the kill", library.mount_seconds(), "s", 1)
    fill_journal(library, scale)
    cut_during_checkpoint(library)
    blocks = json.loads(run(built("check_metafs"), library.stick.image, 1, "--json"))["blocks"]
    left = sum(block["fill_bytes"] for block in blocks if block["use"] == "journal")
    yield Figure("cut_journal_mib", "journal's blocks after the power cut", left / MiB, "MiB")
    yield Figure("cut_mount_s", "mount after the power cut", library.mount_seconds(), "s", 1)


def lifetime_years(erased_bytes_a_day: float) -> float:
    return STICK_BYTES * ERASE_CYCLES / erased_bytes_a_day / YEAR_DAYS


def wear(library: Subject, scale: float) -> Iterator[Figure]:
    """what scattered changes and a recorder write to the stick, and how long it lasts"""
    shape = (library.shape.files, library.shape.directories)
    bulk, singles, rounds = (max(1, round(count * scale)) for count in (400_000, 4000, 120))
    recording = (STREAMS, rounds, STREAM_BYTES_PER_SECOND * SYNC_SECONDS)
    commits_a_day = DAY_SECONDS // SYNC_SECONDS
    for key, name, job, numbers, count, a_day in [
        ("bulk_chmod", "bulk chmod", "chmod", (*shape, 1, bulk), bulk, 1_000_000),
        ("committed_chmod", "committed chmod", "chmod", (*shape, singles, 1), singles, commits_a_day),
        ("recorder_fsync", "recorder's fsync", "record", recording, STREAMS * rounds, STREAMS * commits_a_day),
    ]:
        before = library.stick.stats()
        library.drive(job, *numbers, paced=True)
        after = library.stick.stats()
        written, erases = (after[key] - before[key] for key in ("written_bytes", "erases"))
        erased = max(written, erases * ERASE_BLOCK_BYTES)  # the simulator counts a block only when it is closed
        yield Figure(f"{key}_written_bytes", f"{name}: written", written / count, "bytes each")
        yield Figure(f"{key}_erased_bytes", f"{name}: erased", erased / count, "bytes each")
        if scale >= 1:  # a smaller library has less to rewrite in a merge, and would seem to last far longer
            years = lifetime_years(erased / count * a_day)
            yield Figure(f"{key}_lifetime_years", f"{name}: lifetime at {a_day:,} a day", years, "years")


def peak_mib(library: Subject) -> float:
    (daemon,) = library.volume.daemons
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon}/status").read_text())[0]) / 1024


def memory(library: Subject, scale: float) -> Iterator[Figure]:
    """the daemon's peak resident memory"""
    nodes, piece = library.shape.files + library.shape.directories, bytes(MiB)
    with library.volume.mounted() as root:
        if (seen := run("find", root, "-printf", r"%s\n").count("\n")) < nodes:
            raise BenchError(f"the walk saw {seen} of {nodes} files and directories")
        yield Figure("walk_peak_mib", "daemon's peak after a walk of the tree", peak_mib(library), "MiB", BUDGET_MIB)
        for number in range(max(1, round(250 * scale))):
            (root / f"new{number}.jpg").write_bytes(piece * 4)
        yield Figure("write_peak_mib", "daemon's peak after writing as well", peak_mib(library), "MiB", BUDGET_MIB)
