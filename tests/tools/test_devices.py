"""How MetaFS's devices look to other programs, and what MetaFS says about odd ones."""

from pathlib import Path

import pytest
from mountkit import KiB, program, run, tool, unavailable
from toolkit import FAILURE, poke

MARK_OFFSET, PAGE = 16 * KiB, 4 * KiB


def probed(device) -> dict[str, str]:
    output = run(tool("blkid"), "--probe", "--output", "export", device, status=None).stdout
    return dict(line.split("=", 1) for line in output.splitlines())


def start_of(device) -> bytes:
    with open(device, "rb") as file:
        return file.read(32 * KiB)


@pytest.mark.parametrize("part", ["stick", "disk", "journal"])
def test_mkfs_takes_no_device_for_blank(new_volume, part):
    device = getattr(new_volume(stick="320M", disk="320M", journal="320M"), part)
    before = start_of(device)
    assert probed(device)["USAGE"] == "other"  # nothing mounts or activates those
    for name in ("mkfs.xfs", "mkfs.btrfs"):
        assert "appears to contain" in run(tool(name), device, status=1).stderr
    asked = run(tool("script"), "-qec", f"{tool('mkfs.ext4')} {device}", "/dev/null", input="n\n", status=1)
    assert "Proceed anyway?" in asked.stdout  # it asks only on a terminal
    assert start_of(device) == before


@pytest.mark.parametrize("command", ["mkfs.ext4 -F", "mkfs.xfs -f", "mkfs.btrfs -f", "mkfs.vfat -F 32"])
def test_the_mark_does_not_outlive_the_volume(new_volume, command):
    volume = new_volume(disk="320M")
    volume.check_at_end = False
    name, *flags = command.split()
    run(tool(name), *flags, volume.disk)
    assert probed(volume.disk)["TYPE"] == name.removeprefix("mkfs.")


@pytest.mark.parametrize("page", [bytes(PAGE), b"\xa5" * PAGE], ids=["never marked", "torn"])
def test_a_writable_mount_marks_a_volume_and_rewrites_no_superblock(new_volume, page):
    volume = new_volume(journal="32M")
    devices = [volume.stick, volume.disk, volume.journal]
    marked = [start_of(device) for device in devices]
    for device in devices:
        poke(device, MARK_OFFSET, page)
    volume.mount("ro").unmount()
    volume.check()
    assert not any(probed(device) for device in devices)
    volume.mount()
    assert [start_of(device) for device in devices] == marked


def test_a_restored_stick_is_marked(new_volume):
    volume = new_volume()
    volume.stick = volume.home / "new.img"
    volume.format("--restore", "--meta-size", "64M")
    assert probed(volume.stick)["LOGUUID"] == probed(volume.disk)["LOGUUID"]


def test_the_mark_is_not_taken_for_another_program_s(new_volume):
    volume = new_volume()
    for device in (volume.stick, volume.disk):
        poke(device, 0, bytes(PAGE))
    assert "damaged superblock has been rewritten" in volume.mount().log


def test_a_device_without_a_write_cache_is_pointed_out(new_volume, loop_device, cleanup):
    stick, disk = loop_device("64M"), loop_device("256M")
    setting = Path(f"/sys/block/{disk.name}/queue/write_cache")
    cleanup.callback(setting.write_text, setting.read_text())
    setting.write_text("write through")
    volume = new_volume(stick=stick, disk=disk, format=False)
    for said in (volume.format().stderr, volume.mount().log):
        assert f"{disk} reports no write cache" in said and f"{stick} " not in said
    assert not volume.remount("ro").log


def test_large_sectors_are_named(new_volume, loop_device, monkeypatch):
    volume = new_volume()
    device = loop_device(volume.disk, "--sector-size", "16384")
    monkeypatch.setenv("METAFS_DEVICES", str(device))
    for said in (
        run(program("create_metafs"), "--force", device, status=FAILURE).stderr,
        volume.refused_mount(devices=[volume.stick]),
    ):
        assert f"{device} has sectors of 16 KiB" in said and "image file" in said


def test_an_image_works_on_a_device_with_large_sectors(new_volume, loop_device, scratch, cleanup):
    device, point = loop_device("320M", "--sector-size", "16384"), scratch / "xfs"
    run(tool("mkfs.xfs"), "-b", "size=16k", device)
    if run("mount", "--mkdir", device, point, status=None).returncode:
        unavailable("this kernel mounts no XFS with blocks of 16 KiB")
    cleanup.callback(run, "umount", point)
    volume = new_volume("--data-size", "16M", disk=point / "disk.img")
    (volume.mount() / "film").write_text("contents")
    assert (volume.remount() / "film").read_text() == "contents"


def test_a_stick_that_is_larger_than_the_disk_looks_swapped(scratch):
    def warning(stick, disk):
        sizes = ["--meta-size", stick, "--data-size", disk]
        return run(program("create_metafs"), "-f", "--meta", "a", "--data", "b", *sizes, cwd=scratch).stderr

    assert "--meta a (1 GiB) is larger than --data b (16 MiB)" in warning("1G", "16M")
    assert not warning("16M", "1G")
