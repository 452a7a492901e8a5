"""metafsctl list, and what udev is told."""

import json
import os

import pytest
from mountkit import blank_image, program, run
from test_arrays import make_member
from test_discover import uuid_of


@pytest.fixture(autouse=True)
def search_scratch_only(scratch, monkeypatch):
    monkeypatch.setenv("METAFS_DEVICES", f"{scratch}/volume*/*.img")


def listed(volume) -> dict[str, dict]:
    """The devices in that volume's directory. Other tests' mounts are listed too."""
    devices = json.loads(run(program("metafsctl"), "list", "--json").stdout)["devices"]
    return {os.path.basename(found["device"]): found for found in devices if f"{volume.home}/" in found["device"]}


def test_each_device_has_its_volume_role_number_and_mount_point(new_volume):
    films, music = new_volume("-L", "films", journal="32M").mount(), new_volume()
    common = {"uuid": uuid_of(films.stick), "label": "films", "state": "in_use", "mount_point": str(films.root)}
    assert listed(films) == {
        device.name: {"device": str(device), "role": role, "number": number, **common}
        for device, role, number in [
            (films.stick, "meta", None),
            (films.disk, "data", 1),
            (films.journal, "journal", None),
        ]
    }
    assert {(found["label"], found["state"], found["mount_point"]) for found in listed(music).values()} == {
        ("", "idle", None)
    }
    lines = [line.split() for line in run(program("metafsctl"), "list").stdout.splitlines()]
    assert lines[0] == ["DEVICE", "LABEL", "UUID", "ROLE", "NUMBER", "STATE", "MOUNTPOINT"]
    assert [str(films.disk), "films", common["uuid"], "data", "1", "in_use", str(films.root)] in lines


def test_what_only_looks_like_a_part_of_the_mount_is_told_apart(new_volume):
    volume = new_volume()
    volume.stick = volume.home / "new.img"
    volume.format("--restore", "--meta-size", "64M")
    for name in ("copy.img", "member.img"):
        run("cp", "--sparse=always", volume.disk, volume.home / name)
    make_member(volume.home / "member.img")
    assert {name: (found["state"], bool(found["mount_point"])) for name, found in listed(volume.mount()).items()} == {
        "new.img": ("in_use", True),
        "disk.img": ("in_use", True),
        "stick.img": ("replaced", False),
        "copy.img": ("idle", False),
        "member.img": ("array_member", False),
    }


def test_the_disks_of_a_pool_have_numbers_and_former_ones_are_told_apart(new_volume):
    volume = new_volume(disk="32M", more_disks=["32M", "32M"]).mount()
    new = blank_image(volume.home / "new.img", "32M")
    run(program("metafsctl"), "disk", "replace", volume.root, "1", new)
    run(program("metafsctl"), "disk", "remove", volume.root, "2")
    volume.disks = [new, volume.disks[2]]
    assert [(name, at["number"], at["state"], bool(at["mount_point"])) for name, at in listed(volume).items()] == [
        ("stick.img", None, "in_use", True),
        ("disk.img", 1, "no_member", False),
        ("new.img", 1, "in_use", True),
        ("disk2.img", 2, "no_member", False),
        ("disk3.img", 3, "in_use", True),
    ]


def test_a_label_stays_text(new_volume):
    volume = new_volume("-L", os.fsdecode(b"a b\nRUN=\xff\x1b"))
    assert listed(volume)["disk.img"]["label"] == r"a b\x0aRUN=\xff\x1b"
    assert r"a b\x0aRUN=\xff\x1b" in run(program("metafsctl"), "list").stdout
    told = run(program("metafs_id"), volume.disk, encoding="ascii", errors="strict").stdout
    properties = dict(line.split("=", 1) for line in told.splitlines())
    assert all(name.startswith("ID_FS_") for name in properties)
    assert properties["ID_FS_LABEL_ENC"] == r"a\x20b\x0aRUN=\xff\x1b"


def test_udev_is_told_nothing_of_other_devices(scratch):
    (scratch / "other").write_bytes(bytes(8192))
    assert not run(program("metafs_id"), scratch / "other", status=1).stdout


def test_list_takes_no_argument():
    assert "takes no argument" in run(program("metafsctl"), "list", "/mnt", status=16).stderr
