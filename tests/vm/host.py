"""Places and programs on the host."""

import subprocess
from pathlib import Path
from typing import Any

GUEST_FILES = Path(__file__).resolve().parent / "guest"
REPOSITORY = GUEST_FILES.parents[2]
CACHE = REPOSITORY / "build-vm"
LOGS = CACHE / "logs"


class Failure(Exception):
    """Something is not as it should be."""


def run_tool(*command: str | Path, **options: Any) -> str:
    """Returns what the command prints."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800, **options)
    if done.returncode:
        raise Failure(f"{command[0]} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return str(done.stdout)
