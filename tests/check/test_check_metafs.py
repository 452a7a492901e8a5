"""check_metafs as people, scripts and fsck(8) use it. test_check.c has each kind of problem."""

import json
import os
import pty
import random
import re
import subprocess

import pytest
from mountkit import CLEAN, DAMAGED, PATIENCE_SECONDS, REPAIRED, SOURCE, KiB, program, run

FAILED, USAGE = 8, 16
FILM = random.Random(1).randbytes(300 * KiB)
ODD_NAME = os.fsdecode(b'film \x1b[2J"\xff\n.mkv')


def flip(image, offset):
    with open(image, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


def check_json(volume, *arguments, status):
    report = json.loads(volume.check("--json", *arguments, status=status).stdout)
    assert report["exit_status"] == status
    return report


@pytest.fixture
def small(new_volume):
    return new_volume(stick="8M", disk="16M")


@pytest.fixture
def filled(small):
    small.mount()
    (small / "films").mkdir()
    (small / "films" / ODD_NAME).write_bytes(FILM)
    small.unmount()
    return small


def test_clean_volume(filled):
    assert ": clean; 1 file in 2 directories, 300 KiB used" in filled.check().stdout
    report = check_json(filled, "--scrub", "--repair", status=CLEAN)
    assert (report["clean"], report["findings"], report["error"]) == (True, [], None)
    assert (report["files"], report["scrubbed_bytes"]) == (3, len(FILM))


def test_scrub_names_the_file_and_the_bytes(filled):
    flip(filled.disk, filled.disk.read_bytes().index(FILM[200 * KiB :][:64]))
    filled.check()
    path = '/films/film \\x1b[2J"\\xff\\x0a.mkv'
    text = filled.check("--scrub", status=DAMAGED).stdout
    assert f"found: {path}: contents are damaged (bytes 131072 to 262143)\n" in text
    assert "salvage" in text
    (finding,) = check_json(filled, "--scrub", "--repair", status=DAMAGED)["findings"]
    assert [finding[field] for field in ("kind", "path", "offset", "length")] == ["payload", path, 128 * KiB, 128 * KiB]


def test_repair_says_what_it_did_and_a_second_run_is_clean(filled):
    flip(filled.stick, 100)
    flip(filled.disk, 100)
    before = filled.stick.read_bytes(), filled.disk.read_bytes()
    assert "--repair" in filled.check(status=DAMAGED).stdout
    assert (filled.stick.read_bytes(), filled.disk.read_bytes()) == before
    report = check_json(filled, "--repair", status=REPAIRED)
    assert {(finding["kind"], finding["stage"]) for finding in report["findings"]} == {
        (kind, stage) for kind in ("superblock", "label") for stage in ("found", "mended")
    }
    assert (report["problems"], report["repaired"], report["left"]) == (2, 2, 0)
    filled.check("--repair", "--scrub")


@pytest.mark.parametrize(
    ("flags", "status"),
    [("-a", CLEAN), ("-p", CLEAN), ("-n", DAMAGED), ("-anf", DAMAGED), ("-af", REPAIRED), ("-y", REPAIRED)]
    + [("-rvC", DAMAGED), ("-yC0", REPAIRED)],
)
def test_flags_of_fsck(small, flags, status):
    flip(small.stick, 100)
    run(program("check_metafs"), flags, small.stick, "--data", small.disk, status=status)
    small.check("--repair", status=CLEAN if status == REPAIRED else REPAIRED)


def test_either_device_alone(filled):
    assert "add --data" in run(program("check_metafs"), filled.stick).stdout
    assert "300 KiB scrubbed" in run(program("check_metafs"), "--data", filled.disk, "--scrub").stdout
    for option in ("--scrub", "--repair"):
        assert "--data" in run(program("check_metafs"), filled.stick, option, status=FAILED).stderr
    assert "--restore" in run(program("check_metafs"), "--data", filled.disk, "--repair", status=FAILED).stderr


@pytest.fixture
def pool(new_volume):
    """Three disks, of which the second has a film."""
    volume = new_volume(stick="8M", disk="16M", more_disks=["16M", "16M"])
    volume.mount()
    run(program("metafsctl"), "move", volume.root, "--to", 2)
    (volume / "film").write_bytes(FILM)
    volume.unmount()
    return volume


def test_pool_is_checked_and_its_damage_has_a_disk(pool):
    report = check_json(pool, "--scrub", status=CLEAN)
    assert (report["disks"], report["missing_disks"], report["disk_missing"]) == ([1, 2, 3], [], False)
    assert report["free_bytes"] > 2 * pool.disk.stat().st_size
    flip(pool.disks[1], pool.disks[1].read_bytes().index(FILM[:64]))
    flip(pool.disks[2], 100)
    findings = check_json(pool, "--scrub", "--repair", status=DAMAGED)["findings"]
    assert {(finding["kind"], finding["disk"]) for finding in findings} == {("label", 3), ("payload", 2)}


def test_pool_without_a_disk_is_incomplete_and_not_damaged(pool):
    everything = pool.disks
    pool.disks = everything[:1]
    assert ": incomplete without disks 2 and 3; no problem found; 1 file" in pool.check().stdout
    report = check_json(pool, "--scrub", status=FAILED)
    assert (report["clean"], report["findings"], report["error"]) == (False, [], None)
    assert (report["missing_disks"], report["disk_missing"], report["used_bytes"]) == ([2, 3], True, len(FILM))
    flip(pool.stick, 100)
    pool.check("--repair", status=FAILED + REPAIRED)
    pool.disks = everything
    assert check_json(pool, "--scrub", status=CLEAN)["scrubbed_bytes"] == len(FILM)


def test_old_copy_of_a_disk_is_named(pool):
    old = pool.home / "old.img"
    old.write_bytes(pool.disks[1].read_bytes())
    for name in "ab":
        pool.mount()
        (pool / name).touch()
        pool.unmount()
    pool.disks = [pool.disks[0], old, pool.disks[2]]
    assert f"{old} was refused" in pool.check().stdout
    report = check_json(pool, status=CLEAN)
    assert (report["refused_devices"], report["missing_disks"]) == ([str(old)], [2])


def test_repair_that_a_missing_disk_could_spare_is_made_on_request(pool):
    old_stick = pool.stick.read_bytes()
    pool.mount()
    (pool / "news").touch()
    pool.unmount()
    pool.stick.write_bytes(old_stick)
    pool.disks = pool.disks[:2]
    assert "--lose-metadata" in pool.check("--repair", status=FAILED + DAMAGED).stdout
    assert pool.stick.read_bytes() == old_stick
    pool.check("--repair", "--lose-metadata", status=FAILED + REPAIRED)


def test_volume_without_a_disk(new_volume):
    volume = new_volume(stick="8M", disk=None)
    flip(volume.stick, 100)
    volume.check("--scrub", "--repair", status=REPAIRED)


def test_killed_daemon_leaves_no_problem(small):
    small.mount()
    with open(small / "film", "wb") as file:
        file.write(FILM)
        file.flush()
        os.fsync(file.fileno())
    small.kill()
    assert check_json(small, "--scrub", status=CLEAN)["unclean_end"]
    assert not check_json(small, "--repair", status=CLEAN)["unclean_end"]


def test_devices_that_cannot_be_written(filled):
    filled.stick.chmod(0o444)
    filled.disk.chmod(0o444)
    copy = filled.home / "check_metafs"  # the build may lie where the user "nobody" cannot look
    copy.write_bytes(program("check_metafs").read_bytes())
    copy.chmod(0o755)
    user = None if os.geteuid() else "nobody"
    run(copy, *filled.devices, "--scrub", user=user)
    assert str(filled.stick) in run(copy, *filled.devices, "--repair", user=user, status=FAILED).stderr


def test_parity_heals_only_with_repair(scratch, filled):
    parity = scratch / "parity"
    parity.touch()
    os.truncate(parity, 16 * KiB * KiB)
    mountpoint = filled.mount().root
    run(program("metafsctl"), "disk", "add", mountpoint, parity, "--parity")
    run(program("metafsctl"), "sync", mountpoint)
    filled.unmount()
    flip(filled.disk, filled.disk.read_bytes().index(FILM[:64]))

    text = filled.check("--data", parity, "--scrub", status=DAMAGED).stdout
    assert "but parity gives them back" in text
    assert "--scrub --repair" in text
    assert "backup" not in text
    report = check_json(filled, "--data", parity, "--scrub", "--repair", status=REPAIRED)
    findings = [(finding["kind"], finding["stage"], finding["offset"]) for finding in report["findings"]]
    assert findings == [("healable", "found", 0), ("healable", "mended", 0)]
    assert (report["clean"], report["parity_disks"]) == (True, [2])
    assert check_json(filled, "--data", parity, "--scrub", status=CLEAN)["scrubbed_parity_bytes"] >= len(FILM)


def test_mounted_volume_is_refused(small):
    small.mount()
    assert "mounted" in small.check(status=FAILED).stderr
    assert "mounted" in check_json(small, "--repair", status=FAILED)["error"]


def test_failure_is_json_whatever_the_name(scratch):
    result = run(program("check_metafs"), scratch / ODD_NAME, "--json", status=FAILED)
    assert not json.loads(result.stdout)["clean"]


def test_swapped_devices_are_refused(small):
    result = run(program("check_metafs"), "--meta", small.disk, "--data", small.stick, "--repair", status=FAILED)
    assert "swapped" in result.stderr


@pytest.mark.parametrize(
    "words",
    ["", "a 5", "a 1 2", "--meta a b", "a 1 --repair", "a -n -y", "a --bogus", "a --lose-metadata"]
    + [pytest.param("--data a " * 65, id="65 disks")],
)
def test_bad_usage(words):
    assert "--help" in run(program("check_metafs"), *words.split(), status=USAGE).stderr


def test_block_report(small):
    assert json.loads(run(program("check_metafs"), small.stick, 1, "--json").stdout)


def test_progress_only_on_a_terminal(small):
    small.mount()
    (small / "film").write_bytes(FILM * 30)
    small.unmount()
    assert not small.check("--scrub").stderr
    ours, theirs = pty.openpty()
    command = [program("check_metafs"), *small.devices, "--scrub"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, timeout=PATIENCE_SECONDS, check=True)
    shown = os.read(ours, 64 * KiB)
    os.close(ours)
    os.close(theirs)
    assert re.search(rb"Scrubbing: \d+ %", shown)


def test_every_kind_is_documented():
    kinds = re.findall(r'\[PROBLEM_\w+\] = \{\s*"([a-z-]+)"', (SOURCE / "src/check/problems.c").read_text())
    documented = re.findall(r"^\| `([a-z-]+)` \|", (SOURCE / "docs/checking.md").read_text(), re.MULTILINE)
    assert kinds
    assert sorted(kinds) == sorted(documented)
