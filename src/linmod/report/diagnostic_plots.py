"""The four panels of residuals, and the coefficient plot."""

import textwrap
from collections.abc import Callable
from operator import add
from typing import Any

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.influence import measurer
from linmod.display.canvas import COLOURS, axes_or_new, literal, new_figure
from linmod.display.numbers import percent
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.inference import Inference
from linmod.report.thinning import MOST_POINTS, point_style, thin
from linmod.sample.sample import Batch

_LABELLED = 3
_MOST_COEFFICIENTS = 60
_GUIDE = {"color": "#777777", "linestyle": ":", "linewidth": 1}


def plot_diagnostics(fit: Fit) -> Any:
    if not fit.is_testable:
        raise LinmodError(fit.untestable_reason)
    least_squares, measure = fit.least_squares, measurer(fit)

    def values(batch: Batch) -> Floats:
        residual = least_squares.residuals(batch.rows)
        hat, standardized, _, cooks_d, _ = measure(batch).T
        return np.array(
            [np.asarray(batch.observed.response) - residual, batch.rows.weigh(residual), standardized, hat, cooks_d]
        ).T

    points = thin(fit.sample, values, extremes=(1, 2, 3, 4))
    fitted, residual, standardized, hat, cooks_d = points.values.T
    figure = new_figure(figsize=(9, 7))
    (first, second), (third, fourth) = figure.subplots(2, 2)
    weighted = "Weighted residual" if fit.sample.row_filter.weights is not None else "Residual"
    quantiles = _normal_quantiles(fit, measure, standardized)
    panels = [
        (first, fitted, residual, residual, "Residuals against fitted", "Fitted value", weighted),
        (second, quantiles, standardized, standardized, "Normal Q-Q", "Normal quantile", "Standardized residual"),
        (
            third,
            fitted,
            abs(standardized) ** 0.5,
            standardized,
            "Scale and location",
            "Fitted value",
            "√|Std. residual|",
        ),
        (fourth, hat, standardized, cooks_d, "Residuals against leverage", "Leverage", "Standardized residual"),
    ]
    for ax, x, y, extremeness, title, x_label, y_label in panels:
        ax.scatter(x, y, color=COLOURS[0], **point_style(len(x)))
        for row in np.argsort(-np.nan_to_num(np.abs(extremeness)))[:_LABELLED]:
            ax.annotate(
                literal(points.labels[row]), (x[row], y[row]), (3, 3), textcoords="offset points", fontsize="small"
            )
        if ax is not second:
            ax.plot(*_smooth(x[points.is_random], y[points.is_random]), color=COLOURS[1], label="Local average")
        ax.set(title=title, xlabel=x_label, ylabel=y_label)
        ax.spines[["top", "right"]].set_visible(False)
    first.axhline(0, **_GUIDE)
    quartiles, z = np.nanquantile(standardized[points.is_random], [0.25, 0.75]), special.ndtri(0.75)
    second.axline((-z, quartiles[0]), (z, quartiles[1]), **_GUIDE)
    fourth.set(xlim=(0, fourth.get_xlim()[1]), ylim=fourth.get_ylim())
    grid = np.linspace(1e-9, min(fourth.get_xlim()[1], 1), 200)
    for distance, dashes in ((0.5, ":"), (1, "--")):
        bound = np.sqrt(distance * fit.qr.rank * (1 - grid) / grid)
        if bound[-1] < np.abs(fourth.get_ylim()).max():
            fourth.plot(
                [*grid, np.nan, *grid],
                [*bound, np.nan, *-bound],
                **_GUIDE | {"linestyle": dashes},
                label=f"Cook's distance {distance}",
            )
    fourth.legend(fontsize="small")
    thinned = f"\nthe extreme rows and about {MOST_POINTS:,} others, of {fit.nobs:,}" * (fit.nobs > MOST_POINTS)
    figure.suptitle(literal(textwrap.shorten(fit.design.formula.text, 100)) + thinned)
    return figure


def _normal_quantiles(fit: Fit, measure: Callable[[Batch], Floats], standardized: Floats) -> Floats:
    """The normal quantiles of the points' ranks among all the rows, of which they may be only a sample."""
    order = np.argsort(standardized)[: np.count_nonzero(~np.isnan(standardized))]
    ranks, total = np.arange(len(order)) + 0.5, len(order)
    if len(standardized) < fit.nobs:
        bounds = np.append(standardized[order], np.inf)
        counts = fit.sample.reduce(lambda batch: np.sort(measure(batch)[:, 1]).searchsorted(bounds), add)
        ranks, total = np.minimum(counts[:-1] + 0.5, counts[-1] - 0.5), counts[-1]
    quantiles = np.full(len(standardized), np.nan)
    quantiles[order] = special.ndtri(ranks / total)
    return quantiles


def _smooth(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Tricube-weighted means over the nearest half of the points."""
    known = np.isfinite(x + y)
    x, y = x[known], y[known]
    grid = np.unique(np.quantile(x, np.linspace(0.01, 0.99, 40)))
    distances = np.abs(grid[:, None] - x)
    weights = (1 - (distances / (1.001 * np.median(distances, axis=1, keepdims=True) + 1e-300)).clip(max=1) ** 3) ** 3
    return grid, weights @ y / weights.sum(axis=1)


def plot_coefficients(inference: Inference, level: float, intercept: bool, ax: Any) -> Any:
    fit, columns = inference.fit, inference.coef_columns(level)
    shown = fit.qr.kept[int(fit.qr.roles.has_intercept and not intercept and fit.qr.rank > 1) :]
    if not len(shown):
        raise LinmodError("Every column is aliased, so there is no coefficient to plot. Check the data.")
    estimate, lower, upper = (columns[name][shown] for name in ("estimate", "lower", "upper"))
    step = max(1, -(-len(shown) // _MOST_COEFFICIENTS))
    if ax is None:
        ax = axes_or_new(None)
        ax.figure.set_figheight(1.6 + 0.22 * len(shown) / step)
    places = np.arange(len(shown))
    ax.axvline(0, **_GUIDE)
    ax.hlines(places, lower, upper, color=COLOURS[0], linewidth=2 / step**0.5)
    ax.plot(estimate, places, "o", color=COLOURS[0], markersize=6 / step**0.5)
    ax.set_yticks(places[::step], [literal(name) for name in fit.design.coding.names[shown][::step]])
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"Estimate and {percent(level)} confidence interval")
    ax.set_title(
        literal(f"Coefficients for {fit.design.formula.response.text}\n{inference.note}".rstrip()), fontsize="medium"
    )
    return ax.figure
