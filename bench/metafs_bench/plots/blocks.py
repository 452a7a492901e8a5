"""The block timing reports of check_metafs: a row for each."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..results import BlockReport, number
from .style import BEST_PEER, INK, LOSS, METAFS, PEER, VARIANT, page, save

TITLES = {1: "Headers", 2: "Whole blocks in order", 3: "Header, then content", 4: "Whole blocks in random order"}
TIGHT = {"columnspacing": 0.3, "handlelength": 1.3, "fontsize": 8.5}  # a legend shares its line with the title


def column(report: BlockReport, key: str) -> list[float]:
    return [block[key] for block in report.blocks]


def draw_times(axes: Axes, report: BlockReport) -> None:
    series = {"read_ms": METAFS} | ({"content_ms": VARIANT, "header_ms": LOSS} if report.report == 3 else {})
    for key, colour in series.items():
        label = key.removesuffix("_ms").replace("read", "both" if len(series) > 1 else "read")
        axes.plot(column(report, "block"), column(report, key), ".", color=colour, markersize=4, label=label)
    if damaged := [block for block in report.blocks if block["damaged"]]:
        places = ([block[key] for block in damaged] for key in ("block", "read_ms"))
        axes.plot(*places, "x", color=INK, markersize=8, clip_on=False, label=f"{len(damaged)} damaged")
    if len(series) > 1 or damaged:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=4, handletextpad=0, **TIGHT)
    axes.set(title=f"{report.report}. {TITLES[report.report]}", xlabel="block", ylabel="read time, ms")
    axes.set_ylim(0, 1.08 * max(column(report, "read_ms"), default=0) or 1)


def draw_histogram(axes: Axes, report: BlockReport) -> None:
    axes.hist(column(report, "read_ms"), bins=30, color=METAFS)
    if report.summary["count"]:
        median, p99, rate = (number(report.summary[key]) for key in ("median_ms", "p99_ms", "mb_per_s"))
        axes.set_title(f"median {median} ms, 99 % {p99} ms, {rate} MB/s", size=9.5, weight="normal")
    axes.set(xlabel="read time, ms", ylabel="blocks")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def draw_fill(axes: Axes, report: BlockReport) -> None:
    for kind, colour in {"directory": BEST_PEER, "journal": PEER, "damaged": LOSS}.items():
        if blocks := [block for block in report.blocks if ("damaged" if block["damaged"] else block["use"]) == kind]:
            bars = ([block[key] for block in blocks] for key in ("block", "fill_rate"))
            axes.bar(*bars, width=1, color=colour, label=kind)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3)
    axes.set(title="Fill rate", xlabel="block", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_blocks(reports: list[BlockReport], path: Path) -> Path:
    reports = sorted(reports, key=lambda report: (report.device, report.block_bytes, report.report))
    volumes = {f"{report.device}, blocks of {report.block_bytes / 1024:g} KiB": None for report in reports}
    rows = len(reports) + sum(report.report == 1 for report in reports)
    sheet = page(10, 2.1 * rows, "Block read times", "; ".join(volumes))
    grid, row = sheet.add_gridspec(rows, 2, width_ratios=(3, 2)), 0
    for report in reports:
        if report.report == 1:
            draw_fill(sheet.add_subplot(grid[row, :]), report)
            row += 1
        draw_times(sheet.add_subplot(grid[row, 0]), report)
        draw_histogram(sheet.add_subplot(grid[row, 1]), report)
        row += 1
    for axes in sheet.axes:
        axes.grid(axis="y")
        if axes.get_xlabel() == "block":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return save(sheet, path)
