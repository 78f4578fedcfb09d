"""Functions that read a unit's rows at other times. `sample/time/` finds those rows."""

from collections.abc import Sequence

import numpy as np

from linmod.arrays import Bools
from linmod.data.columns.columns import Column, Dates, Durations, Integers, Numbers
from linmod.data.columns.labels import Labels
from linmod.errors import FormulaError
from linmod.expression.arguments import whole_number
from linmod.expression.functions.record import Function, Lags, Rate, Shifter
from linmod.expression.operators import binary
from linmod.expression.values import Value, describe_text, floats

MAX_LAG = 100_000
"""A longer lag is far more likely to be a date or a slip than a number of periods."""


def _lag(k: Value = 1) -> Lags:
    periods = tuple(whole_number(own, "k", 0, MAX_LAG) for own in (k if isinstance(k, tuple) else [k]))
    if not periods or len(set(periods)) < len(periods):
        raise FormulaError("k must list each number of periods once, as 0:2 and c(1, 4) do.")
    return Lags(periods, is_matrix=isinstance(k, tuple))


def _lead(k: Value = 1) -> Lags:
    lags = _lag(k)
    return lags._replace(periods=tuple(-periods for periods in lags.periods))


def _diff(k: Value = 1) -> Lags:
    return Lags((0, whole_number(k, "k", 0, MAX_LAG)), is_difference=True)


def with_gaps(column: Column, is_absent: Bools) -> Column:
    """The column, missing in the rows that have no row at the time that is wanted."""
    match column:
        case Labels():
            return Labels(np.where(is_absent, np.int8(-1), column.codes), column.levels, column.rules)
        case Integers():
            return Integers(column.values, column.is_missing() | is_absent)
        case Numbers():
            return Numbers(np.where(is_absent, np.nan, column.values), column.is_single)
    times: np.ndarray = column.values.copy()
    times[is_absent] = "NaT"
    return Dates(times, column.zone, column.period) if isinstance(column, Dates) else Durations(times)


def combined(lags: Lags, columns: Sequence[Column]) -> Value:
    """The call's value, from its `x` at each of the periods."""
    if lags.is_difference:
        return binary("-", *columns)
    if not lags.is_matrix:
        return columns[0]
    for column in columns:
        if isinstance(column, Labels) and not column.is_logical:
            cause = f", but {describe_text(column.levels)}" if column.has_text and not column.rules.is_declared else "."
            raise FormulaError(
                f"Several lags in one term need numbers{cause} Give each lag of a factor a term of its own."
            )
    return np.array([floats(column) for column in columns]).T


def combined_rates(lags: Lags, rates: Sequence[Rate]) -> Rate:
    """The call's derivative, from that of its `x` at each of the periods."""
    if lags.is_difference:
        return rates[0] - rates[1]
    return np.column_stack(np.broadcast_arrays(*rates)) if lags.is_matrix else rates[0]


FUNCTIONS = {
    "lag": Function(Shifter(_lag), lists=("k",)),
    "lead": Function(Shifter(_lead), lists=("k",)),
    "diff": Function(Shifter(_diff)),
}
