"""Dates and durations written as text, in the forms that cannot be misread."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.data.columns.columns import Dates, Durations, dates_from_index
from linmod.data.columns.labels import Labels
from linmod.errors import DataError, listing

_CLOCK = r"[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?"
_OFFSET = r" ?(Z|[+-]\d\d(:?\d\d)?)"
_DAY = re.compile(rf"\d{{4}}-\d\d?-\d\d?({_CLOCK}({_OFFSET})?)?")
_ZONED = re.compile(rf".*{_CLOCK}{_OFFSET}")
_MIDNIGHT = re.compile(rf"0?0:00(:00(\.0+)?)?({_OFFSET})?")
_LONGER_THAN_A_DAY = re.compile(r"\d{4}(-\d\d|-?Q[1-4])")
_YEAR = re.compile(r"\d{4}")
_MISREAD_DURATION = re.compile(r"[-+\d.,e\s]*|.*\d\s*[-,\s]\s*\d.*")
"""pandas would take a bare number for nanoseconds, "1,5 days" for 15 days, and "3-4 days" for minus 34."""
_WEEKS = re.compile(r"(\d*\.?\d+) ?(weeks?|w)\b", re.IGNORECASE)
_WHOLE_DAYS = re.compile(r"[-+]?\d+ ?(d|days?|w|weeks?)", re.IGNORECASE)


def is_year_text(text: str) -> bool:
    return _YEAR.fullmatch(text) is not None


def is_date_text(text: str) -> bool:
    """Whether the text is a day, a month or a quarter, written with the year first."""
    return bool(_DAY.fullmatch(text) or _LONGER_THAN_A_DAY.fullmatch(text))


def named_period(text: str, own_period: str | None = None) -> pd.Period | None:
    """The year, quarter or month that text such as "2018", "2018Q2" or "2018-06" names.

    Beside a column of fiscal years or quarters, whose pandas name is `own_period`, it is one of those.
    """
    if not _YEAR.fullmatch(text) and not _LONGER_THAN_A_DAY.fullmatch(text):
        return None
    try:
        period = pd.Period(text)
        return pd.Period(text, own_period) if own_period and own_period[0] == period.freqstr[0] else period
    except ValueError:
        return None


def names_of_date(text: str) -> list[str]:
    """The texts that a date would equal: its year, quarter and month, and at midnight its day."""
    # Text such as "2010-11" is as often a season as a month, so only whole dates are taken apart.
    if not _DAY.fullmatch(text):
        return []
    year, month, day, *clock = re.split(r"[- T]", text, maxsplit=3)
    quarter = (int(month) + 2) // 3
    names = [year, f"{year}Q{quarter}", f"{year}-Q{quarter}", f"{year}-{month:0>2}"]
    if not clock or _MIDNIGHT.fullmatch(clock[0]):
        names += [f"{year}-{month:0>2}-{day:0>2}", f"{year}-{int(month)}-{int(day)}"]
    return names


def dates_from_text(texts: Sequence[str], zone: datetime.tzinfo | None = None, own_period: str | None = None) -> Dates:
    """Text without an offset from UTC is the local time in `zone`. A month or a quarter is its first day."""
    if own_period is not None:
        texts = [text.partition("/")[0] for text in texts]  # pandas writes a week as its first and last days
    periods = [None if _DAY.fullmatch(text) else named_period(text, own_period) for text in texts]
    days = [text if period is None else str(period.start_time.date()) for text, period in zip(texts, periods)]
    is_zoned = np.array([_ZONED.fullmatch(text) is not None for text in days], bool)
    written = [text if _DAY.fullmatch(text) else None for text in days]
    dates = Dates(_in_utc(written))
    if dates.is_missing().any():
        unread = [text for text, is_unread in zip(texts, dates.is_missing()) if is_unread]
        raise DataError(f"{listing(unread, 3)} cannot be read as a date. Write the year first, as in '2020-12-31'.")
    if not is_zoned.any():
        return in_zone(dates, zone)
    if zone is None and not is_zoned.all():
        raise DataError("Some of these times have an offset from UTC and some have none. Give it to all, or to none.")
    values = dates.values.copy()
    values[~is_zoned] = in_zone(dates[~is_zoned], zone).values
    return Dates(values, zone or datetime.UTC)


def _in_utc(texts: Sequence[str | None]) -> NDArray[np.datetime64]:
    """NaT for each text that is no date."""
    read = pd.to_datetime(pd.Series(list(texts), dtype=object), format="ISO8601", utc=True, errors="coerce")
    values = read.dt.tz_convert(None).to_numpy()
    if not np.isnat(values).any():
        return values
    # pandas 2 reads a column as nanoseconds, which end in 2262, but it reads a lone date such as 9999-12-31 in full.
    values = values.astype("datetime64[us]")
    for place in np.flatnonzero(np.isnat(values)).tolist():
        with suppress(ValueError):
            values[place] = pd.Timestamp(texts[place] or "NaT").to_datetime64()
    return values


def dates_from_labels(labels: Labels, zone: datetime.tzinfo | None = None, own_period: str | None = None) -> Dates:
    distinct = dates_from_text(labels.texts, zone, own_period)
    return Dates(np.append(distinct.values, np.datetime64("NaT", "s")).take(labels.codes), distinct.zone)


def in_zone(dates: Dates, zone: datetime.tzinfo | None) -> Dates:
    """Take times that have no zone as local times in this one."""
    if zone is None:
        return dates
    if dates.zone is not None:
        return Dates(dates.values, zone)
    # Where the clocks change at midnight, a day starts at the first moment that it has.
    earlier = np.ones(len(dates), bool)
    return dates_from_index(dates.as_index().tz_localize(zone, ambiguous=earlier, nonexistent="shift_forward"))


def after_days(dates: Dates, days: Durations) -> Dates:
    """The same time on the clock so many days later, although a day on which the clocks change is not 24 hours long."""
    elapsed = Dates(dates.values + days.values, dates.zone)
    if dates.zone is None:
        return elapsed
    on_the_clock = dates.local() + days.values
    # An hour that the clocks repeat has two readings, and adding no days must not turn one into the other.
    is_same = elapsed.local() == on_the_clock
    return Dates(np.where(is_same, elapsed.values, in_zone(Dates(on_the_clock), dates.zone).values), dates.zone)


def counts_days(text: str) -> bool:
    """Whether the text is a whole number of days or weeks, such as "30 days"."""
    return _WHOLE_DAYS.fullmatch(text) is not None


def _in_days(text: str) -> str:
    return _WEEKS.sub(lambda weeks: f"{7 * float(weeks[1]):f} days", text)


def durations_from_labels(labels: Labels) -> Durations:
    """Read text such as "3 days", "36h" or "01:30:00"."""
    written = [None if _MISREAD_DURATION.fullmatch(text) else _in_days(text) for text in labels.texts]
    read = pd.TimedeltaIndex(pd.to_timedelta(pd.Series(written, dtype=object), errors="coerce"))
    if read.hasnans:
        unread = [text for text, is_unread in zip(labels.texts, read.isna()) if is_unread]
        raise DataError(f"{listing(unread, 3)} cannot be read as a duration. Write it as in '3 days' or '90 min'.")
    return Durations(np.append(read.to_numpy(), np.timedelta64("NaT", "s")).take(labels.codes))
