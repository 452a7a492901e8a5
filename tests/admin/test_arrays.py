"""A member of an md mirror with its records at the end begins with the same bytes as the array."""

import os
import struct

import pytest
from mountkit import KiB, MiB, is_in_use, program, run, tool
from trees import content_digest

MD_MAGIC = 0xA92B4EFC
DRBD_MAGIC = 0x8374026B


def md_superblock(version: str, member_bytes: int) -> tuple[int, bytes]:
    """Where it lies, and as much of it as libblkid checks."""
    if version == "0.90":
        offset = member_bytes // (64 * KiB) * 64 * KiB - 64 * KiB
        return offset, struct.pack("<III20xI", MD_MAGIC, 0, 90, offset // KiB)
    offset = (member_bytes - 8 * KiB) // (4 * KiB) * 4 * KiB
    fields = struct.pack("<II136xQ", MD_MAGIC, 1, offset // 512).ljust(216, b"\0")
    total = sum(word for (word,) in struct.iter_unpack("<I", fields))
    return offset, fields + struct.pack("<I", (total + (total >> 32)) & 0xFFFFFFFF)


def make_member(image, version="1.0") -> int:
    """Turns the image of an array into that of one member, and returns the array's size."""
    array_bytes = image.stat().st_size
    os.truncate(image, array_bytes + MiB)
    offset, superblock = md_superblock(version, array_bytes + MiB)
    with open(image, "r+b") as file:
        os.pwrite(file.fileno(), superblock, offset)
    assert "linux_raid_member" in run(tool("blkid"), "--probe", image).stdout
    return array_bytes


@pytest.fixture
def films(new_volume):
    made = new_volume("--label", "films", stick="16M", disk="16M", journal="16M").mount()
    (made / "film").write_text("contents")
    made.unmount()
    return made


@pytest.mark.parametrize("version", ["0.90", "1.0"])
@pytest.mark.parametrize("part", ["stick", "disk", "journal"])
def test_only_the_assembled_array_is_written_to(films, loop_device, monkeypatch, part, version):
    image = getattr(films, part)
    array_bytes = make_member(image, version)
    member, digest = loop_device(image), content_digest(image)
    setattr(films, part, member)
    monkeypatch.setenv("METAFS_DEVICES", searched := ":".join(films.devices[1::2]))
    for refusal in (films.refused_mount(devices=["LABEL=films"]), films.refused_mount()):
        assert f"{member} is a member of an array" in refusal and "assemble" in refusal
    assert (films.mount("ro") / "film").read_text() == "contents"
    films.unmount()
    assert content_digest(image) == digest

    array = loop_device(image, "--sizelimit", array_bytes)
    monkeypatch.setenv("METAFS_DEVICES", f"{searched}:{array}")
    (films.mount(devices=["LABEL=films"]) / "new").write_text("written")
    assert is_in_use(array) and not is_in_use(member)
    films.unmount()
    setattr(films, part, image)  # the loop devices go before the last check


def test_no_stick_is_restored_from_a_member(films):
    make_member(films.disk)
    restore = ["--restore", "--force", "--meta", films.stick, "--data", films.disk]
    assert "member of an array" in run(program("create_metafs"), *restore, status=1).stderr


def test_a_former_member_mounts_once_its_signature_is_erased(films):
    make_member(films.disk)
    offset = films.refused_mount().split("at offset ")[1].split(")")[0]
    run(tool("wipefs"), "--offset", offset, films.disk)
    assert (films.mount() / "film").read_text() == "contents"


def test_a_partition_of_a_member_is_refused(new_volume, loop_device, scratch):
    image, node = scratch / "whole.img", scratch / "part1"
    run("truncate", "--size", "20M", image)
    run(tool("sfdisk"), image, input="start=1MiB, size=16MiB")
    whole = loop_device(image, "--partscan")
    run(tool("partx"), "--update", whole)
    with open(f"/sys/class/block/{whole.name}p1/dev") as number:
        os.mknod(node, 0o60600, os.makedev(*map(int, number.read().split(":"))))
    volume = new_volume(disk=node)
    offset, superblock = md_superblock("1.0", 20 * MiB)
    with open(whole, "r+b", buffering=0) as device:
        os.pwrite(device.fileno(), superblock, offset)
    says = f"{node} lies on {whole}, which is a member of an array"
    assert says in volume.refused_mount()
    assert says in run(program("create_metafs"), "--force", node, status=1).stderr


def test_a_drbd_record_in_the_last_partition_does_not_taint_the_first(new_volume, loop_device, scratch):
    """That partition ends where the device does, so libblkid finds the record on both."""
    image, node = scratch / "whole.img", scratch / "part1"
    run("truncate", "--size", "33M", image)
    run(tool("sfdisk"), image, input="start=1MiB, size=16MiB\nstart=17MiB")
    with open(image, "r+b") as file:
        os.pwrite(file.fileno(), struct.pack(">60xI", DRBD_MAGIC), 33 * MiB - 4 * KiB)
    whole = loop_device(image, "--partscan")
    assert "drbd" in run(tool("wipefs"), whole).stdout
    run(tool("partx"), "--update", whole)
    with open(f"/sys/class/block/{whole.name}p1/dev") as number:
        os.mknod(node, 0o60600, os.makedev(*map(int, number.read().split(":"))))
    (new_volume(disk=node).mount() / "film").write_text("contents")


def test_a_stored_image_of_a_member_is_just_a_file(new_volume):
    """VMFS is the kind of member that libblkid looks for where the disk has file contents."""
    volume = new_volume(stick="16M", disk="16M").mount()
    image = struct.pack("<I", 0xC001D00D).ljust(4 * KiB, b"\0") * 1024
    (volume / "member.img").write_bytes(image)
    make_member(volume / "member.img")
    volume.unmount()
    assert "VMFS_volume_member" in run(tool("wipefs"), volume.disk).stdout
    assert (volume.mount() / "member.img").read_bytes().startswith(image)
