"""check_metafs DEV 1|2|3|4, as JSON, as a list and on a terminal."""

import json
import os
import re
import statistics
import struct

import pytest
from mountkit import DAMAGED, KiB, program, run
from toolkit import CHECK_FAILURE, create, fields, on_terminal, poke

LINKS = 600


def report(device, number, *arguments, **options) -> dict:
    return json.loads(run(program("check_metafs"), device, number, "--json", *arguments, **options).stdout)


@pytest.fixture
def library(new_volume):
    volume = new_volume("--block-size", "32K", stick="16M", disk="16M").mount()
    for number in range(LINKS):
        (volume / str(number)).symlink_to("x" * 3000)
    volume.unmount()
    return volume


def test_json_has_every_figure_and_nothing_is_written(library):
    before = library.stick.read_bytes()
    reports = {number: report(library.stick, number) for number in (1, 2, 3, 4)}
    for number, said in reports.items():
        blocks, summary, volume = said["blocks"], said["summary"], said["volume"]
        times = [block["read_ms"] for block in blocks]
        assert (said["report"], said["device"], volume["block_bytes"]) == (number, str(library.stick), 32 * KiB)
        assert (volume["unclean_end"], volume["files"], said["error"]) == (False, LINKS + 1, None)
        fills = [block["fill_bytes"] for block in blocks if block["use"] == "directory"]
        assert len(fills) == volume["directory_blocks"] < len(blocks)
        assert volume["metadata_bytes"] == sum(fills) + volume["unmerged_bytes"]
        assert volume["metadata_bytes"] == pytest.approx(LINKS * 3100, rel=0.1)
        assert all(block["fill_rate"] == pytest.approx(block["fill_bytes"] / (32 * KiB)) for block in blocks)
        assert summary["count"] == len(blocks) > 16
        assert summary["total_ms"] == pytest.approx(sum(times))
        assert summary["median_ms"] == pytest.approx(statistics.median(times), abs=1e-5)
        assert summary["mb_per_s"] == pytest.approx(summary["bytes"] / 1000 / summary["total_ms"])
    for block in reports[3]["blocks"]:
        assert block["read_ms"] == pytest.approx(block["header_ms"] + block["content_ms"])
    in_order, at_random = ([block["block"] for block in reports[number]["blocks"]] for number in (2, 4))
    assert sorted(at_random) == in_order != at_random
    assert library.stick.read_bytes() == before


def test_the_disks_of_a_pool_are_summed_and_not_needed(new_volume):
    pool = new_volume(stick="8M", disk="16M", more_disks=["32M"])
    result = run(program("check_metafs"), pool.stick, 1)
    assert (fields(result.stdout)["Disks"], result.stderr) == ("2, of 48 MiB together", "")
    volume = report(pool.stick, 1)["volume"]
    assert (volume["disk_count"], volume["disk_size_bytes"]) == (2, 48 * KiB * KiB)


def test_lists_become_pictures_on_a_terminal(library):
    count = report(library.stick, 1)["summary"]["count"]
    listed = run(program("check_metafs"), library.stick, 1).stdout
    assert len(re.findall(r"^ *\d+ +(?:directory|journal)[\d ]+[\d.]+% +[\d.]+$", listed, re.M)) == count
    assert fields(listed)["State"] == "clean" and "99th percentile" in fields(listed)["Per block"]
    shown = on_terminal(program("check_metafs"), library.stick, 1)
    assert len("".join(re.findall(r"^ +\d+  ([▁-█]+)\r$", shown, re.M))) == count
    assert sum(map(int, re.findall(r"[\d.]+ - +[\d.]+ +(\d+)", shown))) == count


def test_reads_reach_the_device_every_time(library, loop_device):
    device = loop_device(library.stick)
    report(device, 2)

    def sectors_read() -> int:
        with open(f"/sys/block/{device.name}/stat") as figures:
            return int(figures.read().split()[2])

    with open(device, "rb") as holder:  # the kernel keeps a device's cache while it is open
        holder.read()
        before = sectors_read()
        assert report(device, 2)["summary"]["bytes"] <= 512 * (sectors_read() - before)


def test_damage_is_named(library):
    library.check_at_end = False
    block = [each["block"] for each in report(library.stick, 1)["blocks"] if each["use"] == "directory"][3]
    (first_block_offset,) = struct.unpack_from("<Q", library.stick.read_bytes(), 152)
    poke(library.stick, first_block_offset + block * 32 * KiB + 5000, b"damage")
    for number in (2, 3, 4):
        said = report(library.stick, number, status=DAMAGED)
        assert [each["block"] for each in said["blocks"] if each["damaged"]] == [block]
        assert (said["summary"]["damaged"], said["exit_status"]) == (1, DAMAGED)
    result = run(program("check_metafs"), "--meta", library.stick, 2, status=DAMAGED)
    assert f"block {block} is damaged" in result.stderr
    assert re.findall(r"(\d+) +directory, DAMAGED", result.stdout) == [str(block)]


def test_json_says_why_there_is_no_report(scratch):
    image = scratch / "stick.img"
    assert str(image) in report(image, 1, status=CHECK_FAILURE)["error"]
    create(image, 8, 64)
    poke(image, image.read_bytes().index(b"MetaFSjp"), bytes(64 * KiB))
    said = report(image, 1, status=DAMAGED)
    assert "--repair" in said["error"] and "volume" not in said


def test_a_new_volume_has_only_its_journal(scratch):
    image = scratch / os.fsdecode(b"not\xffutf8.img")
    create(image, 8, 64, "-L", "\x1b[31mred")
    said = report(image, 2)
    (block,) = said["blocks"]
    assert (block["use"], block["records"]) == ("journal", None) and 0 < block["fill_rate"] < 1
    assert said["summary"]["bytes"] == 64 * KiB and said["volume"]["unmerged_changes"]
    assert said["device"].endswith(r"not\xffutf8.img") and said["volume"]["label"] == r"\x1b[31mred"
    assert "header" in fields(run(program("check_metafs"), image, 3).stdout)["Parts"]


def test_a_journal_elsewhere_leaves_a_new_stick_nothing_to_time(new_volume):
    volume = new_volume(stick="8M", disk=None, journal="8M")
    said = report(volume.stick, 2, "--journal", volume.journal)
    assert said["blocks"] == [] and (said["summary"]["count"], said["summary"]["mean_ms"]) == (0, None)
    assert "in the journal" in run(program("check_metafs"), *volume.devices, 3).stdout


def test_a_volume_that_ended_uncleanly_is_dirty(new_volume):
    volume = new_volume(stick="8M", disk="8M").mount()
    with open(volume / "name", "w") as file:
        os.fsync(file.fileno())
    volume.kill()
    assert report(volume.stick, 1)["volume"]["unclean_end"]
