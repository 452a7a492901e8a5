"""Runs in the guest: system calls that a shell cannot make. Usage: calls.py FUNCTION PATH..."""

import errno
import mmap
import os
import signal
import sys

MIB = 1 << 20


def hold_mapping(path: str, copy: str) -> None:
    """Writes into a sparse file through a shared mapping, and keeps that. `copy` gets what the file should hold."""
    data = os.urandom(MIB)
    with open(copy, "wb") as wanted:
        wanted.write(bytes(3 * MIB) + data + bytes(4 * MIB))
    file = os.open(path, os.O_RDWR | os.O_CREAT)
    os.ftruncate(file, 8 * MIB)
    mapping = mmap.mmap(file, 0)
    mapping[3 * MIB : 4 * MIB] = data
    print("written", flush=True)
    signal.pause()


def write_until_refused(path: str) -> None:
    """Writes into the holes of a file on a full disk, in several shapes, and reads each refused range back."""
    file = os.open(path, os.O_RDWR)
    places = iter(range(0, os.fstat(file).st_size, MIB))
    for start, length in [(0, 4096), (0, 131072), (100, 1000), (2048, 8192)]:
        for place in places:
            os.pread(file, length, place + start)  # brings the pages into the kernel's cache
            try:
                os.pwrite(file, b"x" * length, place + start)
            except OSError as error:
                shown = os.pread(file, length, place + start).count(b"x")
                print(f"{errno.errorcode[error.errno]}, and {shown} bytes show")
                break


def write_later(path: str, signal_path: str) -> None:
    """Opens a file, and writes to it once `signal_path`, a FIFO, has been opened. Prints the outcome."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    print("open", flush=True)
    open(signal_path).close()
    try:
        os.write(file, b"through the handle")
        print("written")
    except OSError as error:
        print(errno.errorcode[error.errno])


globals()[sys.argv[1]](*sys.argv[2:])
