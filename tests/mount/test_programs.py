"""The forms in which fuse_metafs is started and ended."""


def test_block_devices_keep_a_file(new_volume, loop_device):
    volume = new_volume(stick=loop_device("64M"), disk=loop_device("256M")).mount()
    (volume / "kept").write_text("payload")
    assert (volume.remount() / "kept").read_text() == "payload"


def test_images_keep_a_file(volume):
    (volume / "kept").write_text("payload")
    assert (volume.remount() / "kept").read_text() == "payload"
