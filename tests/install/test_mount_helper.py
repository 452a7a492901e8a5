"""mount.metafs, called as mount(8) calls it. test_installed.py has what needs mount(8) itself."""

import os
import pty
import subprocess

import pytest
from mountkit import program, run


@pytest.fixture
def fstab(scratch, monkeypatch):
    """fstab(point, options) writes the line that the helper will find."""
    monkeypatch.setenv("METAFS_DEVICES", f"{scratch}/volume*/*.img")
    monkeypatch.setenv("LIBMOUNT_FSTAB", str(scratch / "fstab"))
    return lambda point, options: (scratch / "fstab").write_text(f"metafs:LABEL=typo {point}/ metafs {options} 0 0\n")


def first_line(point, cleanup, on_terminal=False) -> str:
    """What the helper says first while it waits."""
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    command = ["timeout", "60", program("mount.metafs"), "metafs:LABEL=typo", point]
    cleanup.callback(cleanup.enter_context(subprocess.Popen(command, stderr=theirs)).terminate)
    os.close(theirs)
    with open(ours) as said:
        return said.readline().strip()


@pytest.mark.parametrize(
    ("options", "on_terminal", "limit"),
    [
        ("nofail", False, " up to 85 s"),
        ("nofail", True, " up to 15 s"),
        ("x-systemd.device-timeout=2min30s,nofail", True, " up to 150 s"),
        ("x-systemd.device-timeout=40", False, " up to 40 s"),
        ("x-systemd.device-timeout=infinity", False, ""),
    ],
)
def test_a_wait_is_announced(fstab, scratch, cleanup, options, on_terminal, limit):
    fstab(scratch, options)
    said = first_line(scratch, cleanup, on_terminal)
    assert said == f"mount.metafs: waiting{limit} for the metadata stick, metafs:LABEL=typo"


@pytest.mark.parametrize("span", ["soon", "5parsecs", "-1", ""])
def test_a_bad_timeout_is_named(fstab, scratch, cleanup, span):
    fstab(scratch, f"x-systemd.device-timeout={span}")
    assert f"x-systemd.device-timeout={span} is ignored" in first_line(scratch, cleanup)


def test_advice_names_mount_options(fstab, new_volume):
    volume = new_volume()
    fstab(volume.root, "x-systemd.device-timeout=100ms")
    swapped = run(program("mount.metafs"), volume.disk, volume.root, "-o", f"data={volume.stick}", status=32).stderr
    assert "give it as data=" in swapped
    volume.disk = volume.disk.rename(volume.home / "away")
    assert "give its path with data=" in run(program("mount.metafs"), volume.stick, volume.root, status=32).stderr
    assert "give its path with --data" in volume.refused_mount(devices=[volume.stick])


def test_a_mounted_volume_is_not_searched_for(fstab, new_volume, monkeypatch):
    volume = new_volume("-L", "films").mount()
    fstab(volume.root, "x-systemd.device-timeout=100ms")
    monkeypatch.setenv("METAFS_DEVICES", "")
    for name in ("metafs:LABEL=films", volume.stick):
        assert run(program("mount.metafs"), "-v", name, volume.root).stdout.splitlines() == [
            f"{volume.root}: metadata on {volume.stick}, file contents on {volume.disk}, journal on {volume.stick}",
            f"{volume.root}: already mounted",
        ]
    assert "cannot find" in run(program("mount.metafs"), "metafs:LABEL=music", volume.root, status=32).stderr


def test_only_a_mounted_volume_is_remounted(new_volume):
    volume = new_volume()
    refusal = run(program("mount.metafs"), volume.stick, volume.root, "-o", "remount,ro", status=32)
    assert f"no MetaFS volume is mounted at {volume.root}" in refusal.stderr
