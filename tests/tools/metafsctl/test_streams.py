"""Streams on a real mount, as libmetafs-stream declares them and status shows them."""

import errno
import subprocess
import time

import pytest
from ctlkit import HELPERS, ctl, ctl_json, write_noise
from mountkit import GiB, KiB, MiB, find_program, run, tool, unavailable, wait_until


@pytest.fixture
def client(volume, cleanup):
    def start(name, direction="play"):
        (volume / name).touch()
        command = [HELPERS / "declare_rates", volume / name, direction]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return cleanup.enter_context(process)

    return start


def declare(process, rate):
    print(rate, file=process.stdin, flush=True)
    return int(process.stdout.readline())


def streams(volume, declared=True):
    listed = (stream for stream in ctl_json("status", volume.root)["streams"] if stream["declared"] == declared)
    return sorted((stream["path"], stream["direction"], stream["bytes_per_second"]) for stream in listed)


def take_all_that_is_left(process):
    """Finds the highest rate that is admitted, and leaves it declared."""
    admitted, refused = 0, 1024 * GiB
    while refused - admitted > 1:
        rate = (admitted + refused) // 2
        answer = declare(process, rate)
        assert answer in (0, errno.EBUSY)
        admitted, refused = (admitted, rate) if answer else (rate, refused)
    return admitted


def test_admission_refusal_and_lapse(volume, client):
    recorder, greedy, player = client("show", "record"), client("greedy"), client("film")
    assert declare(recorder, MiB) == 0
    rest = take_all_that_is_left(greedy)
    assert declare(player, MiB) == errno.EBUSY
    assert streams(volume) == [("/greedy", "play", rest), ("/show", "record", MiB)]
    greedy.kill()
    greedy.wait()
    assert declare(player, MiB) == 0
    assert declare(recorder, 0) == 0
    assert streams(volume) == [("/film", "play", MiB)]
    assert ctl("status", volume.root).stdout.split()[-6:] == ["play", "1", "MiB/s", "declaration", "0", "/film"]


def test_streams_are_recognised_by_their_pace(volume):
    write_noise(volume / "film", 16 * MiB)
    volume.remount()
    with open(volume / "film", "rb", buffering=0) as film, open(volume / "show", "wb", buffering=0) as show:

        def step():
            show.write(film.read(128 * KiB))
            time.sleep(0.02)
            return {stream[:2] for stream in streams(volume, False)} == {("/film", "play"), ("/show", "record")}

        wait_until(step, "both to count as streams")


def test_play_declares_its_rate(volume, client):
    media = find_program("metafs_media") or unavailable("metafs_media is not built")
    film = volume / "film.mp4"
    run(tool("ffmpeg"), "-v", "error", "-f", "lavfi", "-i", "testsrc=d=30:s=64x64:r=5", "-c:v", "mpeg4", film)
    volume.remount()
    assert "150 samples" in run(media, "play", film, "--speed", "128").stdout
    with subprocess.Popen([media, "play", film], stdout=subprocess.DEVNULL) as player:
        try:
            wait_until(lambda: [stream[:2] for stream in streams(volume)] == [("/film.mp4", "play")], "the stream")
        finally:
            player.kill()
    assert streams(volume) == []
    take_all_that_is_left(client("greedy"))
    assert "rate" in run(media, "play", film, "--speed", "128", status=1).stderr
