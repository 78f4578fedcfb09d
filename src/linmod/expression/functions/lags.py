"""Functions that read earlier rows."""

import numpy as np

from linmod.arrays import Bools
from linmod.data.columns.columns import Dates, Durations, Integers, Numbers
from linmod.data.columns.labels import Labels
from linmod.expression.arguments import whole_number
from linmod.expression.functions.record import Arguments, Function, Rate, Rates
from linmod.expression.operators import binary
from linmod.expression.values import Value, needs_rows

MAX_LAG = 100_000
"""Each block is read with this many earlier rows at most, so the limit keeps a block's size bounded."""


def shifted(values: np.ndarray, steps: int, fill: float | str) -> np.ndarray:
    """The values moved down by so many rows, with `fill` in the rows that this leaves empty."""
    moved = np.full_like(values, fill)
    moved[steps:] = values[: max(0, len(values) - steps)]
    return moved


def _steps(arguments: Arguments) -> int:
    return whole_number(arguments.get("k", 1), "k", 0, MAX_LAG)


def _lag(x: Value, k: Value = 1) -> Value:
    column, steps = needs_rows(x), _steps({"k": k})
    match column:
        case Labels():
            return Labels(shifted(column.codes, steps, -1), column.levels, column.rules)
        case Integers():
            return Integers(shifted(column.values, steps, 0), shifted(column.is_missing(), steps, True))
        case Numbers():
            return Numbers(shifted(column.values, steps, np.nan), column.is_single)
        case Dates():
            return Dates(shifted(column.values, steps, "NaT"), column.zone, column.period)
    return Durations(shifted(column.values, steps, "NaT"))


def _lag_derivative(arguments: Arguments, rates: Rates) -> Rate:
    rate = rates["x"]
    return shifted(np.broadcast_to(rate, len(arguments["x"])), _steps(arguments), 0.0)


def _lag_missing(arguments: Arguments, result: Value, missing: Bools) -> Bools:
    return shifted(np.broadcast_to(missing, len(arguments["x"])), _steps(arguments), True)


def _diff(x: Value, k: Value = 1) -> Value:
    return binary("-", x, _lag(x, k))


def _diff_derivative(arguments: Arguments, rates: Rates) -> Rate:
    return rates["x"] - _lag_derivative(arguments, rates)


def _diff_missing(arguments: Arguments, result: Value, missing: Bools) -> Bools:
    return missing | _lag_missing(arguments, result, missing)


FUNCTIONS = {
    "lag": Function(_lag, _lag_derivative, lookback=_steps, missing=_lag_missing),
    "diff": Function(_diff, _diff_derivative, lookback=_steps, missing=_diff_missing),
}
