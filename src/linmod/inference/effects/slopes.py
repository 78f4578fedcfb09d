"""Slopes, elasticities and changes in a raw variable, averaged over the fitted rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.columns.labels import Labels
from linmod.design.design import Design
from linmod.design.levels import Factor
from linmod.design.variables import Observed
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError
from linmod.inference.blanks import blank_notes
from linmod.inference.effects.changes import Changes, NoSlopeError, at_settings, finite_change, slope_of
from linmod.inference.effects.feedback import LongRun, find_long_run
from linmod.inference.effects.log_response import response_logarithm
from linmod.inference.effects.settings import (
    At,
    Names,
    Settings,
    combinations,
    interacts,
    profile,
    read_settings,
    setting_texts,
    settings_index,
    variable_names,
)
from linmod.inference.inference import Inference
from linmod.inference.linear import linear
from linmod.inference.tidy import tidy_columns
from linmod.linalg.matrices import dense
from linmod.linalg.rows import cell_index
from linmod.sample.batch import Batch


class _Totals(NamedTuple):
    """Sums of a `Change` over the rows of each group. There is a row for each group at each combination of settings."""

    columns: Floats
    constant: Floats
    weight: Floats
    """The number of rows, or their total frequency or sampling weight."""

    def merge(self, other: "_Totals") -> "_Totals":
        return _Totals(self.columns + other.columns, self.constant + other.constant, self.weight + other.weight)


class _Averages(NamedTuple):
    """The rows of a table, and the notes on any that are blank."""

    rows: pd.DataFrame
    notes: list[str]
    groups: list[str]


def slopes_table(
    inference: Inference, variables: Names, by: Names, at: At, elasticity: bool, level: float
) -> EstimateTable:
    """Average slopes or elasticities. If no variable is named, those of every variable that has one."""
    design = inference.fit.design
    settings = read_settings(design, at)
    long_run = find_long_run(inference.fit)
    names = variable_names(design, variables)
    _check_not_response(design, long_run, [*names, *settings])
    names = names or [name for name in design.predictors if name not in _fed_back(design, long_run)]
    logarithm = response_logarithm(design) if elasticity else None
    tables = {}
    notes = []
    for name in names:
        try:
            changes = slope_of(inference.fit, name, elasticity, logarithm)
            averages = _average(inference, changes, name, by, settings, level, long_run)
            tables[name] = averages.rows
            notes += _no_interaction_notes(design, [name], averages.groups) + averages.notes
        except NoSlopeError:
            if variables is not None:
                raise
    if not tables:
        raise LinmodError("The model has no numeric variable, so it has no slope. Use effect() or pairwise().")
    is_labelled = isinstance(variables, str) or not (by or settings)
    table = pd.concat(tables.values()) if is_labelled else pd.concat(tables, names=["variable"])
    response = "the untransformed response" if logarithm else _subject(design, long_run)
    quantity = f"{'long-run ' if long_run else ''}{'elasticity' if elasticity else 'slope'}"
    title = f"Average {quantity} of {response} with respect to {', '.join(tables)}"
    notes = [long_run.note if long_run else "", inference.interval_note(level), *notes]
    return _table(table, title, notes, f"Average {quantity}", level)


def _table(rows: pd.DataFrame, title: str, notes: list[str], quantity: str, level: float) -> EstimateTable:
    axes = EstimateAxes(rows.index.nlevels - 1, f"{quantity}, with {percent(level)} interval", are_differences=True)
    return estimate_table(rows, title, notes, rows.index, axes)


def _no_interaction_notes(design: Design, names: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Equal rows would otherwise pass for a finding, where they are the model's assumption."""
    return [
        f"The model gives {', '.join(names)} no interaction with {group}, so the groups differ only as far as their "
        "rows differ in the other terms. Add the interaction to let the effect vary."
        for group in groups
        if group not in names and not interacts(design, names, [group])
    ]


def _subject(design: Design, long_run: LongRun | None) -> str:
    return (design.formula.response if long_run is None else long_run.series).text


def _fed_back(design: Design, long_run: LongRun | None) -> list[str]:
    return [] if long_run is None else design.env.columns_in(long_run.series)


def _check_not_response(design: Design, long_run: LongRun | None, names: Iterable[str]) -> None:
    for name in set(names).intersection(_fed_back(design, long_run)):
        raise LinmodError(
            f"{name} is in the response, whose lags follow the other variables in the long run, so it cannot be "
            "moved on its own. Use estimate() on the coefficients."
        )


def effect_table(inference: Inference, change: Mapping[str, Any], by: Names, at: At, level: float) -> EstimateTable:
    """The average change in the prediction between two settings of some variables."""
    design = inference.fit.design
    ends = read_settings(design, change)
    if not ends or any(len(values) != 2 for values in ends.values()):
        raise LinmodError("Give each variable its value before and after, as in effect({'educ': (12, 16)}).")
    settings = read_settings(design, at)
    if both := ends.keys() & settings.keys():
        raise LinmodError(f"{both.pop()} cannot both change and be fixed by at=. Remove one.")
    long_run = find_long_run(inference.fit)
    _check_not_response(design, long_run, [*ends, *settings])
    changes = partial(finite_change, design, ends)
    label = ", ".join(f"{name}: {' to '.join(setting_texts(values))}" for name, values in ends.items())
    title = f"Average {'long-run ' if long_run else ''}change in {_subject(design, long_run)}, for {label}"
    averages = _average(inference, changes, label, by, settings, level, long_run)
    notes = [long_run.note if long_run else "", inference.interval_note(level)]
    notes += _no_interaction_notes(design, list(ends), averages.groups) + averages.notes
    return _table(averages.rows, title, notes, "Average change", level)


def _average(
    inference: Inference,
    changes: Changes,
    label: str,
    by: Names,
    settings: Settings,
    level: float,
    long_run: LongRun | None,
) -> _Averages:
    """Average over each `by` group's own rows, with all rows moved to each combination of the settings in turn."""
    fit, design = inference.fit, inference.fit.design
    layout, solution = design.coding.layout, fit.solution
    by_names = variable_names(design, by, fit.sample.source.names)
    names = [name for name in by_names if name not in settings]
    groups = {name: Factor(found.levels) for name, found in (profile(fit, names, names) if names else {}).items()}
    everything: Settings = {name: Labels(np.arange(len(f.levels)), f.levels) for name, f in groups.items()} | settings
    positions = combinations(everything, [*settings, *groups])
    # With no settings there is one scenario, in which the rows stay as they are.
    scenarios = [dict(zip(settings, places)) for places in np.ndindex(*map(len, settings.values()))]
    count = math.prod(len(factor.levels) for factor in groups.values())
    is_weighted = fit.sample.row_filter.weighs_averages

    def summarise(batch: Batch) -> _Totals:
        observed = batch.observed
        cells, included = _membership(groups, observed)
        shares = included * observed.weights if is_weighted and observed.weights is not None else included
        columns = np.zeros((len(scenarios), count, layout.width))
        constants = np.zeros((len(scenarios), count))
        for number, places in enumerate(scenarios):
            with np.errstate(all="ignore"):
                for change in changes(at_settings(design, observed, settings, places)):
                    columns[number] += dense(layout.group_sums(change.rows, shares, cells, count))
                    constants[number] += np.bincount(cells, change.constant * shares, count)
        weight = np.tile(np.bincount(cells, shares, count).astype(float), len(scenarios))
        return _Totals(columns.reshape(-1, layout.width), constants.ravel(), weight)

    totals = fit.sample.unprojected().reading(names).reduce(summarise, _Totals.merge)
    present = totals.weight > 0
    group_weights = totals.weight[present]
    averages = totals.columns[present] / group_weights[:, None]
    # `linear` takes weights on the shifted columns. Only a model with an intercept, its first column, has shifts.
    weights = averages - np.outer(averages[:, 0], solution.qr.shift)
    functions = linear(solution, weights, totals.constant[present] / group_weights)
    if long_run is not None:
        functions = long_run.of(functions)
    index = settings_index(everything, positions)[present] if positions else pd.Index([label])
    estimates = inference.assess(functions)
    notes = blank_notes(inference, estimates, functions.take)
    return _Averages(pd.DataFrame(tidy_columns(estimates, level), index), notes, by_names)


class _Membership(NamedTuple):
    """Which `by` group each row is in."""

    cells: Ints
    included: Floats
    """1 for a row that is in a group, and 0 for one in which a `by` variable is missing."""


def _membership(groups: Mapping[str, Factor], observed: Observed) -> _Membership:
    included = np.ones(observed.size)
    if not groups:
        return _Membership(np.zeros(observed.size, np.intp), included)
    codes = []
    for name, factor in groups.items():
        labels = observed.used(observed.block.labels(name))
        own = labels.mapped(factor.places(labels.levels).tolist(), -1)
        included[own < 0] = 0
        codes.append(own)
    sizes = [len(factor.levels) for factor in groups.values()]
    return _Membership(cell_index(codes, sizes, range(len(sizes))).clip(0), included)


def standardized_table(inference: Inference, level: float) -> Table:
    """Each coefficient but the intercept, times its column's standard deviation and over the response's."""
    fit, roles = inference.fit, inference.fit.qr.roles
    _, deviations = fit.column_moments()
    response_deviation = deviations[fit.solution.column]
    if fit.is_constant or not response_deviation:
        response_deviation = np.nan
    shown = slice(1 if roles.has_intercept else 0, roles.design_width)
    columns = {name: values[shown] for name, values in inference.coef_columns(level).items()}
    ratios = deviations[shown] / response_deviation
    for name in ("estimate", "stderr", "lower", "upper"):
        columns[name] = columns[name] * ratios
    names = fit.design.coding.names[shown]
    return titled(columns, "Standardized coefficients", inference.interval_note(level), index=names)
