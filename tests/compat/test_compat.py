"""Every release must open the volumes of every earlier one. Never change an archive to make this pass."""

import json
import os
from pathlib import Path

import pytest
from mountkit import need_root, run
from reader import Stick, Stream
from trees import describe, noise

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))
UNFINISHED, ENTRY = 4, 6


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def old(request, new_volume):
    """The unpacked volume, and what its stick and its shadow must show."""
    need_root()  # to read the files of other users
    volume = new_volume(format=False)
    run("tar", "-C", volume.home, "-xf", request.param)
    return volume, json.loads((volume.home / "manifest.json").read_text())


def test_a_released_volume_holds_every_kind_of_record_as_documented(old):
    volume, manifest = old
    stick = Stick(volume.stick.read_bytes())
    records = stick.records()
    assert not stick.is_clean and stick.switches and stick.changes and len(stick.blocks) > 1
    assert {major >> 56 for major, _ in records} >= set(range(1, 11))
    assert {minor for major, minor in records if major >> 56 == UNFINISHED} == {0, 1}
    assert {node["mode"][0] for node in manifest["stick"].values()} == set("-dlpscb")
    entries = [Stream(value) for (major, _), value in records.items() if major >> 56 == ENTRY]
    names = [os.fsdecode(entry.read(entry.varint())) for entry in entries]
    assert sorted(names) == sorted(Path(path).name for path in manifest["stick"] if path != ".")


def test_a_released_volume_checks_clean(old):
    volume, _ = old
    volume.check("--scrub")


def test_a_released_volume_mounts_and_takes_changes(old):
    volume, manifest = old
    assert describe(volume.mount("ro").root) == manifest["stick"]
    assert describe(volume.remount("").root) == manifest["stick"]
    kept = (volume / "trimmed").read_bytes()
    os.truncate(volume / "trimmed", 5_000_000)
    (volume / "new").write_bytes(noise(1_000_000))
    assert (volume.remount() / "trimmed").read_bytes() == kept.ljust(5_000_000, b"\0")
    assert (volume / "new").read_bytes() == noise(1_000_000)
    assert describe(volume / "many")["deep"] == manifest["stick"]["many/deep"]


def test_a_released_volume_restores_from_its_shadow(old):
    volume, manifest = old
    volume.stick.unlink()
    assert describe(volume.mount("ro", ["--data", volume.disk]).root) == manifest["shadow"]
    volume.unmount()
    volume.format("--restore", "--meta-size", "16M")
    assert describe(volume.mount().root) == manifest["shadow"]
