"""Grows the released volume into the pool that test_compat.py opens. As root: meson compile -C build compat-pool

Once a release has written pools, this archive is never made again.
"""

import os
from pathlib import Path

from make_volume import ARCHIVE as ONE_DISK
from make_volume import cut_short, pack, pattern
from mountkit import KiB, MiB, blank_image, need_root, program, run
from trees import fallocate, opened

ARCHIVE = Path(__file__).with_name("format-1-pool.tar.xz")
WIDE_BYTES = 14 * MiB  # more than disk 2 holds


def metafsctl(*words) -> None:
    run(program("metafsctl"), *words)


def test_make_pool(new_volume):
    need_root()
    volume = new_volume(format=False)
    run("tar", "-C", volume.home, "-xf", ONE_DISK)
    sizes = {"larger": "80M", "disk2": "12M", "disk3": "76M", "replacement": "76M"}
    larger, second, third, replacement = (blank_image(volume.home / f"{name}.img", sizes[name]) for name in sizes)

    volume.mount()
    metafsctl("disk", "add", volume.root, second)
    metafsctl("disk", "add", volume.root, third)
    metafsctl("move", volume / "large", volume / "sliced", "--to", 3)
    metafsctl("disk", "replace", volume.root, 1, larger)
    (home := volume / "home").mkdir()
    metafsctl("move", home, "--to", 2)
    (home / "at home").write_bytes(pattern("at home", 10_000))
    with opened(home / "set aside") as fd:
        fallocate(fd, 0, 0, 256 * KiB)
        os.pwrite(fd, b"written", 64 * KiB)
    (home / "wide").write_bytes(pattern("wide", WIDE_BYTES))
    (volume / "bulky").write_bytes(bytes(64 * MiB))  # so that a replacement takes several steps
    metafsctl("move", volume / "bulky", "--to", 3)

    (volume / "trimmed").write_bytes(pattern("trimmed", 5 * MiB))
    (volume / "in the journal").rename(volume / "in the shadow")
    volume.unmount()
    larger.replace(volume.disk)
    volume.more_disks = [second, third]
    cut_short(volume.mount(), "-r", replacement)
    pack(volume, ARCHIVE)
