"""The plot of each coefficient with its confidence interval."""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from linmod.display.canvas import COLOURS, axes_or_new, literal
from linmod.display.numbers import percent
from linmod.errors import LinmodError
from linmod.inference.inference import Inference
from linmod.report.diagnostic_plots import GUIDE_LINE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS = 60
"""With more coefficients than this, only some are named, so that the figure still fits on a page."""
_MARGIN_INCHES = 1.6
_INCHES_PER_LABEL = 0.22


def plot_coefficients(inference: Inference, level: float, intercept: bool, ax: "Axes | None") -> "Figure":
    fit = inference.fit
    columns = inference.coef_columns(level)
    shown = fit.qr.kept
    if fit.qr.roles.has_intercept and not intercept and fit.qr.rank > 1:
        shown = shown[1:]
    if not len(shown):
        raise LinmodError("Every column is aliased, so there is no coefficient to plot. Check the data.")
    step = math.ceil(len(shown) / _MOST_LABELS)
    axes = axes_or_new(ax)
    figure = cast("Figure", axes.figure)
    if ax is None:
        figure.set_figheight(_MARGIN_INCHES + _INCHES_PER_LABEL * len(shown) / step)
    places = np.arange(len(shown))
    axes.axvline(0, **GUIDE_LINE)
    axes.hlines(places, columns["lower"][shown], columns["upper"][shown], color=COLOURS[0], linewidth=2 / step**0.5)
    axes.plot(columns["estimate"][shown], places, "o", color=COLOURS[0], markersize=6 / step**0.5)
    axes.set_yticks(places[::step], [literal(name) for name in fit.design.coding.names[shown][::step]])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"Estimate and {percent(level)} confidence interval")
    title = f"Coefficients for {fit.design.formula.response.text}\n{inference.note}".rstrip()
    axes.set_title(literal(title), fontsize="medium")
    return figure
