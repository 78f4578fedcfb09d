"""The four panels of residuals that R draws for a linear model."""

import textwrap
from collections.abc import Callable
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.influence import MEASURES, measurer
from linmod.display.canvas import COLOURS, literal, new_figure
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.report.thinning import MOST_POINTS, Points, point_style, thin
from linmod.sample.batch import Batch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GUIDE_LINE: dict[str, Any] = {"color": "#777777", "linestyle": ":", "linewidth": 1}
"""matplotlib's arguments for a line of reference."""
_LABELLED = 3
_COOKS_CONTOURS = {0.5: ":", 1: "--"}
"""R labels as many rows in each panel, and draws contours at the same distances."""
_SMALLEST_LEVERAGE = 1e-9
"""The contours start here, since they are infinite at a leverage of zero."""
_WINDOW_MARGIN = 1.001
_NARROWEST_WINDOW = 1e-300
"""The smoother's window is a little over the median distance, and never zero, so that tied points keep some weight."""


def plot_diagnostics(fit: Fit) -> "Figure":
    if not fit.is_testable:
        raise LinmodError(fit.untestable_reason)
    least_squares = fit.least_squares
    measure = measurer(fit)

    def values(batch: Batch) -> Floats:
        residual = least_squares.residuals(batch.rows)
        fitted = np.asarray(batch.observed.response) - residual
        leverage, standardized, _, cooks_d, _ = measure(batch).T
        return np.array([fitted, batch.rows.weigh(residual), standardized, leverage, cooks_d]).T

    # An extreme in any column but the fitted value is something that the panels are meant to reveal.
    points = thin(fit.sample, values, extremes=(1, 2, 3, 4))
    fitted, residual, standardized, leverage, cooks_d = points.values.T
    figure = new_figure(figsize=(9, 7))
    residual_ax, normal_ax, scale_ax, leverage_ax = figure.subplots(2, 2).flat

    _draw_points(residual_ax, points, fitted, residual, label_by=residual)
    y_label = "Residual" if fit.sample.row_filter.weights is None else "Weighted residual"
    residual_ax.set(title="Residuals against fitted", xlabel="Fitted value", ylabel=y_label)
    residual_ax.axhline(0, **GUIDE_LINE)

    quantiles = _normal_quantiles(fit, measure, standardized)
    _draw_points(normal_ax, points, quantiles, standardized, label_by=standardized, smooth=False)
    normal_ax.set(title="Normal Q-Q", xlabel="Normal quantile", ylabel="Standardized residual")
    lower, upper = np.nanquantile(standardized[points.is_random], [0.25, 0.75])
    normal_quartile = special.ndtri(0.75)
    normal_ax.axline((-normal_quartile, lower), (normal_quartile, upper), **GUIDE_LINE)

    _draw_points(scale_ax, points, fitted, abs(standardized) ** 0.5, label_by=standardized)
    scale_ax.set(title="Scale and location", xlabel="Fitted value", ylabel="√|Std. residual|")

    _draw_points(leverage_ax, points, leverage, standardized, label_by=cooks_d)
    leverage_ax.set(title="Residuals against leverage", xlabel="Leverage", ylabel="Standardized residual")
    _draw_cooks_contours(leverage_ax, fit.nobs - fit.df_resid)
    leverage_ax.legend(fontsize="small")

    title = literal(textwrap.shorten(fit.design.formula.text, 100))
    if fit.nobs > MOST_POINTS:
        title += f"\nthe extreme rows and about {MOST_POINTS:,} others, of {fit.nobs:,}"
    figure.suptitle(title)
    return figure


def _draw_points(ax: "Axes", points: Points, x: Floats, y: Floats, label_by: Floats, smooth: bool = True) -> None:
    """A scatter plot, with labels on the rows where `label_by` is furthest from zero."""
    ax.scatter(x, y, color=COLOURS[0], **point_style(len(x)))
    for row in np.argsort(-np.nan_to_num(np.abs(label_by)))[:_LABELLED]:
        ax.annotate(literal(points.labels[row]), (x[row], y[row]), (3, 3), textcoords="offset points", fontsize="small")
    if smooth:
        # Rows that were kept only for being extreme would bias the average.
        ax.plot(*_smooth(x[points.is_random], y[points.is_random]), color=COLOURS[1], label="Local average")
    ax.spines[["top", "right"]].set_visible(False)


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


def _normal_quantiles(fit: Fit, measure: Callable[[Batch], Floats], standardized: Floats) -> Floats:
    """The normal quantiles of the points' ranks among all the rows, of which they may be only a sample."""
    order = np.argsort(standardized)[: np.count_nonzero(~np.isnan(standardized))]
    ranks = np.arange(len(order)) + 0.5
    total = len(order)
    if len(standardized) < fit.nobs:
        bounds = np.append(standardized[order], np.inf)
        column = MEASURES.index("std_resid")
        counts = fit.sample.reduce(lambda batch: np.sort(measure(batch)[:, column]).searchsorted(bounds), add)
        total = counts[-1]
        ranks = np.minimum(counts[:-1] + 0.5, total - 0.5)
    quantiles = np.full(len(standardized), np.nan)
    quantiles[order] = special.ndtri(ranks / total)
    return quantiles


def _smooth(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Tricube-weighted means over the nearest half of the points."""
    known = np.isfinite(x + y)
    x, y = x[known], y[known]
    grid = np.unique(np.quantile(x, np.linspace(0.01, 0.99, 40)))
    distances = np.abs(grid[:, None] - x)
    window = _WINDOW_MARGIN * np.median(distances, axis=1, keepdims=True) + _NARROWEST_WINDOW
    weights = (1 - (distances / window).clip(max=1) ** 3) ** 3
    return grid, weights @ y / weights.sum(axis=1)
