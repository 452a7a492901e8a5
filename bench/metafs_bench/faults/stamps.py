"""Contents that say which write they came from and where they belong, and libraries of files made of them."""

import errno
import os
import random
import re
from collections.abc import Container, Iterator
from pathlib import Path

from ..testbed.system import MiB

Library = dict[str, tuple[int, int]]  # path: tag, size
RECORD, PIECE = 512, 64 << 10
HEADER = re.compile(rb"<stamp ([0-9a-f]{12}) ([0-9a-f]{11})>")  # tag, offset; 32 bytes
FILLER = random.Random(4).randbytes(MiB + RECORD).replace(b"\0", b"\1")  # so that a hole never passes for contents


def stamp(tag: int, start: int, end: int) -> bytes:
    """What the write called `tag` puts between two offsets of its file."""
    records = []
    for at in range(start - start % RECORD, end, RECORD):
        skip = (tag * 7919 + at) % 1048573
        records.append(b"<stamp %012x %011x>%b" % (tag, at, FILLER[skip : skip + RECORD - 32]))
    return b"".join(records)[start % RECORD :][: end - start]


def write_library(root: Path, chance: random.Random) -> Library:
    """300 small files and 4 large ones, about 50 MB."""
    sizes = [int(2 ** chance.uniform(0, 18)) - 1 for _ in range(300)]
    sizes += [chance.randrange(4 * MiB, 16 * MiB) for _ in range(4)]
    library = {f"shelf{tag % 3}/album{tag % 20}/track{tag}": (tag, size) for tag, size in enumerate(sizes, 1)}
    for path, (tag, size) in library.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(stamp(tag, 0, size))
    return library


def verify_file(path: Path, tag: int, size: int) -> Iterator[str]:
    """Reads on past an error, which is raised at the end: what follows the damage must be right too."""
    at, failure = 0, None
    with open(path, "rb", buffering=0) as file:
        if (found := os.fstat(file.fileno()).st_size) != size:
            yield f"{found} bytes instead of {size}"
        while at < min(size, found):
            try:
                data = os.pread(file.fileno(), PIECE, at)
                if not data or data != stamp(tag, at, at + len(data)):
                    yield f"wrong bytes in a read of {len(data)} at {at}"
                    return
                at += len(data)
            except OSError as error:
                at, failure = at + PIECE, error if not failure or error.errno != errno.EIO else failure
    if failure:
        raise failure


def verify_prefix(path: Path, tag: int, least: int) -> Iterator[str]:
    """A file that was still growing holds at least `least` bytes, and whatever it holds is right."""
    if path.exists():
        yield from (f"{path.name}: {fault}" for fault in verify_file(path, tag, max(least, path.stat().st_size)))
    else:
        yield f"{path.name}: is missing"


def verify_folder(path: Path, names: set[str]) -> Iterator[str]:
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name not in names | {"lost+found"}:
                yield f"lists {entry.name!r}, which is not its own or comes twice"
            names = names - {entry.name}
    yield from (f"does not list {name}" for name in sorted(names))


def folders(library: Library) -> set[str]:
    return {str(folder) for path in library for folder in Path(path).parents}


def verify_library(root: Path, library: Library, damaged: Container[str] = ()) -> Iterator[str]:
    """Every name and byte is right; only the `damaged` paths may give EIO instead."""
    paths = [Path(path) for path in {*library, *folders(library)} - {"."}]
    checks = {
        folder: verify_folder(root / folder, {path.name for path in paths if str(path.parent) == folder})
        for folder in sorted(folders(library))
    }
    for path, check in (checks | {path: verify_file(root / path, *library[path]) for path in library}).items():
        try:
            yield from (f"{path}: {fault}" for fault in check)
        except OSError as error:
            if error.errno != errno.EIO or path not in damaged:
                yield f"{path}: {error.strerror}"
