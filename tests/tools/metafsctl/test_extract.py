"""extract, from sound volumes and from hostile ones."""

import os
import pwd
import resource
import stat
import struct

import pytest
from ctlkit import HELPERS, TROUBLE, UNHEALTHY, UNIT, ctl, ctl_as, ctl_json, spoil, write_noise
from mountkit import GiB, MiB, need_root, run

ACL = struct.pack("<I" + "HHi" * 5, 2, 0x01, 5, -1, 0x02, 4, 1234, 0x04, 5, -1, 0x10, 5, -1, 0x20, 5, -1)


def describe(path):
    status = path.lstat()
    xattrs = {n: os.getxattr(path, n, follow_symlinks=False) for n in os.listxattr(path, follow_symlinks=False)}
    if stat.S_ISREG(status.st_mode):
        body = status.st_size if status.st_size > GiB else path.read_bytes()
    else:
        body = os.readlink(path) if path.is_symlink() else status.st_rdev
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, status.st_mtime_ns, xattrs, body


def names(top):
    return {
        os.path.relpath(os.path.join(parent, name), top)
        for parent, directories, files in os.walk(top)
        for name in directories + files
    }


def snapshot(top):
    return {name: describe(top / name) for name in names(top) | {"."}}


@pytest.mark.parametrize("with_stick", [False, True])
def test_everything_comes_out(volume, scratch, with_stick):
    need_root()
    write_noise(volume / "a/b/film", 5 * MiB + 7)
    write_noise(volume / os.fsdecode(b"a/\xff\n name"), 1)
    (volume / "empty").touch()
    with open(volume / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"middle", GiB)
        file.truncate(2 * GiB)
    (volume / "link").symlink_to("a/nowhere")
    os.mkfifo(volume / "pipe")
    os.mknod(volume / "socket", stat.S_IFSOCK | 0o640)
    os.mknod(volume / "null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    for name in ("a/b/film", "link", "pipe"):
        os.link(volume / name, volume / f"a/also-{os.path.basename(name)}", follow_symlinks=False)
    for name in ("a", "empty", "link", "pipe"):
        os.chown(volume / name, 1234, 5678, follow_symlinks=False)
        os.setxattr(volume / name, "trusted.note", b"\0" + name.encode(), follow_symlinks=False)
        os.utime(volume / name, ns=(1, 123456789012345), follow_symlinks=False)
    (volume / "empty").chmod(0o6755)
    os.setxattr(volume / "a", "system.posix_acl_default", ACL)
    os.setxattr(volume / "a/b", "system.posix_acl_access", ACL)
    expected = snapshot(volume.root)
    volume.unmount()

    report = ctl_json("extract", *(volume.devices if with_stick else ["--data", volume.disk]), f"{scratch}/out/")
    assert (report["files"], report["failures"]) == (len(expected) - 1, [])
    assert (report["shadow_time"] is None) == with_stick
    assert snapshot(scratch / "out") == expected
    with open(scratch / "out/sparse", "rb") as file:
        assert os.pread(file.fileno(), 8, GiB - 1) == b"\0middle\0"
        assert os.fstat(file.fileno()).st_blocks * 512 < MiB


def test_paths_select(volume, scratch):
    for name in ("a/b/one", "a/b/two", "a/bb", "a/c/three", "d/four"):
        write_noise(volume / name, 10)
    extract = ("extract", "--data", volume.disk, scratch / "out")
    assert "mounted" in ctl(*extract, status=TROUBLE).stderr
    volume.unmount()
    assert "/a/none: cannot find" in ctl(*extract, "a/none", status=TROUBLE).stderr
    assert not (scratch / "out").exists()
    ctl(*extract, "/a//b/", "./a/b/one", "../d/../a/c/three")
    assert names(scratch / "out") == {"a", "a/b", "a/b/one", "a/b/two", "a/c", "a/c/three"}
    ctl(*extract, "a/bb", "none", status=UNHEALTHY)
    assert (scratch / "out/a/bb").exists()


def test_goes_on_past_damage(volume, scratch):
    data, good = write_noise(volume / "bad", 3 * UNIT), write_noise(volume / "good", UNIT)
    spoil(volume, volume / "bad", UNIT)
    volume.unmount()
    assert "/bad: damaged" in ctl("extract", "--data", volume.disk, scratch / "out", status=UNHEALTHY).stderr
    assert (names(scratch / "out"), (scratch / "out/good").read_bytes()) == ({"good"}, good)
    report = ctl_json("extract", "--data", volume.disk, "--salvage", scratch / "out", "bad", status=UNHEALTHY)
    assert [failure["path"] for failure in report["failures"]] == ["/bad"]
    assert (scratch / "out/bad").read_bytes() == data[:UNIT] + bytes([data[UNIT] ^ 1]) + data[UNIT + 1 :]


@pytest.fixture
def outside(scratch):
    """A directory beside the destination, which must stay as it is."""
    write_noise(scratch / "outside/victim", 5)
    before = snapshot(scratch / "outside")
    yield scratch / "outside"
    assert snapshot(scratch / "outside") == before


def test_what_exists_is_left_alone(volume, scratch, outside):
    """Holds X2: nothing that exists is changed."""
    for name in ("directory/victim", "file", "dangling", "kept", "new"):
        write_noise(volume / name, 10)
    volume.unmount()
    out = scratch / "out"
    write_noise(out / "kept", 3)
    for name, target in (("directory", outside), ("file", outside / "victim"), ("dangling", outside / "new")):
        (out / name).symlink_to(target)
    before = {name: describe(out / name) for name in names(out)}
    report = ctl_json("extract", "--data", volume.disk, out, status=UNHEALTHY)
    assert {failure["path"][1:] for failure in report["failures"]} == set(before)
    assert {name: describe(out / name) for name in names(out) - {"new"}} == before


def test_a_hostile_volume_stays_inside(volume, scratch, outside):
    """Holds X1 and X3: nothing outside the destination is written, and each directory is entered once."""
    (volume / "door").symlink_to(outside)
    (volume / "trap").symlink_to(outside / "victim")
    data = write_noise(volume / "store/one/victim", 10)
    write_noise(volume / "two/victim", 20)
    paths = ("store", "store/one", "store/one/victim", "two")
    store, one, file, two = ((volume / path).stat().st_ino for path in paths)
    volume.unmount()
    volume.check_at_end = False
    entries = [(1, "door", one), (1, "trap", file), (one, "loop", store), (store, "twin", two)]
    entries += [(1, name, file) for name in ("../outside/new", f"{outside}/new", "door/new", "")] + [(1, "..", two)]
    run(HELPERS / "plant_entry", volume.stick, volume.disk, *(word for entry in entries for word in entry))

    report = ctl_json("extract", "--data", volume.disk, scratch / "out", status=UNHEALTHY)
    assert {failure["path"] for failure in report["failures"]} == {"/", "/door", "/trap", "/store/one/loop", "/two"}
    assert (scratch / "out/store/one/victim").read_bytes() == data
    assert not (scratch / "victim").exists()


def test_depth_is_no_limit(volume, scratch):
    def descend(top, make):
        fd = os.open(top, os.O_RDONLY)
        for _ in range(1500):
            if make:
                os.mkdir("deeper", dir_fd=fd)
            parent, fd = fd, os.open("deeper", os.O_RDONLY, dir_fd=fd)
            os.close(parent)
        return fd

    write_noise(volume / "top", 10)
    bottom = descend(volume.root, True)
    os.link(volume / "top", "bottom", dst_dir_fd=bottom)
    os.close(bottom)
    volume.unmount()
    try:
        few_files = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))  # noqa: E731
        ctl("extract", "--data", volume.disk, scratch / "out", preexec_fn=few_files)
        bottom = descend(scratch / "out", False)
        assert os.path.samestat(os.stat("bottom", dir_fd=bottom), (scratch / "out/top").stat())
        os.close(bottom)
    finally:
        run("rm", "-rf", scratch / "out")  # too deep for shutil


def test_an_ordinary_user_gets_the_files_as_their_own(volume, scratch):
    need_root()
    data = write_noise(volume / "shut/program", 10)
    os.link(volume / "shut/program", volume / "again")
    os.setxattr(volume / "again", "trusted.note", b"")
    os.setxattr(volume / "again", "system.posix_acl_access", ACL)
    (volume / "again").chmod(0o4555)
    (volume / "shut").chmod(0)
    volume.unmount()
    volume.disk.chmod(0o644)
    (scratch / "home").mkdir()
    (scratch / "home").chmod(0o777)
    assert not ctl_as("nobody", scratch, "extract", "--data", volume.disk, scratch / "home/out").stderr
    mode, uid, _, links, _, xattrs, body = describe(scratch / "home/out/shut/program")
    assert (stat.S_IMODE(mode), uid, links, body) == (0o555, pwd.getpwnam("nobody").pw_uid, 2, data)
    assert list(xattrs) == ["system.posix_acl_access"]


def test_a_full_destination_keeps_no_partial_file(volume, scratch):
    need_root()
    write_noise(volume / "film", 2 * MiB)
    volume.unmount()
    (scratch / "out").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1M", "small", scratch / "out")
    assert "No space" in ctl("extract", "--data", volume.disk, scratch / "out", status=TROUBLE).stderr
    assert names(scratch / "out") == set()
