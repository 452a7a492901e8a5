"""What a volume may hold after a power cut, given what was begun and what was acknowledged."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..testbed.system import BenchError
from .stamps import stamp

ABSENT, FOLDER = 0, -1  # what a name stands for, if not for a file's number
RESIZE = 0  # in place of a write's tag


@dataclass
class File:
    safe: bytes = b""  # as of the last acknowledgement
    pending: list[tuple[int, int, int]] = field(default_factory=list)  # tag, start, end of each change since

    def acknowledge(self) -> None:
        for tag, start, end in self.pending:
            head = self.safe[:start].ljust(start, b"\0")
            self.safe = head if tag == RESIZE else head + stamp(tag, start, end) + self.safe[end:]
        self.pending = []

    def fault(self, data: bytes) -> str:
        """Each byte is the acknowledged one, one written there since, or a zero past what had to be kept."""
        kept = min([len(self.safe), *(end for tag, _, end in self.pending if tag == RESIZE)])
        most = max([len(self.safe), *(end for _, _, end in self.pending)])
        if not kept <= len(data) <= most:
            return f"{len(data)} bytes instead of {kept} to {most}"
        if data == self.safe:
            return ""
        wrong, number = bytearray(b"\1" * len(data)), int.from_bytes
        writes = [(start, stamp(tag, start, end)) for tag, start, end in self.pending]
        for start, source in [(0, self.safe), (kept, bytes(len(data) - kept)), *writes]:
            span = slice(start, start + len(source))
            count = len(data[span])
            differs = (number(data[span]) ^ number(source[:count])).to_bytes(count).translate(b"\0" + b"\1" * 255)
            wrong[span] = (number(wrong[span]) & number(differs)).to_bytes(count)
        if (at := wrong.find(1)) < 0:
            return ""
        return f"{'acknowledged bytes lost' if at < kept else 'stale or foreign bytes'} at {at}: {data[at : at + 32]!r}"


class Ledger:
    def __init__(self, root: Path) -> None:
        """Starts from what is under `root`. Every file is read."""
        self.files: dict[int, File] = defaultdict(File)
        self.names: dict[str, list[int]] = defaultdict(lambda: [ABSENT])  # the acknowledged meaning, then later ones
        numbers: dict[int, int] = {}
        for path in (paths := sorted(root.iterdir())):
            number = FOLDER if path.is_dir() else numbers.setdefault(path.stat().st_ino, len(numbers) + 1)
            self.names[str(path.relative_to(root))] = [number]
            try:
                if number == FOLDER:
                    paths += sorted(path.iterdir())
                elif self.files.setdefault(number, file := File(path.read_bytes())) != file:
                    raise BenchError(f"{path}: differs from another link to its inode")
            except OSError as error:
                raise BenchError(f"{path}: {error.strerror}") from error
        self.named = set(self.files)  # must have some name, however far a rename got

    def replay(self, log: bytes, counted: int) -> None:
        """All that was begun may have happened, but an acknowledgement counts only in the first `counted` bytes."""
        for line in log.split(b"\n")[:-1]:
            counted -= len(line) + 1
            match json.loads(line):
                case ["change", number, tag, start, end]:
                    self.files[number].pending.append((tag, start, end))
                case ["name", path, number]:
                    self.names[path].append(number)
                case ["drop", number]:
                    self.named.discard(number)
                case ["file synced", number] if counted >= 0:
                    self.files[number].acknowledge()
                case ["name synced", path] if counted >= 0:
                    self.names[path] = self.names[path][-1:]
                    self.named |= set(self.names[path]) - {ABSENT, FOLDER}
                case ["error", text] if counted >= 0:
                    raise BenchError(f"before the power cut: {text}")

    def verify(self, found: "Ledger") -> Iterator[str]:
        seen = set()
        for path in sorted({*self.names, *found.names}):
            allowed, there = self.names.get(path, [ABSENT]), found.names.get(path, [ABSENT])[0]
            faults = {n: self.files[n].fault(found.files[there].safe) for n in allowed if n > 0 and there > 0}
            seen |= {n for n in faults if not faults[n]} or set(faults)
            if faults and all(faults.values()):
                yield f"{path}: {'; or '.join(faults.values())}"
            elif not faults and (there > 0 or there not in allowed):
                yield f"{path}: {'is missing' if there == ABSENT else 'should not be there'}"
                seen |= set(allowed)
        for number in sorted(self.named - seen):
            yield f"{' or '.join(path for path in self.names if number in self.names[path])}: lost in a rename"
