"""Several benchmarks in one picture: MetaFS's ratio to the best peer, wins and losses alike."""

import math
from pathlib import Path

from matplotlib.axes import Axes

from ..results import Results, number
from ..workloads import WORKLOADS
from .style import FAINT, INK, LOSS, METAFS, page, save

MOST_OCTAVES = 4  # a longer bar is shortened; its label still gives the ratio


def main_figures(results: Results) -> list[str]:
    chosen = WORKLOADS[results.workload].headline if results.workload in WORKLOADS else ()
    return [figure for figure in results.figures if figure in chosen] or list(results.figures)


def octaves(ratio: float) -> float:
    return math.log2(min(max(ratio, 2**-MOST_OCTAVES), 2**MOST_OCTAVES))


def draw_row(axes: Axes, row: float, results: Results, figure: str) -> None:
    ratio, peer = results.cost_ratio(figure), results.best_peer(figure)
    length, side = octaves(ratio), 1 if ratio > 1 else -1
    axes.barh(row, length, height=0.7, color=LOSS if ratio > 1 else METAFS)
    label = f"{ratio:.2f}" if ratio < math.inf else "∞"
    align = "left" if ratio > 1 else "right"
    axes.annotate(label, (length, row), (4 * side, 0), textcoords="offset points", ha=align, va="center", weight="bold")
    margin = {"xycoords": axes.get_yaxis_transform(), "va": "center"}
    caption = results.caption(figure) + " (inverse ratio)" * results.higher_is_better
    axes.annotate(caption, (-0.02, row), ha="right", **margin)
    ours, theirs = (number(results.median(name, figure)) for name in ("metafs", peer))
    axes.annotate(f"{ours} vs {theirs} on {peer}", (1.02, row), color=FAINT, **margin)


def draw_headline(benchmarks: list[Results], every_figure: bool, path: Path) -> Path:
    order = {name: place for place, name in enumerate(WORKLOADS)}
    benchmarks = sorted(benchmarks, key=lambda results: order.get(results.workload, len(order)))
    groups = [(results, [*results.figures] if every_figure else main_figures(results)) for results in benchmarks]
    ratios = [results.cost_ratio(figure) for results in benchmarks for figure in results.figures]
    shown = [octaves(results.cost_ratio(figure)) for results, figures in groups for figure in figures]
    subtitle = f"MetaFS is behind in {sum(ratio > 1 for ratio in ratios)} of the {len(ratios)} figures measured"
    subtitle += "." if len(shown) == len(ratios) else f"; the main {len(shown)} are shown."
    if simulated := sum(results.simulated for results in benchmarks):
        subtitle += f" {'All' if simulated == len(benchmarks) else 'Some'} come from simulated devices."
    height = 0.8 + 0.21 * (len(shown) + 1.3 * len(groups))
    sheet = page(10, height, "MetaFS against the best other filesystem in each test", subtitle)
    sheet.set_layout_engine(None)
    total = sheet.get_figheight()
    axes = sheet.add_axes((0.22, 0.6 / total, 0.54, (height - 0.5) / total))

    row = 0.0
    for results, figures in groups:
        place = {"xycoords": ("figure fraction", "data"), "va": "center", "bbox": {"color": "white", "pad": 1}}
        name, _, setting = results.title().partition(", ")
        axes.annotate(name, (0.012, row), weight="bold", **place)
        axes.annotate(setting, (0.1, row), color=FAINT, size=8.5, **place)
        for offset, figure in enumerate(figures, 1):
            draw_row(axes, row + offset, results, figure)
        row += len(figures) + 1.3

    low, high = min(-1, *shown) - 0.6, max(1, *shown) + 0.6
    ticks = range(math.ceil(low), math.floor(high) + 1)
    axes.set_xticks(ticks, [f"1/{2**-tick}" if tick < 0 else str(2**tick) for tick in ticks])
    axes.set(xlim=(low, high), ylim=(row - 0.6, -0.7), yticks=[])
    for text, side, align, colour in (("← MetaFS is better", -1, "right", METAFS), ("worse →", 1, "left", LOSS)):
        place = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        axes.annotate(text, (0, 0), (8 * side, -32), ha=align, color=colour, weight="bold", **place)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    return save(sheet, path)
