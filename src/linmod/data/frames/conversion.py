"""From NumPy arrays and Python objects to columns.

Every container is unpacked into these first, so each kind of value is converted here and nowhere else.
"""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.columns import (
    LARGEST_EXACT,
    Column,
    Dates,
    Durations,
    Integers,
    Numbers,
    dates_from_index,
    is_blank,
)
from linmod.data.columns.labels import TEXT, Labels, Level, LevelRules, clean_text, join_labels, logical, make_labels
from linmod.errors import DataError

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def from_array(values: NDArray[Any], missing: Bools | None = None) -> Column:
    """`missing` marks the rows to ignore among integers and truth values, which have no NaN of their own."""
    kind = values.dtype.kind
    if values.ndim != 1 or kind in "cV":
        raise TypeError("complex numbers" if kind == "c" else "several values in each row")
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if kind == "f":
        return _from_floats(values)
    if kind in "iu":
        return Integers(values, missing)
    if kind == "b":
        return logical(values.astype(np.int8) if missing is None else np.where(missing, np.int8(-1), values))
    if kind == "M":
        return Dates(values.astype("datetime64[s]") if np.datetime_data(values.dtype)[0] == "D" else values)
    if kind == "m":
        return Durations(values)
    return from_objects(values.astype(object, copy=False))


def _from_floats(values: NDArray[np.floating[Any]]) -> Numbers:
    if values.itemsize == 2:
        # float16 has three digits. Its shortest decimals are what was meant, and float32 holds those.
        distinct, places = np.unique(values, return_inverse=True)
        values = distinct.astype(str).astype(np.float32)[places]
    return Numbers(values, is_single=values.itemsize == 4)


def from_periods(periods: pd.PeriodIndex) -> Dates:
    return Dates(periods.to_timestamp().to_numpy(), None, periods.freqstr)


def from_categories(codes: Ints, categories: Column, rules: LevelRules) -> Labels:
    """A column that is stored as codes into a short column of categories, which may repeat or be missing."""
    distinct = categories.as_labels()
    if len(distinct.levels) == len(categories):
        return Labels(codes, tuple(distinct.levels[code] for code in distinct.codes.tolist()), rules)
    return make_labels(codes, [None if code < 0 else distinct.levels[code] for code in distinct.codes.tolist()], rules)


def from_distinct(codes: Ints, distinct: Sequence[object], rules: LevelRules = TEXT) -> Labels:
    """Labels, from codes into the distinct values of a column of text or of other objects."""
    if set(map(type, distinct)) <= {str}:
        return make_labels(codes, distinct, rules)  # type: ignore[arg-type]
    return make_labels(codes, [_as_level(value) for value in distinct], rules)


def _as_level(value: object) -> Level | None:
    if isinstance(value, np.number | np.bool_):
        value = float(str(value)) if isinstance(value, np.float32) else value.item()
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, bytes):
        # Identifiers are often raw bytes, and replacing those that are not text would merge them.
        text = value.decode(errors="surrogateescape")
        return text if text and text.isprintable() and text == clean_text(text) else repr(value)
    return str(value).removesuffix(" 00:00:00") if hasattr(value, "isoformat") else str(value)


def from_objects(objects: NDArray[np.object_]) -> Column:
    """Python's numbers, decimals, dates and durations are those. Anything else is labels."""
    if not len(objects) or not isinstance(objects[0], str):
        missing = pd.isna(objects)
        present = objects[~missing]
        column = _from_present_objects(present)
        if column is not None:
            return _with_gaps(column, missing) if missing.any() else column
    return labels_of_objects(objects)


def labels_of_objects(objects: NDArray[np.object_]) -> Labels:
    # pandas 2 hashes an array of nothing but text as C strings, which merges labels that differ only after a NUL or in
    # undecodable bytes. With a None among them, it compares them as Python does.
    codes, distinct = pd.factorize(np.concatenate([objects, np.array([None])]), size_hint=1024)
    return from_distinct(codes[:-1], distinct.tolist())


def _from_present_objects(values: NDArray[np.object_]) -> Column | None:
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean":
        return from_array(values.astype(bool))
    if kind in _NUMBER_KINDS or (kind.startswith("mixed") and all(isinstance(v, Real | Decimal) for v in values)):
        if len(values) and all(isinstance(value, np.float32) for value in values):
            return from_array(values.astype(np.float32))
        try:
            numbers = values.astype(np.float64)
        except OverflowError:
            raise DataError("A whole number is too large for float64. Rescale it, or make it text.") from None
        if kind == "floating" or not has_long_numbers(numbers) or not np.isfinite(numbers).all():
            return Numbers(numbers)
        return _from_long_numbers(values) or Numbers(numbers)
    if kind in ("date", "datetime", "datetime64"):
        return _from_dates(values)
    if kind in ("timedelta", "timedelta64"):
        return Durations(pd.TimedeltaIndex(values).to_numpy())
    if kind == "period":
        return from_periods(pd.PeriodIndex(values))
    return None


def has_long_numbers(numbers: Floats) -> bool:
    """Whether float64 may have rounded some whole numbers on the way to these."""
    return bool((np.abs(numbers) >= LARGEST_EXACT).any())


def _from_long_numbers(values: NDArray[np.object_]) -> Integers | None:
    whole = np.array([int(value) for value in values], object)
    if not (whole == values).all():
        return None
    integers = Integers(whole)
    return Integers(whole.astype(np.int64)) if integers.largest_size() < 2**63 else integers


def _from_dates(values: NDArray[np.object_]) -> Dates:
    zones = {getattr(value, "tzinfo", None) for value in values}
    if zones == {None}:
        is_precise = any(getattr(value, "nanosecond", 0) for value in values)
        return Dates(pd.DatetimeIndex(values).to_numpy() if is_precise else values.astype("datetime64[us]"))
    if None in zones:
        raise TypeError("times with and without a zone")
    in_utc = dates_from_index(pd.DatetimeIndex(pd.to_datetime(values.tolist(), utc=True)))
    # pytz has one object for each of a zone's offsets, all under the zone's name.
    is_one_zone = len({str(zone) for zone in zones}) == 1
    return Dates(in_utc.values, pd.DatetimeIndex(values[:1]).tz if is_one_zone else datetime.UTC)


def _with_gaps(present: Column, missing: Bools) -> Column:
    """Spread the values of the rows that have one over all the rows."""
    if isinstance(present, Labels):
        codes = np.full(len(missing), -1, present.codes.dtype)
        codes[~missing] = present.codes
        return Labels(codes, present.levels, present.rules)
    values = np.zeros(len(missing), present.values.dtype)
    values[~missing] = present.values
    if isinstance(present, Integers):
        return Integers(values, missing)
    if isinstance(present, Numbers):
        values[missing] = np.nan
        return Numbers(values, present.is_single)
    values[missing] = "NaT"
    return Dates(values, present.zone, present.period) if isinstance(present, Dates) else Durations(values)


def join_columns(first: Column, second: Column) -> Column:
    """The rows of one column and then those of another. A TypeError says that their kinds differ."""
    if is_blank(first) != is_blank(second):
        gaps = np.concatenate([first.is_missing(), second.is_missing()])
        present = second if is_blank(first) else first
        return _with_gaps(present[~present.is_missing()], gaps)
    if isinstance(first, Labels) and isinstance(second, Labels):
        return join_labels([first, second])
    if isinstance(first, Integers) and isinstance(second, Integers):
        values = [first.values, second.values]
        if first.values.dtype != second.values.dtype:
            values = [own.astype(object) for own in values]
        return Integers(np.concatenate(values), np.concatenate([first.is_missing(), second.is_missing()]))
    if isinstance(first, Numbers | Integers) and isinstance(second, Numbers | Integers):
        is_single = any(isinstance(own, Numbers) and own.is_single for own in (first, second))
        return Numbers(np.concatenate([first.as_floats(), second.as_floats()]), is_single)
    if isinstance(first, Dates) and isinstance(second, Dates) and str(first.zone) == str(second.zone):
        return Dates(np.concatenate([first.values, second.values]), first.zone, first.period)
    if isinstance(first, Durations) and isinstance(second, Durations):
        return Durations(np.concatenate([first.values, second.values]))
    raise TypeError("columns of different kinds")
