"""Measures MetaFS at the size of real libraries, on simulated devices, beside its targets. Needs root."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict

from ..cli import factor
from ..testbed.filesystems import Metafs
from ..testbed.system import BenchError, built, prepare_process
from . import extremes, pictures
from .figures import Figure, table
from .library import Shape, subject

FORMAT = 1
# In the order in which they run: those that leave the library changed come last.
SHARED = {
    part.__name__: part
    for part in (
        pictures.mount,
        pictures.size,
        pictures.operations,
        pictures.restore,
        pictures.crash,
        pictures.wear,
        pictures.memory,
    )
}
ALONE = {part.__name__: part for part in (extremes.disk, extremes.unlink, extremes.directory, extremes.tenfold)}


def measure(parts: list[str], scale: float) -> Iterator[tuple[str, Figure]]:
    if shared := [name for name in SHARED if name in parts]:
        with subject() as library:
            shape = Shape.at(scale)
            print(f"making {shape.files:,} files in {shape.directories:,} directories", file=sys.stderr)
            library.fill(shape)
            for name in shared:
                yield from ((name, figure) for figure in SHARED[name](library, scale))
    for name, part in ALONE.items():
        if name in parts:
            yield from ((name, figure) for figure in part(scale))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    known = {name: part.__doc__ for name, part in [*SHARED.items(), *ALONE.items()]}
    parser = argparse.ArgumentParser(
        prog="metafs-scale",
        description=__doc__,
        epilog="parts:" + "".join(f"\n  {name:12}{summary}" for name, summary in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", default=list(known), metavar="PART", help="default: all")
    add("--scale", type=factor, default=1.0, metavar="X", help="multiplies the counts and the file size")
    add("--json", action="store_true", help="print JSON instead of the table")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.parts if name not in known]:
        parser.error(f"no part {unknown[0]!r}: choose from {', '.join(known)}")
    return options


def report(options: argparse.Namespace, measured: list[tuple[str, Figure]], complete: bool) -> str:
    load, cores = os.getloadavg()[1], os.cpu_count()
    if options.json:
        figures = [{"part": part, **asdict(figure), "met": figure.met()} for part, figure in measured]
        run = {"format": FORMAT, "simulated": True, "scale": options.scale, "complete": complete}
        return json.dumps({**run, "cores": cores, "load": load, "figures": figures}, indent=1)
    title = f"Scale {options.scale:g}, simulated stick and disk, {cores} cores at a load of {load:.1f}."
    return f"{title}{'' if complete else ' Incomplete.'}\n\n{table([figure for _, figure in measured])}"


def main(arguments: list[str] | None = None) -> int:
    options, measured, status = parse(arguments), [], 0
    try:
        prepare_process()
        built("scale_driver")
        if lack := Metafs().missing():
            raise BenchError(lack)
        for part, figure in measure(options.parts, options.scale):
            print(f"{part}: {': '.join(figure.row()[:2])}", file=sys.stderr)
            measured.append((part, figure))
    except (BenchError, OSError) as error:
        print(f"metafs-scale: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    if measured:
        print(report(options, measured, complete=not status))
    return status
