"""Slopes, elasticities and changes in a raw variable, averaged over the fitted rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmod.design.design import Design
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError
from linmod.inference.blanks import why_no_stderr
from linmod.inference.effects.averaging import Averaging
from linmod.inference.effects.changes import NoSlopeError, finite_change, slope_of
from linmod.inference.effects.feedback import LongRun, find_long_run
from linmod.inference.effects.log_response import response_logarithm
from linmod.inference.effects.settings import (
    At,
    Names,
    interacts,
    read_settings,
    setting_texts,
    variable_names,
)
from linmod.inference.inference import Inference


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
    slopes = {}
    for name in names:
        try:
            slopes[name] = slope_of(inference.fit, name, elasticity, logarithm)
        except NoSlopeError:
            if variables is not None:
                raise
    averaging = Averaging(inference, by, settings, long_run)
    tables = {}
    notes = []
    for name, averages in averaging.of(slopes, level, skips_steps=variables is None).items():
        tables[name] = averages.rows
        notes += _no_interaction_notes(design, [name], averaging.by_names) + averages.notes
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
    fed_back = _fed_back(design, long_run)
    if moved := [name for name in names if name in fed_back]:
        raise LinmodError(
            f"{moved[0]} is in the response, whose lags follow the other variables in the long run, so it cannot be "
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
    averaging = Averaging(inference, by, settings, long_run)
    averages = averaging.of({label: changes}, level)[label]
    notes = [long_run.note if long_run else "", inference.interval_note(level)]
    notes += _no_interaction_notes(design, list(ends), averaging.by_names) + averages.notes
    return _table(averages.rows, title, notes, "Average change", level)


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
    notes = [inference.interval_note(level)]
    is_unknown = np.isnan(columns["estimate"])
    if is_unknown.any():
        notes.append("A row is blank if its column is aliased, or if the response does not vary.")
    if (np.isnan(columns["stderr"]) & ~is_unknown).any():
        notes.append(why_no_stderr(inference))
    return titled(columns, "Standardized coefficients", *notes, index=names)
