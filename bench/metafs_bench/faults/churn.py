"""Seeded random work, logged for the ledger: each change before it begins, each acknowledgement after it came."""

import json
import os
import random
from pathlib import Path

from .ledger import ABSENT, FOLDER, RESIZE, Ledger
from .stamps import stamp

# fmt: off
WEIGHTS = {"create": 5, "append": 8, "overwrite": 4, "truncate": 2, "fallocate": 2, "replace": 3, "link": 1,
           "mkdir": 0.3, "unlink": 3, "rename": 3}
# fmt: on
MOST_FILES = 120


class Churn:
    def __init__(self, root: Path, ledger: Ledger, log: int, seed: int) -> None:
        self.root, self.log, self.chance = root, log, random.Random(seed)
        self.files = {path: number for path, [number] in ledger.names.items() if number > 0}
        self.folders = [".", *(path for path, [number] in ledger.names.items() if number == FOLDER)]
        self.sizes = {number: len(file.safe) for number, file in ledger.files.items()}

    def note(self, *event: object) -> None:
        os.write(self.log, json.dumps(event).encode() + b"\n")

    def name(self, path: str, number: int) -> None:
        self.note("name", path, number)
        self.files = {p: n for p, n in (self.files | {path: number}).items() if n > 0}

    def change(self, path: str, kind: str, sync: bool) -> None:
        number, tag, length = self.files[path], self.chance.randrange(1, 1 << 48), int(2 ** self.chance.uniform(0, 20))
        size, fd = self.sizes.get(number, 0), os.open(self.root / path, os.O_RDWR | os.O_CREAT * (kind == "create"))
        start = size if kind in ("create", "append") else self.chance.randint(0, size + size // 4)
        self.sizes[number] = start if kind == "truncate" else max(size, start + length)
        if kind in ("truncate", "fallocate"):
            self.note("change", number, RESIZE, self.sizes[number], self.sizes[number])
            os.ftruncate(fd, start) if kind == "truncate" else os.posix_fallocate(fd, start, length)
        else:
            self.note("change", number, tag, start, start + length)
            if os.pwrite(fd, stamp(tag, start, start + length), start) != length:
                raise OSError(f"{path}: short write")
        if sync:
            self.chance.choice([os.fsync, os.fdatasync])(fd)
            self.note("file synced", number)
        os.close(fd)

    def step(self) -> None:
        kind = self.chance.choices([*WEIGHTS], [*WEIGHTS.values()])[0]
        kind = "create" if not self.files else "unlink" if len(self.files) > MOST_FILES else kind
        fresh, paths = self.chance.randrange(1 << 20, 1 << 48), [*self.files] or [""]
        old = self.chance.choice(self.chance.choice([paths, paths[-4:]]))  # half of the work falls on a few files
        new = str(Path(self.chance.choice(self.folders), f"{fresh:x}"))
        names = {"create": [new], "link": [new], "mkdir": [new], "rename": [old, new], "replace": [new, old]}
        if kind in ("create", "replace"):
            self.name(new, fresh)
            self.change(new, "create", kind == "replace" or self.chance.random() < 0.5)
        if kind in ("unlink", "replace"):
            self.note("drop", self.files[old])
        if kind in ("rename", "replace"):
            source, target = names[kind]
            self.name(target, self.files[source])
            self.name(source, ABSENT)
            os.rename(self.root / source, self.root / target)
        elif kind == "link":
            self.name(new, self.files[old])
            os.link(self.root / old, self.root / new)
        elif kind == "unlink":
            self.name(old, ABSENT)
            os.unlink(self.root / old)
        elif kind == "mkdir":
            self.name(new, FOLDER)
            self.folders.append(new)
            os.mkdir(self.root / new)
        elif kind != "create":
            self.change(old, kind, self.chance.random() < 0.4)
        if kind == "mkdir" or self.chance.random() < 0.3:  # a folder always: the names in it depend on its own
            for path in names.get(kind, [old]):
                os.fsync(fd := os.open((self.root / path).parent, os.O_RDONLY))
                os.close(fd)
                self.note("name synced", path)

    def run(self) -> None:
        try:
            while True:
                self.step()
        except Exception as error:  # whatever ends the work before the power cut must fail the round
            self.note("error", f"{type(error).__name__}: {error}")
