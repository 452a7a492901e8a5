"""Runs one round of a fault test so that an error or a hang is a violation, and nothing stays mounted."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from ..testbed.devices import SimulatedDevice
from ..testbed.system import BenchError, holders, is_mounted
from ..testbed.volume import Volume

SimulatedVolume = Volume[SimulatedDevice]

os.environ["FAULTTEST_PID"] = str(os.getpid())  # inherited: tells our daemons from a stranger that probes the device


def kill_daemons(volume: SimulatedVolume) -> None:
    for pid in {pid for device in volume.devices for pid in holders(device.path)}:
        with contextlib.suppress(OSError):
            if b"FAULTTEST_PID=%d\0" % os.getpid() in Path(f"/proc/{pid}/environ").read_bytes():
                os.kill(pid, signal.SIGKILL)


def take_down(volume: SimulatedVolume) -> None:
    if is_mounted(volume.root):
        kill_daemons(volume)
        volume.abandon()


def attempt(volume: SimulatedVolume, steps: Iterator[str]) -> list[str]:
    """A call that waits for a FUSE daemon ignores signals, so a hang is ended by killing the daemon."""
    violations, done, patience = [], threading.Event(), 60 if volume.disk.profile == "instant" else 600

    def watch() -> None:
        while not done.wait(patience):
            violations.append(f"hang: not done after {patience} s")
            kill_daemons(volume)

    threading.Thread(target=watch, daemon=True).start()
    try:
        violations.extend(steps)
    except (OSError, BenchError) as error:
        violations.append(" ".join(str(error).split()))
    finally:
        take_down(volume)
        done.set()
    return violations
