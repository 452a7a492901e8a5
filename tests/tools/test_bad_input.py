"""Each refusal names the device and the way out, and leaves every file and device as it was."""

import ctypes
import os
import resource
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mountkit import KiB, MiB, is_mounted, need_fuse, need_root, program, run, tool
from toolkit import CHECK_FAILURE, FAILURE, USAGE, blank, create, poke

SMALL = {"stick": "4M", "disk": "8M"}


def snapshot(top: Path) -> dict:
    """Every image below `top`, which includes those behind loop devices. Mounts are not entered."""
    found = {}
    for path in top.iterdir():
        if path.is_symlink() or is_mounted(path):
            found[path] = None
        elif path.is_dir():
            found |= snapshot(path)
        elif path.suffix != ".log":
            with open(path, "rb") as file:
                found[path] = hash(file.read())
    return found


@pytest.fixture
def refused(scratch):
    def attempt(name, *arguments, says, status=FAILURE, **options):
        before = snapshot(scratch)
        result = run(program(name), *arguments, status=status, **{"cwd": scratch, **options})
        for words in says:
            assert str(words) in result.stderr
        assert snapshot(scratch) == before

    return attempt


@pytest.fixture
def nobody_opens(refused, scratch):
    """The mount and the checker, also as a repairer, must all refuse these devices."""
    need_fuse()
    point = scratch / "elsewhere"
    point.mkdir()

    def attempt(*devices, says):
        refused("fuse_metafs", point, *devices, says=says)
        refused("check_metafs", *devices, says=says, status=CHECK_FAILURE)
        refused("check_metafs", *devices, "--repair", says=says, status=CHECK_FAILURE)

    return attempt


def write_partition_table(image: Path, *partitions: tuple[int, int]) -> None:
    entries = b"".join(struct.pack("<B3xB3xII", 0, 0x83, start // 512, size // 512) for start, size in partitions)
    poke(image, 446, entries.ljust(64, b"\0") + b"\x55\xaa")


def occupy(image: Path, content: str) -> None:
    if content == "partition table":
        write_partition_table(image, (MiB, 4 * MiB))
    elif content == "linux_raid_member":
        poke(image, 4 * KiB, struct.pack("<II136xQ", 0xA92B4EFC, 1, 4 * KiB // 512).ljust(4 * KiB, b"\0"))
    elif content == "MetaFS":
        create(image)
    else:
        run(tool({"ext4": "mkfs.ext4", "swap": "mkswap"}[content]), image)


@pytest.fixture
def partitioned(scratch, loop_device):
    """A loop device and its two partitions. Without udev nobody else would make their nodes."""
    image = blank(scratch / "whole.img", 20 * MiB)
    write_partition_table(image, (MiB, 8 * MiB), (9 * MiB, 10 * MiB))
    whole = loop_device(image, "--partscan")
    run(tool("partx"), "--update", whole)
    nodes = scratch / "nodes"
    nodes.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64k", "nodes", nodes)
    for number in (1, 2):
        major, minor = map(int, Path(f"/sys/class/block/{whole.name}p{number}/dev").read_text().split(":"))
        os.mknod(nodes / f"part{number}", 0o60600, os.makedev(major, minor))
    return whole, nodes / "part1", nodes / "part2"


@pytest.mark.parametrize("role", ["--meta", "--data", "--journal"])
@pytest.mark.parametrize("content", ["ext4", "swap", "partition table", "MetaFS"])
def test_a_device_that_holds_something_needs_force(refused, scratch, role, content):
    images = {flag: blank(scratch / f"{flag[2:]}.img", 8 * MiB) for flag in ("--meta", "--data", "--journal")}
    devices = [word for pair in images.items() for word in pair]
    occupy(images[role], content)
    refused("create_metafs", *devices, says=[images[role], content, "--force"])
    create(*devices, "--force")
    assert not run(tool("wipefs"), images[role]).stdout


def test_probing_filling_and_restoring_refuse_a_device_that_holds_something(refused, new_volume, scratch):
    image = blank(scratch / "used.img", 8 * MiB)
    occupy(image, "ext4")
    disk = new_volume(**SMALL).disk
    for form in (["--probe"], [4, 64, "f"], ["--meta-size", "4M"], ["--restore", "--data", disk]):
        refused("create_metafs", image, *form, says=[image, "ext4", "--force"])


@pytest.mark.parametrize("part", ["stick", "disk", "journal"])
@pytest.mark.parametrize("content", ["swap", "partition table", "linux_raid_member"])
def test_what_was_written_over_a_volume_is_not_repaired_away(refused, new_volume, scratch, part, content):
    volume = new_volume(**SMALL, journal="4M")
    image = getattr(volume, part)
    occupy(image, content)
    says = [image, content, "written over a MetaFS volume"]
    refused("fuse_metafs", volume.root, *volume.devices, says=says)
    if content != "linux_raid_member" or part == "disk":  # on flash it lies where there is nothing to repair
        refused("check_metafs", *volume.devices, "--repair", says=says, status=CHECK_FAILURE)
    refused("create_metafs", image, says=[image, content, "--force"])
    if part == "disk":
        refused("create_metafs", "--restore", "new.img", "--meta-size", "4M", "--data", image, says=says)
    else:
        targets = {"stick": [image], "journal": ["new.img", "--meta-size", "4M", "--journal", image]}
        refused("create_metafs", "--restore", *targets[part], "--data", volume.disk, says=[image, "--force"])
    volume.mount("ro").unmount()
    offset = run(tool("wipefs"), "--noheadings", "--output", "OFFSET", image).stdout.strip()
    run(tool("wipefs"), "--force", "--offset", offset, image)
    volume.mount()


def test_what_is_to_be_formatted_is_never_searched_for(refused, new_volume):
    disk = new_volume(**SMALL).disk
    for form in (["--restore", "--data", disk], []):
        refused("create_metafs", "--meta", "LABEL=x", "--meta-size", "4M", *form, says=["by its path"], status=USAGE)


def test_a_restore_spares_another_volume_s_stick(refused, new_volume):
    ours, theirs = new_volume(**SMALL), new_volume(**SMALL)
    refused("create_metafs", "--restore", theirs.stick, "--data", ours.disk, says=[theirs.stick, "--force"])


def test_a_restore_spares_a_stick_that_is_ahead_of_the_shadow(refused, new_volume):
    volume = new_volume(**SMALL).mount()
    with open(volume / "only on the stick", "w") as file:
        os.fsync(file.fileno())
    volume.kill()
    refused("create_metafs", "--restore", *volume.devices, says=[volume.stick, "the shadow", "mount it"])
    assert (volume.mount() / "only on the stick").exists()


def test_a_mounted_filesystem_is_refused_even_with_force(refused, loop_device, scratch, cleanup):
    device, point = loop_device("8M"), scratch / "ext4"
    occupy(device, "ext4")
    point.mkdir()
    run("mount", "-o", "ro", device, point)
    cleanup.callback(run, "umount", point)
    for form in ([device], [device, "--probe"], [device, 4, 64, "f"], ["new.img", 4, 64, "--data", device]):
        refused("create_metafs", "--force", *form, says=[device, "mounted or in use", "unmount"])


def test_an_image_behind_a_loop_device_is_in_use(refused, loop_device, scratch):
    image = blank(scratch / "behind.img", 8 * MiB)
    loop_device(image)
    refused("create_metafs", "--force", image, says=[image, "losetup -d"])


def test_partitions(refused, partitioned):
    whole, first, second = partitioned
    refused("create_metafs", whole, says=[whole, "partition table", "--force"])
    refused("create_metafs", "-f", "--meta", first, "--data", whole, says=[whole, "in use"])
    refused("create_metafs", "-f", "--meta", whole, "--data", second, says=[second, "in use"])
    refused("create_metafs", first, 9, 64, says=[first, "has only 8 MiB", "ask for less"])
    create("--meta", first, "--data", second, "--block-size", "96K")
    run(program("check_metafs"), "--meta", first, "--data", second)
    (first_block_offset,) = struct.unpack_from("<Q", first.read_bytes(), 152)
    assert (MiB + first_block_offset) % (96 * KiB) == 0


def test_a_volume_that_is_already_mounted(new_volume, loop_device, scratch):
    """Each program waits two seconds in case the daemon is leaving, so they run side by side."""
    point = scratch / "second"
    point.mkdir()
    volumes = [new_volume(**SMALL).mount(), new_volume(stick=loop_device("4M"), disk=loop_device("8M")).mount()]
    attempts = [
        (device, status, [program(name), *arguments])
        for volume in volumes
        for device, status, name, arguments in [
            (volume.stick, FAILURE, "create_metafs", ["--force", *volume.devices]),
            (
                volume.disk,
                FAILURE,
                "create_metafs",
                ["--restore", "-f", blank(volume.home / "new.img", 4 * MiB), "--data", volume.disk],
            ),
            (volume.stick, FAILURE, "fuse_metafs", [point, *volume.devices]),
            (volume.stick, CHECK_FAILURE, "check_metafs", ["--repair", *volume.devices]),
            (volume.stick, CHECK_FAILURE, "check_metafs", [volume.stick, 1]),
        ]
    ]
    before = snapshot(scratch)
    with ThreadPoolExecutor(len(attempts)) as pool:
        results = list(pool.map(lambda attempt: run(*attempt[2], status=attempt[1]), attempts))
    for (device, _, _), result in zip(attempts, results, strict=True):
        assert f"{device} is already mounted" in result.stderr and "unmount it" in result.stderr
    assert snapshot(scratch) == before


@pytest.mark.parametrize(
    "arguments, culprit",
    [
        ("--meta a.img --meta-size 1M", "a.img"),
        ("a.img 16 4096", "a.img"),
        ("a.img 16 4096 f", "a.img"),
        ("--meta a.img --meta-size 1M --probe", "a.img"),
        ("--meta a.img --meta-size 8M --data b.img --data-size 1M", "b.img"),
        ("--meta a.img --meta-size 8M --journal c.img --journal-size 100K", "c.img"),
        ("--meta empty.img", "empty.img"),
    ],
)
def test_a_device_that_is_too_small_is_refused(refused, scratch, arguments, culprit):
    blank(scratch / "empty.img", 0)
    refused("create_metafs", *arguments.split(), says=[f"{culprit} is too small", "use a larger"])


def test_a_stick_too_small_for_the_shadow(refused, new_volume, scratch):
    volume = new_volume(stick="16M", disk="16M").mount()
    for number in range(250):
        (volume / str(number)).symlink_to("x" * 4000)
    volume.unmount()
    new = scratch / "new.img"
    new.write_bytes(os.urandom(4 * MiB))
    refused("create_metafs", "--restore", "-f", new, "--data", volume.disk, says=[f"{new} is too small", "larger"])


@pytest.mark.parametrize("part", ["stick", "disk", "journal"])
def test_a_shrunk_device_is_refused(nobody_opens, refused, new_volume, part):
    volume = new_volume(stick="4M", disk="10M", journal="4M")
    volume.check_at_end = False
    image = getattr(volume, part)
    os.truncate(image, image.stat().st_size - MiB)
    says = [f"{image} has shrunk", "give it its size back"]
    nobody_opens(*volume.devices, says=says)
    if part == "disk":
        for size in (9 * MiB, 5 * MiB):
            os.truncate(image, size)
            refused("create_metafs", "--restore", "new.img", 4, 64, "--data", image, says=says)


@pytest.mark.parametrize("doubt", ["journal added", "journal forgotten", "older disk"])
def test_a_restore_spares_a_stick_that_is_newer(refused, new_volume, doubt):
    volume = new_volume(**SMALL, journal="4M" if doubt == "journal forgotten" else None)
    older_disk = volume.disk.read_bytes()
    (volume.mount() / "newest").mkdir()
    run("sync", volume.root)
    if doubt == "older disk":
        (volume.remount() / "newer still").mkdir()
        volume.unmount()
        volume.disk.write_bytes(older_disk)
    else:
        volume.kill()
    restore = ["--restore", "--meta", volume.stick, "--data", volume.disk]
    volume.journal = volume.home / "new.img" if doubt == "journal added" else None
    if volume.journal:
        restore += ["--journal", volume.journal, "--journal-size", "4M"]
    refused("create_metafs", *restore, says=[f"{volume.stick} is the volume's own stick", "--force"])
    create(*restore, "--force")
    assert not os.listdir(volume.mount().root)


def test_the_same_device_twice(nobody_opens, refused, new_volume, loop_device, scratch):
    image, device = new_volume(**SMALL).stick, loop_device("8M")
    (scratch / "hard").hardlink_to(image)
    (scratch / "usb-Cheap_Stick_0123-0:0").symlink_to(device)
    for first, second in ((image, image), (image, "hard"), (device, "usb-Cheap_Stick_0123-0:0")):
        says = [first, second, "the same device", "its own"]
        refused("create_metafs", "-f", "--meta", first, "--data", second, says=says)
        refused("create_metafs", "-f", "--meta", first, "--journal", second, says=says)
        nobody_opens("--meta", first, "--data", second, says=says)
    arguments = "--meta new.img --meta-size 8M --data ./new.img --data-size 8M"
    refused("create_metafs", *arguments.split(), says=["the same device"])


def test_swapped_devices_are_refused(nobody_opens, refused, new_volume):
    volume = new_volume(**SMALL)
    swapped = ["--meta", volume.disk, "--data", volume.stick]
    nobody_opens(*swapped, says=[volume.disk, "give it as --data", "swapped"])
    refused("create_metafs", "--restore", "--force", *swapped, says=[volume.stick, "give it as --meta", "swapped"])
    refused("check_metafs", volume.disk, 1, says=[volume.disk, "the data disk"], status=CHECK_FAILURE)


def test_halves_of_different_volumes(nobody_opens, new_volume):
    one, other = new_volume(**SMALL), new_volume(**SMALL)
    nobody_opens("--meta", one.stick, "--data", other.disk, says=[one.stick, other.disk, "formatted together"])


def test_no_volume_at_all(nobody_opens, refused, scratch):
    image = blank(scratch / "other.img", 8 * MiB)
    occupy(image, "ext4")
    says = [f"{image} is not part of a MetaFS volume", "check the name"]
    nobody_opens("--meta", image, says=says)
    refused("create_metafs", "--restore", "new.img", 4, 64, "--data", image, says=says)


def raise_version(image: Path) -> None:
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    sealed = struct.pack("<I", 99) + image.read_bytes()[20:4096]
    poke(image, 8, struct.pack("<Q", xxh3(sealed, len(sealed))) + sealed)


@pytest.mark.parametrize("part", ["stick", "disk"])
def test_a_newer_format(nobody_opens, refused, new_volume, part):
    volume = new_volume(**SMALL)
    volume.check_at_end = False
    image = getattr(volume, part)
    raise_version(image)
    says = [f"{image} has a newer format (version 99", "upgrade"]
    nobody_opens(*volume.devices, says=says)
    refused("create_metafs", image, says=[image, "--force"])
    if part == "disk":
        refused("create_metafs", "--restore", "new.img", 4, 64, "--data", image, says=says)


@pytest.mark.parametrize(
    "option, size, status",
    [("--meta-size", size, USAGE) for size in ("", "0", "-1", "big", "4X", "1e9", "0x100", "4M4", "1,5G", "99999P")]
    + [("--block-size", size, FAILURE) for size in ("4", "16K", "33K", "128M")]
    + [("--page-size", size, FAILURE) for size in ("512", "5K", "2M")]
    + [("--extent-size", size, FAILURE) for size in ("1K", "12K", "1M")],
)
def test_a_size_that_makes_no_sense(refused, option, size, status):
    usual = "--meta a.img --meta-size 8M --data b.img --data-size 8M".split()
    named = "block size" if option == "--block-size" else option
    refused("create_metafs", *usual, option, size, says=[named], status=status)


@pytest.mark.parametrize(
    "arguments, says",
    [
        ("", "--meta"),
        ("--data b.img", "--meta"),
        ("--meta=", "--meta needs a device"),
        ("--meta a.img --meta b.img", "twice"),
        ("--meta a.img b.img", "--data"),
        ("a.img b.img", "--data"),
        ("a.img 0 64", "VOLUME_MB"),
        ("a.img 8 many", "BLOCK_KB"),
        ("a.img 8 64 g", "only be f"),
        ("a.img 8 64 f f", "too many"),
        ("a.img 8 64 --block-size 64K", "once"),
        ("a.img 8 64 --probe", "--probe"),
        ("a.img --data-size 8M", "--data DEV"),
        ("a.img --journal-size 8M", "--journal DEV"),
        ("--restore a.img", "--data DEV"),
        ("--restore a.img --data b.img -L new", "--label"),
        ("--colour", "--colour"),
    ],
)
def test_a_command_line_that_makes_no_sense(refused, arguments, says):
    refused("create_metafs", *arguments.split(), says=[says, "--help"], status=USAGE)


def test_a_path_that_is_no_device(refused, scratch):
    (scratch / "unplugged").symlink_to("gone")
    refused("create_metafs", "missing.img", says=["missing.img", "--meta-size"])
    refused("create_metafs", "unplugged", 8, 64, says=["unplugged", "leads nowhere"])
    refused("create_metafs", "no/folder.img", 8, 64, says=["no/folder.img cannot be created"])
    refused("create_metafs", scratch, says=[scratch, "neither a block device nor an image"])
    refused("create_metafs", "bell\a\x1b[2J.img", says=[r"bell\x07\x1b[2J.img"])
    refused("create_metafs", "a.img", 8, 64, "-L", "x" * 64, says=["--label", "63"])


def test_a_mistyped_device_does_not_become_a_file(scratch):
    """In a mount namespace whose /dev is empty and its own."""
    need_root()
    script = 'mount -t tmpfs dev /dev && cd /dev && ! "$0" "$1" 8 64 && ls -A /dev'
    for path in ("/dev/sdq", "//dev/./sdq", "sdq"):
        result = run("unshare", "--mount", "sh", "-c", script, program("create_metafs"), path)
        assert f"{path}: no such device" in result.stderr and not result.stdout


def test_an_image_that_cannot_grow_leaves_the_other_as_it_was(refused, scratch):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (16 * MiB, 16 * MiB))

    blank(scratch / "a.img", MiB)
    arguments = "--meta a.img --meta-size 8M --data b.img --data-size 1G".split()
    refused("create_metafs", *arguments, says=["b.img cannot be made 1 GiB long"], preexec_fn=limit_files)


def test_a_write_protected_device(refused, loop_device):
    protected = loop_device("8M", "--read-only")
    other = loop_device("8M")
    occupy(other, "ext4")
    refused("create_metafs", "-f", "--meta", other, "--data", protected, says=[protected, "write-protected"])
