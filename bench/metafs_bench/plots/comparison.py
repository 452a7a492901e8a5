"""One benchmark: a panel for each figure, a bar for each filesystem."""

import math
from pathlib import Path

from matplotlib.axes import Axes

from ..results import Results, number
from ..testbed.filesystems import is_metafs
from .style import BEST_PEER, INK, METAFS, PEER, VARIANT, page, save


def colour(results: Results, name: str, figure: str) -> str:
    if is_metafs(name):
        return METAFS if name == "metafs" else VARIANT
    return BEST_PEER if name == results.best_peer(figure) else PEER


def draw_panel(axes: Axes, results: Results, figure: str) -> None:
    widest = max(max(results.values(name, figure)) for name in results.runs) or 1
    for row, name in enumerate(results.runs):
        median, values = results.median(name, figure), results.values(name, figure)
        axes.barh(row, median, height=0.68, color=colour(results, name, figure))
        if len(values) > 1:
            axes.plot([min(values), max(values)], [row, row], color=INK, linewidth=1)
        weight = "bold" if name == "metafs" else "normal"
        axes.text(max(0, *values) + 0.025 * widest, row, number(median), va="center", weight=weight)
    axes.set_title(results.caption(figure))
    axes.set(xlim=(0, 1.22 * widest), ylim=(len(results.runs) - 0.4, -0.6), xticks=[])
    axes.set_yticks(range(len(results.runs)), list(results.runs), color=INK)
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def draw_comparison(results: Results, path: Path) -> Path:
    figures = list(results.figures)
    columns = 2 if len(figures) == 4 else min(3, len(figures))
    rows = math.ceil(len(figures) / columns)
    legend = " Dark grey is the best peer." * bool(results.peers())
    legend += " Lines span the runs." * any(len(runs) > 1 for runs in results.runs.values())
    height = rows * (0.55 + 0.25 * len(results.runs))
    sheet = page(10, height, results.title(), f"{results.method()}{legend}\n{results.machine}")
    for index, figure in enumerate(figures):
        axes = sheet.add_subplot(rows, columns, index + 1)
        draw_panel(axes, results, figure)
        axes.tick_params(labelleft=index % columns == 0)
    return save(sheet, path)
