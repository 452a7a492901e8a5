"""Names, nodes and their attributes. What matters is asserted after a remount, past the kernel's caches."""

import errno
import os
import socket
import stat

import pytest
from mountkit import need_root, run
from trees import EXCHANGE, NOREPLACE, describe, fails_with, noise, opened, rename


def test_every_kind_of_node_lasts(volume, monkeypatch):
    need_root()
    (volume / "file").write_text("text")
    (volume / "directory").mkdir()
    (volume / "symlink").symlink_to("x" * 4095)
    os.mkfifo(volume / "fifo")
    monkeypatch.chdir(volume.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    monkeypatch.chdir("/")
    os.mknod(volume / "character", stat.S_IFCHR | 0o600, os.makedev(4095, 1048575))
    os.mknod(volume / "block", stat.S_IFBLK | 0o600, os.makedev(240, 1))
    before = describe(volume.root)
    after = describe(volume.remount().root)
    assert after == before
    kinds = {"file": "-", "directory": "d", "symlink": "l", "fifo": "p", "socket": "s", "character": "c", "block": "b"}
    assert {name: node["mode"][0] for name, node in after.items()} == kinds | {".": "d"}
    assert after["character"]["rdev"] == os.makedev(4095, 1048575)
    assert after["symlink"]["target"] == "x" * 4095


def test_hard_links_share_one_node(volume):
    (volume / "d").mkdir()
    (volume / "a").write_text("one")
    for name in ("b", "d/a"):
        (volume / name).hardlink_to(volume / "a")
    (volume / "b").write_text("two")
    inode = (volume / "a").stat().st_ino
    (volume / "a").unlink()
    volume.remount()
    for name in ("b", "d/a"):
        status = (volume / name).stat()
        assert (status.st_ino, status.st_nlink, (volume / name).read_text()) == (inode, 2, "two")
    os.rename(volume / "b", volume / "d/a")  # two names of one node: POSIX keeps both
    assert (volume / "b").exists()


def test_names_are_any_bytes_up_to_255(volume):
    top = bytes(volume.root)
    allowed = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    names = {allowed + b"!", b"\xff" * 255, b"...", b" ", b"\n", b"a", b"A", "é".encode(), "e\u0301".encode()}
    for name in names:
        os.symlink(name, top + b"/" + name)
    with fails_with(errno.ENAMETOOLONG):
        os.mkdir(top + b"/" + b"n" * 256)
    volume.remount()
    assert {name: os.readlink(top + b"/" + name) for name in os.listdir(top)} == {name: name for name in names}
    assert os.statvfs(top).f_namemax == 255


def test_owners_and_modes_last(volume):
    need_root()
    (volume / "f").touch()
    os.chown(volume / "f", 2**32 - 2, 2**31)
    (volume / "f").chmod(0o7531)
    status = (volume.remount() / "f").stat()
    assert (status.st_uid, status.st_gid, status.st_mode) == (2**32 - 2, 2**31, stat.S_IFREG | 0o7531)


def test_set_group_id_directory_hands_down_its_group(volume):
    need_root()
    (volume / "d").mkdir()
    os.chown(volume / "d", 0, 4242)
    (volume / "d").chmod(0o2777)
    run("sh", "-c", 'mkdir "$0/sub" && touch "$0/sub/file"', volume / "d", user="nobody")
    sub, file = (volume.remount() / "d/sub").stat(), (volume / "d/sub/file").stat()
    assert (sub.st_gid, file.st_gid, file.st_uid) == (4242, 4242, 65534)
    assert sub.st_mode & stat.S_ISGID and not file.st_mode & stat.S_ISGID


def test_sticky_directory_protects_names(volume):
    volume.root.chmod(0o1777)
    run("touch", volume / "mine", user="nobody")
    run("rm", "-f", volume / "mine", user="daemon", status=1)
    run("mv", volume / "mine", volume / "taken", user="daemon", status=1)
    run("rm", volume / "mine", user="nobody")


def test_times_have_nanoseconds_also_before_1970(volume):
    times = [0, 1, -1, 999_999_999, -2_208_988_800_123_456_789, 2**31 * 10**9 + 7, 2**40 * 10**9 + 999_999_999]
    for index, time in enumerate(times):
        (volume / str(index)).write_text("still buffered when its time is set")
        os.utime(volume / str(index), ns=(times[index - 1], time))
    volume.remount()
    for index, time in enumerate(times):
        status = (volume / str(index)).stat()
        assert (status.st_atime_ns, status.st_mtime_ns) == (times[index - 1], time)


def test_rename_noreplace(volume):
    (volume / "a").write_text("a")
    (volume / "b").write_text("b")
    with fails_with(errno.EEXIST):
        rename(volume / "a", volume / "b", NOREPLACE)
    rename(volume / "a", volume / "c", NOREPLACE)
    assert {path.name: path.read_text() for path in volume.remount().root.iterdir()} == {"b": "b", "c": "a"}


def test_rename_exchanges_a_file_with_a_directory(volume):
    (volume / "left/x/inner").mkdir(parents=True)
    (volume / "right").mkdir()
    (volume / "right/y").write_text("file")
    rename(volume / "left/x", volume / "right/y", EXCHANGE)
    with fails_with(errno.ENOENT):
        rename(volume / "left/x", volume / "absent", EXCHANGE)
    tree = describe(volume.remount().root)
    assert (volume / "left/x").read_text() == "file"
    assert "right/y/inner" in tree
    assert (tree["left"]["links"], tree["right"]["links"]) == (2, 3)


def test_rename_replaces_files_and_only_empty_directories(volume):
    for name in ("source/inner", "full/inner", "empty"):
        (volume / name).mkdir(parents=True)
    with fails_with(errno.ENOTEMPTY):
        os.rename(volume / "source", volume / "full")
    os.rename(volume / "source", volume / "empty")
    (volume / "old").write_text("old")
    (volume / "new").write_text("new")
    os.rename(volume / "new", volume / "old")
    assert set(describe(volume.remount().root)) == {".", "full", "full/inner", "empty", "empty/inner", "old"}
    assert (volume / "old").read_text() == "new"


def test_inode_numbers_last_and_are_not_reused(volume):
    (volume / "d").mkdir()
    for name in ("kept", "gone"):
        (volume / name).touch()
    kept, gone = ((volume / name).stat().st_ino for name in ("kept", "gone"))
    (volume / "gone").unlink()
    (volume / "kept").rename(volume / "d/moved")
    (volume.remount() / "new").touch()
    assert [entry.inode() for entry in os.scandir(volume / "d")] == [kept] == [(volume / "d/moved").stat().st_ino]
    assert (volume / "new").stat().st_ino not in (kept, gone)


def test_listing_shows_each_lasting_name_once_while_the_directory_changes(volume):
    lasting = {f"lasting {number:0100}" for number in range(700)}
    doomed = [f"doomed {number:0100}" for number in range(700)]
    for name in [*lasting, *doomed]:
        os.mknod(volume / name)
    seen = []
    with os.scandir(volume.remount().root) as listing:
        for entry in listing:
            seen.append(entry.name)
            if doomed:
                (volume / doomed.pop()).rename(volume / f"new {len(doomed)}")
    assert len(seen) == len(set(seen))
    assert lasting <= set(seen)
    assert len(os.listdir(volume.root)) == 1400


@pytest.mark.parametrize("length", [0, 1, 5000, 65536])
def test_xattrs_last(volume, length):
    path, long_name = volume / "f", "user." + "n" * 250
    path.touch()
    os.setxattr(path, "user.a", noise(30000), os.XATTR_CREATE)
    os.setxattr(path, "user.a", noise(length), os.XATTR_REPLACE)
    os.setxattr(path, long_name, b"long")
    os.setxattr(path, "user.gone", noise(length))
    os.removexattr(path, "user.gone")
    volume.remount()
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == {
        "user.a": noise(length),
        long_name: b"long",
    }


def test_xattr_errors(volume):
    os.setxattr(volume.root, "user.a", b"1")
    with fails_with(errno.EEXIST):
        os.setxattr(volume.root, "user.a", b"2", os.XATTR_CREATE)
    with fails_with(errno.ENODATA):
        os.setxattr(volume.root, "user.b", b"2", os.XATTR_REPLACE)
    for call in (os.getxattr, os.removexattr):
        with fails_with(errno.ENODATA):
            call(volume.root, "user.b")


def test_fsync_of_a_file_and_of_a_directory_outlasts_the_daemon(new_volume):
    volume = new_volume().mount("commit=3600")
    with opened(volume / "file") as fd:
        os.write(fd, noise(300_001))
        os.fsync(fd)
    volume.kill()
    assert (volume.mount("commit=3600") / "file").read_bytes() == noise(300_001)
    (volume / "file").rename(volume / "renamed")
    with opened(volume.root, os.O_RDONLY) as fd:
        os.fsync(fd)
    volume.kill()
    assert os.listdir(volume.mount().root) == ["renamed"]
