"""A column's type apart from its values, and giving new data the types that a model was fitted to."""

import datetime
from typing import Literal, NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.columns import (
    Column,
    Dates,
    Durations,
    Integers,
    Numbers,
    Quantity,
    dates_from_index,
    is_blank,
)
from linmod.data.columns.date_text import dates_from_labels, durations_from_labels, in_zone
from linmod.data.columns.labels import RANKED_CATEGORIES, CodedText, Labels, Level
from linmod.errors import DataError, listing, suggestion

Kind = Literal["number", "float32", "date", "duration", "text"]
_MICROSECONDS_IN_A_DAY = 86_400e6
_UNKNOWN = -2
"""The code of a label that is not among the fitted categories, as distinct from the -1 of a missing value."""


class ColumnType(NamedTuple):
    """What a model remembers of a column, so that it can read the same column of new data in the same way."""

    kind: Kind
    zone: datetime.tzinfo | None = None
    period: str | None = None
    scale: tuple[str, ...] | None = None
    """The categories from low to high, if they are ranked."""
    value_labels: tuple[tuple[float, str], ...] | None = None
    """Each code and its label, for a labelled variable of Stata's or SPSS's."""

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "duration")

    @property
    def shapes_labels(self) -> bool:
        """Whether a value's label depends on this type: on a date's zone, float32's digits, ranks or codes."""
        return self.is_time or self.kind == "float32" or self.scale is not None or self.value_labels is not None

    def from_floats(self, numbers: Floats) -> Quantity:
        """The column of this type that would enter a design as these numbers."""
        if not self.is_time:
            return Numbers(numbers, self.kind == "float32")
        elapsed = np.rint(numbers * _MICROSECONDS_IN_A_DAY).astype("timedelta64[us]")
        return Durations(elapsed) if self.kind == "duration" else Dates(np.datetime64(0, "us") + elapsed, self.zone)


NUMBER, FLOAT32 = ColumnType("number"), ColumnType("float32")


def type_of(column: Column) -> ColumnType:
    """Truth values, and categories that are numbers, count as numbers."""
    if isinstance(column, Numbers):
        return FLOAT32 if column.is_single else NUMBER
    if isinstance(column, Dates):
        return ColumnType("date", column.zone, column.period)
    if isinstance(column, Durations):
        return ColumnType("duration")
    if isinstance(column, Labels) and column.level_codes is not None:
        coded = (level for level in column.levels if isinstance(level, CodedText))
        return ColumnType("text", value_labels=tuple((level.code, str(level)) for level in coded))
    if isinstance(column, Labels) and column.has_text:
        return ColumnType("text", scale=tuple(column.texts) if column.rules.is_ranked else None)
    return NUMBER


def describe(column: Column) -> str:
    """What a column holds, in a word or two for a message."""
    if isinstance(column, Labels) and column.is_logical:
        return "truth values"
    if isinstance(column, Dates):
        return "dates" if column.zone is None else "dates with a time zone"
    return {"duration": "durations", "text": "text"}.get(type_of(column).kind, "numbers")


def conform(column: Column, fitted: ColumnType, name: str) -> Column:
    """A column of new data as the type that it had in the fit. Whatever would need a guess is refused."""
    found = type_of(column)
    if found == fitted:
        return column
    if is_blank(column):
        if fitted.kind == "text":
            return Labels(np.full(len(column), -1, np.int8), ())
        return fitted.from_floats(np.full(len(column), np.nan))
    if fitted.value_labels is not None:
        return _with_value_labels(column.as_labels(), fitted.value_labels)
    if fitted.kind == "text":
        return _as_text(column.as_labels(), fitted, name)
    if fitted.kind == "date" and isinstance(column, Labels) and column.has_text:
        return _as_fitted_dates(dates_from_labels(column, fitted.zone, fitted.period), fitted, name)
    if fitted.kind == "date" and isinstance(column, Dates):
        return _as_fitted_dates(column, fitted, name)
    if fitted.kind == "duration" and isinstance(column, Labels) and column.has_text:
        return durations_from_labels(column)
    if fitted.is_time or found.is_time:
        remedies = {"date": "dates, or text such as '2020-12-31'", "duration": "durations, or text such as '3 days'"}
        expected = f"{fitted.kind}s" if fitted.is_time else "numbers"
        raise DataError(
            f"The model was fitted to {expected} in {name}, and this has {describe(column)}. "
            f"Give {remedies.get(fitted.kind, 'numbers')}."
        )
    if fitted.kind == "float32" and isinstance(column, Numbers | Integers):
        return Numbers(column.as_floats(), is_single=True)
    return column


def _as_fitted_dates(dates: Dates, fitted: ColumnType, name: str) -> Dates:
    if dates.zone is not None and fitted.zone is None:
        raise DataError(
            f"The model was fitted to times without a zone in {name}, and these have one. "
            "Convert them to the local time of the fitted data, and remove the zone."
        )
    if fitted.period is None:
        return in_zone(Dates(dates.values, dates.zone), fitted.zone)
    starts = dates.as_index().to_period(fitted.period).to_timestamp()
    return Dates(dates_from_index(starts).values, None, fitted.period)


def _with_value_labels(labels: Labels, value_labels: tuple[tuple[float, str], ...]) -> Labels:
    """New data may give a value by its label or by its code."""
    coded = [CodedText(text, (code,)) for code, text in value_labels]
    known: dict[Level, Level] = {level.code: level for level in coded} | {str(level): level for level in coded}
    own = [known.get(str(level) if isinstance(level, str) else level, level) for level in labels.levels]
    levels = tuple(dict.fromkeys([*coded, *own]))
    places = {level: place for place, level in enumerate(levels)}
    return Labels(labels.mapped([places[level] for level in own], -1), levels, RANKED_CATEGORIES)


def _as_text(labels: Labels, fitted: ColumnType, name: str) -> Labels:
    if fitted.scale is None:
        return labels if labels.has_text else Labels(labels.codes, tuple(labels.texts), labels.rules)
    places = {text: place for place, text in enumerate(fitted.scale)}
    codes = labels.mapped([places.get(text, _UNKNOWN) for text in labels.texts], -1)
    if (codes == _UNKNOWN).any():
        unknown = [labels.texts[code] for code in np.unique(labels.codes[codes == _UNKNOWN])]
        raise DataError(
            f"{name} has {listing(unknown)}, which is not among the ordered categories that the model was fitted to. "
            f"{suggestion(unknown[0], fitted.scale)}"
        )
    return Labels(codes, fitted.scale, RANKED_CATEGORIES)
