"""Labels on points, each placed where it covers no other."""

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.display.canvas import literal
from linmod.errors import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Annotation
    from matplotlib.transforms import Bbox

# These three lengths are in printers' points.
_GAP = 4
"""From a dot to its label."""
_LINE_HEIGHT = 12
_PADDING = 1.5
"""The clear margin round each label."""
_MOST_LINES_INSIDE = 12
"""A label that has found no room within this many lines of its point may leave the axes."""


class _Place(NamedTuple):
    """Where a label goes: to the right (1) or left (−1) of its point, and how many lines above it."""

    side: int
    lines: int

    @property
    def offset(self) -> tuple[float, float]:
        return self.side * _GAP * (2 if self.lines else 1), self.lines * _LINE_HEIGHT


def label_point(ax: "Axes", text: object, x: float, y: float) -> None:
    """Name a point. Call `separate_labels` once the figure is complete."""
    if np.isfinite(x) and np.isfinite(y):
        label = ax.annotate(literal(text), (x, y), (_GAP, 0), textcoords="offset points", fontsize="small", va="center")
        # If labels counted in the layout, moving them would resize the axes and bring them together again.
        label.set_in_layout(False)
        label.set_gid("point label")


def separate_labels(figure: "Figure", axes: "list[Axes]") -> None:
    """Move each label to the nearest free place. Earlier labels choose first."""
    figure.draw_without_rendering()  # which settles the size of the axes
    for ax in axes:
        legend = ax.get_legend()
        taken = [] if legend is None else [legend.get_window_extent()]
        for label in ax.texts:
            if label.get_gid() == "point label":
                label.set_gid("")
                taken.append(_settle(ax, label, taken))  # type: ignore[arg-type]


def _places() -> Iterator[_Place]:
    for distance in count():
        for lines in dict.fromkeys((distance, -distance)):
            yield _Place(1, lines)
            yield _Place(-1, lines)


def _settle(ax: "Axes", label: "Annotation", taken: "list[Bbox]") -> "Bbox":
    """Put the label in the first free place, and return the box that it covers there."""
    for place in _places():
        label.set_position(place.offset)
        label.set_horizontalalignment("left" if place.side > 0 else "right")
        box = label.get_window_extent().padded(_PADDING * ax.figure.dpi / 72)
        is_inside = (
            ax.bbox.x0 <= box.x0 and box.x1 <= ax.bbox.x1 and ax.bbox.y0 <= box.y0 + box.height / 2 <= ax.bbox.y1
        )
        if not box.count_overlaps(taken) and (is_inside or abs(place.lines) > _MOST_LINES_INSIDE):
            break
    if place.lines:
        _draw_leader(ax, label, place)
    return box


def _draw_leader(ax: "Axes", label: "Annotation", place: _Place) -> None:
    """A thin line from a displaced label to its point."""
    transforms, patches = require("matplotlib.transforms", "plot"), require("matplotlib.patches", "plot")
    inches_from_point = ax.figure.dpi_scale_trans + transforms.ScaledTranslation(*label.xy, ax.transData)
    end = tuple(points / 72 for points in place.offset)
    leader = patches.ConnectionPatch(end, label.xy, inches_from_point, ax.transData, color="#777777", linewidth=0.5)
    leader.set_in_layout(False)
    ax.add_artist(leader)
