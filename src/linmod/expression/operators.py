"""Arithmetic and logic, in which a missing value gives a missing result as in R."""

from dataclasses import replace

import numpy as np

from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers, is_blank
from linmod.data.columns.date_text import after_days, counts_days, durations_from_labels, is_date_text
from linmod.data.columns.labels import Labels
from linmod.errors import DataError, FormulaError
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
_INT64_LIMIT = 2**63
"""int64 holds every whole number that is smaller in size than this."""
_LONGEST_SEQUENCE = 10_000
"""No design has more columns than this."""
_MAX_DAYS = 1e7
"""A larger number beside a date stays a plain number, since a duration in microseconds overflows at about 1e8 days."""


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
        return _sequence(left, right)
    # One true operand decides an "or", and one false operand an "and", even if the other is missing.
    first, second = truth(left), truth(right)
    deciding = 1 if operator == "|" else 0
    is_decided = (first == deciding) | (second == deciding)
    missing = ~is_decided & ((first < 0) | (second < 0))
    return like_operands(truth_values(is_decided == deciding, missing), left, right)


def _sequence(first: Value, last: Value) -> Value:
    """R's 0:2, which is c(0, 1, 2)."""
    if not (isinstance(first, float) and isinstance(last, float) and first.is_integer() and last.is_integer()):
        raise FormulaError(
            "':' joins terms, and inside a call only makes a list of whole numbers, as in 0:2. To multiply, write '*'."
        )
    if abs(last - first) >= _LONGEST_SEQUENCE:
        raise FormulaError(f"This list has over {_LONGEST_SEQUENCE:,} numbers. Choose a shorter one.")
    step = 1 if last >= first else -1
    return tuple(map(float, range(int(first), int(last) + step, step)))


def _arithmetic(operator: str, left: Value, right: Value) -> Value:
    first, second = as_column(left), as_column(right)
    if operator in "+-" and (times := _with_times(operator, first, second, not isinstance(right, Column))) is not None:
        return like_operands(times, left, right)
    if operator in ("/", "%%") and isinstance(first, Durations) and isinstance(right, str):
        return _in_units_of(operator, left, first, durations_from_labels(second.as_labels()))
    if operator == "/" and (quotient := _long_quotient(left, right)) is not None:
        return like_operands(quotient, left, right)
    if operator in _KEEP_WHOLE_NUMBERS and (exact := _with_long_integers(operator, left, right)) is not None:
        return like_operands(exact, left, right)
    if operator == "^" and isinstance(right, float) and right == 2:
        return computed(np.square(floats(left)), left)
    if operator == "%%":
        return computed(np.mod(decimals(left), decimals(right)), left, right)
    return computed(ARITHMETIC[operator](floats(left), floats(right)), left, right)


def _in_units_of(operator: str, operand: Value, durations: Durations, unit: Durations) -> Value:
    """`wait / '1 h'` is a number of hours, and `wait %% '1 h'` the duration that is left over."""
    if operator == "/":
        return like_operands(Numbers(durations.values / unit.values), operand)
    return like_operands(Durations(durations.values % unit.values), operand)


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
    is_in_days = not isinstance(second, Durations)
    if isinstance(second, Labels) and is_text and not all(map(is_date_text, second.texts)):
        is_in_days = all(map(counts_days, second.texts))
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
        if isinstance(first, Dates) and first.period is not None:
            raise DataError(
                "A number beside periods could count periods or days. Name the period, as in p >= '2020-10', "
                "give the unit, as in p + '90 days', or count from the parts, as in 12*year(p) + month(p)."
            )
        days = floats(second)
        if (np.abs(days) > _MAX_DAYS).any():
            return None
        second = ColumnType("duration").from_floats(days)
    if isinstance(first, Dates) and isinstance(second, Durations) and is_in_days:
        return after_days(first, second if operator == "+" else Durations(-second.values))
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
    if largest >= _INT64_LIMIT and operator != "%%" and max(sizes) < _INT64_LIMIT:
        return None
    missing = first.is_missing() | second.is_missing()
    if operator == "%%":
        missing = missing | (second.values == 0)
        second = replace(second, values=np.where(second.values == 0, 1, second.values))
    storage = np.int64 if largest < _INT64_LIMIT else object
    values = ARITHMETIC[operator](first.values.astype(storage, copy=False), second.values.astype(storage, copy=False))
    return Integers(values, missing if missing.any() else None)


def _long_quotient(left: Value, right: Value) -> Numbers | None:
    """A quotient whose whole part is exact, so that `floor(id / 1000000)` is the start of a long identifier."""
    if not isinstance(left, Integers) or left.largest_size() < LARGEST_EXACT:
        return None
    divisor = _as_integers(right)
    if divisor is None or not divisor.values.all():
        return None
    dividends, divisors = left.values.astype(object), divisor.values.astype(object)
    quotients = (dividends / divisors).astype(np.float64)
    has_remainder = (dividends % divisors != 0).astype(bool)
    # Rounding to float64 must not carry a quotient such as 4.999… on to the next whole number.
    whole = (dividends // divisors).astype(np.float64)
    has_room = has_remainder & (np.abs(whole) < LARGEST_EXACT / 2)
    inside = np.clip(quotients, np.nextafter(whole, np.inf), np.nextafter(whole + 1, -np.inf))
    return Numbers(np.where(left.is_missing() | divisor.is_missing(), np.nan, np.where(has_room, inside, quotients)))


def _as_integers(value: Value) -> Integers | None:
    if isinstance(value, float):
        return Integers(np.array([int(value)])) if value.is_integer() and abs(value) < _INT64_LIMIT else None
    if isinstance(value, Numbers | str):
        return None
    quantity = as_quantity(value)
    return quantity if isinstance(quantity, Integers) else None
