"""Reads a sound volume by docs/format.md alone. It checks no checksum."""

import io
import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

CHECKPOINT, CLEAN = 1, 2
FREE, FREE_BY_SIZE, SHADOW_AREA, UNFINISHED, NODE, ENTRY, _, EXTENT, PREALLOCATED = range(1, 10)
POOL = 1  # among the incompatible flags
SECTOR_SIZE, REPLACED_DISK, MOUNTS, DISKS, TOTALS_PER_DISK = 4, 16, 24, 56, 12  # totals
INLINE_EXTENTS, HOME = 7, 9  # node fields
END_BYTES, WINDOW_BYTES, SEGMENT_BYTES = 128 << 10, 128 << 10, 4 << 20
Key = tuple[int, int]


class Superblock(NamedTuple):
    incompatible: int
    disk_number: int
    disk_id: int

    @classmethod
    def of(cls, image: bytes, offset: int = 0) -> "Superblock":
        magic, *fields = struct.unpack_from("<8s32xQ128xQQ", image, offset)
        assert magic == b"MetaFSsb"
        return cls(*fields)


class Disk(NamedTuple):
    size: int
    free_bytes: int
    id: int


class Run(NamedTuple):
    """In bytes."""

    disk: int
    start: int
    end: int


class Extent(NamedTuple):
    units: Run
    file_offset: int
    live: slice  # of the disk


class Node(NamedTuple):
    size: int
    fields: dict[int, int | bytes]


class Stream(io.BytesIO):
    def varint(self) -> int:
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def varints(self, count: int) -> list[int]:
        return [self.varint() for _ in range(count)]

    def signed(self) -> int:
        number = self.varint()
        return -(number + 1) // 2 if number & 1 else number // 2

    def has_more(self) -> bool:
        return self.tell() < len(self.getbuffer())

    def node(self) -> Node:
        node = Node(self.varints(4 + 3 * 2)[3], {})
        while self.has_more():
            tag = self.varint()
            node.fields[tag // 2] = self.read(self.varint()) if tag & 1 else self.varint()
        return node

    def extents(self, file: int, sector: int) -> Iterator[Extent]:
        disk = 0
        while self.has_more():
            index, is_slice = divmod(self.varint(), 16)
            file += self.varint() * sector
            start = disk + self.signed() * sector
            disk = start + self.varint() * sector
            skipped, length = (self.varint() * sector, self.varint()) if is_slice else (0, disk - start)
            self.read(8 * (1 if is_slice else (file + length - 1) // WINDOW_BYTES - file // WINDOW_BYTES + 1))
            yield Extent(Run(index + 1, start, disk), file, slice(start + skipped, start + skipped + length))
            file += length + -length % sector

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
        block_count = payload.varints(4)[0]
        self.totals = payload.varints(16)
        self.totals += payload.varints(self.totals[15])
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


class Volume:
    """What the records of a stick mean."""

    def __init__(self, stick: Stick):
        self.records, self.totals, self.sector = stick.records(), stick.totals, stick.totals[SECTOR_SIZE]

    def space(self, number: int) -> Iterator[tuple[int, int, Stream]]:
        """The id, the minor and the value of each record."""
        for (major, minor), value in sorted(self.records.items()):
            if major >> 56 == number:
                yield major % (1 << 56), minor, Stream(value)

    def disks(self) -> dict[int, Disk]:
        rows = [self.totals[at : at + TOTALS_PER_DISK] for at in range(DISKS, len(self.totals), TOTALS_PER_DISK)]
        disks = {number: Disk(row[0], row[1], row[4]) for number, row in enumerate(rows, 1)}
        disks[1] = Disk(self.totals[5], self.totals[6], rows[0][4] if rows else 0)
        return {number: disk for number, disk in disks.items() if disk.size}

    def nodes(self) -> dict[int, Node]:
        nodes = {
            ino: value.node() for space in (UNFINISHED, NODE) for ino, minor, value in self.space(space) if not minor
        }
        for _, _, entry in self.space(ENTRY):
            entry.read(entry.varint())
            if entry.read(1) == b"\0":
                ino = entry.varint()
                nodes[ino] = entry.node()
        return nodes

    def extents(self) -> dict[int, list[Extent]]:
        """By inode."""
        found = {
            ino: list(Stream(node.fields.get(INLINE_EXTENTS, b"")).extents(0, self.sector))
            for ino, node in self.nodes().items()
        }
        for ino, minor, part in self.space(EXTENT):
            found[ino] += part.extents((minor >> 8) * SEGMENT_BYTES, self.sector)
        return found

    def runs(self, space: int) -> list[Run]:
        """Of free space, either way, or of the shadow areas."""
        return [
            Run(1 + (id >> 6 if space == FREE_BY_SIZE else id), (end - value.varint()) * self.sector, end * self.sector)
            for id, end, value in self.space(space)
        ]

    def preallocations(self) -> list[Run]:
        values = (value.varints(3) for _, _, value in self.space(PREALLOCATED))
        return [Run(index + 1, first * self.sector, (first + count) * self.sector) for index, count, first in values]

    def contents(self, ino: int, images: dict[int, bytes]) -> bytes:
        size = self.nodes()[ino].size
        data = bytearray(size)
        for extent in self.extents()[ino]:
            live = images[extent.units.disk][extent.live]
            data[extent.file_offset : extent.file_offset + len(live)] = live
        return bytes(data[:size])
