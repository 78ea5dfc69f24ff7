"""The figure that timelines and graphs are drawn on. Importing this imports Matplotlib."""

from __future__ import annotations

import io
from typing import Any

from agrad.diagnostics.plot_extra import plot_extra

with plot_extra():
    from matplotlib.figure import Figure

INK, FAINT = "#1f2933", "#616e7c"
# For names that users chose, in which Matplotlib would read `$...$` as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_DPI = 192  # two pixels to each of a browser's, which has 96 to the inch


class Picture(Figure):
    """A figure that shows itself in a notebook. It needs neither pyplot nor a screen."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_DPI)
        return file.getvalue(), {"width": round(self.get_figwidth() * _DPI / 2)}


def shorten(name: str, length: int) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"
