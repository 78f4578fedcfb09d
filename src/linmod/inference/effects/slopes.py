"""Slopes, elasticities and changes in a raw variable, averaged over the fitted rows."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.labels import Labels
from linmod.design.design import Design
from linmod.design.levels import Factor
from linmod.design.screening import RowList
from linmod.design.variables import Observed
from linmod.display.table import Table, titled
from linmod.errors import LinmodError
from linmod.expression.functions.record import Logarithm
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.inference.effects.prediction import response_logarithm
from linmod.inference.effects.settings import (
    At,
    Names,
    Settings,
    combinations,
    profile,
    read_settings,
    setting_texts,
    settings_index,
    variable_names,
)
from linmod.inference.inference import Inference, linear, tidy_columns
from linmod.linalg.layout import dense
from linmod.linalg.rows import Rows, cell_index
from linmod.sample.sample import Batch


class _Change(NamedTuple):
    """A quantity for each row, as `rows`·β + `constant` near the estimates. The constant's column is not shifted."""

    rows: Rows
    constant: Floats


_Changes = Callable[[Observed], list[_Change]]


def _difference(design: Design, before: Observed, after: Observed) -> _Change:
    """The change in each row's prediction, when its levels stay as they are."""
    first, second = design.rows(before), design.rows(after)
    columns = [np.broadcast_to(0.0, len(a)) if a is b else b - a for a, b in zip(first.columns, second.columns)]
    offset = np.zeros(len(first)) if after.offset is None else after.offset - np.asarray(before.offset)
    return _Change(Rows(columns, first.codes), offset)


def slopes_table(inference: Inference, variables: Names, by: Names, at: At, elasticity: bool, level: float) -> Table:
    design, settings = inference.fit.design, read_settings(inference.fit.design, at)
    names = variable_names(design, variables) or design.predictors
    logarithm, tables = response_logarithm(design) if elasticity else None, {}
    for name in names:
        try:
            tables[name] = _average(
                inference, _slope_of(inference.fit, name, elasticity, logarithm), name, by, settings, level
            )
        except _NoSlopeError:
            if variables is not None:
                raise
    if not tables:
        raise LinmodError("The model has no numeric variable, so it has no slope. Use effect() or pairwise().")
    is_labelled = isinstance(variables, str) or not (by or settings)
    table = pd.concat(tables.values()) if is_labelled else pd.concat(tables, names=["variable"])
    response = "the untransformed response" if logarithm else design.formula.response.text
    title = f"Average {'elasticity' if elasticity else 'slope'} of {response} with respect to {', '.join(tables)}"
    return titled(table, title, inference.interval_note(level))


class _NoSlopeError(LinmodError):
    """The prediction does not change smoothly with the variable."""


def _slope_of(fit: Fit, name: str, elasticity: bool, logarithm: Logarithm | None) -> _Changes:
    design, env = fit.design, fit.design.env
    numeric = [node for node, is_factor in zip(design.formula.variables, design.is_factor) if not is_factor]
    column_type = env.column_types.get(name)
    if name not in env.columns_in(*numeric, *design.formula.offsets) or (column_type and column_type.kind == "text"):
        raise _NoSlopeError(f"{name} is a factor in this model, so it has no slope. Use effect() or pairwise().")
    design.expressions.check_applies_to_other_values(
        *(node for node in design.right_side if name in env.columns_in(node))
    )
    if not elasticity:
        return partial(_slope, design, name)
    if column_type and column_type.kind == "date":
        raise _NoSlopeError(f"{name} holds dates, which have no zero to measure a percentage from. Use its slope.")
    return partial(_elasticity, fit.without_rows(), name, logarithm, partial(_slope, design, name))


def _slope(design: Design, name: str, observed: Observed) -> list[_Change]:
    rates = design.rates(observed, {name: 1.0})
    if rates is None:
        raise _NoSlopeError(f"{name} enters this model only through steps, so it has no slope. Use effect().")
    undefined = ~np.isfinite(sum(rates.rows.columns, rates.offset))
    if undefined.any():
        rows = RowList.of(observed.block, observed.among_all_rows(undefined.astype(float)) == 1)
        raise LinmodError(
            f"The prediction has no finite slope in {name} in {rows}: there a function jumps, or is vertical as sqrt "
            "is at 0. Use effect() for a finite change, or choose other values with at=."
        )
    return [_Change(rates.rows, rates.offset)]


def _elasticity(
    fit: Fit, name: str, logarithm: Logarithm | None, slope_of: _Changes, observed: Observed
) -> list[_Change]:
    """x·slope·g(fitted), made linear in the coefficients about their estimates."""
    layout, solution, rows = fit.sample.layout, fit.solution, fit.design.rows(observed)
    (slope,), x = slope_of(observed), floats(observed.used(observed.block.column(name)))
    without_offset = fit.least_squares.fitted(rows)
    fitted = without_offset + (0 if observed.offset is None else observed.offset)
    if logarithm is None:
        g, g_slope = 1 / fitted, -1 / fitted**2
    elif logarithm.added:
        inside = np.exp(logarithm.rate * fitted)
        g = logarithm.rate * inside / (inside - logarithm.added)
        g_slope = -g * g * logarithm.added / inside
    else:
        return [_scaled(slope, x * logarithm.rate)]
    bend = x * g_slope * (layout.times_vector(slope.rows, solution.qr.padded(solution.coef)) + slope.constant)
    return [_scaled(slope, x * g), _scaled(_Change(rows, -without_offset), bend)]


def _scaled(change: _Change, scale: Floats) -> _Change:
    return _Change(Rows([column * scale for column in change.rows.columns], change.rows.codes), change.constant * scale)


def effect_table(inference: Inference, change: Mapping[str, Any], by: Names, at: At, level: float) -> Table:
    design = inference.fit.design
    ends = read_settings(design, change)
    if not ends or any(len(values) != 2 for values in ends.values()):
        raise LinmodError("Give each variable its value before and after, as in effect({'educ': (12, 16)}).")
    settings = read_settings(design, at)
    if both := ends.keys() & settings.keys():
        raise LinmodError(f"{both.pop()} cannot both change and be fixed by at=. Remove one.")

    def changes(observed: Observed) -> list[_Change]:
        before, after = (_set(design, observed, ends, dict.fromkeys(ends, end)) for end in (0, 1))
        offsets = [np.zeros(observed.size) if side.offset is None else side.offset for side in (before, after)]
        if all(a is b or not isinstance(a, Labels) for a, b in zip(before.variables, after.variables)):
            return [_difference(design, before, after)]
        return [
            _scaled(_Change(design.rows(before), offsets[0]), np.full(observed.size, -1.0)),
            _Change(design.rows(after), offsets[1]),
        ]

    label = ", ".join(f"{name}: {' to '.join(setting_texts(values))}" for name, values in ends.items())
    title = f"Average change in {design.formula.response.text}, for {label}"
    return titled(_average(inference, changes, label, by, settings, level), title, inference.interval_note(level))


def _set(design: Design, observed: Observed, settings: Settings, places: Mapping[str, int]) -> Observed:
    columns = {name: settings[name][np.full(len(observed.block), place)] for name, place in places.items()}
    return design.reevaluate(observed, columns) if columns else observed


def _average(
    inference: Inference, changes: _Changes, label: str, by: Names, settings: Settings, level: float
) -> pd.DataFrame:
    """Average over each `by` group's own rows, with all rows moved to each combination of the settings in turn."""
    fit, design = inference.fit, inference.fit.design
    layout, solution = fit.sample.layout, fit.solution
    names = [name for name in variable_names(design, by, fit.sample.source.names) if name not in settings]
    groups = {name: Factor(found.levels) for name, found in (profile(fit, names, names) if names else {}).items()}
    everything: Settings = {name: Labels(np.arange(len(f.levels)), f.levels) for name, f in groups.items()} | settings
    positions, fixed = combinations(everything, [*settings, *groups]), combinations(settings, list(settings))
    sizes = [len(factor.levels) for factor in groups.values()]
    count, shift = int(np.prod(sizes)), solution.qr.shift

    def summarise(batch: Batch) -> Floats:
        observed, totals = batch.observed, []
        labels = [observed.used(observed.block.labels(name)) for name in groups]
        codes = [own.mapped(factor.places(own.levels).tolist(), -1) for own, factor in zip(labels, groups.values())]
        cells = cell_index(codes, sizes, range(len(sizes))).clip(0) if groups else np.zeros(observed.size, np.intp)
        included = np.all([code >= 0 for code in codes], axis=0) * np.ones(observed.size)
        for places in zip(*fixed.values()) if settings else [()]:
            total = np.zeros((count, layout.width + 2))
            total[:, -1] = np.bincount(cells, included, count)
            with np.errstate(all="ignore"):
                for rows, constant in changes(_set(design, observed, settings, dict(zip(settings, places)))):
                    sums = layout.group_sums(rows, included, cells, count)
                    total[:, :-2] += dense(sums)
                    total[:, -2] += np.bincount(cells, constant * included, count)
            totals.append(total)
        return np.vstack(totals)

    totals = fit.sample.reading(names).reduce(summarise, add)
    present = totals[:, -1] > 0
    averages = totals[present, :-1] / totals[present, -1:]
    weights = averages[:, :-1] - np.outer(averages[:, 0], shift)
    index = settings_index(everything, positions)[present] if positions else pd.Index([label])
    columns = tidy_columns(*inference.assess(linear(solution, weights, averages[:, -1])), level)
    return pd.DataFrame(columns, index)


def standardized_table(inference: Inference, level: float) -> Table:
    """Each coefficient times its column's standard deviation, over the response's."""
    fit = inference.fit
    deviations, columns = fit.column_moments()[1], inference.coef_columns(level)
    start = int(fit.qr.roles.has_intercept)
    ratios = deviations[: fit.qr.roles.design_width] / (
        np.nan if fit.is_constant else deviations[fit.solution.column] or np.nan
    )
    scaled = {
        name: (values if name in ("statistic", "p_value") else values * ratios)[start:]
        for name, values in columns.items()
    }
    return titled(
        scaled, "Standardized coefficients", inference.interval_note(level), index=fit.design.coding.names[start:]
    )
