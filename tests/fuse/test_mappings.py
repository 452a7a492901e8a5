"""What the kernel's cache holds and the daemon does not: mapped writes, and writes that were refused."""

import contextlib
import errno
import json
import mmap
import os
import random

import pytest
from mountkit import GiB, KiB, MiB, program, run
from trees import data_runs, fails_with, noise, opened

PAGE = mmap.PAGESIZE


@contextlib.contextmanager
def mapped(path, size):
    with opened(path) as fd:
        os.ftruncate(fd, size)
        with mmap.mmap(fd, size) as memory:
            yield fd, memory


def fill(volume):
    with opened(volume / "filler") as fd, fails_with(errno.ENOSPC):
        while True:
            os.write(fd, bytes(128 * KiB))
    with opened(volume / "crumbs") as fd, fails_with(errno.ENOSPC):
        while True:
            os.write(fd, bytes(4 * KiB))


def status_of(volume) -> dict:
    return json.loads(run(program("metafsctl"), "status", "--json", volume.root, status=None).stdout)


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("copy", ["cp {0}/file {1}", "tar -C {0} -Sc file | tar -C {1} -x", "mv {0}/file {1}"])
def test_a_copy_has_what_a_mapping_still_holds(volume, scratch, copy, read_before):
    with mapped(volume / "file", 8 * MiB) as (_, memory):
        assert os.stat(volume / "file").st_blocks == 0
        if read_before:
            (volume / "file").read_bytes()  # then the writes cause no request at all
        memory[3 * MiB : 4 * MiB] = noise(MiB)
        assert os.stat(volume / "file").st_blocks > 0
        run("sh", "-ec", copy.format(volume.root, scratch))
        assert (scratch / "file").read_bytes() == bytes(3 * MiB) + noise(MiB) + bytes(4 * MiB)


def test_seeking_finds_exactly_the_pages_with_data(volume):
    seed = int(os.environ.get("METAFS_SEED", 1))
    print("seed", seed)
    chance, pages = random.Random(seed), set()
    with mapped(volume / "file", 2000 * PAGE + 1) as (fd, memory):
        for _ in range(60):
            first = chance.randrange(2001)
            for page in range(first, min(first + chance.choice([1, 1, 70]), 2001)):
                pages.add(page)
                place = min(page * PAGE + chance.randrange(PAGE), 2000 * PAGE)
                if first % 2:
                    memory[place] = 1
                else:
                    os.pwrite(fd, b"\1", place)
            found = {page for start, end in data_runs(fd) for page in range(start // PAGE, -(-end // PAGE))}
            assert found == pages


def test_a_copy_of_a_sparse_file_stays_sparse_after_reading(volume, scratch):
    with opened(volume / "file") as fd:
        for offset in (0, 100 * GiB):
            os.pwrite(fd, noise(MiB), offset)
    with opened(volume.remount() / "file") as fd:
        assert os.pread(fd, 16 * MiB, 0) == noise(MiB) + bytes(15 * MiB)
    run("cp", volume / "file", scratch)
    assert os.stat(scratch / "file").st_blocks * 512 == os.stat(volume / "file").st_blocks * 512 == 2 * MiB


def test_writing_back_keeps_a_time_that_was_set_meanwhile(volume):
    with mapped(volume / "file", MiB) as (fd, memory):
        created = os.fstat(fd).st_mtime_ns
        memory[:5] = b"first"
        memory.flush()
        assert os.fstat(fd).st_mtime_ns > created
        memory[:6] = b"second"
        os.utime(fd, (1000, 2000))
        memory.flush()
        assert os.fstat(fd).st_mtime == 2000
        os.pwrite(fd, b"third", 0)
        assert os.fstat(fd).st_mtime_ns > created


@pytest.mark.parametrize("read_before", [False, True])
def test_refused_bytes_cannot_be_read(new_volume, read_before):
    volume = new_volume("--block-size", "256K", disk="16M").mount()
    with opened(volume / "sparse") as fd:
        os.ftruncate(fd, 64 * MiB)
        fill(volume)
        for number, (skip, length) in enumerate([(0, PAGE), (0, 100), (100, 3 * PAGE), (0, MiB), (7, 2 * MiB)]):
            offset = number * 8 * MiB + skip
            if read_before:
                os.pread(fd, length, offset)
            with fails_with(errno.ENOSPC):
                os.pwrite(fd, b"x" * length, offset)
            assert os.pread(fd, length, offset) == bytes(length)


def test_the_rest_of_a_short_write_cannot_be_read(new_volume):
    volume = new_volume("--block-size", "256K", disk="16M").mount()
    with opened(volume / "sparse") as fd:
        os.ftruncate(fd, 64 * MiB)
        os.pwrite(fd, bytes(256 * KiB), 0)
        fill(volume)
        taken = os.pwrite(fd, b"x" * MiB, 0)
        assert 0 < taken < MiB
        assert os.pread(fd, MiB, 0) == b"x" * taken + bytes(MiB - taken)


def test_a_direct_write_that_fills_the_disk_says_so(new_volume):
    volume = new_volume("--block-size", "256K", disk="16M").mount()
    (volume / "odd").write_bytes(bytes(300 * KiB))
    result = run("dd", "if=/dev/zero", f"of={volume / 'file'}", "bs=1M", "oflag=direct", status=1)
    assert "No space left on device" in result.stderr


def test_a_mapped_write_that_finds_the_disk_full_is_never_silent(new_volume):
    volume = new_volume("--block-size", "256K", disk="16M").mount()
    with mapped(volume / "mapped", 4 * MiB) as (_, memory):
        fill(volume)
        memory[MiB : 2 * MiB] = noise(MiB)
        with fails_with(errno.ENOSPC):
            memory.flush()
    assert "/mapped: what was written" in volume.log and "No space left" in volume.log
    status = status_of(volume.remount())
    assert status["problems"] == ["writes_lost"]
    assert [(lost["path"], lost["offset"], lost["length"], lost["cause"]) for lost in status["damage"]] == [
        ("/mapped", MiB, MiB, "not_written")
    ]
    (volume / "filler").unlink()
    (volume / "mapped").write_bytes(noise(2 * MiB))
    assert status_of(volume)["healthy"]
