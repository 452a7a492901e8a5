"""scrub on real mounts."""

import fcntl
import os
import signal
import struct
import threading

from ctlkit import STOPPED, UNHEALTHY, UNIT, ctl, ctl_json, ranges, spoil, write_noise
from mountkit import MiB, wait_until

SCRUB_BYTES = 2168


def scrub_until(volume, done_bytes):
    """Leaves a scrub as an interruption would."""
    root = os.open(volume.root, os.O_RDONLY)
    piece = bytearray(SCRUB_BYTES)
    while struct.unpack_from("Q", piece, 48)[0] < done_bytes:
        fcntl.ioctl(root, 3 << 30 | SCRUB_BYTES << 16 | 0xD704, piece)
    os.close(root)


def test_reads_every_byte_once(volume):
    for index in range(2500):
        (volume / f"small{index}").write_bytes(b"x" * 4096)
    write_noise(volume / "big", 20 * MiB)
    os.link(volume / "big", volume / "again")
    with open(volume / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"y" * 4096, 1 << 40)
    (volume / "link").symlink_to("big")
    volume.remount()
    payload = 2501 * 4096 + 20 * MiB
    no_finds = {"damaged": 0, "damage": [], "healed": 0, "healable": 0, "bad_parity_rows": 0}
    assert ctl_json("scrub", volume.root) == {"finished": True, "done_bytes": payload, **no_finds}
    status = ctl_json("status", volume.root)
    assert payload <= status["disk"]["read_bytes"] < payload + MiB
    assert status["scrub"]["finished_time"]


def test_damage_is_named_and_known_until_a_clean_scrub(volume):
    data = write_noise(volume / "films/bad", 20 * MiB)
    write_noise(volume / "good", MiB)
    spoil(volume, volume / "films/bad", *range(UNIT, 101 * UNIT, UNIT), 20 * MiB - 1)
    report = ctl_json("scrub", volume.root, status=UNHEALTHY)
    assert report["damaged"] == 101
    assert ranges(report) == [("/films/bad", UNIT, 100 * UNIT), ("/films/bad", 20 * MiB - UNIT, UNIT)]
    volume.kill()
    problems = ctl_json("status", volume.mount().root, status=UNHEALTHY)["problems"]
    assert problems == ["files_damaged", "scrub_found_damage"]
    assert "/films/bad" in ctl("scrub", volume.root, status=UNHEALTHY).stdout

    with open(volume / "films/bad", "r+b") as file:
        file.write(data)
        os.fsync(file.fileno())
    scrub_until(volume, 1)
    ctl("status", volume.root, status=UNHEALTHY)
    assert "no damage" in ctl("scrub", volume.root).stdout
    assert ctl_json("status", volume.root)["healthy"]


def test_goes_on_after_a_remount(volume):
    """Holds B1: the position moves only past what has been verified, so a scrub can stop and go on."""
    write_noise(volume / "film", 60 * MiB)
    spoil(volume, volume / "film", 0)
    for done in (1, 20 * MiB):
        scrub_until(volume.remount(), done)
    stopped = ctl_json("status", volume.remount().root, status=UNHEALTHY)["scrub"]
    assert stopped["under_way"] and 20 * MiB <= stopped["done_bytes"] < 60 * MiB
    report = ctl_json("scrub", volume.root, status=UNHEALTHY)
    assert (report["done_bytes"], report["damaged"], report["damage"]) == (60 * MiB, 1, [])
    assert ctl_json("status", volume.root, status=UNHEALTHY)["disk"]["read_bytes"] == 60 * MiB - stopped["done_bytes"]
    scrub_until(volume, 1)
    assert ranges(ctl_json("scrub", volume.root, "--restart", status=UNHEALTHY)) == [("/film", 0, UNIT)]


def test_a_signal_stops_a_scrub(volume):
    write_noise(volume / "film", MiB)

    # The signal waits, blocked, from before the start: so it surely comes during the scrub.
    def send_early():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        os.kill(os.getpid(), signal.SIGINT)

    result = ctl("scrub", volume.root, status=STOPPED, preexec_fn=send_early)
    assert "goes on from here" in result.stdout
    assert ctl_json("status", volume.root)["scrub"]["under_way"]
    assert ctl_json("scrub", volume.root)["done_bytes"] == MiB


def test_files_that_change_meanwhile_are_no_damage(new_volume):
    """Holds B2: a bad unit is damage only if its file still has it."""
    volume = new_volume("--block-size", "256K", disk="32M").mount()
    rounds, stop = [], threading.Event()

    def churn():
        while not stop.is_set():
            write_noise(volume / f"file{len(rounds) % 4}", 4 * MiB + len(rounds))
            rounds.append(True)

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        wait_until(lambda: ctl("scrub", volume.root) and len(rounds) > 20, "the disk to be written over")
    finally:
        stop.set()
        writer.join()


def test_heals_the_stick(new_volume):
    volume = new_volume("--block-size", "64K", stick="8M").mount()
    for index in range(3000):
        (volume / f"{index:04}-a-name-to-be-found-{index:0200}").touch()
    volume.unmount()
    volume.stick.unlink()
    volume.format("--restore", "--meta-size", "8M", "--block-size", "64K")  # now all records are in blocks
    # A mount reads the chunks at both ends of the directory, so the damage goes in its middle.
    parts = volume.stick.read_bytes().split(b"-a-name")
    volume.stick.write_bytes(b"-a-name".join(parts[:1500]) + b"-A-name" + b"-a-name".join(parts[1500:]))
    assert ctl_json("status", volume.mount().root)["stick"]["healed"] == 0
    ctl("scrub", volume.root)
    assert ctl_json("status", volume.root)["stick"]["healed"] == 1
