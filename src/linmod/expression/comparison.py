"""Comparisons. Each is made in its operands' own type, and unlike things do not compare."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.data.columns.column_types import conform, describe, type_of
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers, Quantity, is_blank
from linmod.data.columns.date_text import (
    dates_from_labels,
    durations_from_labels,
    in_zone,
    is_date_text,
    is_year_text,
    named_period,
    names_of_date,
)
from linmod.data.columns.labels import Labels, clean_text, looks_like_number
from linmod.errors import DataError, listing, suggestion
from linmod.expression.arguments import constants, level_texts
from linmod.expression.spelling import refuse_other_spellings
from linmod.expression.values import (
    Value,
    as_column,
    as_quantity,
    column_of,
    describe_text,
    like_operands,
    truth_values,
)

COMPARISONS = {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
               ">=": np.greater_equal}  # fmt: skip
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NANOSECOND_RANGE_IN_DAYS = 106_000
"""A 64-bit count of nanoseconds reaches 106,751 days, or 292 years, either side of 1970."""
_UNMATCHED = -2
"""A code that equals no level's, nor the -1 of a missing value."""


class Pair(NamedTuple):
    """Two columns of one kind."""

    left: Quantity
    right: Quantity


class Comparable(NamedTuple):
    """Two arrays whose order and equality are those of the values that they stand for."""

    left: np.ndarray
    right: np.ndarray


def compare(operator: str, left: Value, right: Value) -> Value:
    if isinstance(right, Column) and not isinstance(left, Column):
        return compare(_MIRRORED[operator], right, left)
    first, second = as_column(left), as_column(clean_text(right) if isinstance(right, str) else right)
    missing = first.is_missing() | second.is_missing()
    if is_blank(first) or is_blank(second):
        return like_operands(truth_values(missing, missing), left, right)
    return like_operands(truth_values(_holds(operator, first, second, right), missing), left, right)


def _holds(operator: str, first: Column, second: Column, right: Value) -> Bools:
    if isinstance(first, Labels) and isinstance(second, Labels) and first.has_text and second.has_text:
        if operator in ("==", "!="):
            if isinstance(right, str):
                return COMPARISONS[operator](_is_among(first, second.texts), True)
            return COMPARISONS[operator](*_numbered_by_text(first, second))
        if first.rules.is_ranked or second.rules.is_ranked:
            return COMPARISONS[operator](*_numbered_by_rank(first, second))
        first = _as_dates_for_order(first, operator)
    if isinstance(first, Dates) and isinstance(right, str) and (period := named_period(right.strip(), first.period)):
        # "2018-06" stands for the whole month, so that <= takes in its last day and == any of them.
        days = first.local().astype("datetime64[D]")
        first_day, last_day = (np.datetime64(period.asfreq("D", end).ordinal, "D") for end in ("start", "end"))
        side = (days > last_day).astype(np.int8) - (days < first_day)  # −1 before the period, 0 within it, 1 after it
        return COMPARISONS[operator](side, 0)
    if isinstance(first, Dates | Durations) and isinstance(right, float):
        # Infinity is the same in any unit, and so is a duration of zero.
        if np.isinf(right) or (right == 0 and isinstance(first, Durations)):
            return COMPARISONS[operator](first.as_floats(), right)
    if isinstance(right, float) and isinstance(first, Labels) and first.has_text and first.level_codes is None:
        raise DataError(f"Text cannot be compared with the number {right:g}: {describe_text(first.levels)}")
    return COMPARISONS[operator](*comparable(of_one_kind(first, second, is_constant=not isinstance(right, Column))))


def _is_among(labels: Labels, wanted: Sequence[str]) -> Bools:
    """Dates that are held as text or as categories match as dates do, so that "2018-06" is any day of that month."""
    refuse_other_spellings(labels, wanted)
    exact = set(wanted)
    if any(is_date_text(text) or is_year_text(text) for text in exact):
        matches = [text in exact or not exact.isdisjoint(names_of_date(text)) for text in labels.texts]
    else:
        matches = [text in exact for text in labels.texts]
    return labels.mapped(matches, False, bool)


def _numbered_by_text(first: Labels, second: Labels) -> Comparable:
    numbers = {text: number for number, text in enumerate(first.texts)}
    return Comparable(first.codes, second.mapped([numbers.get(text, _UNMATCHED) for text in second.texts], _UNMATCHED))


def _numbered_by_rank(first: Labels, second: Labels) -> Comparable:
    if first.rules.is_ranked and second.rules.is_ranked and first.texts != second.texts:
        raise DataError("These ordered categoricals have different categories. Give both the same ones.")
    scale = (first if first.rules.is_ranked else second).texts
    ranks = {text: rank for rank, text in enumerate(scale)}
    if unknown := [text for text in (*first.texts, *second.texts) if text not in ranks]:
        raise DataError(f"{unknown[0]!r} is not among the ordered categories. {suggestion(unknown[0], scale)}")
    return Comparable(*(labels.mapped([ranks[text] for text in labels.texts], -1) for labels in (first, second)))


def _as_dates_for_order(labels: Labels, operator: str) -> Dates:
    """The alphabet puts "10" before "9", "high" before "low" and "01/2019" before "12/2018", so it is never used."""
    if all(map(is_date_text, labels.texts)):
        return dates_from_labels(labels)
    remedy = "List the labels that you mean, as in x %in% c('a', 'b'), or make the column an ordered categorical."
    if all(map(looks_like_number, labels.texts)):
        remedy = "Put it inside as.numeric(), and compare it with a number."
    elif all(sum(map(str.isdigit, text)) >= 4 for text in labels.texts[:20]):
        remedy = "If these are dates, convert them with pandas.to_datetime, or write them year first: 2020-12-31."
    raise DataError(f"Text such as {listing(labels.levels, 3)} has no order for {operator} to use. {remedy}")


def of_one_kind(first: Column, second: Column, is_constant: bool = False) -> Pair:
    """Text beside dates or durations is read as those. `is_constant` says that the second is one fixed value."""
    left, right = _read_beside(first, second), _read_beside(second, first)
    if isinstance(left, Dates) and isinstance(right, Dates):
        if is_constant:
            right = in_zone(right, left.zone) if right.zone is None else right
            if left.period is not None:
                return _in_one_unit(left, as_quantity(conform(right, type_of(left), "the periods")))
        if (left.zone is None) != (right.zone is None):
            raise DataError("Times with a zone cannot be set against times without one. Give both a zone, or neither.")
        return _in_one_unit(left, right)
    if isinstance(left, Durations) and isinstance(right, Durations):
        return _in_one_unit(left, right)
    if isinstance(left, Dates | Durations) or isinstance(right, Dates | Durations):
        raise _unlike(first, second)
    return Pair(left, right)


def _read_beside(column: Column, other: Column) -> Quantity:
    if is_blank(column) and isinstance(other, Dates | Durations):
        return type_of(other).from_floats(np.full(len(column), np.nan))
    if not isinstance(column, Labels) or not column.has_text:
        return as_quantity(column)
    if (codes := column.level_codes) is not None:
        return Numbers(column.mapped(codes, np.nan, np.float64))
    if isinstance(other, Dates):
        return dates_from_labels(column, other.zone, other.period)
    if isinstance(other, Durations):
        return durations_from_labels(column)
    if is_blank(other) and all(map(is_date_text, column.texts)):
        return dates_from_labels(column)
    raise _unlike(column, other)


def _unlike(first: Column, second: Column) -> DataError:
    kinds = {type_of(first).kind, type_of(second).kind}
    if kinds == {"date", "duration"}:
        remedy = "Take a date from a date first, which gives a duration."
    elif "date" in kinds:
        remedy = "Write a date in quotes, as in '2020-12-31', or use a part of it, as in year(date) >= 2020."
    elif "duration" in kinds:
        remedy = (
            "Give the unit, as in '30 days' or '90 min', or use as.numeric(duration), which is in days. "
            "The months from date b to date a are 12*(year(a) - year(b)) + month(a) - month(b)."
        )
    elif any(isinstance(column, Labels) and column.is_logical for column in (first, second)):
        remedy = "Write TRUE or FALSE, without quotes."
    else:
        remedy = "Write a number without quotes. For a column of numbers stored as text, use as.numeric()."
    return DataError(f"This sets {describe(first)} against {describe(second)}, which do not compare. {remedy}")


def _in_one_unit(left: Quantity, right: Quantity) -> Pair:
    """NumPy would convert both to the finer unit, and in nanoseconds the year 9999 silently wraps around."""
    units = [np.datetime_data(column.values.dtype.str)[0] for column in (left, right)]
    if units.count("ns") != 1:
        return Pair(left, right)
    coarse = left if units[1] == "ns" else right
    if not (np.abs(coarse.as_floats()) > _NANOSECOND_RANGE_IN_DAYS).any():
        return Pair(left, right)
    return Pair(_in_microseconds(left), _in_microseconds(right))


def _in_microseconds(column: Quantity) -> Quantity:
    if isinstance(column, Dates):
        return Dates(column.values.astype("datetime64[us]"), column.zone, column.period)
    return Durations(column.values.astype("timedelta64[us]"))


def comparable(pair: Pair) -> Comparable:
    left, right = pair
    if isinstance(left, Dates | Durations):
        return Comparable(left.values, right.values)
    if any(isinstance(column, Numbers) and column.is_single for column in pair):
        return Comparable(*_at_single_precision(left, right))
    if any(isinstance(column, Integers) and column.largest_size() >= LARGEST_EXACT for column in pair):
        if left.values.dtype == right.values.dtype:
            return Comparable(left.values, right.values)
        _refuse_rounded_ties(left, right)
        # Python compares any two of its numbers exactly.
        return Comparable(left.values.astype(object), right.values.astype(object))
    return Comparable(left.as_floats(), right.as_floats())


def _at_single_precision(left: Quantity, right: Quantity) -> list[Floats]:
    """Fractions rounded as float32 rounds them, so that 0.2 equals the stored 0.2. Whole numbers are exact anyway."""
    is_computed = any(isinstance(own, Numbers) and own.is_single and own.values.itemsize > 4 for own in (left, right))
    sides = [own.as_floats() for own in (left, right)]
    if is_computed:
        sides = [Numbers(numbers, is_single=True).as_decimals() for numbers in sides]
    return [np.where(numbers == np.rint(numbers), numbers, numbers.astype(np.float32)) for numbers in sides]


def _refuse_rounded_ties(left: Quantity, right: Quantity) -> None:
    """A float as long as an identifier, such as the median of some, cannot say which side of it its neighbours are."""
    integers, numbers = (left, right) if isinstance(left, Integers) else (right, left)
    if not isinstance(numbers, Numbers) or len(numbers) != 1 or abs(numbers.values[0]) < LARGEST_EXACT:
        return
    tied = integers.values[integers.as_floats() == numbers.values[0]]
    if (tied.astype(object) != numbers.values.item(0)).any():
        raise DataError(
            f"These whole numbers have more digits than {numbers.values[0]:.17g} was computed to, so the comparison "
            "would be a guess. Write the limit with all its digits, or take off min() first: id - min(id)."
        )


def membership(left: Value, right: Value) -> Value:
    """`left %in% right`. A missing value gives a missing result."""
    column = as_column(left)
    choices = [choice for choice in constants(right, "The right side of %in%") if choice == choice]
    if is_blank(column) or not choices:
        return like_operands(truth_values(np.zeros(len(column), bool), column.is_missing()), left)
    # As in R, one text in a list makes text of the rest.
    texts = [choice for choice in choices if isinstance(choice, str)]
    if isinstance(column, Labels) and column.has_text and texts and (column.level_codes is None or texts == choices):
        wanted = level_texts(tuple(choices), "The right side of %in%")
        return like_operands(truth_values(_is_among(column, wanted), column.is_missing()), left)
    if all(isinstance(choice, int | float) for choice in choices):
        is_found = np.isin(*comparable(of_one_kind(column, column_of(choices))))
    else:
        is_found = reduce(np.logical_or, (_holds("==", column, as_column(choice), choice) for choice in choices))
    return like_operands(truth_values(is_found, column.is_missing()), left)
