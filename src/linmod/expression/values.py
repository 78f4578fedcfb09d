"""What an expression evaluates to, and the conversions between its kinds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers
from linmod.data.columns.labels import Labels, Level, logical, looks_like_number
from linmod.data.frames.conversion import from_objects
from linmod.errors import DataError, FormulaError, listing

Constant = bool | int | float | str | pd.Timestamp | pd.Period | pd.Timedelta
"""One value for all rows. A number is a float, unless it is a whole number too long for one."""
Value = Column | Floats | Constant | tuple[Constant, ...]
"""A column; a matrix, such as a spline's basis; a constant; or a list of constants."""


def as_column(value: Value) -> Column:
    """A constant becomes a column of one row, which NumPy then repeats against any other."""
    if isinstance(value, Column):
        return value
    if isinstance(value, np.ndarray):
        raise FormulaError("This has several columns, where one is needed. Use it as a term on its own.")
    if isinstance(value, tuple):
        raise FormulaError(f"A single value or a column is needed here, not the list {listing(value)}.")
    if isinstance(value, bool):
        return logical(np.array([value], np.int8))
    if isinstance(value, float):
        return Numbers(np.array([value]))
    if isinstance(value, str):
        return Labels(np.zeros(1, np.int8), (value,))
    return column_of([value])


def column_of(constants: Sequence[Constant]) -> Column:
    return from_objects(np.fromiter(constants, object, len(constants)))


def as_constant(column: Column) -> Constant:
    """The value in a column's first row."""
    if column.is_missing()[0]:
        return np.nan
    if isinstance(column, Labels):
        return column.levels[column.codes[0]]
    if isinstance(column, Dates):
        date = column.as_index()[0]
        return date if column.period is None else date.to_period(column.period)
    if isinstance(column, Durations):
        return pd.Timedelta(column.values[0])
    if isinstance(column, Integers) and column.largest_size() >= LARGEST_EXACT:
        return int(column.values[0])
    return float(column.values[0])


def like_operands(result: Column, *operands: Value) -> Value:
    """The result of an operation: a constant if all its operands were."""
    return result if any(isinstance(operand, Column) for operand in operands) else as_constant(result)


def needs_rows(value: Value) -> Column:
    if not isinstance(value, Column | np.ndarray):
        raise FormulaError("A column is needed here, not a fixed value.")
    return as_column(value)


def as_quantity(value: Value) -> Numbers | Integers | Dates | Durations:
    """Truth values count as 0 and 1, and categories that are numbers as those numbers."""
    if isinstance(value, str):
        raise FormulaError(f"A number or a column of numbers is needed here, not {value!r}.")
    column = as_column(value)
    if not isinstance(column, Labels):
        return column
    # Where only some values have labels, those are often marks such as 99 for "refused", and must not count.
    if (codes := column.level_codes) is not None and all(isinstance(level, str) for level in column.levels):
        return Numbers(column.mapped(codes, np.nan, np.float64))
    if column.has_text:
        raise DataError(f"Numbers are needed here, but {describe_text(column.levels)}")
    if any(abs(float(level)) >= LARGEST_EXACT for level in column.levels):
        distinct = column_of([*column.levels, np.nan])
        assert isinstance(distinct, Numbers | Integers)
        return distinct[column.codes]
    return Numbers(column.mapped(column.levels, np.nan, np.float64))


def floats(value: Value) -> Floats:
    """The numbers that a value is in a design. Dates and durations are days."""
    return as_quantity(value).as_floats()


def decimals(value: Value) -> Floats:
    """Like `floats`, for functions with steps: a float32 counts as the decimal that it was meant to be."""
    quantity = as_quantity(value)
    return quantity.as_decimals() if isinstance(quantity, Numbers) else quantity.as_floats()


def is_single_precision(*operands: Value) -> bool:
    """Whether float32 limits what is computed from these. As in NumPy, constants do not widen it, and columns do."""
    columns = [operand for operand in operands if isinstance(operand, Column) and not isinstance(operand, Labels)]
    return bool(columns) and all(isinstance(column, Numbers) and column.is_single for column in columns)


def computed(numbers: Floats, *operands: Value) -> Value:
    """Numbers that were computed from these operands, as a value of their precision."""
    return like_operands(Numbers(numbers, is_single_precision(*operands)), *operands)


def describe_text(levels: tuple[Level, ...]) -> str:
    """Which values are in the way of reading text as numbers, and what to do."""
    unreadable = [level for level in levels if not is_number_text(level)]
    if not unreadable:
        return (
            f"it holds numbers stored as text, such as {listing(levels, 3)}. "
            "Put it inside as.numeric(); if it comes from a file, a later row has a cell that is no number."
        )
    remedy = "Correct them, or mark them as missing (for a file: linmod.scan(path, missing_values=[...]), or --na)."
    if any(looks_like_number(level) and "," in str(level) for level in unreadable):
        remedy = "For a file, pass decimal=',' or thousands=',' to linmod.scan (--decimal, --thousands)."
    elif all(map(looks_like_number, unreadable)):
        remedy = "Remove the signs, brackets or spaces, so that only the numbers are left."
    elif len(unreadable) == len(levels) and not any(map(looks_like_number, levels)):
        return f"it holds text, such as {listing(levels, 3)}. Use a numeric column, or a comparison such as x == 'a'."
    return f"it is text because these values do not parse: {listing(unreadable)}. {remedy}"


def is_number_text(level: Level) -> bool:
    try:
        return not np.isnan(float(level)) and "_" not in str(level)  # Python reads 1_000 as a number
    except ValueError:
        return False


def truth(value: Value) -> Ints:
    """1 for true, 0 for false and -1 for missing."""
    if isinstance(value, Labels) and value.levels == (False, True):
        return value.codes
    if isinstance(as_column(value), Dates | Durations):
        raise DataError("A date or a duration is neither true nor false. Compare it, as in date >= '2020-01-01'.")
    numbers = floats(value)
    return np.where(np.isnan(numbers), np.int8(-1), numbers != 0)


def truth_values(is_true: Bools, missing: Bools) -> Labels:
    return logical(np.where(missing, np.int8(-1), is_true))


def is_logical(value: Value) -> bool:
    """Whether this is a column of truth values, or one with no values to show otherwise."""
    if isinstance(value, Labels):
        return value.is_logical
    return isinstance(value, Numbers) and bool(value.is_missing().all())


def is_missing(value: Value) -> Bools:
    if isinstance(value, np.ndarray):
        return np.isnan(value) if value.ndim == 1 else np.asarray(np.isnan(value).any(axis=1))
    return np.zeros(1, bool) if isinstance(value, tuple) else as_column(value).is_missing()
