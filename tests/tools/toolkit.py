"""What the tests of the programs' command lines share."""

import errno
import os
import pty
import subprocess
from pathlib import Path

from mountkit import PATIENCE_SECONDS, program, run

FAILURE, CHECK_FAILURE, USAGE = 1, 8, 16


def create(*arguments, **options) -> str:
    return run(program("create_metafs"), *arguments, **options).stdout


def fields(output: str) -> dict[str, str]:
    """The lines that look like "Name:   value"."""
    return {name: value.strip() for name, _, value in (line.partition(": ") for line in output.splitlines()) if value}


def blank(path: Path, size: int) -> Path:
    path.touch()
    os.truncate(path, size)
    return path


def poke(path: Path, offset: int, data: bytes) -> None:
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def on_terminal(*command) -> str:
    """All that a successful command shows on a terminal."""
    ours, theirs = pty.openpty()
    shown = b""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, env=os.environ | {"LC_ALL": "C.UTF-8"}) as process:
        os.close(theirs)
        try:
            while piece := os.read(ours, 65536):
                shown += piece
        except OSError as error:
            assert error.errno == errno.EIO  # the other end is closed
        os.close(ours)
        assert process.wait(PATIENCE_SECONDS) == 0, shown
    return shown.decode()
