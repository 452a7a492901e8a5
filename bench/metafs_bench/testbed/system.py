"""What the testbed needs of the machine: programs, scratch memory and a view of its processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
SOURCE_ROOT = Path(__file__).resolve().parents[3]


class BenchError(RuntimeError):
    """A failure whose text is meant for the user."""


class UsageError(BenchError):
    """The command line is wrong, and nothing has been touched."""


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, UsageError) else 1


class CommandError(BenchError):
    def __init__(self, words: list[str], status: int, said: str) -> None:
        super().__init__(f"{' '.join(words)[:300]}: exit {status}: {said}")
        self.status, self.said = status, said


def run(*command: object, feed: str = "") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=feed, capture_output=True, text=True, errors="backslashreplace")
    if done.returncode:
        raise CommandError(words, done.returncode, (done.stdout[-400:] + done.stderr[-2000:]).strip())
    return done.stdout


def prepare_process() -> None:
    if os.geteuid() != 0:
        raise BenchError("mounting and formatting need root: run it with sudo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that timeout(1) leaves nothing mounted


def find_built(name: str) -> str | None:
    """One of the project's programs: from the folder in METAFS_BUILD (default: build), else from PATH."""
    chosen = os.environ.get("METAFS_BUILD")
    folders = [Path(chosen)] if chosen else [Path("build"), SOURCE_ROOT / "build"]
    built = (str(file.resolve()) for folder in folders for file in folder.rglob(name) if file.is_file())
    return next(built, None) or shutil.which(name)


def built(name: str) -> str:
    if not (found := find_built(name)):
        raise BenchError(f"{name} not found: build it, or set METAFS_BUILD to the build directory")
    return found


def is_mounted(folder: Path) -> bool:
    """Does not touch the mount, whose daemon may be dead."""
    escaped = os.fsencode(folder).replace(b" ", rb"\040")
    return b" %b " % escaped in Path("/proc/mounts").read_bytes()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder in memory, so that the machine's own disk is never what is timed. Capped, so that it cannot hang it."""
    folder = Path(tempfile.mkdtemp(prefix="metafs-bench.")).resolve()
    with contextlib.ExitStack() as undo:
        undo.callback(folder.rmdir)
        run("mount", "-t", "tmpfs", "-o", "size=50%,nr_inodes=0,mode=755", "metafs-bench", folder)
        undo.callback(run, "umount", "--lazy", folder)
        yield folder


def holders(path: str) -> set[int]:
    """The other processes that have `path` open."""
    pids = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # processes and descriptors come and go
            for fd in os.listdir(process / "fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"{process}/fd/{fd}") == path:
                        pids.add(int(process.name))
    return pids - {os.getpid()}
