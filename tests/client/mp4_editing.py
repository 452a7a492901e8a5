"""Rewrites boxes, to make the files that cameras and editors write but ffmpeg does not."""

import struct


def box(kind, content):
    return struct.pack(">I4s", 8 + len(content), kind.encode("latin-1")) + content


def table(entry_format, *entries):
    rows = b"".join(struct.pack(entry_format, *entry) for entry in entries)
    return struct.pack(">II", 0, len(entries)) + rows


def children(data):
    found = []
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        found.append((kind.decode("latin-1"), data[8:size]))
        data = data[size:]
    return found


def position(boxes, step):
    """A step is a type, or a type and a count from 0: "trak:1" is the second track."""
    kind, _, number = step.partition(":")
    return [at for at, (other, _) in enumerate(boxes) if other == kind][int(number or 0)]


def content_at(data, path):
    for step in path.split("/"):
        boxes = children(data)
        data = boxes[position(boxes, step)][1]
    return data


def replaced(data, path, content):
    """Offsets are not corrected, so only an index that comes last may change its size."""
    step, _, rest = path.partition("/")
    boxes = children(data)
    at = position(boxes, step)
    boxes[at] = (boxes[at][0], replaced(boxes[at][1], rest, content) if rest else content)
    return b"".join(box(*each) for each in boxes)
