"""grow, and then using the space that it gave."""

import errno
import itertools
import os

import pytest
from ctlkit import ctl, ctl_json
from mountkit import MiB, run, tool


def fill(directory, make):
    directory.mkdir()
    with pytest.raises(OSError) as full:
        for index in itertools.count():
            make(directory / str(index))
    assert full.value.errno == errno.ENOSPC
    return index


def contents(path):
    return path.name.encode().ljust(16, b".") * (MiB // 16)


@pytest.mark.parametrize("kind", ["image", "loop"])
def test_both_devices_grow(kind, new_volume, scratch, request):
    images = {scratch / "stick": 4 * MiB, scratch / "disk": 16 * MiB}
    for image, size in images.items():
        run("truncate", "--size", size, image)
    stick, disk = (request.getfixturevalue("loop_device")(image) if kind == "loop" else image for image in images)
    volume = new_volume("--block-size", "64K", stick=stick, disk=disk).mount()
    assert "already" in ctl("grow", volume.root).stdout
    room_before = ctl_json("status", volume.root)["stick"]["capacity_bytes"]
    first = fill(volume / "first", lambda path: path.write_bytes(contents(path)))

    def enlarge(image, device, size):
        os.truncate(image, size)
        if kind == "loop":
            run(tool("losetup"), "--set-capacity", device)
        return ctl_json("grow", volume.root)

    assert enlarge(scratch / "disk", disk, 48 * MiB) == {"stick_gain_bytes": 0, "disk_gain_bytes": 32 * MiB}
    assert enlarge(scratch / "stick", stick, 8 * MiB) == {"stick_gain_bytes": 4 * MiB, "disk_gain_bytes": 0}
    volume.kill()
    volume.mount()
    assert ctl_json("grow", volume.root) == {"stick_gain_bytes": 0, "disk_gain_bytes": 0}
    links = fill(volume / "links", lambda path: path.symlink_to("x" * 4000))
    assert links * 4000 > room_before
    for index in range(links - 20, links):
        (volume / f"links/{index}").unlink()
    second = fill(volume / "second", lambda path: path.write_bytes(contents(path)))
    assert second >= 24

    def verify():
        assert len(os.listdir(volume / "links")) == links - 20
        for name, count in (("first", first), ("second", second)):
            for path in (volume / name / str(index) for index in range(count)):
                assert path.read_bytes() == contents(path)
        volume.unmount()

    volume.remount()
    verify()
    volume.check("--scrub")
    volume.stick = scratch / "new-stick"
    volume.format("--restore", "--meta-size", "16M", "--block-size", "64K")
    volume.mount()
    verify()


def test_a_copy_on_bigger_devices(volume):
    (volume / "file").write_text("kept")
    volume.unmount()
    os.truncate(volume.stick, 96 * MiB)
    os.truncate(volume.disk, 300 * MiB + 12345)
    assert ctl("grow", volume.mount().root).stdout == "The stick has gained 32 MiB.\nThe disk has gained 44 MiB.\n"
    assert (volume.remount() / "file").read_text() == "kept"
