"""The fault tests. Each takes a formatted volume and a source of chance, and yields the violations of one round."""

import contextlib
import errno
import itertools
import multiprocessing
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..testbed.devices import SimulatedDevice
from ..testbed.filesystems import Metafs, stores
from ..testbed.system import CommandError, MiB, built, run
from .churn import Churn
from .ledger import Ledger
from .stamps import HEADER, PIECE, RECORD, Library, folders, stamp, verify_library, verify_prefix, write_library
from .watchdog import SimulatedVolume, kill_daemons, take_down

COMMIT_INTERVAL = 5
UNPLUG_PATIENCE = 20  # seconds for a mount to notice, which it may do only at its next commit


def cut_power(volume: SimulatedVolume, chance: random.Random) -> None:
    for device in chance.sample(volume.devices, len(volume.devices)):
        device.control(f"cut {chance.getrandbits(31)}")
        time.sleep(chance.choice([0, 0.02]))
    kill_daemons(volume)


def restore_power(volume: SimulatedVolume) -> None:
    take_down(volume)
    for device in volume.devices:
        device.replug()


def cut(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """Power is cut in the middle of random work."""
    volume.mount()
    (top := volume.root / "work").mkdir(exist_ok=True)
    run("sync", volume.root)
    ledger = Ledger(top)
    with open(log_path := volume.root.parent / "log", "w+b", buffering=0) as log:
        churn, enough = Churn(top, ledger, log.fileno(), chance.getrandbits(32)), chance.randrange(500, 50_000)
        worker = multiprocessing.get_context("fork").Process(target=churn.run, daemon=True)
        worker.start()
        try:
            while worker.is_alive() and log.tell() < enough:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.02))
            counted = log.tell()
            cut_power(volume, chance)
        finally:
            worker.kill()
            worker.join()
    restore_power(volume)
    ledger.replay(log_path.read_bytes(), counted)
    with volume.mounted():
        yield from ledger.verify(Ledger(top))
    volume.check()


def interval(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """What was written a commit interval before a power cut is there after it, though nothing was ever fsynced."""
    written_by: list[tuple[float, int, int]] = []  # when, tag, size; a file is named after its tag
    volume.mount()
    until = time.monotonic() + COMMIT_INTERVAL * chance.uniform(1.2, 2.4)
    recording, length = os.open(volume.root / "1", os.O_WRONLY | os.O_CREAT), 0  # still open at the power cut
    try:
        for tag in itertools.count(2):
            size = (volume.root / str(tag)).write_bytes(stamp(tag, 0, int(2 ** chance.uniform(0, 17))))
            length += os.write(recording, stamp(1, length, length + chance.randint(1, PIECE)))
            written_by += [(time.monotonic(), tag, size), (time.monotonic(), 1, length)]
            time.sleep(0.05)
            if (cut_at := time.monotonic()) > until:
                break
        cut_power(volume, chance)
    finally:
        with contextlib.suppress(OSError):
            os.close(recording)
    restore_power(volume)
    owed = {tag: size for when, tag, size in written_by if when <= cut_at - COMMIT_INTERVAL}
    ages = {tag: cut_at - when for when, tag, size in written_by if owed.get(tag) == size}
    with volume.mounted() as root:
        for tag, size in owed.items():
            for fault in verify_prefix(root / str(tag), tag, size):
                yield f"{fault} (written {ages[tag]:.2f} s before the power cut)"
    volume.check()


def write_until_refused(root: Path, sizes: dict[int, int], chance: random.Random) -> OSError | None:
    """Writes files, slowly enough not to fill the disk. `sizes` learns, by tag, every byte that write() took."""
    until = time.monotonic() + UNPLUG_PATIENCE
    try:
        while time.monotonic() < until:
            tag, goal = len(sizes) + 1, 2 ** chance.uniform(0, 20)
            with open(root / str(tag), "xb", buffering=0) as file:
                sizes[tag] = 0
                while sizes[tag] < goal:
                    sizes[tag] += file.write(stamp(tag, sizes[tag], sizes[tag] + chance.randint(1, PIECE)))
                    time.sleep(0.002)
    except OSError as error:
        return error
    return None


def verify_read_only(root: Path, file: Path) -> Iterator[str]:
    def append() -> None:
        with open(file, "ab", buffering=0) as opened:
            opened.write(b"x")

    changes: dict[str, Callable[[], object]] = {
        "create": (root / "late").touch,
        "mkdir": (root / "later").mkdir,
        "append": append,
        "unlink": file.unlink,
    }
    for name, change in changes.items():
        try:
            change()
            yield f"{name} succeeded without a stick"
        except OSError as error:
            if error.errno != errno.EROFS:
                yield f"{name}: {error.strerror} instead of EROFS"


def unplug(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """The stick is pulled under load: the mount turns read-only, and no acknowledged write is lost."""
    assert volume.stick
    sizes: dict[int, int] = {}
    with volume.mounted() as root:
        old, new = root / "old", root / "new"
        library = write_library(old, chance)
        new.mkdir()

    def verify(when: str) -> Iterator[str]:
        yield from (f"{when}: {fault}" for fault in verify_library(old, library))
        for tag, size in sizes.items():
            yield from (f"{when}: {fault}" for fault in verify_prefix(new / str(tag), tag, size))

    volume.mount()
    pull = threading.Timer(chance.uniform(0.1, 1.5 * COMMIT_INTERVAL), volume.stick.control, ["unplug"])
    pull.start()
    try:
        error = write_until_refused(new, sizes, chance)
    finally:
        pull.cancel()
        pull.join()
    if not error:
        yield f"still writable after {UNPLUG_PATIENCE} s"
    elif error.errno not in (errno.EROFS, errno.EIO):  # the call that meets the failure may report it as it is
        yield f"the first error is {error}"
    yield from verify_read_only(new, old / next(iter(library)))
    yield from verify("unplugged")
    volume.unmount()
    volume.stick.replug()
    with volume.mounted():
        yield from verify("plugged in again")
    volume.check()


def stocked(volume: SimulatedVolume, chance: random.Random) -> Library:
    with volume.mounted() as root:
        return write_library(root, chance)


def written(image: Path) -> Iterator[tuple[int, bytes]]:
    """The pieces of a sparse image that are not holes, with their offsets."""
    with open(image, "rb", buffering=0) as file:
        at = 0
        try:
            while True:
                at = file.seek(at, os.SEEK_DATA)
                yield at, file.read(PIECE)
                at += PIECE
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise


def flip(device: SimulatedDevice, places: set[int], chance: random.Random) -> None:
    with open(device.image, "r+b", buffering=0) as file:
        for at in sorted(places):
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ chance.randrange(1, 256)]), at)
    device.settle()


def rot(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """One byte is flipped in each of a large file and twenty others."""
    library = stocked(volume, chance)
    least = 64 if isinstance(volume.filesystem, Metafs) else 4096  # a peer may keep a smaller file inside its metadata
    files = {tag: (path, size) for path, (tag, size) in library.items() if size > least}
    places: dict[int, list[int]] = {tag: [] for tag in [max(files), *chance.sample(sorted(files), 20)]}
    for start, data in written(volume.disk.image):
        for header in HEADER.finditer(data):
            tag, at = int(header[1], 16), int(header[2], 16)
            record = stamp(tag, at, min(at + RECORD, files[tag][1])) if tag in places else b""
            if record and data.startswith(record, header.start()):
                places[tag].append(start + header.start() + chance.randrange(len(record)))
    if not (damaged := {files[tag][0]: chance.choice(found) for tag, found in places.items() if found}):
        yield "no contents were found on the disk"
    flip(volume.disk, set(damaged.values()), chance)
    with volume.mounted() as root:
        yield from verify_library(root, library, damaged)


def rot_stick(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """Up to 16 of the bytes that were written to the stick are flipped."""
    assert volume.stick
    library, pieces = stocked(volume, chance), list(written(volume.stick.image))
    chosen = chance.choices(pieces, [len(data) - data.count(0) for _, data in pieces], k=chance.choice([1, 4, 16]))
    flip(volume.stick, {at + chance.choice([n for n, byte in enumerate(data) if byte]) for at, data in chosen}, chance)
    try:
        volume.mount()
    except CommandError as error:
        if not 0 < error.status < 100 or not error.said or re.search("Sanitizer|ABORTING", error.said):
            yield f"a crash, or a refusal without a message: {error}"
        return
    yield from verify_library(volume.root, library, {*library, *folders(library)})
    volume.unmount()


def fill(root: Path, library: Library, seed: int) -> None:
    """Writes files until not even a small one fits. `library` learns every byte that write() took."""
    chance = random.Random(seed)
    for most in (24, 16, 12):
        try:
            while True:
                tag, size, goal = chance.randrange(1 << 48), 0, 2 ** chance.uniform(most - 10, most)
                with open(root / f"{tag:x}", "xb", buffering=0) as file:
                    try:
                        while size < goal:
                            size += file.write(stamp(tag, size, size + chance.randint(1, min(int(goal), MiB))))
                    finally:
                        library[f"{tag:x}"] = tag, size
                        if chance.random() < 0.5:
                            os.fsync(file.fileno())
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def free_bytes(root: Path) -> int:
    return (room := os.statvfs(root)).f_bavail * room.f_frsize


def full(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """Four writers fill the disk; then all is read, and deleted."""
    library: Library = {}
    with volume.mounted() as root, ThreadPoolExecutor(4) as pool:
        before = free_bytes(root)
        for writer in [pool.submit(fill, root, library, chance.getrandbits(32)) for _ in range(4)]:
            writer.result()
    if (taken := sum(size for _, size in library.values())) < before / 2:
        yield f"ENOSPC after {taken} of {before} bytes"
    volume.check()
    with volume.mounted() as root:
        yield from verify_library(root, library)
        fill(root, library, chance.getrandbits(32))  # whatever room the remount gave back
        for path in library:
            (root / path).unlink()
        deadline = time.monotonic() + 10
        while (after := free_bytes(root)) < 0.99 * before and time.monotonic() < deadline:
            run("sync", "--file-system", root)  # never reaches a FUSE daemon, which has its commit interval
            time.sleep(0.2)
    with volume.mounted() as root:
        if (after := min(after, free_bytes(root))) < 0.99 * before:
            yield f"{after} bytes are free after deleting all, {before} were before"
    volume.check()


def lose(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """The stick is lost, and a blank one is restored from the disk."""
    assert volume.stick
    library = stocked(volume, chance)
    volume.stick.erase()
    run(built("create_metafs"), "--restore", *stores(volume.disk, volume.stick))
    with volume.mounted() as root:
        yield from verify_library(root, library)
    volume.check()


def asleep(volume: SimulatedVolume, chance: random.Random) -> Iterator[str]:
    """Work on names and attributes sends nothing to the disk, and an idle mount writes nothing."""
    with volume.mounted() as root:
        paths = [root / path for path in write_library(root, chance)]
        with contextlib.suppress(OSError):
            os.setxattr(paths[0], "user.title", b"title " * 100)

    def requests(devices: list[SimulatedDevice], *kinds: str) -> int:
        return int(sum(device.stats()[kind] for device in devices for kind in kinds))

    commands: list[list[object]] = [
        ["ls", "-lR", root],
        ["stat", *paths],
        ["getfattr", "-Rd", root],
        ["df", root],
        ["mv", *paths[:50], root],
        ["chmod", "600", *paths[50:]],
        ["ln", *paths[50:100], root],
        ["rm", *paths[75:]],
        ["sleep", 7],
    ]
    with volume.mounted():
        before = requests([volume.disk], "reads", "writes", "flushes")
        for command in commands:
            run(*command)
            if (after := requests([volume.disk], "reads", "writes", "flushes")) != before:
                yield f"{command[0]}: {after - before} requests to the disk"
            before = after
        before = requests(volume.devices, "writes", "flushes")
        time.sleep(7)
        if count := requests(volume.devices, "writes", "flushes") - before:
            yield f"idle: {count} writes and flushes"
