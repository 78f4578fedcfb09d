"""The four panels of residuals that R draws for a linear model."""

import textwrap
from collections.abc import Callable
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import has_sampling_weights
from linmod.diagnostics.influence import has_leverage, measurer
from linmod.display.canvas import COLOURS, GUIDE_LINE, literal, new_figure, show_levels
from linmod.display.point_labels import label_point, separate_labels
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.report.factor_axis import FactorAxis, factor_axis
from linmod.report.smoothing import local_average, quantiles
from linmod.report.thinning import Points, point_style, thin, thinning_note
from linmod.sample.batch import Batch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABELLED = 3
_COOKS_CONTOURS = {0.5: ":", 1: "--"}
"""R labels as many rows in each panel, and draws contours at the same distances."""
_SMALLEST_LEVERAGE = 1e-9
"""The contours start here, since they are infinite at a leverage of zero."""
_SAME_LEVERAGE = 1e-8
"""Leverages within this share of each other are equal, but for rounding."""
_NO_LEVERAGE = (
    "No exact leverage: more than one absorbed term has many levels. The other panels standardize the residuals by σ "
    "alone. Absorb fewer terms to see this one."
)


class _Values(NamedTuple):
    """What the panels show of some rows."""

    fitted: Floats
    residual: Floats
    standardized: Floats
    leverage: Floats
    cooks_d: Floats
    counts: Floats
    """How many observations each row counts as: its frequency, its sampling weight over the mean of those, or 1."""


def _values_of(fit: Fit) -> Callable[[Batch], _Values]:
    """Where there is no exact leverage, it is NaN and the residuals are standardized by σ alone."""
    least_squares = fit.least_squares
    measure = measurer(fit) if has_leverage(fit) else None
    is_precision = _has_precision_weights(fit)
    mean_weight = fit.total_weight / fit.nobs if has_sampling_weights(fit) else 1.0

    def values(batch: Batch) -> _Values:
        rows = batch.rows
        residual = least_squares.residuals(rows)
        fitted = np.asarray(batch.observed.response) - residual
        if is_precision:
            residual = rows.weigh(residual)
        counts = np.ones(len(rows)) if is_precision or rows.weights is None else rows.weights / mean_weight
        if measure is None:
            unknown = np.full(len(rows), np.nan)
            standardized = residual * (np.sqrt(mean_weight) / least_squares.sigma)
            return _Values(fitted, residual, standardized, unknown, unknown, counts)
        leverage, standardized, _, cooks_d, _ = measure(batch).T
        return _Values(fitted, residual, standardized, leverage, cooks_d, counts)

    return values


def _has_precision_weights(fit: Fit) -> bool:
    return fit.sample.row_filter.has_relative_weights and not has_sampling_weights(fit)


def plot_diagnostics(fit: Fit) -> "Figure":
    fit.check_one_stratum("A plot of the residuals")
    if not fit.is_testable:
        raise LinmodError(fit.untestable_reason)
    values = _values_of(fit)
    # An extreme residual, leverage or distance is something that the panels are meant to reveal.
    revealing = ["residual", "standardized"]
    if has_leverage(fit):
        revealing += ["leverage", "cooks_d"]
    extremes = [_Values._fields.index(name) for name in revealing]
    points = thin(fit.sample, lambda batch: np.array(values(batch)).T, extremes)
    shown = _Values(*points.values.T)
    figure = new_figure(figsize=(9, 7))
    residual_ax, normal_ax, scale_ax, leverage_ax = figure.subplots(2, 2).flat

    _draw_points(residual_ax, points, shown.fitted, shown.residual, label_by=shown.residual)
    y_label = "Weighted residual" if _has_precision_weights(fit) else "Residual"
    residual_ax.set(title="Residuals against fitted", xlabel="Fitted value", ylabel=y_label)
    residual_ax.axhline(0, **GUIDE_LINE)

    _draw_normal_quantiles(normal_ax, points, shown, _normal_quantiles(fit, values, shown))

    _draw_points(scale_ax, points, shown.fitted, abs(shown.standardized) ** 0.5, label_by=shown.standardized)
    scale_ax.set(title="Scale and location", xlabel="Fitted value", ylabel="√|Std. residual|")

    is_balanced = has_leverage(fit) and np.ptp(shown.leverage) <= _SAME_LEVERAGE * shown.leverage.max()
    if is_balanced and (axis := factor_axis(fit)):
        _draw_by_level(leverage_ax, fit, values, axis)
    elif has_leverage(fit):
        _draw_by_leverage(leverage_ax, fit, points, shown)
    else:
        leverage_ax.text(0.5, 0.5, textwrap.fill(_NO_LEVERAGE, 45), ha="center", va="center")
        leverage_ax.set_axis_off()

    title = literal(textwrap.shorten(fit.design.formula.text, 100))
    if note := thinning_note(fit.sample):
        title += f"\n{note}"
    figure.suptitle(title)
    separate_labels(figure, figure.axes)
    return figure


def _draw_points(ax: "Axes", points: Points, x: Floats, y: Floats, label_by: Floats, smooth: bool = True) -> None:
    """A scatter plot, with labels on the rows where `label_by` is furthest from zero."""
    ax.scatter(x, y, color=COLOURS[0], **point_style(len(x)))
    for row in np.argsort(-np.nan_to_num(np.abs(label_by)))[:_LABELLED]:
        label_point(ax, points.labels[row], x[row], y[row])
    if smooth:
        # Rows that were kept only for being extreme would bias the average.
        random, counts = points.is_random, _Values(*points.values.T).counts
        ax.plot(*local_average(x[random], y[random], counts[random]), color=COLOURS[1], label="Local average")
    ax.spines[["top", "right"]].set_visible(False)


def _draw_normal_quantiles(ax: "Axes", points: Points, shown: _Values, expected: Floats) -> None:
    """The Q-Q plot, with a line through the quartiles."""
    _draw_points(ax, points, expected, shown.standardized, label_by=shown.standardized, smooth=False)
    ax.set(title="Normal Q-Q", xlabel="Normal quantile", ylabel="Standardized residual")
    typical = points.is_random & ~np.isnan(shown.standardized)
    lower, upper = quantiles(shown.standardized[typical], shown.counts[typical], np.array([0.25, 0.75]))
    normal_quartile = special.ndtri(0.75)
    ax.axline((-normal_quartile, lower), (normal_quartile, upper), **GUIDE_LINE)


def _draw_by_leverage(ax: "Axes", fit: Fit, points: Points, shown: _Values) -> None:
    _draw_points(ax, points, shown.leverage, shown.standardized, label_by=shown.cooks_d)
    ax.set(title="Residuals against leverage", xlabel="Leverage", ylabel="Standardized residual")
    # Under sampling weights a row's distance depends on its weight as well, so no curve marks a given distance.
    if not has_sampling_weights(fit):
        _draw_cooks_contours(ax, fit.nobs - fit.df_resid)
    # Inside the panel the legend would cover the rows of high leverage, since the contours fill the corners.
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncol=3, fontsize="small", frameon=False, columnspacing=1)


def _draw_by_level(ax: "Axes", fit: Fit, values: Callable[[Batch], _Values], axis: FactorAxis) -> None:
    """Where every row has the same leverage, that panel would be one stripe. As in R, it shows the factors instead."""
    points = thin(fit.sample, lambda batch: np.array([values(batch).standardized, axis.place(batch)]).T, extremes=[0])
    standardized, places = points.values.T
    _draw_points(ax, points, places, standardized, label_by=standardized, smooth=False)
    ax.axhline(0, **GUIDE_LINE)
    show_levels(ax, axis.levels)
    if len(axis.levels) == len(ax.get_xticks()):
        for boundary in np.arange(1, len(axis.levels)) - 0.5:
            ax.axvline(boundary, color="#dddddd", linewidth=0.8, zorder=0)
    ax.set_xlim(-0.5, len(axis.levels) - 0.5)
    ax.set(title="Constant leverage: residuals by factor level", xlabel=axis.label, ylabel="Standardized residual")


def _draw_cooks_contours(ax: "Axes", rank: int) -> None:
    """Cook's distance is r²h/(rank·(1 − h)), so its contours are curves of the residual r against the leverage h."""
    # Fixing the limits first keeps the contours from stretching the axes.
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    leverage = np.linspace(_SMALLEST_LEVERAGE, min(ax.get_xlim()[1], 1), 200)
    for distance, dashes in _COOKS_CONTOURS.items():
        residual = np.sqrt(distance * rank * (1 - leverage) / leverage)
        if residual[-1] < np.abs(ax.get_ylim()).max():
            # The NaN breaks the line between the upper branch and the lower, which share an entry in the legend.
            x = [*leverage, np.nan, *leverage]
            y = [*residual, np.nan, *-residual]
            style: dict[str, Any] = GUIDE_LINE | {"linestyle": dashes}
            ax.plot(x, y, **style, label=f"Cook's distance {distance}")


def _normal_quantiles(fit: Fit, values: Callable[[Batch], _Values], shown: _Values) -> Floats:
    """The normal quantiles of the points' ranks among all the observations, of which they may be only a sample.

    A row that counts as several observations has the middle one of their ranks.
    """
    standardized = shown.standardized
    order = np.argsort(standardized)[: np.count_nonzero(~np.isnan(standardized))]
    counts = shown.counts[order]
    if len(standardized) < fit.sample.nobs:
        bounds = np.append(standardized[order], np.inf)
        below = fit.sample.reduce(lambda batch: _counts_below(values(batch), bounds), add)
    else:
        below = np.append(0, counts.cumsum())
    total = below[-1]
    normal = np.full(len(standardized), np.nan)
    normal[order] = special.ndtri(np.minimum(below[:-1] + counts / 2, total - counts / 2) / total)
    return normal


def _counts_below(values: _Values, bounds: Floats) -> Floats:
    """How many observations have a standardized residual below each bound."""
    order = values.standardized.argsort()
    return np.append(0, values.counts[order].cumsum())[values.standardized[order].searchsorted(bounds)]
