"""Functions of numbers, row by row."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers
from linmod.data.columns.date_text import in_zone
from linmod.data.columns.labels import Labels, logical
from linmod.errors import DataError, FormulaError
from linmod.expression.arguments import whole_number
from linmod.expression.functions.record import Arguments, Function, Logarithm, Rate, Rates
from linmod.expression.values import (
    Constant,
    Value,
    as_column,
    as_quantity,
    column_of,
    computed,
    decimals,
    describe_text,
    floats,
    is_missing,
    is_number_text,
    like_operands,
)

_MAX_DIGITS = 300
"""Rounding multiplies by ten to this power, and float64 ends at about 1e308."""


def times(rate: Rate, slope: Rate) -> Floats:
    """The chain rule. What does not move contributes nothing, even where the slope is infinite."""
    return np.where(np.equal(rate, 0), 0.0, rate * slope)


def _smooth(function: Callable[[Floats], Floats], slope: Callable[[Floats], Floats]) -> Function:
    def compute(x: Value) -> Value:
        return computed(function(floats(x)), x)

    def derivative(arguments: Arguments, rates: Rates) -> Rate:
        return times(rates["x"], slope(floats(arguments["x"])))

    return Function(compute, derivative, slope)


def _logarithm(function: Callable[[Floats], Floats], form: Logarithm) -> Function:
    return replace(_smooth(function, lambda x: 1 / ((x + form.added) * form.rate)), logarithm=form)


def _log(x: Value, base: Value | None = None) -> Value:
    if base is None:
        return computed(np.log(floats(x)), x)
    return computed(np.log(floats(x)) / np.log(floats(base)), x, base)


def _log_derivative(arguments: Arguments, rates: Rates) -> Rate:
    x, base = floats(arguments["x"]), floats(arguments.get("base", math.e))
    through_x = times(rates.get("x", 0.0), 1 / (x * np.log(base)))
    if "base" not in rates:
        return through_x
    return through_x - times(rates["base"], np.log(x) / (base * np.log(base) ** 2))


def _abs(x: Value) -> Value:
    if isinstance(x, Durations):
        return Durations(np.abs(x.values))
    if isinstance(x, Integers) and x.largest_size() >= LARGEST_EXACT:
        # The lowest int64 has no opposite in int64.
        return Integers(np.abs(x.values if x.largest_size() < 2**63 else x.values.astype(object)), x.missing)
    return computed(np.abs(floats(x)), x)


def _to_whole(function: Callable[[Floats], Floats]) -> Function:
    def compute(x: Value) -> Value:
        if isinstance(x, Dates):  # a midnight by the local clock, which is still a date
            midnights = ColumnType("date").from_floats(function(Dates(x.local()).as_floats()))
            return in_zone(Dates(midnights.values.astype("datetime64[us]")), x.zone)
        return x if isinstance(x, Integers) else computed(function(decimals(x)), x)

    return Function(compute)


def _round(x: Value, digits: Value = 0) -> Value:
    places = whole_number(digits, "digits", -_MAX_DIGITS, _MAX_DIGITS)
    return x if isinstance(x, Integers) and places >= 0 else computed(np.round(decimals(x), places), x)


def _as_numeric(x: Value) -> Value:
    """Numbers stay what they say, where R would give a factor's codes. Ranked words have only their ranks to give."""
    column = as_column(x)
    if not isinstance(column, Labels) or not column.has_text:
        quantity = as_quantity(column)
        return like_operands(quantity if isinstance(quantity, Numbers | Integers) else Numbers(floats(x)), x)
    if (codes := column.level_codes) is not None:
        return Numbers(column.mapped(codes, np.nan, np.float64))
    if all(map(is_number_text, column.levels)):
        numbers = [int(text) if text.lstrip("+-").isdecimal() else float(text) for text in column.texts]
        return like_operands(column_of([*numbers, np.nan])[column.codes], x)
    if column.rules.is_ranked:
        return like_operands(Numbers(column.mapped(range(1, len(column.levels) + 1), np.nan, np.float64)), x)
    scores = "For scores 1, 2, 3 and so on, give the order: as.numeric(C(x, levels=['low', 'mid', 'high']))."
    raise DataError(f"This is not numbers: {describe_text(column.levels)} {scores}")


def _unchanged(arguments: Arguments, rates: Rates) -> Rate:
    return rates["x"]


def _identity(x: Value) -> Value:
    return x


def _offset(x: Value) -> Value:
    return like_operands(as_quantity(x), x)


def _is_na(x: Value) -> Value:
    if not isinstance(x, Column | np.ndarray):
        raise FormulaError("A column is needed here, not a fixed value.")
    return logical(is_missing(x).astype(np.int8))


def _concatenate(*values: Value) -> Value:
    items: list[Constant] = []
    for value in values:
        if isinstance(value, Column | np.ndarray):
            raise FormulaError(
                "A list holds fixed values, not columns. For several responses write cbind(a, b) ~ x, "
                "and for several terms y ~ a + b."
            )
        items += value if isinstance(value, tuple) else [value]
    return tuple(items)


FUNCTIONS = {
    "I": Function(_identity, _unchanged, keeps_argument=True),
    "c": Function(_concatenate),
    "offset": Function(_offset, _unchanged),
    "as.numeric": Function(_as_numeric, _unchanged),
    "is.na": Function(_is_na),
    "log": Function(_log, _log_derivative, np.reciprocal, logarithm=Logarithm(1.0)),
    "log2": _logarithm(np.log2, Logarithm(math.log(2))),
    "log10": _logarithm(np.log10, Logarithm(math.log(10))),
    "log1p": _logarithm(np.log1p, Logarithm(1.0, added=1.0)),
    "exp": _smooth(np.exp, np.exp),
    "sqrt": _smooth(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": replace(_smooth(np.abs, np.sign), compute=_abs),
    "sin": _smooth(np.sin, np.cos),
    "cos": _smooth(np.cos, lambda x: -np.sin(x)),
    "asinh": _smooth(np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "floor": _to_whole(np.floor),
    "ceiling": _to_whole(np.ceil),
    "round": Function(_round),
}
