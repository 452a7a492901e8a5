"""How the daemon starts and ends, with faults from fuse_faults.c."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import stat
import struct
import subprocess
import time
from pathlib import Path

import pytest
from mountkit import BUILD, PATIENCE_SECONDS, MiB, is_in_use, is_mounted, need_fuse, need_root, program, run, wait_until
from trees import noise


@pytest.fixture
def faults(scratch, monkeypatch):
    """The directory in which a file turns a fault on."""
    need_fuse()
    folder = scratch / "faults"
    folder.mkdir()
    monkeypatch.setenv("METAFS_FAULTS", str(folder))
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/fuse/libfuse_faults.so"))
    monkeypatch.setenv("ASAN_OPTIONS", os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0")
    return folder


@contextlib.contextmanager
def fault(faults, name):
    (faults / name).touch()
    try:
        yield
    finally:
        (faults / name).unlink()


@pytest.fixture
def start(cleanup):
    """start(name, *arguments) runs one of MetaFS's programs in the background."""

    def launch(name, *arguments) -> subprocess.Popen:
        process = cleanup.enter_context(subprocess.Popen([program(name), *arguments], stderr=subprocess.PIPE))
        cleanup.callback(process.kill)
        return process

    return launch


def assert_waiting(process, seconds=0.3):
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(seconds)


def assert_ends_quietly(process):
    assert process.communicate(timeout=PATIENCE_SECONDS)[1] == b"" and process.returncode == 0


def test_the_daemon_mounts_from_the_process_group_that_autofs_lets_in(new_volume, faults):
    volume = new_volume()
    with fault(faults, "autofs"):
        command = [program("mount.metafs"), volume.stick, volume.root, "-o", f"data={volume.disk}"]
        with subprocess.Popen(command, start_new_session=True) as helper:
            assert helper.wait(PATIENCE_SECONDS) == 0
    with pytest.raises(ProcessLookupError):  # the daemon has left the group by now
        os.killpg(helper.pid, 0)
    (volume / "works").touch()


def test_a_worker_without_memory_does_not_end_the_mount(new_volume, faults):
    volume = new_volume().mount()
    with fault(faults, "no memory"):
        for _ in range(50):
            (volume / "film").write_bytes(noise(MiB))
            run("sync", volume / "film")  # a worker that waits starts another
        wait_until(lambda: "memory is short" in volume.log, "the warning")
    assert volume.log.count("memory is short") == 1
    assert (volume.remount() / "film").read_bytes() == noise(MiB)


def test_a_session_that_ends_by_an_error_says_so_and_saves_all(new_volume, faults):
    volume = new_volume().mount()
    (volume / "film").write_bytes(noise(MiB))
    with fault(faults, "read error"):
        run("stat", "--file-system", volume.root, status=None)
        volume.await_exit(1)
    assert "requests could not be read: Input/output error" in volume.log
    assert not is_mounted(volume.root)
    assert (volume.mount() / "film").read_bytes() == noise(MiB)


def test_umount_waits_although_the_stick_s_node_is_gone(new_volume, loop_device, scratch, faults, start):
    node = scratch / "sdb"
    os.mknod(node, stat.S_IFBLK | 0o600, loop_device("64M").stat().st_rdev)
    volume = new_volume(stick=node).mount()
    node.unlink()
    with fault(faults, "slow end"), fault(faults, "fast clock"):
        umount = start("umount.metafs", volume.root)
        wait_until(lambda: not is_mounted(volume.root), "the unmount")
        assert_waiting(umount, 2.5)  # longer than it gives a daemon to begin ending
    assert_ends_quietly(umount)
    assert not is_in_use(volume.disk)


def socket_names(volume) -> list[str]:
    """Those of this volume's daemon alone."""

    def find():
        held = {os.readlink(fd) for fd in Path(f"/proc/{volume.daemon.pid}/fd").iterdir()}
        listed = re.findall(r"(\d+) @(metafs/\S+)", Path("/proc/net/unix").read_text(errors="replace"))
        return sorted({name for inode, name in listed if f"socket:[{inode}]" in held})

    time.sleep(0.2)
    wait_until(lambda: len(find()) == 2, "the sockets")
    return find()


@contextlib.contextmanager
def as_nobody():
    need_root()
    os.seteuid(65534)
    try:
        yield
    finally:
        os.seteuid(0)


def test_umount_waits_whatever_other_users_do_with_the_sockets(new_volume, scratch, cleanup, faults, start):
    volume = new_volume().mount()
    names = socket_names(volume)
    with as_nobody():
        for name in names:
            namesake = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            namesake.bind("\0" + name.rpartition("/")[0])
            namesake.listen()
            for _ in range(socket.SOMAXCONN + 100):
                with socket.socket(socket.AF_UNIX) as visitor:
                    visitor.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 10, 0))
                    visitor.connect("\0" + name)
    volume.stick = volume.stick.rename(scratch / "moved.img")
    with fault(faults, "slow end"):
        umount = start("umount.metafs", volume.root)
        wait_until(lambda: not is_mounted(volume.root), "the unmount")
        assert_waiting(umount)
    assert_ends_quietly(umount)


def test_umount_warns_if_it_has_no_way_to_wait(new_volume, scratch):
    need_root()
    volume = new_volume().mount()
    volume.stick = volume.stick.rename(scratch / "moved.img")
    assert "no way to wait" in run("unshare", "--net", program("umount.metafs"), volume.root).stderr


def test_umount_gives_up_on_another_user_s_daemon(new_volume, faults):
    """The capabilities stand in for fusermount3 and a /dev/fuse that is open to all."""
    need_root()
    volume, capabilities = new_volume(), "+sys_admin,+dac_override"
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    user += [f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"]
    run("setpriv", *user, program("fuse_metafs"), volume.root, *volume.devices, "-o", "allow_other")
    with fault(faults, "slow end"), fault(faults, "fast clock"):
        assert "has not ended" in run(program("umount.metafs"), volume.root).stderr


def test_umount_does_not_wait_for_the_next_daemon(new_volume, scratch, faults, start):
    volume, elsewhere = new_volume().mount(), scratch / "elsewhere"
    elsewhere.mkdir()
    with fault(faults, "slow end"):
        umount = start("umount.metafs", volume.root)
        wait_until(lambda: not is_mounted(volume.root), "the unmount")
        assert_waiting(umount)
        umount.send_signal(signal.SIGSTOP)  # so that the next daemon is first to the devices
    assert_ends_quietly(start("fuse_metafs", elsewhere, *volume.devices))
    try:
        umount.send_signal(signal.SIGCONT)
        assert_ends_quietly(umount)
    finally:
        run(program("umount.metafs"), elsewhere)


def test_of_two_mounts_that_wait_for_one_daemon_the_second_is_refused(new_volume, scratch, faults, start):
    volume, points = new_volume().mount(), [scratch / "one", scratch / "other"]
    with fault(faults, "slow end"):
        volume.detach()
        for point in points:
            point.mkdir()
        first, second = (start("fuse_metafs", point, "-f", *volume.devices) for point in points)
        assert_waiting(first)
        second.send_signal(signal.SIGSTOP)
    wait_until(lambda: is_mounted(points[0]), "the first mount")
    second.send_signal(signal.SIGCONT)
    assert b"already mounted" in second.communicate(timeout=PATIENCE_SECONDS)[1]
    first.terminate()
    assert_ends_quietly(first)


def test_umount_warns_if_the_daemon_stays(new_volume, cleanup, scratch):
    """A detached bind mount that is still in use stands for one in a container."""
    need_root()
    volume, hidden = new_volume().mount(), scratch / "hidden"
    run("mount", "--bind", "--mkdir", volume.root, hidden)
    cleanup.callback(os.close, os.open(hidden, os.O_RDONLY))
    run("umount", "--lazy", "--internal-only", hidden)
    assert "still in use" in run(program("umount.metafs"), volume.root).stderr


@pytest.fixture
def utab(scratch, monkeypatch):
    """A table of the test's own, on a filesystem that is easy to fill."""
    need_root()
    run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=64k", "run", scratch / "run")
    monkeypatch.setenv("LIBMOUNT_UTAB", str(scratch / "run/utab"))
    (scratch / "run/utab").touch()
    return scratch / "run/utab"


@contextlib.contextmanager
def locked(utab):
    with open(os.open(f"{utab}.lock", os.O_RDONLY | os.O_CREAT)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def await_entry(utab, volume):
    wait_until(lambda: f"TARGET={volume.root} " in utab.read_text(), "the entry")


def test_a_locked_utab_holds_up_neither_the_mount_nor_its_requests(new_volume, utab):
    volume = new_volume()
    with locked(utab):
        assert "utab is locked" in run(program("fuse_metafs"), volume.root, *volume.devices).stderr
        run("touch", volume / "works")
    await_entry(utab, volume)
    run("fusermount3", "-u", volume.root)
    wait_until(lambda: not is_in_use(volume.stick), "the daemon to end")
    assert not utab.read_text()


def test_a_locked_utab_does_not_hold_up_the_end(new_volume, utab):
    volume = new_volume().mount()
    await_entry(utab, volume)
    with locked(utab):
        utab.write_text("")
        Path(f"{utab}.lock").read_text()  # libmount takes this for a change
        time.sleep(0.2)
        volume.daemon.terminate()
        volume.await_exit()


def test_a_full_utab_is_tried_again_without_spinning(new_volume, utab):
    def cpu_seconds():
        fields = Path(f"/proc/{volume.daemon.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    filler = utab.with_name("filler")
    filler.write_bytes(bytes(64 * 1024))
    volume = new_volume().mount()
    before = cpu_seconds()
    time.sleep(1)
    assert cpu_seconds() - before < 0.1 and not utab.read_text()
    filler.unlink()
    await_entry(utab, volume)
