"""What some programs look for: chattr, whiteouts, short cookies, dirsync, O_TMPFILE and birth times."""

import ctypes
import errno
import os
import re
import stat
import time
from pathlib import Path

import pytest
from mountkit import need_root, run, tool
from trees import AT_FDCWD, KEEP_SIZE, NOREPLACE, PUNCH_HOLE, checked, fails_with, fallocate, libc, opened, rename

WHITEOUT, AT_SYMLINK_FOLLOW = 4, 0x400
KERNEL = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
LIBFUSE = tuple(map(int, os.environ.get("METAFS_LIBFUSE", "3.14").split(".")[:2]))


def write_with(flags):
    def write(path):
        with opened(path, os.O_WRONLY | flags) as fd:
            os.write(fd, b"new")

    return write


def allocate_with(mode):
    def allocate(path):
        with opened(path, os.O_WRONLY | os.O_APPEND) as fd:
            fallocate(fd, mode, 0, 100)

    return allocate


FILE_ACTIONS = {
    "overwrite": write_with(0),
    "append": write_with(os.O_APPEND),
    "open truncating": write_with(os.O_TRUNC),
    "truncate": lambda path: os.truncate(path, 1),
    "extend": lambda path: os.truncate(path, 100),
    "punch": allocate_with(PUNCH_HOLE | KEEP_SIZE),
    "allocate": allocate_with(KEEP_SIZE),
    "link": lambda path: os.link(path, f"{path} link"),
    "unlink": os.unlink,
    "replace": lambda path: os.rename(path.with_name("spare"), path),
}
DIRECTORY_ACTIONS = {
    "create in": lambda path: (path / "new").touch(),
    "mkdir in": lambda path: (path / "new").mkdir(),
    "unlink in": lambda path: (path / "old").unlink(),
    "rename in": lambda path: (path / "old").rename(path / "new"),
    "move into": lambda path: path.with_name("spare").rename(path / "new"),
    "replace in": lambda path: path.with_name("spare").rename(path / "old"),
    "write in": lambda path: (path / "old").write_text("new"),
}
COMMON_ACTIONS = {
    "chmod": lambda path: path.chmod(0o700),
    "chown": lambda path: os.chown(path, 1, 1),
    "set times": lambda path: os.utime(path, (1, 1)),
    "touch": os.utime,
    "set xattr": lambda path: os.setxattr(path, "user.a", b"new"),
    "rename": lambda path: path.rename(f"{path} renamed"),
}


def outcomes(top: Path, flag: str) -> dict:
    found = {}
    for is_directory, actions in ((False, FILE_ACTIONS), (True, DIRECTORY_ACTIONS)):
        for name, action in (actions | COMMON_ACTIONS).items():
            path = top / f"{name} {is_directory}"
            if is_directory:
                path.mkdir()
            content = path / "old" if is_directory else path
            content.write_text("old")
            (top / "spare").touch()
            run(tool("chattr"), f"+{flag}", path)
            try:
                action(path)
                result = None
            except OSError as error:
                result = errno.errorcode[error.errno]
            found[path.name] = result, content.exists() and content.read_text()
    return found


@pytest.mark.parametrize("flag", "ia")
def test_chattr_forbids_what_it_does_on_ext4(volume, ext4, flag):
    assert outcomes(volume.root, flag) == outcomes(ext4, flag)


def test_chattr_lasts_and_is_for_root(volume):
    need_root()
    path = volume / "file"
    path.touch()
    run("chown", "nobody", path)
    assert "not permitted" in run(tool("chattr"), "+i", path, user="nobody", status=1).stderr
    assert "not supported" in run(tool("chattr"), "+c", path, status=1).stderr
    run(tool("chattr"), "+i", path)
    assert run(tool("lsattr"), volume.remount() / "file").stdout.split()[0].strip("-") == "i"
    assert "not permitted" in run(tool("chattr"), "-i", path, user="nobody", status=1).stderr
    run(tool("chattr"), "-i", path)
    path.unlink()


def test_a_rename_can_leave_a_whiteout(volume):
    (volume / "old").write_text("kept")
    (volume / "taken").touch()
    with fails_with(errno.EEXIST):
        rename(volume / "old", volume / "taken", WHITEOUT | NOREPLACE)
    rename(volume / "old", volume / "taken", WHITEOUT)
    for _ in range(2):
        whiteout = os.lstat(volume / "old")
        assert stat.S_ISCHR(whiteout.st_mode) and whiteout.st_rdev == 0
        assert (volume / "taken").read_text() == "kept"
        volume.remount()


def cookies_of(path: Path) -> list[int]:
    libc.opendir.restype = libc.readdir64.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    directory, cookies = ctypes.c_void_p(libc.opendir(bytes(path))), []
    while libc.readdir64(directory):
        cookies.append(libc.telldir(directory))
    libc.closedir(directory)
    return cookies


def test_cookies_can_be_made_to_fit_32_bits(volume):
    for number in range(3000):
        (volume / str(number)).touch()
    assert max(cookies_of(volume.remount("cookies=64").root)) >= 2**32
    cookies = cookies_of(volume.remount("cookies=32").root)
    assert len(set(cookies)) == 3002 and max(cookies) < 2**31
    volume.unmount()
    assert "use 32 or 64" in volume.refused_mount("cookies=16", status=16)


def test_dirsync_commits_each_change_before_it_is_acknowledged(volume):
    changes = [
        (lambda: (volume / "a").mkdir(), lambda: (volume / "a").is_dir()),
        (lambda: (volume / "a").rename(volume / "b"), lambda: (volume / "b").is_dir()),
        (lambda: (volume / "b/file").touch(), lambda: (volume / "b/file").exists()),
        (lambda: os.link(volume / "b/file", volume / "c"), lambda: (volume / "c").exists()),
        (lambda: (volume / "c").chmod(0o123), lambda: (volume / "c").stat().st_mode & 0o777 == 0o123),
        (lambda: os.setxattr(volume / "b", "user.a", b""), lambda: os.listxattr(volume / "b") == ["user.a"]),
        (lambda: (volume / "b/file").unlink(), lambda: os.listdir(volume / "b") == []),
        (lambda: (volume / "b").rmdir(), lambda: not (volume / "b").exists()),
    ]
    volume.remount("dirsync,commit=1h,shadow_delay=30m")
    for change, is_there in changes:
        change()
        volume.kill()
        volume.mount(volume.options)
        assert is_there()


def test_a_file_can_begin_without_a_name(volume):
    if LIBFUSE < (3, 17):
        with fails_with(errno.EOPNOTSUPP):
            os.open(volume.root, os.O_TMPFILE | os.O_RDWR)
        return
    empty = os.statvfs(volume.root)
    with opened(volume.root, os.O_TMPFILE | os.O_RDWR) as kept, opened(volume.root, os.O_TMPFILE | os.O_RDWR) as lost:
        os.write(kept, b"kept")
        os.write(lost, b"lost")
        assert (os.fstat(kept).st_nlink, os.listdir(volume.root)) == (0, [])
        for name in ("file", "again"):
            source = b"/proc/self/fd/%d" % kept
            checked(libc.linkat(AT_FDCWD, source, AT_FDCWD, bytes(volume / name), AT_SYMLINK_FOLLOW))
    assert (volume.remount() / "file").read_text() == "kept"
    assert (volume / "again").stat().st_nlink == 2
    room = os.statvfs(volume.root)
    assert room.f_files - room.f_ffree == empty.f_files - empty.f_ffree + 1


def test_the_birth_time_stays_as_the_other_times_move(volume):
    before = time.time()
    (volume / "file").write_text("text")
    after = time.time()
    os.utime(volume / "file", (1, 1))
    born = float(run("stat", "-c", "%.9W", volume.remount() / "file").stdout)
    assert before <= born <= after if KERNEL >= (6, 6) else born == 0
