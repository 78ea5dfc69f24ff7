"""Boxes and arrows as a picture. Graphviz places them, and never sees their text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agrad.diagnostics.picture import FAINT, INK, LITERAL, Picture, shorten
from agrad.diagnostics.plot_extra import plot_extra

with plot_extra():
    import pygraphviz  # type: ignore[import-untyped]
    from matplotlib.axes import Axes
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
    from matplotlib.path import Path

if TYPE_CHECKING:
    from agrad.diagnostics.drawing import Box

_FILLS = {"root": "#fde3c0", "op": "#f1f3f6", "leaf": "#d3e5f7", "rest": "white"}
# In points. The font is monospaced, so that a box's size follows from its text.
_TITLE, _DETAIL, _LINE, _PAD = 8.5, 7.0, 10.0, 4.0
_LETTER = 0.61  # its width, as a share of the font's size
_LONGEST = 48  # letters in a line


def draw_diagram(boxes: Sequence[Box], arrows: Sequence[tuple[int, int]]) -> Picture:
    graph = pygraphviz.AGraph(directed=True, ranksep=0.2, nodesep=0.2)
    graph.node_attr.update(shape="box", label="", fixedsize=True)
    for position, box in enumerate(boxes):
        width, height = _size(box)
        graph.add_node(position, width=width / 72, height=height / 72)
    graph.add_edges_from(arrows, arrowhead="none")
    graph.layout("dot")

    left, bottom, right, top = _numbers(graph.graph_attr["bb"])
    size = ((right - left + 2 * _PAD) / 72, (top - bottom + 2 * _PAD) / 72)
    picture = Picture(figsize=size, dpi=150, facecolor="white")
    axes = picture.add_axes((0, 0, 1, 1))
    axes.set(xlim=(left - _PAD, right + _PAD), ylim=(bottom - _PAD, top + _PAD))
    axes.set_axis_off()
    for position, box in enumerate(boxes):
        x, y = _numbers(graph.get_node(position).attr["pos"])
        _draw_box(axes, box, x, y)
    for edge in graph.edges():
        points = [_numbers(point) for point in edge.attr["pos"].split()]
        curve = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
        axes.add_patch(
            FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=8, color=FAINT, lw=0.7)
        )
    return picture


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _lines(box: Box) -> list[tuple[str, float, str]]:
    details = [(shorten(detail, _LONGEST), _DETAIL, FAINT) for detail in box.details]
    return [(shorten(box.title, _LONGEST), _TITLE, INK), *details]


def _size(box: Box) -> tuple[float, float]:
    lines = _lines(box)
    width = max(len(text) * size for text, size, _ in lines) * _LETTER
    return width + 3 * _PAD, len(lines) * _LINE + 1.5 * _PAD


def _draw_box(axes: Axes, box: Box, x: float, y: float) -> None:
    width, height = _size(box)
    axes.add_patch(
        FancyBboxPatch(
            (x - width / 2, y - height / 2),
            width,
            height,
            boxstyle="round,pad=0,rounding_size=4",
            facecolor=_FILLS[box.kind],
            edgecolor=FAINT,
            linewidth=0.7,
            linestyle="--" if box.kind == "rest" else "-",
        )
    )
    lines = _lines(box)
    style: dict[str, Any] = {"ha": "center", "va": "center", "family": "monospace", **LITERAL}
    for number, (text, size, colour) in enumerate(lines):
        middle = y + ((len(lines) - 1) / 2 - number) * _LINE
        axes.text(x, middle, text, size=size, color=colour, **style)
