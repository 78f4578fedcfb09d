"""What an expression evaluates to, and the conversions between its kinds."""

import math
from typing import Any

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.data.columns import Labels, Level, clean_text, label_text, looks_like_number, make_labels
from linmod.data.source import as_labels
from linmod.errors import DataError, FormulaError, listing

Value = Any
"""A column (numbers or `Labels`), a matrix of numbers, a single number, text or truth value, or a tuple of those."""


def numbers(value: Value) -> Any:
    """A float or a vector of floats."""
    if isinstance(value, np.ndarray):
        if value.ndim > 1:
            raise FormulaError("This has several columns, where one is needed. Use it as a term on its own.")
        return value
    if isinstance(value, Labels):
        if value.has_text:
            raise DataError(f"Numbers are needed here, but {describe_text(value.levels)}")
        return value.mapped(value.levels, np.nan, np.float64)
    if isinstance(value, str | tuple) or value is None:
        raise FormulaError(f"A number or a column of numbers is needed here, not {value!r}.")
    return np.float64(value)


def column(value: Value) -> Floats:
    vector = numbers(value)
    if not vector.ndim:
        raise FormulaError("A column is needed here, not a single number.")
    return vector


def describe_text(levels: tuple[Level, ...]) -> str:
    """Which values are in the way of reading text as numbers, and what to do."""
    unreadable = [level for level in levels if not _parses(level)]
    if not unreadable:
        return f"it holds numbers stored as text, such as {listing(levels, 3)}. Convert them with pandas.to_numeric."
    remedy = "Correct them, or mark them as missing (for a file: linmod.scan(path, missing_values=[...]), or --na)."
    if any(looks_like_number(level) and "," in str(level) for level in unreadable):
        remedy = "For a file, say what the comma is: linmod.scan(path, decimal=',') or thousands=','; or --decimal."
    elif all(map(looks_like_number, unreadable)):
        remedy = "Remove the signs, brackets or spaces, so that only the numbers are left."
    elif len(unreadable) == len(levels) and not any(map(looks_like_number, levels)):
        return f"it holds text, such as {listing(levels, 3)}. Use a numeric column, or a comparison such as x == 'a'."
    return f"it is text because these values do not parse: {listing(unreadable)}. {remedy}"


def _parses(level: Level) -> bool:
    try:
        return float(level) == float(level)
    except ValueError:
        return False


def truth(value: Value) -> Ints:
    """1 for true, 0 for false and -1 for missing."""
    if isinstance(value, Labels) and value.levels == (False, True):
        return value.codes
    values = numbers(value)
    return np.where(np.isnan(values), np.int8(-1), values != 0)


def labels(value: Value, length: int) -> Labels:
    if isinstance(value, Labels):
        return value
    if isinstance(value, str | bool):
        return make_labels(np.zeros(length, np.int8), [value])
    return as_labels(np.broadcast_to(numbers(value), length))


def whole_number(value: Value, name: str, lowest: int = 0, highest: int = 10_000) -> int:
    if not isinstance(value, int | float) or not lowest <= value <= highest or value != int(value):
        raise FormulaError(f"{name} must be a whole number from {lowest:,} to {highest:,}.")
    return int(value)


def flag(value: Value, name: str) -> bool:
    if not isinstance(value, bool | float) or value not in (0, 1):
        raise FormulaError(f"{name} must be TRUE or FALSE.")
    return bool(value)


def vector(value: Value, name: str) -> Floats:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, int | float) and item == item for item in items):
        raise FormulaError(f"{name} must be numbers, as in c(10, 50).")
    return np.array(items, np.float64)


def are_finite(values: Any) -> bool:
    """Whether part of a saved state is a list of finite floats."""
    return isinstance(values, list) and all(isinstance(value, float) and math.isfinite(value) for value in values)


def level_texts(value: Value, name: str) -> list[str]:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, Level) for item in items):
        raise FormulaError(f"{name} must be one or more fixed values, as in c('a', 'b').")
    return [clean_text(label_text(item)) for item in items]


def is_missing(value: Value) -> Any:
    if isinstance(value, Labels):
        return value.codes < 0
    if isinstance(value, np.ndarray | float):
        return np.isnan(value).any(axis=1) if np.ndim(value) > 1 else np.isnan(value)
    return False
