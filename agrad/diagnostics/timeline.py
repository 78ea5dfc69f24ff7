"""A trace as a picture: a lane per thread, rows by depth, a colour per call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from agrad.diagnostics.events import Event, by_thread, into_rows
from agrad.diagnostics.picture import FAINT, INK, LITERAL, Picture, shorten
from agrad.diagnostics.plot_extra import plot_extra

with plot_extra():
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

_COLOURS = to_rgba_array(
    ["#5b9bd5", "#f5a142", "#62b86b", "#e8716f", "#b08ad6", "#55c3c3", "#e3c84b", "#c49a7c"]
)
# Beyond these, events share a place, so that any trace fits on a page.
_MAX_LANES, _MAX_DEPTH, _MAX_ROWS = 12, 4, 8
_WIDTH, _ROW, _MARGINS = 9.0, 0.27, 1.0  # inches
_GAP = 0.4  # rows, between lanes
_LETTERS = 115  # of a label, across the whole time axis

Placed = list[tuple[float, Event]]  # with the middle of its row


def draw_timeline(events: Sequence[Event]) -> Picture:
    picture = Picture(figsize=(_WIDTH, _MARGINS), dpi=150, facecolor="white")
    if not events:
        note = "No node has run. Start backward() or grad() inside the `with ag.profile()` block."
        picture.text(0.5, 0.5, note, ha="center", va="center", color=FAINT, **LITERAL)
        return picture
    picture.set_layout_engine("constrained")
    axes = picture.add_subplot(facecolor="white")
    placed, height = _draw_lanes(axes, events)
    picture.set_figheight(_MARGINS + _ROW * height)
    _draw_events(axes, placed)
    _draw_legend(picture, events)
    axes.set_xlabel("milliseconds from the start of the trace", color=FAINT, size=8)
    axes.tick_params(length=0, labelsize=8, colors=FAINT)
    axes.spines[:].set_visible(False)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x", color="#d9dee4", linewidth=0.6)
    axes.set_axisbelow(True)
    return picture


def _draw_lanes(axes: Axes, events: Sequence[Event]) -> tuple[Placed, float]:
    """Draw and name the lanes. Returns each event's row, and the height of them all."""
    lanes = list(by_thread(events).items())
    if len(lanes) > _MAX_LANES:
        rest = lanes[_MAX_LANES - 1 :]
        lanes[_MAX_LANES - 1 :] = [(f"{len(rest)} more", [e for _, own in rest for e in own])]
    placed: Placed = []
    names: dict[float, str] = {}
    depths: dict[float, str] = {}
    bottom = 0.0
    for thread, own in lanes:
        top = bottom
        levels: dict[int, list[Event]] = defaultdict(list)
        for event in own:
            levels[min(event.depth, _MAX_DEPTH)].append(event)
        for depth, level in sorted(levels.items()):
            deeper = any(event.depth > depth for event in level)
            depths[bottom + 0.5] = f"depth {depth}{'+' * deeper}"
            rows = into_rows(level)
            for number, row in enumerate(rows):
                placed += ((bottom + number % _MAX_ROWS + 0.5, event) for event in row)
            bottom += min(len(rows), _MAX_ROWS)
        axes.axhspan(top, bottom, color="#f1f3f6", linewidth=0, zorder=0)
        names[(top + bottom) / 2] = shorten(thread, 24)
        bottom += _GAP
    axes.set_ylim(bottom - _GAP, 0)
    axes.set_yticks(list(names), list(names.values()), weight="bold", **LITERAL)
    right = axes.secondary_yaxis("right")
    right.set_yticks(list(depths), list(depths.values()))
    right.tick_params(length=0, labelsize=8, colors=FAINT)
    right.spines[:].set_visible(False)
    return placed, bottom - _GAP


def _draw_events(axes: Axes, placed: Placed) -> None:
    row, start, end = np.array([(y, e.start * 1e3, e.end * 1e3) for y, e in placed]).T
    colours = _COLOURS[[event.call % len(_COLOURS) for _, event in placed]]
    extent = max(end.max() - start.min(), 1e-3)
    axes.set_xlim(start.min() - extent / 100, end.max() + extent / 100)

    ended = end > start
    right = np.maximum(end, start + extent / 1200)  # the shortest node is still a hairline
    x = np.stack([start, right, right, start], axis=1)
    y = row[:, None] + [-0.4, -0.4, 0.4, 0.4]
    wide = (end - start > extent / 100)[ended]
    axes.add_collection(
        PolyCollection(
            list(np.stack([x, y], axis=2)[ended]),
            facecolors=colours[ended],
            edgecolors="white",
            linewidths=0.5 * wide,
            rasterized=len(placed) > 10_000,  # or an SVG file takes megabytes
        )
    )
    axes.scatter(start[~ended], row[~ended], c=colours[~ended], marker="X", edgecolors=INK, lw=0.5)
    for (middle, event), left, width in zip(placed, start, end - start, strict=True):
        room = int(width / extent * _LETTERS)
        if room >= min(len(event.name), 6) + 1:
            label = shorten(event.name, room - 1)
            style = {"ha": "center", "va": "center", "size": 7, "color": INK, **LITERAL}
            axes.text(left + width / 2, middle, label, clip_on=True, **style)


def _draw_legend(picture: Picture, events: Sequence[Event]) -> None:
    calls: dict[int, list[int]] = defaultdict(list)
    for call in sorted({event.call for event in events}):
        calls[call % len(_COLOURS)].append(call)
    handles: list[Patch | Line2D] = [
        Patch(color=tuple(_COLOURS[colour]), label=f"call {first}{', …' * bool(others)}")
        for colour, (first, *others) in calls.items()
    ]
    if any(event.end == event.start for event in events):
        handles.append(Line2D([], [], marker="X", linestyle="", color=FAINT, label="did not end"))
    picture.legend(
        handles=handles,
        loc="outside upper center",
        ncols=len(handles),
        frameon=False,
        fontsize=8,
        labelcolor=INK,
        handlelength=1,
        columnspacing=1.3,
        handletextpad=0.4,
    )
