"""Added-variable plots: the response against one column, each less its regression on all the other columns."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.display.canvas import COLOURS, new_figure, some_of, wrapped
from linmod.display.point_labels import label_point, separate_labels
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.effects.settings import Names
from linmod.inference.inference import Inference
from linmod.linalg.triangle import norms
from linmod.report.selection import select_columns
from linmod.report.thinning import point_style, thin, thinning_note
from linmod.sample.batch import Batch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 36
_LABELLED = 2
"""As in car's avPlots: this many rows with the largest residuals, and as many with the most pull on the slope."""
_AREA_LIMITS = (0.15, 8.0)
"""A dot's area follows its weight within these multiples of the usual area, so that none vanishes or hides the rest."""


class _Partialled(NamedTuple):
    """Some rows of the fit, as the panels need them."""

    labels: np.ndarray
    weights: Floats
    """Relative to their mean."""
    scale: Floats
    """The square root of a precision weight, or else 1. Times this, all the rows have the same variance."""
    scaled_residual: Floats
    scaled_columns: Floats
    """For each panel, what the other columns leave of its own."""


def plot_added(inference: Inference, keep: Names) -> "Figure":
    fit = inference.fit
    names = fit.design.coding.names
    asked = select_columns(fit.design, keep, None)
    if keep is None and fit.qr.roles.has_intercept:
        asked = asked[1:]
    aliased = set(fit.qr.aliased.tolist())
    shown = [column for column in asked if column not in aliased]
    if not shown:
        raise LinmodError("There is no estimated slope to draw. Add a variable, or keep= one that is not aliased.")
    if len(shown) > _MOST_PANELS:
        raise LinmodError(
            f"{len(shown):,} coefficients are over the {_MOST_PANELS} panels that fit. Choose with keep=."
        )

    rows = _partialled(fit, shown)
    across = math.ceil(math.sqrt(len(shown))) if len(shown) > 3 else len(shown)
    down = math.ceil(len(shown) / across)
    width = max(6.4, 3.6 * across)
    figure = new_figure(figsize=(width, 1.2 + 3 * down))
    coef = inference.by_column(fit.solution.coef)
    for panel, column in enumerate(shown):
        ax = figure.add_subplot(down, across, panel + 1)
        _draw_panel(ax, rows, panel, coef[column])
        stderr = inference.coef_stderr[column]
        error = f"standard error {stderr:.3g}" if np.isfinite(stderr) else "no standard error"
        ax.set_title(f"slope {coef[column]:.4g}, {error}", fontsize="medium")
        ax.set_xlabel(wrapped([f"{names[column]} | others"], 40))
        ax.set_ylabel(wrapped([f"{fit.design.formula.response.text} | others"], 35))

    lines = [f"Added-variable plots of {fit.design.formula.text}", inference.note]
    if fit.sample.row_filter.weights is not None:
        lines.append("the regressions are weighted, and larger dots weigh more")
    if left_out := [names[column] for column in asked if column in aliased]:
        lines.append(f"aliased, so not drawn: {some_of(left_out)}")
    lines.append(thinning_note(fit.sample))
    figure.suptitle(wrapped(lines, int(11 * width)), fontsize="medium")
    separate_labels(figure, figure.axes)
    return figure


def _partialled(fit: Fit, columns: list[int]) -> _Partialled:
    """What the other columns leave of each of these, in a random sample of the rows and in the extreme ones.

    If d is the direction of a column's coefficient, what the others leave of that column is X·R⁻¹·d/‖d‖². So the
    fit's own factorisation serves every panel, and nothing is fitted again.
    """
    qr, least_squares = fit.qr, fit.least_squares
    directions = qr.coef_directions[qr.kept.searchsorted(columns)]
    lengths = norms(directions, 1)
    combinations = qr.to_directions @ (directions.T / lengths) / lengths
    mean_weight = fit.total_weight / fit.sample.nobs
    is_precision = not fit.sample.row_filter.weighs_averages

    def values(batch: Batch) -> Floats:
        rows, layout = batch.rows, least_squares.layout
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights / mean_weight
        scale = np.sqrt(weights) if is_precision else np.ones(len(rows))
        left = [layout.times(block, combinations, least_squares.qr.shift) for block in rows.blocks(layout.width)]
        # Rows are chosen for being extreme on the scale on which they all have the same variance.
        return np.column_stack(
            [least_squares.residuals(rows) * scale, weights, scale, np.vstack(left) * scale[:, None]]
        )

    points = thin(fit.sample, values, extremes=[0, *range(3, 3 + len(columns))])
    scaled_residual, weights, scale = points.values[:, :3].T
    return _Partialled(points.labels, weights, scale, scaled_residual, points.values[:, 3:])


def _draw_panel(ax: "Axes", rows: _Partialled, panel: int, slope: float) -> None:
    scaled_x = rows.scaled_columns[:, panel]
    x = scaled_x / rows.scale
    y = slope * x + rows.scaled_residual / rows.scale
    style = point_style(len(x))
    style["s"] = style["s"] * rows.weights.clip(*_AREA_LIMITS)
    ax.scatter(x, y, color=COLOURS[0], **style)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, color=COLOURS[1], linewidth=2)
    extreme = [row for own in (rows.scaled_residual, scaled_x) for row in np.argsort(-np.abs(own))[:_LABELLED]]
    for row in dict.fromkeys(extreme):
        label_point(ax, rows.labels[row], x[row], y[row])
    ax.spines[["top", "right"]].set_visible(False)
