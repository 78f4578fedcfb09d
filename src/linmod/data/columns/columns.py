"""The kinds of column. Each keeps its values exactly, and becomes float64 only when it enters the design."""

import datetime
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.arrays import Bools, Floats, RowIndex, pick
from linmod.data.columns.labels import SORTED_CATEGORIES, Labels, Level, RankedText, code_type, make_labels

LARGEST_EXACT = 2**53
"""float64 holds every whole number below this, and only some above it."""
_EPOCH, _DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")
_EXPECTED_LEVELS = 1024
"""The first size of the hash table that finds a column's levels. pandas would size it by the number of rows."""


@dataclass(slots=True)
class Numbers:
    """Real numbers, with NaN for missing."""

    values: Floats
    is_single: bool = False
    """They are, or were computed from, float32 values, and so are known to only seven digits."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowIndex) -> "Numbers":
        return Numbers(pick(self.values, rows), self.is_single)

    def is_missing(self) -> Bools:
        return np.isnan(self.values)

    def as_floats(self) -> Floats:
        return self.values.astype(np.float64, copy=False)

    def as_decimals(self) -> Floats:
        """The numbers as they were typed. float32 stores 0.7 as 0.69999999, whose tenfold would round down to 6."""
        numbers = self.as_floats()
        if not self.is_single:
            return numbers
        with np.errstate(all="ignore"):
            exact = numbers
            stored = numbers.astype(np.float32)
            is_fraction = numbers != np.rint(numbers)
            exponents = np.floor(np.log10(np.abs(numbers)))
            # float32 keeps six or seven digits. The shorter decimal is tried last, so that it wins if both fit.
            for digits in (7, 6):
                scales = 10.0 ** (digits - 1 - exponents)
                rounded = np.rint(numbers * scales) / scales
                fits = rounded.astype(np.float32) == stored
                if digits == 6 and self.values.itemsize > 4:  # a computed value carries its input's rounding too
                    fits |= np.abs(rounded - exact) <= np.finfo(np.float32).eps * np.abs(exact)
                numbers = np.where(is_fraction & fits, rounded, numbers)
        return numbers

    def as_integers(self) -> "Integers | None":
        """None unless every value is whole or missing, as identifiers are that pandas has read with gaps."""
        missing = self.is_missing()
        values = np.where(missing, 0, self.values) if missing.any() else self.values
        if not np.abs(values).max(initial=0) < LARGEST_EXACT:
            return None
        whole = values.astype(np.int64)
        return Integers(whole, missing if missing.any() else None) if (whole == values).all() else None

    def as_labels(self) -> Labels:
        codes, distinct = pd.factorize(self.values, size_hint=_EXPECTED_LEVELS)
        if (np.abs(distinct) < LARGEST_EXACT).all() and (distinct == np.rint(distinct)).all():
            return make_labels(codes, distinct.astype(np.int64).tolist())
        levels = distinct.tolist()
        if self.is_single:
            levels = [level if level.is_integer() else float(str(np.float32(level))) for level in levels]
        return make_labels(codes, levels)


@dataclass(slots=True)
class Integers:
    """Whole numbers, held exactly, since an identifier can have more digits than float64 keeps."""

    values: np.ndarray
    """Of any integer type, or Python's own integers if they are longer than 64 bits."""
    missing: Bools | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowIndex) -> "Integers":
        return Integers(pick(self.values, rows), None if self.missing is None else self.missing[rows])

    def is_missing(self) -> Bools:
        return np.zeros(len(self), bool) if self.missing is None else self.missing

    def largest_size(self) -> int:
        return max(int(self.values.max(initial=0)), -int(self.values.min(initial=0)))

    def as_floats(self) -> Floats:
        numbers = self.values.astype(np.float64)
        if self.missing is not None:
            numbers[self.missing] = np.nan
        return numbers

    def as_labels(self) -> Labels:
        if self.missing is None:
            codes, distinct = pd.factorize(self.values, size_hint=_EXPECTED_LEVELS)
        else:
            codes = np.full(len(self), -1)
            codes[~self.missing], distinct = pd.factorize(self.values[~self.missing], size_hint=_EXPECTED_LEVELS)
        return Labels(codes.astype(code_type(len(distinct))), tuple(distinct.tolist()))


@dataclass(slots=True)
class Dates:
    """Dates and times, with NaT for missing. In a design they are days since 1970-01-01."""

    values: NDArray[np.datetime64]
    """In UTC if there is a zone."""
    zone: datetime.tzinfo | None = None
    period: str | None = None
    """pandas' name for the span that each value starts, such as "M", if the column holds periods."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowIndex) -> "Dates":
        return Dates(self.values[rows], self.zone, self.period)

    def is_missing(self) -> Bools:
        return np.isnat(self.values)

    def as_floats(self) -> Floats:
        return (self.values - _EPOCH) / _DAY

    def as_index(self) -> pd.DatetimeIndex:
        index = pd.DatetimeIndex(self.values)
        return index if self.zone is None else index.tz_localize("UTC").tz_convert(self.zone)

    def local(self) -> NDArray[np.datetime64]:
        """What the clock and the calendar showed in the column's own zone."""
        return self.values if self.zone is None else self.as_index().tz_localize(None).to_numpy()

    def as_labels(self) -> Labels:
        codes, distinct = pd.factorize(self.values, size_hint=_EXPECTED_LEVELS)
        dates = Dates(distinct, self.zone).as_index()
        if self.period is None:
            texts = [str(date).removesuffix(" 00:00:00") for date in dates]
        else:
            texts = [str(period) for period in dates.to_period(self.period)]
        return make_labels(codes, _ranked(texts, Dates(distinct).as_floats()), SORTED_CATEGORIES)


@dataclass(slots=True)
class Durations:
    """Lengths of time, with NaT for missing. In a design they are days."""

    values: NDArray[np.timedelta64]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowIndex) -> "Durations":
        return Durations(self.values[rows])

    def is_missing(self) -> Bools:
        return np.isnat(self.values)

    def as_floats(self) -> Floats:
        return self.values / _DAY

    def as_labels(self) -> Labels:
        codes, distinct = pd.factorize(self.values, size_hint=_EXPECTED_LEVELS)
        texts = [str(duration).removesuffix(" 00:00:00") for duration in pd.TimedeltaIndex(distinct)]
        return make_labels(codes, _ranked(texts, distinct / _DAY), SORTED_CATEGORIES)


Quantity = Numbers | Integers | Dates | Durations
Column = Quantity | Labels
Identifiers = Labels | Integers
"""A column that tells groups apart. Whole numbers stay as they are, since there can be millions of distinct ones."""


def _ranked(texts: list[str], days: Floats) -> list[Level]:
    return [RankedText(text, (day, text)) for text, day in zip(texts, days.tolist())]


def dates_from_index(index: pd.DatetimeIndex) -> Dates:
    return Dates((index if index.tz is None else index.tz_convert(None)).to_numpy(), index.tz)


def is_blank(column: Column) -> bool:
    """Whether every value is missing. Such a column does not show what type it is meant to have."""
    return not len(column) or bool(column[:1].is_missing()[0] and column.is_missing().all())
