"""One benchmark: a panel for each figure, a bar for each filesystem."""

import math
import statistics
import textwrap
from pathlib import Path

from matplotlib.axes import Axes

from ..results import Results, number
from ..testbed.filesystems import is_metafs
from .style import BEST_PEER, INK, METAFS, PEER, VARIANT, page, save

OUTLIER = 5  # times the middle bar


def colour(results: Results, name: str, figure: str) -> str:
    if is_metafs(name):
        return METAFS if name == "metafs" else VARIANT
    return BEST_PEER if name == results.best_peer(figure) else PEER


def outliers(results: Results, figure: str) -> list[str]:
    """Those whose bars would squeeze the others."""
    medians = {name: results.median(name, figure) for name in results.runs}
    middle = statistics.median_high(medians.values())
    return [name for name, median in medians.items() if median > OUTLIER * middle > 0]


def draw_panel(axes: Axes, results: Results, figure: str) -> None:
    broken = outliers(results, figure)
    widest = max(max(results.values(name, figure)) for name in results.runs if name not in broken) or 1
    widest *= 1.25 if broken else 1
    for row, name in enumerate(results.runs):
        median, values = results.median(name, figure), results.values(name, figure)
        axes.barh(row, widest if name in broken else median, height=0.68, color=colour(results, name, figure))
        if name in broken:
            axes.plot([0.88 * widest, 0.91 * widest], [row + 0.4, row - 0.4], color="white", linewidth=3)
        elif len(values) > 1:
            axes.plot([min(values), max(values)], [row, row], color=INK, linewidth=1)
        weight = "bold" if name == "metafs" else "normal"
        end = widest if name in broken else max(0, *values)
        axes.text(end + 0.025 * widest, row, number(median), va="center", weight=weight)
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
    legend += " Broken bars are shortened." * any(outliers(results, figure) for figure in figures)
    absences = [textwrap.shorten(absence, 140) for absence in results.absences()]
    height = rows * (0.55 + 0.25 * len(results.runs))
    sheet = page(10, height, results.title(), "\n".join([results.method() + legend, results.machine, *absences]))
    for index, figure in enumerate(figures):
        axes = sheet.add_subplot(rows, columns, index + 1)
        draw_panel(axes, results, figure)
        axes.tick_params(labelleft=index % columns == 0)
    return save(sheet, path)
