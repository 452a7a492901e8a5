"""What a device holds. libblkid does not know MetaFS, whose superblock is described in docs/format.md."""

import os
import struct

from .system import CommandError, KiB, run

MAGIC, SUPERBLOCK_BYTES, END_BYTES = b"MetaFSsb", 4096, 128 * KiB
ROLES = {1: "stick", 2: "disk", 3: "journal"}
BLKID_FOUND_NOTHING = 2


def metafs_signature(path: str) -> str:
    with open(path, "rb") as device:
        magic, role, label = struct.unpack_from("<8s12xI40x64s", device.read(128).ljust(128, b"\0"))
    name = label.partition(b"\0")[0].decode(errors="replace")
    return f"MetaFS {ROLES.get(role, 'device')}" + f" {name!r}" * bool(name) if magic == MAGIC else ""


def other_signatures(path: str) -> str:
    """Probes the device itself: lsblk knows only what udev has told it."""
    try:
        return run("blkid", "-p", "-s", "PTTYPE", "-s", "TYPE", "-s", "LABEL", path).removeprefix(f"{path}:").strip()
    except CommandError as error:
        return "" if error.status == BLKID_FOUND_NOTHING else error.said


def signatures(path: str) -> str:
    try:
        return ", ".join(filter(None, [metafs_signature(path), other_signatures(path)])) or "nothing recognised"
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def wipe_metafs(path: str, size: int) -> None:
    """Zeroes each superblock, wherever a second copy can lie too, and nothing else."""
    far_end = max(0, size // END_BYTES - 1) * END_BYTES
    with open(path, "r+b", buffering=0) as device:
        for offset in (0, *(32 * KiB << shift for shift in range(12)), far_end):
            if os.pread(device.fileno(), len(MAGIC), offset) == MAGIC:
                os.pwrite(device.fileno(), bytes(SUPERBLOCK_BYTES), offset)
        os.fsync(device.fileno())
