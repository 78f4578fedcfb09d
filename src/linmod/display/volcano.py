"""The volcano plot of a screen: each estimate against the evidence for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from linmod.arrays import Floats
from linmod.display.canvas import COLOURS, axes_or_new, wrapped
from linmod.display.point_labels import label_point, separate_labels
from linmod.errors import LinmodError, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED = 10
_SMALLEST_P = np.finfo(float).tiny
"""A p-value that has underflowed to zero is drawn here, since its logarithm would be infinite."""


def plot_volcano(
    estimates: Floats,
    p_values: Floats,
    names: Sequence[str],
    title: Sequence[str],
    alpha: float,
    ax: "Axes | None",
) -> "Figure":
    if not isinstance(alpha, float) or not 0 < alpha < 1:
        raise LinmodError(f"alpha={alpha!r} is not a number between 0 and 1. Give a fraction, such as 0.05.")
    axes = axes_or_new(ax)
    heights = -np.log10(np.maximum(p_values, _SMALLEST_P))
    is_hit, is_other = p_values < alpha, p_values >= alpha
    for rows, colour, relation in ((is_other, "#999999", "≥"), (is_hit, COLOURS[1], "<")):
        label = f"p {relation} {alpha:g} ({rows.sum():,})"
        axes.scatter(estimates[rows], heights[rows], s=12, color=colour, alpha=0.7, linewidths=0, label=label)
    axes.axhline(-np.log10(alpha), color="0.5", linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlabel="Estimate", ylabel="−log₁₀ p")
    axes.margins(0.08)
    # The top of the middle is empty in a volcano, since a small estimate seldom has a small p-value.
    axes.legend(loc="upper center", fontsize="small")
    untested = int(np.isnan(p_values).sum())
    left_out = f"Not drawn, for want of a p-value: {counted(untested, 'row')}." if untested else ""
    axes.set_title(wrapped([*title, left_out]), fontsize="medium")
    hits = np.flatnonzero(is_hit)
    # Adjusted p-values are often tied, and then the larger estimate goes first.
    for row in hits[np.lexsort([-np.abs(estimates[hits]), p_values[hits]])][:_MOST_NAMED]:
        label_point(axes, names[row], estimates[row], heights[row])
    figure = cast("Figure", axes.figure)
    separate_labels(figure, [axes])
    return figure
