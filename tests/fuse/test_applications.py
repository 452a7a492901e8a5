"""Real programs do their work on a mount, and find the same after a remount."""

import contextlib
import os
import sqlite3

from mountkit import SOURCE, run, tool
from trees import describe, plant_library


def test_git_clone_gc_and_fsck(volume, scratch):
    def git(where, *arguments) -> str:
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        alone = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return run(tool("git"), "-C", where, *settings, *arguments, env=alone).stdout

    origin, clone = scratch / "origin", volume / "clone"
    git(scratch, "init", origin)
    for folder in ("src", "tools", "docs"):
        run("cp", "-r", SOURCE / folder, origin)
        git(origin, "add", ".")
        git(origin, "commit", "-m", folder)
    git(scratch, "clone", "--no-local", origin, clone)
    git(clone, "rm", "-r", "tools")
    git(clone, "commit", "-m", "loose objects")
    git(clone, "gc", "--prune=now")
    before = git(clone, "fsck", "--strict"), git(clone, "log", "--stat")
    volume.remount()
    assert (git(clone, "fsck", "--strict"), git(clone, "log", "--stat")) == before
    assert git(clone, "status", "--porcelain") == ""
    run("diff", "-r", origin / "src", clone / "src")


def test_sqlite_in_wal_mode(volume):
    def connect():
        return contextlib.closing(sqlite3.connect(volume / "library.db"))

    with connect() as writer, connect() as reader:
        assert writer.execute("pragma journal_mode=wal").fetchone() == ("wal",)
        writer.execute("create table photo(id integer primary key, thumbnail blob)")
        for lap in range(1, 41):
            with writer:
                writer.executemany("insert into photo values(null, randomblob(3000))", [()] * 50)
                writer.execute("update photo set thumbnail = randomblob(500) where id % 41 = ?", (lap,))
            assert reader.execute("select count(*) from photo").fetchall() == [(50 * lap,)]
        writer.execute("vacuum")
        before = reader.execute("select * from photo").fetchall()
    volume.remount()
    with connect() as reader:
        assert reader.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert reader.execute("select * from photo").fetchall() == before


def test_ffmpeg_recording(volume, scratch):
    """With faststart, ffmpeg seeks back and moves the whole file when it ends."""
    ffmpeg = [tool("ffmpeg"), "-v", "error", "-xerror"]
    encode = "-threads 1 -c:v mpeg4 -q:v 1 -fflags +bitexact -movflags +faststart".split()
    source = ["-f", "lavfi", "-i", "testsrc2=duration=4:size=640x360"]
    run(*ffmpeg, *source, *encode, volume / "recording.mp4", *encode, scratch / "reference.mp4")
    assert (volume.remount() / "recording.mp4").read_bytes() == (scratch / "reference.mp4").read_bytes()
    frames = run(*ffmpeg, "-i", volume / "recording.mp4", "-f", "framecrc", "-").stdout
    assert sum(not line.startswith("#") for line in frames.splitlines()) == 100


def test_fio_verifies(volume, scratch):
    fio = [tool("fio"), f"--directory={volume.root}", "--verify=crc32c", "--verify_fatal=1", "--size=4m", "--thread"]
    jobs = """
        --name=stream --rw=write --bs=1m
        --name=scattered --rw=randwrite --bs=4k --fallocate=none
        --name=odd --rw=randwrite --bs=5632 --fsync=200
        --name=direct --rw=randwrite --bs=64k --direct=1
        --name=mapped --rw=randwrite --bs=16k --ioengine=mmap
    """.split()
    run(*fio, *jobs, cwd=scratch)
    before = describe(volume.root)
    assert describe(volume.remount().root) == before
    run(*fio, "--verify_only", *jobs, cwd=scratch)


def test_rsync_keeps_links_and_xattrs(volume):
    """The source is on the volume too, since the scratch space may have no user xattrs."""
    (volume / "source").mkdir()
    os.mkfifo(volume / "source/fifo")
    plant_library(volume / "source")
    rsync = [tool("rsync"), "-aHX", "--itemize-changes", f"{volume.root}/source/", volume / "copy"]
    run(*rsync)
    volume.remount()
    assert run(*rsync, "--checksum").stdout == ""
    assert describe(volume / "copy", exact=False) == describe(volume / "source", exact=False)
