"""The coefficients and their standard errors, labelled with the names of the design's columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.canvas import some_of
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.fit.aliasing import reference_columns
from linmod.fit.result import Fit
from linmod.inference.blanks import why_no_stderr
from linmod.inference.effects.settings import Names
from linmod.inference.inference import Inference
from linmod.inference.tests.bootstrap import Draws, bootstrap_intervals
from linmod.report.selection import select_columns

ANY_LEVEL = 0.95
"""`Inference.coef_columns` needs a confidence level even from a caller that will not read the intervals."""
MOST_DIGITS = 17
"""This many digits identify any float64, so more would show nothing."""
MOST_NAMES = 10
"""A note names this many columns or terms, and counts the rest."""


def _names(inference: Inference) -> pd.Index:
    """A view of the columns' names, so that renaming a result's index cannot change the model."""
    return inference.fit.design.coding.names.view()


def _series(inference: Inference, values: Floats, name: str) -> pd.Series:
    return pd.Series(values, _names(inference), name=name, copy=False)


def estimates(inference: Inference) -> pd.Series:
    return _series(inference, inference.by_column(inference.fit.solution.coef), "estimate")


def standard_errors(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_stderr.copy(), "stderr")


def t_values(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_columns(ANY_LEVEL)["statistic"], "statistic")


def p_values(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_columns(ANY_LEVEL)["p_value"], "p_value")


def covariance_matrix(inference: Inference) -> pd.DataFrame:
    return pd.DataFrame(inference.coef_covariance(), _names(inference), _names(inference))


def aliased_names(fit: Fit) -> list[str]:
    return fit.design.coding.names[fit.qr.aliased].tolist()


def unestimated(fit: Fit) -> dict[int, str]:
    """The word that a table prints for each column that has no estimate."""
    references = reference_columns(fit.design, fit.qr)
    return {column: "reference" if column in references else "aliased" for column in fit.qr.aliased.tolist()}


def first_few(names: Sequence[str]) -> str:
    return some_of(names, MOST_NAMES)


def aliased_note(names: Sequence[str]) -> str:
    return f"Aliased (a combination of other columns, so not estimated): {first_few(names)}"


def _blank_notes(inference: Inference, shown: Sequence[int], uncertainty: Floats) -> list[str]:
    """Why some of these columns of the design have no estimate, or no standard error.

    uncertainty: the table's standard errors or limits, for all the design's columns.
    """
    fit, names = inference.fit, _names(inference)
    notes = []
    if references := sorted(reference_columns(fit.design, fit.qr).intersection(shown)):
        notes.append(f"The reference, fixed at zero and so not estimated: {first_few(names[references].tolist())}")
    if aliased := sorted(set(fit.qr.aliased.tolist()).intersection(shown).difference(references)):
        notes.append(aliased_note(names[aliased].tolist()))
    if np.isnan(uncertainty[np.intersect1d(fit.qr.kept, shown).astype(int)]).any():
        notes.append(why_no_stderr(inference))
    return notes


def tidy(inference: Inference, level: float, keep: Names = None, drop: Names = None) -> EstimateTable:
    fit = inference.fit
    columns, names = inference.coef_columns(level), _names(inference)
    shown = select_columns(fit.design, keep, drop)
    notes = [inference.interval_note(level), *_blank_notes(inference, shown, columns["stderr"])]
    if keep is not None or drop is not None:
        columns, names = {name: values[shown] for name, values in columns.items()}, names[shown]
    axes = EstimateAxes(0, f"Estimate, with {percent(level)} interval", are_differences=True)
    return estimate_table(columns, "Coefficients", notes, names, axes)


def confidence_intervals(inference: Inference, level: float, draws: Draws | None) -> Table:
    names = _names(inference)
    if draws is not None:
        lower, upper, note = bootstrap_intervals(inference, level, draws)
        blanks = _blank_notes(inference, range(len(names)), lower)
        meaning = (
            f"lower and upper bound a {percent(level)} confidence interval: the values that a test does not reject."
        )
        return titled({"lower": lower, "upper": upper}, "Confidence intervals", meaning, note, *blanks, index=names)
    columns = inference.coef_columns(level)
    limits = {"lower": columns["lower"], "upper": columns["upper"]}
    blanks = _blank_notes(inference, range(len(names)), columns["stderr"])
    return titled(limits, "Confidence intervals", inference.interval_note(level), *blanks, index=names)
