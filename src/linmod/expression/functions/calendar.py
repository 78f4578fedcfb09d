"""The parts of a date, by the calendar of the column's own time zone."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from linmod.arrays import Ints
from linmod.data.columns.column_types import describe
from linmod.data.columns.columns import Dates, Integers, is_blank
from linmod.data.columns.date_text import dates_from_labels
from linmod.data.columns.labels import Labels
from linmod.errors import DataError
from linmod.expression.functions.record import Function
from linmod.expression.values import Value, as_column, like_operands

Times = NDArray[np.datetime64]
_THURSDAY = 4
"""The weekday of 1970-01-01."""


def _part(extract: Callable[[Times], Ints]) -> Function:
    def compute(x: Value) -> Value:
        column = as_column(x)
        if is_blank(column):
            return x
        if isinstance(column, Labels) and column.has_text:
            # A time written with its offset shows the local day, which converting to UTC could change.
            column = dates_from_labels(
                Labels(column.codes, tuple(text.split("T")[0].split()[0] for text in column.texts))
            )
        if not isinstance(column, Dates):
            raise DataError(f"This needs dates, and has {describe(column)}. Convert them with pandas.to_datetime.")
        missing = column.is_missing()
        parts = np.where(missing, 0, extract(column.local()))
        return like_operands(Integers(parts, missing if missing.any() else None), x)

    return Function(compute)


def _months(times: Times) -> Ints:
    return times.astype("datetime64[M]").astype(np.int64)


def _weekday(times: Times) -> Ints:
    """From 1 for Monday to 7 for Sunday, as in ISO 8601."""
    return (times.astype("datetime64[D]").astype(np.int64) + _THURSDAY - 1) % 7 + 1


FUNCTIONS = {
    "year": _part(lambda times: _months(times) // 12 + 1970),
    "quarter": _part(lambda times: _months(times) % 12 // 3 + 1),
    "month": _part(lambda times: _months(times) % 12 + 1),
    "weekday": _part(_weekday),
}
