"""Checks of the fixed arguments of functions, such as a degree or a list of knots."""

import math

from linmod.data.columns.labels import clean_text, label_text
from linmod.errors import FormulaError
from linmod.expression.values import Constant, Value, as_column, floats


def whole_number(value: Value | None, name: str, lowest: int = 0, highest: int = 10_000) -> int:
    if not isinstance(value, int | float) or not lowest <= value <= highest or value != int(value):
        raise FormulaError(f"{name} must be a whole number from {lowest:,} to {highest:,}.")
    return int(value)


def flag(value: Value, name: str) -> bool:
    if not isinstance(value, bool | float) or value not in (0, 1):
        raise FormulaError(f"{name} must be TRUE or FALSE.")
    return bool(value)


def constants(value: Value, name: str) -> tuple[Constant, ...]:
    if isinstance(value, tuple):
        return value
    if not isinstance(value, Constant):
        raise FormulaError(f"{name} must be one or more fixed values, as in c('a', 'b').")
    return (value,)


def number_list(value: Value, name: str) -> list[float]:
    """Dates, as `quantile` gives them of a column of dates, count as days."""
    items = constants(value, name)
    if any(isinstance(item, str) or item != item for item in items):
        raise FormulaError(f"{name} must be numbers, as in c(10, 50).")
    return [float(floats(item)[0]) for item in items]


def level_texts(value: Value, name: str) -> list[str]:
    return [_level_text(item) for item in constants(value, name)]


def _level_text(item: Constant) -> str:
    if isinstance(item, bool | int | float | str):
        return clean_text(label_text(item))
    return as_column(item).as_labels().texts[0]


def saved_floats(values: object) -> list[float]:
    """Part of a saved state that must be a list of finite numbers."""
    if not isinstance(values, list) or not all(isinstance(value, float) and math.isfinite(value) for value in values):
        raise ValueError("a function's state does not hold finite numbers")
    return values


def saved_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("a function's state does not hold a truth value")
    return value
