"""The ratios as one picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_MET, _MISSED = "#1f6fb2", "#d9730d"


class Row(NamedTuple):
    label: str
    low: float
    middle: float
    high: float
    limit: float


def draw(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure  # here, since every contestant's process imports this file
    from matplotlib.lines import Line2D

    figure = Figure((9, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        colour = _MET if row.middle <= row.limit else _MISSED
        axes.plot([row.low, row.high], [place, place], color=colour)
        axes.plot(row.middle, place, "o", color=colour)
        axes.plot(row.limit, place, "|", color="black", markersize=11)
    axes.set_xscale("log")
    axes.set_xticks([0.1, 0.25, 0.5, 1, 2, 5], ["0.1", "0.25", "0.5", "1", "2", "5"])
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_xlabel("agrad / peer: median and quartiles; lower is better")
    keys = [
        Line2D([], [], color=_MET, marker="o", label="met"),
        Line2D([], [], color=_MISSED, marker="o", label="missed"),
        Line2D([], [], color="black", marker="|", markersize=11, linestyle="", label="target"),
    ]
    figure.legend(handles=keys, loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
