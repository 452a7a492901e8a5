"""Measures MetaFS at the size of real libraries, on simulated devices, beside its targets. Needs root."""

import sys
from collections.abc import Iterator

from ..figures import Figure
from ..targets import Program
from . import extremes, pictures, pools
from .library import Shape, subject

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
ALONE = {
    part.__name__: part
    for part in (
        extremes.disk,
        extremes.unlink,
        extremes.directory,
        extremes.tenfold,
        pools.pool,
        pools.pool_tenfold,
        pools.pool_largest,
    )
}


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


main = Program(
    "metafs-scale", __doc__, "the counts and the file size", ["scale_driver", "metafsctl"], {**SHARED, **ALONE}, measure
).main
