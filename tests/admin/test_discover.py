"""Finding devices by UUID and label. METAFS_DEVICES keeps every search to the test's own devices."""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import uuid

import pytest
from mountkit import PATIENCE_SECONDS, is_mounted, program, run

UUID_OFFSET = 48
IN_OPEN = 0x20


def uuid_of(device) -> str:
    with open(device, "rb") as file:
        return str(uuid.UUID(bytes=file.read(UUID_OFFSET + 16)[UUID_OFFSET:]))


@pytest.fixture(autouse=True)
def search_scratch_only(scratch, monkeypatch):
    monkeypatch.setenv("METAFS_DEVICES", f"{scratch}/volume*/*.img")


@pytest.fixture
def films(new_volume):
    """An unmounted volume in three parts, with one file."""
    made = new_volume("--label", "my films", "--block-size", "256K", journal="32M").mount()
    (made / "film").write_bytes(b"payload")
    made.unmount()
    return made


def test_every_spelling_finds_all_three_parts(films, new_volume):
    new_volume("--label", "my film")
    name = uuid_of(films.stick)
    for spelling in (f"UUID={name}", f'metafs:uuid="{name.upper()}"', 'LABEL="my films"', str(films.stick)):
        films.mount(devices=[spelling])
        assert (films / "film").read_bytes() == b"payload"
        films.unmount()


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("UUID=1234", "is not a UUID"),
        ("UUID=", "is not a UUID"),
        ("LABEL=", "is not a label"),
        ("LABEL=" + "x" * 64, "is not a label"),
        ("LABEL=absent", "cannot find the metadata stick of LABEL=absent"),
    ],
)
def test_bad_names_are_refused(new_volume, name, complaint):
    assert complaint in new_volume().refused_mount(devices=[name])


@pytest.mark.parametrize("part", ["stick", "disk", "journal"])
def test_a_copy_is_never_guessed_at(films, part):
    original, copy = getattr(films, part), films.home / "copy.img"
    run("cp", "--sparse=always", original, copy)
    message = films.refused_mount(devices=["LABEL=my films"])
    assert str(original) in message and str(copy) in message
    films.mount()


def test_two_volumes_with_one_label_need_the_uuid(films, new_volume):
    twin = new_volume("--label", "my films")
    message = films.refused_mount(devices=["LABEL=my films"])
    assert str(films.stick) in message and str(twin.stick) in message
    assert (films.mount(devices=[f"UUID={uuid_of(films.stick)}"]) / "film").exists()


def test_links_and_strangers_do_not_confuse_the_search(films):
    (films.home / "link.img").symlink_to(films.disk)
    (films.home / "short.img").write_bytes(films.stick.read_bytes()[:100])
    (films.home / "folder.img").mkdir()
    os.mkfifo(films.home / "fifo.img")
    assert (films.mount(devices=["LABEL=my films"]) / "film").read_bytes() == b"payload"


def test_a_restored_stick_wins_over_the_old_one(films):
    films.stick, films.journal = films.home / "new.img", None
    run(program("create_metafs"), "--restore", *films.devices, "--meta-size", "64M")
    films.mount(devices=["LABEL=my films"])
    assert run("findmnt", "-no", "SOURCE", films.root).stdout.strip() == str(films.stick)


def test_the_line_in_fstab_is_enough_to_find_the_disk_of_a_lost_stick(films):
    name = f"metafs:UUID={uuid_of(films.stick)}"
    films.stick.unlink()
    films.journal = films.journal.unlink()
    run(program("metafsctl"), "extract", "--data", name, films.home / "rescued")
    assert (films.home / "rescued/film").read_bytes() == b"payload"
    restore = [program("create_metafs"), "--restore", "--meta", films.stick, "--meta-size", "64M", "--data"]
    assert "cannot find the data disk" in run(*restore, "LABEL=absent", status=1).stderr
    assert not films.stick.exists()
    run(*restore, name)
    assert (films.mount() / "film").read_bytes() == b"payload"


def test_without_its_disk_a_volume_still_lists(films):
    films.disk = films.disk.rename(films.home / "away")
    assert "cannot find the data disk" in films.refused_mount(devices=["LABEL=my films"])
    assert os.listdir(films.mount("ro", devices=["LABEL=my films"]).root) == ["film"]


def test_the_disk_alone_mounts_its_shadow(films):
    films.mount("ro", devices=["--data", "LABEL=my films"])
    assert run("findmnt", "-no", "SOURCE", films.root).stdout.strip() == str(films.disk)
    assert (films / "film").read_bytes() == b"payload"


@pytest.mark.parametrize("more_disks", [[], ["16M"]])
def test_paths_cause_no_search(new_volume, cleanup, more_disks):
    films = new_volume(journal="32M", more_disks=more_disks)
    sleeper = films.home / "sleeper.img"
    sleeper.write_bytes(bytes(4096))
    libc = ctypes.CDLL(None)
    opens = libc.inotify_init()
    cleanup.callback(os.close, opens)
    assert libc.inotify_add_watch(opens, bytes(sleeper), IN_OPEN) > 0
    films.mount().unmount()
    assert not select.select([opens], [], [], 0)[0]
    films.mount(devices=[films.stick])
    assert select.select([opens], [], [], 0)[0]


def test_the_mount_helper_waits_for_a_late_disk(films, cleanup):
    away = films.disk.rename(films.home / "away")
    helper = subprocess.Popen([program("mount.metafs"), "metafs:LABEL=my films", films.root])
    cleanup.callback(helper.kill)
    with pytest.raises(subprocess.TimeoutExpired):
        helper.wait(0.3)
    shutil.move(away, films.disk)
    assert helper.wait(PATIENCE_SECONDS) == 0
    assert is_mounted(films.root) and (films / "film").read_bytes() == b"payload"


def test_a_stalled_device_does_not_hold_up_the_search(films, new_volume, loop_device, monkeypatch):
    """It is a loop device over a file whose daemon is stopped."""
    host = new_volume().mount()
    (host / "image").write_bytes(bytes(65536))
    stalled = loop_device(host.remount() / "image")
    run("dd", f"if={host / 'image'}", "iflag=nocache", "count=0")
    monkeypatch.setenv("METAFS_DEVICES", f"{stalled}:{films.home}/*.img")
    host.daemon.send_signal(signal.SIGSTOP)
    try:
        said = run(program("mount.metafs"), "metafs:LABEL=my films", films.root).stderr
    finally:
        host.daemon.send_signal(signal.SIGCONT)
    assert f"{stalled} does not answer" in said
    assert (films / "film").read_bytes() == b"payload"
