"""The points of a plot of the fit: each row's residual, added to the line at that row's place.

These are partial residuals. If the plot shows every variable of the model, they are the data themselves.
"""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.design.levels import Factor
from linmod.expression.values import floats
from linmod.inference.effects.settings import Settings, combinations, observe_grid
from linmod.report.scene import Scene
from linmod.report.thinning import thin
from linmod.sample.batch import Batch

_SHARE_OF_RANGE = 1e-7
_SHARE_OF_SIZE = 1e-13
"""An adjustment that moves no point by more than these shares of the response's range and size is rounding error."""


class Cloud(NamedTuple):
    """Some rows, as they are drawn."""

    response: Floats
    fitted: Floats
    """The line at each row's place, or NaN where it is not estimable."""
    across: Floats
    """A column for each variable across. A level is given by its position."""
    group: Floats
    counts: Floats
    """How many observations each row counts as: its frequency, its sampling weight over the mean of those, or 1."""
    is_adjusted: bool

    def in_group(self, group: int) -> "Cloud":
        own = self.group == group
        return Cloud(
            self.response[own], self.fitted[own], self.across[own], self.group[own], self.counts[own], self.is_adjusted
        )


def cloud_of(scene: Scene) -> Cloud:
    rows = _some_rows(scene)
    rows = rows[np.isfinite(rows).all(axis=1)]  # without the rows of levels that at= leaves out
    raw, residual, counts, group = rows[:, :4].T
    across = rows[:, 4:]
    fitted = np.full(len(rows), np.nan)
    for number in np.unique(group).astype(int):
        own = group == number
        if scene.has_levels:
            fitted[own] = scene.means[number, across[own, 0].astype(int)]
        else:
            fitted[own] = _line_at(scene, number, across[own])
    adjusted = fitted + residual
    moved = np.abs(adjusted - raw)[np.isfinite(adjusted)]
    is_adjusted = bool(len(moved) and moved.max() > _SHARE_OF_RANGE * np.ptp(raw) + _SHARE_OF_SIZE * np.abs(raw).max())
    return Cloud(adjusted if is_adjusted else raw, fitted, across, group, counts, is_adjusted)


def _some_rows(scene: Scene) -> Floats:
    """The columns are the response, the residual, the count, the group, and each variable across."""
    # `values` may be sent to workers, so it must not refer to the scene, which holds the data.
    fit, has_levels = scene.fit, scene.has_levels
    least_squares, row_filter = fit.least_squares, fit.sample.row_filter
    groups = {name: scene.settings[name] for name in scene.groups}
    across = {name: scene.settings[name] for name in scene.across}
    if not has_levels:
        # A number is its own place on the axis, so the grid of its values need not be sent.
        across = {name: setting[:0] for name, setting in across.items()}
    are_counts = row_filter.weighs_averages
    mean_weight = 1.0 if row_filter.has_frequencies else fit.total_weight / fit.nobs

    def values(batch: Batch) -> Floats:
        rows = batch.rows
        group = np.zeros(len(rows))
        for name, setting in groups.items():
            group = group * len(setting) + _place(batch, name, setting, nearest=True)
        places = [_place(batch, name, setting, nearest=has_levels) for name, setting in across.items()]
        counts = rows.weights / mean_weight if are_counts and rows.weights is not None else np.ones(len(rows))
        return np.array([batch.observed.response, least_squares.residuals(rows), counts, group, *places]).T

    return thin(fit.sample, values).values


def _place(batch: Batch, name: str, setting: Column, nearest: bool) -> Floats:
    """Each row's position among the setting's levels. A number is itself, or the position of the `nearest` setting."""
    block = batch.observed.block
    if isinstance(setting, Labels):
        own = batch.observed.used(block.labels(name))
        places = Factor(tuple(setting.levels[code] for code in setting.codes)).places(own.levels)
        return own.mapped(np.where(places < 0, np.nan, places).tolist(), np.nan)
    values = floats(batch.observed.used(block.column(name)))
    if not nearest:
        return values
    return np.where(np.isnan(values), np.nan, np.abs(values[:, None] - floats(setting)).argmin(axis=1))


def _line_at(scene: Scene, group: int, across: Floats) -> Floats:
    """One group's line or surface at these places, which need not lie on its grid.

    Averaging over the other factors again at every place would be slow. So the model is evaluated exactly with each
    at its first level, and only the gap from there to the average is interpolated. That gap is constant unless they
    interact with a variable across.
    """
    from scipy.interpolate import RegularGridInterpolator  # which is slow to import, and only plots need

    means = scene.means[group]
    on_grid = {name: scene.settings[name][at] for name, at in combinations(scene.settings, scene.across).items()}
    gap = means - _at_first_levels(scene, group, on_grid).reshape(means.shape)
    at_rows: Settings = {
        name: type_of(scene.settings[name]).from_floats(own) for name, own in zip(scene.across, across.T)
    }

    axes, varying = [], []
    for axis, name in enumerate(scene.across):
        values, first = np.unique(floats(scene.settings[name]), return_index=True)
        gap = gap.take(first, axis)
        if len(values) > 1:
            axes.append(values)
            varying.append(axis)
    if not axes:
        return _at_first_levels(scene, group, at_rows) + gap.item()
    interpolate = RegularGridInterpolator(axes, gap.squeeze(), bounds_error=False, fill_value=None)
    return _at_first_levels(scene, group, at_rows) + interpolate(across[:, varying])


def _at_first_levels(scene: Scene, group: int, across: Settings) -> Floats:
    """A group's fitted value at each of these places, with every variable that is not drawn at its first setting."""
    fit = scene.inference.fit
    count = len(across[scene.across[0]])
    positions = {name: np.full(count, at[group]) for name, at in combinations(scene.settings, scene.groups).items()}
    positions |= {name: np.arange(count) for name in across}
    observed = observe_grid(fit.design, scene.settings | across, positions)
    fitted = fit.least_squares.fitted(fit.design.rows(observed))
    return fitted if observed.offset is None else fitted + observed.offset
