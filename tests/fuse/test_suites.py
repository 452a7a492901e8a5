"""Other people's test suites, and the fault trials. METAFS_FSX_OPERATIONS sets the length of each fsx run."""

import os
import re
from pathlib import Path

import pytest
from mountfixtures import WATCHDOG_SECONDS
from mountkit import BUILD, SOURCE, need_fuse, need_root, run, tool

HERE = Path(__file__).parent
FSX_OPERATIONS = os.environ.get("METAFS_FSX_OPERATIONS", "2000")
# One fewer than on ext4: link_count_max is skipped, since pathconf(3) knows no LINK_MAX for FUSE.
PJDFSTEST_CASES = 382


def test_pjdfstest(volume):
    need_root()
    volume.remount("allow_other,dev,suid")
    report = run(tool("pjdfstest"), "-c", HERE / "pjdfstest.toml", "-p", volume.root, timeout=WATCHDOG_SECONDS).stdout
    assert int(re.search(r"(\d+) passed", report)[1]) >= PJDFSTEST_CASES, report


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("options", ["", "cache=256K,buffers=2M"], ids=["usual", "small"])
def test_fsx(new_volume, scratch, options, seed):
    volume = new_volume().mount(options)
    fsx = [tool("fsx"), "-f", HERE / "fsx.toml", "-N", FSX_OPERATIONS, "-S", seed, "-P", scratch]
    run(*fsx, volume / "file", timeout=WATCHDOG_SECONDS)
    before = (volume / "file").read_bytes()
    assert (volume.remount() / "file").read_bytes() == before


@pytest.mark.parametrize(
    ("trial", "rounds"),
    [("cut", 5), ("interval", 1), ("rot", 1), ("full", 1), ("lose", 1), ("unplug", 1), ("asleep", 1)],
)
def test_fault_trial(scratch, trial, rounds):
    need_root()
    need_fuse()
    environment = os.environ | {"METAFS_BUILD": str(BUILD), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [SOURCE / "bench/metafs-faulttest", trial, "--rounds", rounds]
    assert run(*command, env=environment, timeout=WATCHDOG_SECONDS).stdout.endswith(" passed, 0 failed\n")
