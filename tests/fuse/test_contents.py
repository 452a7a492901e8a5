"""The bytes of files, and the space that they take."""

import errno
import mmap
import os

import pytest
from mountkit import KiB, MiB, TiB, need_root, wait_until
from trees import COLLAPSE_RANGE, KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE, data_runs, fails_with, fallocate, noise, opened


def free_bytes(volume) -> int:
    room = os.statvfs(volume.root)
    return room.f_bavail * room.f_frsize


def taken_bytes(path) -> int:
    return os.stat(path).st_blocks * 512


def test_sizes_around_every_boundary(volume):
    sizes = [edge + step for edge in (1, 4 * KiB, 128 * KiB, 4 * MiB) for step in (-1, 0, 1)]
    for size in sizes:
        (volume / str(size)).write_bytes(noise(size, size))
    volume.remount()
    assert [size for size in sizes if (volume / str(size)).read_bytes() != noise(size, size)] == []


def test_an_unlinked_file_lives_until_it_is_closed(volume):
    empty = free_bytes(volume)
    with opened(volume / "f") as fd:
        os.write(fd, noise(8 * MiB))
        (volume / "f").unlink()
        os.write(fd, b"more")
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.listdir(volume.root) == []
        assert os.fstat(fd).st_nlink == 0
        assert os.pread(fd, 9 * MiB, 0) == noise(8 * MiB) + b"more"
        assert free_bytes(volume) <= empty - 8 * MiB
    wait_until(lambda: free_bytes(volume) > empty - MiB, "the space to come back")


def test_truncate_never_brings_old_bytes_back(volume):
    (volume / "f").write_bytes(noise(MiB))
    os.truncate(volume.remount() / "f", 5001)
    os.truncate(volume / "f", MiB)
    assert (volume.remount() / "f").read_bytes() == noise(MiB)[:5001].ljust(MiB, b"\0")
    assert taken_bytes(volume / "f") <= 128 * KiB


def test_seek_finds_holes_and_data(volume):
    runs = [(MiB, MiB + 8 * KiB), (9 * MiB, 10 * MiB)]
    with opened(volume / "f") as fd:
        for start, end in runs:
            os.pwrite(fd, noise(end - start), start)
        os.ftruncate(fd, 20 * MiB)
        assert list(data_runs(fd)) == runs
    with opened(volume.remount() / "f") as fd:
        assert list(data_runs(fd)) == runs
        assert os.lseek(fd, 0, os.SEEK_HOLE) == 0
        assert os.pread(fd, MiB, 0) == bytes(MiB)
        with fails_with(errno.ENXIO):
            os.lseek(fd, 20 * MiB, os.SEEK_HOLE)
    assert taken_bytes(volume / "f") == MiB + 8 * KiB


@pytest.mark.parametrize(("mode", "size"), [(0, 8 * MiB), (KEEP_SIZE, 4)])
def test_fallocate_sets_space_aside(volume, mode, size):
    empty = free_bytes(volume)
    with opened(volume / "f") as fd:
        os.write(fd, b"head")
        fallocate(fd, mode, 0, 8 * MiB)
    assert (volume.remount() / "f").read_bytes() == b"head".ljust(size, b"\0")
    assert taken_bytes(volume / "f") == 8 * MiB
    assert free_bytes(volume) <= empty - 8 * MiB


@pytest.mark.parametrize("mode", [PUNCH_HOLE | KEEP_SIZE, ZERO_RANGE, ZERO_RANGE | KEEP_SIZE])
def test_fallocate_zeroes_exactly_the_range(volume, mode):
    expected = bytearray(noise(2 * MiB))
    with opened(volume / "f") as fd:
        os.write(fd, expected)
        for offset, length in ((10, 20), (5001, MiB), (2 * MiB - 7, 100)):
            fallocate(fd, mode, offset, length)
            expected[offset : offset + length] = bytes(length)
    assert (volume.remount() / "f").read_bytes() == (expected[: 2 * MiB] if mode & KEEP_SIZE else expected)
    assert (taken_bytes(volume / "f") < 2 * MiB) == bool(mode & PUNCH_HOLE)


def test_fallocate_refuses_what_it_cannot_do(volume):
    with opened(volume / "f") as fd:
        os.write(fd, noise(MiB))
        with fails_with(errno.EOPNOTSUPP):
            fallocate(fd, COLLAPSE_RANGE, 0, 4 * KiB)
        with fails_with(errno.ENOSPC):
            fallocate(fd, ZERO_RANGE, 0, TiB)
    assert (volume.remount() / "f").read_bytes() == noise(MiB)


def test_shared_mapping_writes_through(volume):
    with opened(volume / "f") as fd:
        os.ftruncate(fd, MiB + 5)
        mapping = mmap.mmap(fd, 0)
        mapping[:] = noise(MiB + 5)
        mapping.flush()
        os.pwrite(fd, b"written", 100)
        assert mapping[100:107] == b"written"
    mapping[100:107] = b"mapped!"  # with no msync
    mapping.close()
    assert (volume.remount() / "f").read_bytes() == noise(MiB + 5)[:100] + b"mapped!" + noise(MiB + 5)[107:]


def test_direct_io_agrees_with_buffered(volume):
    aligned = mmap.mmap(-1, 2 * MiB)
    aligned[:] = noise(2 * MiB)
    with opened(volume / "f", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as direct, opened(volume / "f") as buffered:
        assert os.write(direct, aligned) == 2 * MiB
        assert os.pread(buffered, 2 * MiB, 0) == noise(2 * MiB)
        os.pwrite(buffered, b"new", 0)
        assert os.preadv(direct, [aligned], 0) == 2 * MiB
    assert (volume.remount() / "f").read_bytes() == aligned[:] == b"new" + noise(2 * MiB)[3:]


def test_statfs_and_st_blocks_are_true_at_once(volume):
    before, empty = os.statvfs(volume.root), free_bytes(volume)
    assert 240 * MiB < empty <= before.f_blocks * before.f_frsize <= 256 * MiB
    (volume / "f").write_bytes(noise(10 * MiB + 1))
    assert taken_bytes(volume / "f") == 10 * MiB + 4 * KiB
    assert 10 * MiB < empty - free_bytes(volume) < 11 * MiB
    after = os.statvfs(volume.root)
    assert after.f_files - after.f_ffree == before.f_files - before.f_ffree + 1
    (volume / "f").unlink()
    wait_until(lambda: free_bytes(volume) > empty - MiB, "the space to come back")


def test_a_full_disk_says_so_in_write_and_can_be_emptied(new_volume):
    volume = new_volume(disk="32M").mount()
    piece, written = noise(MiB), 0
    with opened(volume / "f") as fd:
        with fails_with(errno.ENOSPC):
            for _ in range(40):
                written += os.write(fd, piece)
        os.fsync(fd)
    assert written > 24 * MiB
    assert (volume.remount() / "f").read_bytes() == (piece * 32)[:written]
    (volume / "f").unlink()
    (volume / "again").write_bytes(piece * 24)


def test_a_file_of_more_than_100_terabytes(volume):
    offsets = [2**32 - 3, 100 * TiB - 3, 2**61]
    with opened(volume / "f") as fd:
        for offset in offsets:
            os.pwrite(fd, b"%d" % offset, offset)
    with opened(volume.remount() / "f") as fd:
        assert [int(os.pread(fd, 20, offset).rstrip(b"\0")) for offset in offsets] == offsets
        assert len(list(data_runs(fd))) == 3
        assert taken_bytes(fd) == 20 * KiB
        with fails_with(errno.EFBIG):
            os.ftruncate(fd, 2**63 - 1)
        os.ftruncate(fd, 2**32)
        assert taken_bytes(fd) == 4 * KiB


def test_a_volume_of_more_than_100_terabytes(new_volume):
    need_root()  # for the tmpfs: few other filesystems hold such an image
    volume = new_volume(disk="128T").mount()
    assert free_bytes(volume) > 127 * TiB
    with opened(volume / "filler") as fd:
        fallocate(fd, 0, 0, 110 * TiB)
        os.pwrite(fd, b"deep", 109 * TiB)
    (volume / "beyond").write_bytes(noise(MiB))
    assert (volume.remount() / "beyond").read_bytes() == noise(MiB)
    with opened(volume / "filler") as fd:
        assert os.pread(fd, 6, 109 * TiB - 1) == b"\0deep\0"
    assert 17 * TiB < free_bytes(volume) < 18 * TiB
