"""The plot of each coefficient with its confidence interval."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from linmod.arrays import Floats
from linmod.display.canvas import COLOURS, GUIDE_LINE, axes_or_new, literal, unquoted, wrapped
from linmod.display.numbers import percent
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.effects.settings import Names
from linmod.inference.inference import Inference
from linmod.report.event_plot import draw_timeline, timeline
from linmod.report.selection import select_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS = 60
"""With more coefficients than this, only some are named, so that the figure still fits on a page."""
_MARGIN_INCHES = 1.6
_INCHES_PER_LABEL = 0.22
_TITLE_BESIDE_NAMES = 50


def plot_coefficients(
    inference: Inference, level: float, keep: Names, drop: Names, intercept: bool, ax: "Axes | None"
) -> "Figure":
    fit = inference.fit
    coefficients = inference.coef_columns(level)
    shown = _shown(fit, keep, drop, intercept)
    over_time = timeline(fit, shown)
    axes = axes_or_new(ax)
    figure = cast("Figure", axes.figure)
    scale_label = f"Estimate and {percent(level)} confidence interval"
    if over_time is not None:
        draw_timeline(axes, over_time, coefficients)
        axes.set_ylabel(scale_label)
    else:
        step = math.ceil(len(shown) / _MOST_LABELS)
        if ax is None:
            figure.set_figheight(_MARGIN_INCHES + _INCHES_PER_LABEL * len(shown) / step)
        _draw_list(axes, fit, shown, coefficients, step)
        axes.set_xlabel(scale_label)
    title = [f"Coefficients for {unquoted(fit.design.formula.response.text)}", inference.note]
    # The coefficients' names take up the left of the figure, and the title is centred over what remains.
    axes.set_title(wrapped(title) if over_time is not None else wrapped(title, _TITLE_BESIDE_NAMES), fontsize="medium")
    return figure


def _shown(fit: Fit, keep: Names, drop: Names, intercept: bool) -> list[int]:
    """The estimated columns to draw. The intercept is among them if it is asked for, or if there is nothing else."""
    selected = select_columns(fit.design, keep, drop)
    if not selected:
        raise LinmodError("keep= and drop= leave no coefficient to plot. Keep more, or drop fewer.")
    if fit.qr.roles.has_intercept and intercept and 0 not in selected and 0 in select_columns(fit.design, None, drop):
        selected.insert(0, 0)
    aliased = set(fit.qr.aliased.tolist())
    shown = [column for column in selected if column not in aliased]
    if not shown:
        raise LinmodError("Every column is aliased, so there is no coefficient to plot. Check the data.")
    if fit.qr.roles.has_intercept and keep is None and not intercept:
        return [column for column in shown if column != 0] or shown
    return shown


def _draw_list(axes: "Axes", fit: Fit, shown: list[int], coefficients: Mapping[str, Floats], step: int) -> None:
    """A line for each coefficient, from the top down, with the name of one in every `step`."""
    estimate, lower, upper = (coefficients[name][shown] for name in ("estimate", "lower", "upper"))
    places = np.arange(len(shown))
    axes.axvline(0, **GUIDE_LINE)
    axes.hlines(places, lower, upper, color=COLOURS[0], linewidth=2 / step**0.5)
    axes.plot(estimate, places, "o", color=COLOURS[0], markersize=6 / step**0.5)
    axes.set_yticks(places[::step], [literal(name) for name in fit.design.coding.names[shown][::step]])
    axes.set_ylim(len(shown) - 0.5, -0.5)
