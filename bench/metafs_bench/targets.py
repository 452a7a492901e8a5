"""The command line of a program that measures MetaFS alone, in parts, and prints each figure beside its target."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass

from .cli import factor
from .figures import Figure, table
from .testbed.filesystems import Metafs
from .testbed.system import BenchError, built, prepare_process

FORMAT = 1


@dataclass(frozen=True)
class Program:
    name: str
    description: str | None
    scaled: str  # what --scale multiplies
    needs: list[str]  # programs of the build, beyond those that format, mount and check
    parts: Mapping[str, Callable[..., Iterator[Figure]]]  # their docstrings are their help
    measure: Callable[[list[str], float], Iterator[tuple[str, Figure]]]  # each figure with its part

    def parse(self, arguments: list[str] | None) -> argparse.Namespace:
        parser = argparse.ArgumentParser(
            prog=self.name,
            description=self.description,
            epilog="parts:" + "".join(f"\n  {name:14}{part.__doc__}" for name, part in self.parts.items()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add = parser.add_argument
        add("parts", nargs="*", default=list(self.parts), metavar="PART", help="default: all")
        add("--scale", type=factor, default=1.0, metavar="X", help=f"multiplies {self.scaled}")
        add("--json", action="store_true", help="print JSON instead of the table")
        options = parser.parse_args(arguments)
        if unknown := [name for name in options.parts if name not in self.parts]:
            parser.error(f"no part {unknown[0]!r}: choose from {', '.join(self.parts)}")
        return options

    def main(self, arguments: list[str] | None = None) -> int:
        options, measured, status = self.parse(arguments), [], 0
        try:
            prepare_process()
            for program in self.needs:
                built(program)
            if lack := Metafs().missing():
                raise BenchError(lack)
            for part, figure in self.measure(options.parts, options.scale):
                print(f"{part}: {': '.join(figure.row()[:2])}", file=sys.stderr)
                measured.append((part, figure))
        except (BenchError, OSError) as error:
            print(f"{self.name}: {error}", file=sys.stderr)
            status = 1
        except KeyboardInterrupt:
            status = 130
        if measured:
            print(report(options, measured, complete=not status))
        return status


def report(options: argparse.Namespace, measured: list[tuple[str, Figure]], complete: bool) -> str:
    load, cores = os.getloadavg()[1], os.cpu_count()
    if options.json:
        figures = [{"part": part, **asdict(figure), "met": figure.met()} for part, figure in measured]
        run = {"format": FORMAT, "simulated": True, "scale": options.scale, "complete": complete}
        return json.dumps({**run, "cores": cores, "load": load, "figures": figures}, indent=1)
    title = f"Scale {options.scale:g}, simulated devices, {cores} cores at a load of {load:.1f}."
    return f"{title}{'' if complete else ' Incomplete.'}\n\n{table([figure for _, figure in measured])}"
