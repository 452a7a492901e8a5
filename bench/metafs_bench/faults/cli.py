"""Holds a filesystem to MetaFS's promises, through power cuts, damage, a full disk and a lost stick. Needs root."""

import argparse
import random
import sys
from collections.abc import Iterator

from ..cli import count
from ..testbed.filesystems import EXT4, Filesystem, Metafs, filesystem, variant
from ..testbed.system import BenchError, GiB, MiB, UsageError, exit_status, prepare_process
from ..testbed.volume import simulated_volume
from . import trials
from .watchdog import attempt

ROUNDS = {"cut": 30, "interval": 2, "rot": 5, "full": 1, "lose": 1, "unplug": 2, "asleep": 1}
MOST_SHOWN = 20  # violations of one round

# They test the tests: the first must fail `cut`, and the second must pass `interval`, which plain ext4 fails.
CONTROLS = {peer.name: peer for peer in (variant(EXT4, "nobarrier", "nobarrier"), variant(EXT4, "sync", "sync"))}


def rounds(test: str, subject: Filesystem, profile: str, total: int, seed: int) -> Iterator[list[str]]:
    """The violations of each round. Those of `cut` share a volume, so the first that fails is the last."""
    chance, plan = random.Random(seed), [getattr(trials, test)] * total
    if test == "rot" and isinstance(subject, Metafs):
        plan += [trials.rot_stick] * 2 * total
    size = 512 * MiB if test == "full" else GiB
    for share in [plan] if test == "cut" else [[trial] for trial in plan]:
        with simulated_volume(subject, profile, size, faults=test in ("cut", "interval")) as volume:
            volume.format()
            for trial in share:
                yield (violations := attempt(volume, trial(volume, random.Random(chance.getrandbits(64)))))
                if violations:
                    break


def parse(arguments: list[str] | None) -> argparse.Namespace:
    tests = "".join(f"\n  {name:9}{getattr(trials, name).__doc__}" for name in ROUNDS)
    parser = argparse.ArgumentParser(
        prog="metafs-faulttest",
        description=__doc__,
        epilog=f"tests:{tests}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("test", choices=ROUNDS)
    add("--fs", default="metafs", help=f"as in metafs-bench, or {' or '.join(CONTROLS)} (default: metafs)")
    add("--on", choices=["instant", "hdd", "ssd"], default="instant", help="the disk to simulate (default: instant)")
    add("--rounds", type=count, metavar="N", help="default: " + ", ".join(f"{name} {n}" for name, n in ROUNDS.items()))
    add("--seed", type=int, default=random.getrandbits(32), help="fixes the work, not the timing")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    test, passed, failed = options.test, 0, 0
    try:
        subject = CONTROLS.get(options.fs) or filesystem(options.fs)
        if test in ("lose", "unplug") and not isinstance(subject, Metafs):
            raise UsageError(f"only metafs has a stick to {test}")
        prepare_process()
        if lack := subject.missing():
            raise BenchError(lack)
        print(f"{test} on {options.on}: {subject.name}, seed {options.seed}", flush=True)
        for violations in rounds(test, subject, options.on, options.rounds or ROUNDS[test], options.seed):
            passed, failed = passed + (not violations), failed + bool(violations)
            if len(violations) > MOST_SHOWN:
                violations[MOST_SHOWN:] = [f"and {len(violations) - MOST_SHOWN} more"]
            for violation in violations:
                print(f"round {passed + failed}: {violation}", flush=True)
    except (BenchError, OSError) as error:
        print(f"metafs-faulttest: {error}", file=sys.stderr)
        return exit_status(error)
    except KeyboardInterrupt:
        return 130
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)
