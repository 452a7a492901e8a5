"""What a tree holds, in a form that can be compared and stored as JSON, and small helpers around system calls."""

import contextlib
import ctypes
import errno
import hashlib
import os
import random
import stat
from collections.abc import Iterator
from pathlib import Path

import pytest

KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE, COLLAPSE_RANGE = 1, 2, 16, 8
NOREPLACE, EXCHANGE = 1, 2
AT_FDCWD = -100

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    checked(libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def rename(old: Path, new: Path, flags: int) -> None:
    checked(libc.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags))


@contextlib.contextmanager
def fails_with(*codes: int) -> Iterator[None]:
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes, caught.value


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def noise(length: int, seed: object = 0) -> bytes:
    return random.Random(str(seed)).randbytes(length)


def data_runs(fd: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end


def content_digest(path: Path) -> str:
    """Of the pieces that are not all zeros: it skips holes, and does not depend on where a filesystem has them."""
    digest, piece, done = hashlib.sha256(), 1 << 16, 0
    with opened(path, os.O_RDONLY) as fd:
        for start, end in data_runs(fd):
            for offset in range(max(start - start % piece, done), end, piece):
                data, done = os.pread(fd, piece, offset), offset + piece
                if data.count(0) != len(data):
                    digest.update(offset.to_bytes(8, "little") + data)
    return digest.hexdigest()[:32]


def describe_node(path: Path, exact: bool, content: bool) -> dict:
    status = path.lstat()
    names = os.listxattr(path, follow_symlinks=False)
    node = {
        "mode": stat.filemode(status.st_mode),
        "owner": f"{status.st_uid}:{status.st_gid}",
        "links": status.st_nlink,
        "mtime": status.st_mtime_ns,
        "xattrs": {n: hashlib.sha256(os.getxattr(path, n, follow_symlinks=False)).hexdigest()[:32] for n in names},
        "rdev": status.st_rdev,
    }
    if stat.S_ISLNK(status.st_mode):
        node["target"] = os.readlink(path)
    if stat.S_ISREG(status.st_mode):
        node |= {"size": status.st_size, "content": content_digest(path) if content else None}
    if exact:
        node |= {"inode": status.st_ino, "ctime": status.st_ctime_ns, "atime": status.st_atime_ns}
    return node


def describe(top: Path, exact: bool = True, content: bool = True) -> dict[str, dict]:
    """Every node by its path. Without `exact`, only what a faithful copy would have too."""
    found, pending = {}, [top]
    while pending:
        path = pending.pop()
        node = found[str(path.relative_to(top))] = describe_node(path, exact, content)
        if node["mode"].startswith("d"):
            pending += path.iterdir()
    return found


def plant_library(top: Path, albums: int = 4, photos: int = 10) -> None:
    """A small tree with the things that a careless copy loses."""
    top.mkdir(exist_ok=True)
    for album in range(albums):
        (top / f"album {album}").mkdir()
        for photo in range(photos):
            path = top / f"album {album}" / f"Bild_ä{photo}.jpg"
            path.write_bytes(noise(photo * 7919, (album, photo)))
            os.setxattr(path, "user.rating", b"%d" % photo)
    (top / "film.mkv").write_bytes(noise(3_000_001, "film"))
    (top / "favourite.mkv").hardlink_to(top / "film.mkv")
    (top / "latest").symlink_to("album 0")
    for age, path in enumerate([top, *top.rglob("*")]):
        os.utime(path, ns=(0, 1_500_000_000_123_456_700 - age * 10**9), follow_symlinks=False)
