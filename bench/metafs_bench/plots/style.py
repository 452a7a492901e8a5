"""The look that all plots share. The colours stay distinct for colour-blind readers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

METAFS, VARIANT, PEER, BEST_PEER, LOSS = "#0072b2", "#8fc3e3", "#c4c8cd", "#6f767e", "#d55e00"
INK, FAINT = "#22262a", "#666c73"
HEADING_INCHES, LINE_INCHES = 0.8, 0.16  # with two lines under the title; each further line

matplotlib.rcParams.update(
    {
        "font.size": 9.5,
        "text.color": INK,
        "text.parse_math": False,  # a device's name may hold a dollar sign
        "axes.edgecolor": PEER,
        "axes.labelcolor": FAINT,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10.5,
        "axes.titleweight": "bold",
        "axes.axisbelow": True,
        "grid.color": "#e8eaec",
        "xtick.color": FAINT,
        "ytick.color": FAINT,
        "legend.frameon": False,
        "svg.hashsalt": "metafs",  # the same figures give the same file
    }
)


def page(width: float, height: float, title: str, subtitle: str) -> Figure:
    """Sizes are inches, and leave out the heading."""
    heading = HEADING_INCHES + LINE_INCHES * max(0, subtitle.count("\n") - 1)
    height += heading
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - heading / height), w_pad=0.12, h_pad=0.1)
    figure.text(0.12 / width, 1 - 0.32 / height, title, size=13, weight="bold")
    figure.text(0.12 / width, 1 - 0.44 / height, subtitle, color=FAINT, va="top")
    return figure


def save(figure: Figure, path: Path) -> Path:
    figure.savefig(path, dpi=130, metadata={"Date": None})
    return path
