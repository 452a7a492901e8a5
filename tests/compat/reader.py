"""Reads the records of a sound stick by docs/format.md alone. It checks no checksum."""

import io
import itertools
import struct
from collections.abc import Iterator

CHECKPOINT, CLEAN = 1, 2
Key = tuple[int, int]


class Stream(io.BytesIO):
    def varint(self) -> int:
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def varints(self, count: int) -> list[int]:
        return [self.varint() for _ in range(count)]

    def records(self) -> Iterator[tuple[Key, bytes | None]]:
        major = minor = 0
        while head := self.read(1):
            step = head[0] >> 3
            step += self.varint() if step == 31 else 0
            major, minor = major + step, self.varint() + (0 if step else minor)
            yield (major, minor), None if head[0] & 1 else self.read(self.varint())

    def block_references(self) -> Iterator[tuple[Key, int | None]]:
        for _ in range(self.varint()):
            major, minor, fill = self.varints(3)
            yield (major, minor), self.varints(4)[2] if fill else None
            self.read(8 if fill else 0)


class Stick:
    def __init__(self, image: bytes):
        self.image = image
        self.first_block, self.block_bytes, self.page_bytes = struct.unpack_from("<QII", image, 152)
        self.blocks: list[tuple[Key, int | None]] = []
        self.changes: dict[Key, tuple[int, bytes | None]] = {}
        self.switches = 0
        for sequence, flags, payload in self.commits():
            self.apply(sequence, flags, Stream(payload))
            self.is_clean = bool(flags & CLEAN)

    def at(self, block: int, page: int = 0) -> int:
        return self.first_block + block * self.block_bytes + page * self.page_bytes

    def commits(self) -> Iterator[tuple[int, int, bytes]]:
        pages = self.block_bytes // self.page_bytes
        anchors = [struct.unpack_from("<8s24xQQQII", self.image, self.at(0, page)) for page in range(2 * pages)]
        _, _, sequence, link, block, page = max(anchor for anchor in anchors if anchor[0] == b"MetaFSan")
        payload = b""
        while True:
            at = self.at(block, page)
            magic, checksum, number, before, flags, successor, total = struct.unpack_from(
                "<8sQ16xQ16xQIII", self.image, at
            )
            if (magic, number, before) != (b"MetaFSjp", sequence, link):
                return
            payload, link = payload + self.image[at + 80 : at + self.page_bytes], checksum
            block, page = (block, page + 1) if page + 1 < pages else (successor, 0)
            if len(payload) >= total:
                yield sequence, flags, payload[:total]
                sequence, payload = sequence + 1, b""

    def apply(self, sequence: int, flags: int, payload: Stream) -> None:
        payload.varints(4)
        payload.read(8)
        block_count = payload.varints(4 + 16)[0]
        if flags & CHECKPOINT:
            self.blocks = list(payload.block_references())
            payload.read((block_count + 7) // 8)
        for _ in range(0 if flags & CHECKPOINT else payload.varint()):
            index, replaced, merged_below = payload.varints(3)
            first, end = self.blocks[index][0], [*self.blocks, ((2**64, 0), None)][index + replaced][0]
            self.blocks[index : index + replaced] = payload.block_references()
            self.changes = {k: c for k, c in self.changes.items() if not (first <= k < end and c[0] < merged_below)}
            self.switches += 1
        self.changes |= {key: (sequence, value) for key, value in payload.records()}

    def block_records(self, block: int) -> Iterator[tuple[Key, bytes | None]]:
        at = self.at(block)
        (count,) = struct.unpack_from("<I", self.image, at + 36)
        lengths = [struct.unpack_from("<24xI", self.image, at + 40 + 28 * index)[0] for index in range(count)]
        for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=at + 40 + 28 * count)):
            yield from Stream(self.image[start:end]).records()

    def records(self) -> dict[Key, bytes]:
        found = {key: value for _, at in self.blocks if at is not None for key, value in self.block_records(at)}
        found |= {key: value for key, (_, value) in self.changes.items()}
        return {key: value for key, value in found.items() if value is not None}
