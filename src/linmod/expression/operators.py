"""Arithmetic and logic, in which a missing value gives a missing result as in R."""

from dataclasses import replace

import numpy as np

from linmod.data.column_types import ColumnType
from linmod.data.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers, is_blank
from linmod.data.date_text import durations_from_labels, is_date_text
from linmod.data.labels import Labels
from linmod.errors import FormulaError
from linmod.expression.comparison import COMPARISONS, compare, membership, of_one_kind
from linmod.expression.values import (
    Value,
    as_column,
    as_quantity,
    computed,
    decimals,
    floats,
    like_operands,
    truth,
    truth_values,
)

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod}
_KEEP_WHOLE_NUMBERS = ("+", "-", "*", "%%")


def unary(operator: str, operand: Value) -> Value:
    if operator == "!":
        codes = truth(operand)
        return like_operands(truth_values(codes == 0, codes < 0), operand)
    quantity = as_quantity(operand)
    if operator == "+":
        return like_operands(quantity, operand)
    if isinstance(quantity, Durations):
        return like_operands(Durations(-quantity.values), operand)
    return _arithmetic("*", operand, -1.0)


def binary(operator: str, left: Value, right: Value) -> Value:
    if operator in ARITHMETIC:
        return _arithmetic(operator, left, right)
    if operator in COMPARISONS:
        return compare(operator, left, right)
    if operator == "%in%":
        return membership(left, right)
    if operator == ":":
        raise FormulaError("':' joins terms and has no meaning inside a call. To multiply, write '*'.")
    # One true operand decides an "or", and one false operand an "and", even if the other is missing.
    first, second, deciding = truth(left), truth(right), int(operator == "|")
    is_decided = (first == deciding) | (second == deciding)
    missing = ~is_decided & ((first < 0) | (second < 0))
    return like_operands(truth_values(is_decided == deciding, missing), left, right)


def _arithmetic(operator: str, left: Value, right: Value) -> Value:
    first, second = as_column(left), as_column(right)
    if operator in "+-" and (times := _with_times(operator, first, second, not isinstance(right, Column))) is not None:
        return like_operands(times, left, right)
    if operator in _KEEP_WHOLE_NUMBERS and (exact := _with_long_integers(operator, left, right)) is not None:
        return like_operands(exact, left, right)
    if operator == "^" and isinstance(right, float) and right == 2:
        return computed(np.square(floats(left)), left)
    if operator == "%%":
        return computed(np.mod(decimals(left), decimals(right)), left, right)
    return computed(ARITHMETIC[operator](floats(left), floats(right)), left, right)


def _with_times(operator: str, first: Column, second: Column, is_constant: bool) -> Column | None:
    """Sums and differences that are dates or durations. A plain number beside one of those counts days."""
    if not isinstance(first, Dates | Durations):
        if not isinstance(second, Dates | Durations):
            return None
        if operator == "+":
            return _with_times("+", second, first, False)
        if not isinstance(first, Labels) and not is_blank(first):
            return None
        first, second = of_one_kind(first, second)
    assert isinstance(first, Dates | Durations)
    is_text = isinstance(second, Labels) and second.has_text
    if isinstance(second, Labels) and is_text and not all(map(is_date_text, second.texts)):
        second = durations_from_labels(second)
    elif isinstance(first, Dates) and (is_text or isinstance(second, Dates)):
        if operator == "+":
            return None
        later, earlier = of_one_kind(first, second, is_constant)
        return Durations(np.subtract(later.values, earlier.values))
    if isinstance(second, Dates):
        return _with_times("+", second, first, False) if operator == "+" else None
    if is_blank(second):
        return Numbers(np.full(np.broadcast_shapes(len(first), len(second)), np.nan))
    if not isinstance(second, Durations):
        days = floats(second)
        if (np.abs(days) > 1e7).any():
            return None
        second = ColumnType("duration").from_floats(days)
    values = ARITHMETIC[operator](first.values, second.values)
    return Dates(values, first.zone) if isinstance(first, Dates) else Durations(values)


def _with_long_integers(operator: str, left: Value, right: Value) -> Integers | None:
    """Exact arithmetic on integers, so that one computed from identifiers still tells them apart."""
    first, second = _as_integers(left), _as_integers(right)
    if first is None or second is None:
        return None
    sizes = first.largest_size(), second.largest_size()
    largest = max(*sizes, sizes[0] * sizes[1] if operator == "*" else sizes[0] + sizes[1])
    # Beyond 64 bits only a remainder is worth keeping exact: anything else is on its way to being a float.
    if largest >= 2**63 and operator != "%%" and max(sizes) < 2**63:
        return None
    missing = first.is_missing() | second.is_missing()
    if operator == "%%":
        missing = missing | (second.values == 0)
        second = replace(second, values=np.where(second.values == 0, 1, second.values))
    storage = np.int64 if largest < 2**63 else object
    values = ARITHMETIC[operator](first.values.astype(storage, copy=False), second.values.astype(storage, copy=False))
    return Integers(values, missing if missing.any() else None)


def _as_integers(value: Value) -> Integers | None:
    if isinstance(value, float):
        return Integers(np.array([int(value)])) if value.is_integer() and abs(value) <= LARGEST_EXACT else None
    if isinstance(value, Numbers | str):
        return None
    quantity = as_quantity(value)
    return quantity if isinstance(quantity, Integers) else None
