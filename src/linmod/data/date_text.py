"""Dates and durations written as text, in the forms that cannot be misread."""

import datetime
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from linmod.data.columns import Dates, Durations, dates_from_index
from linmod.data.labels import Labels
from linmod.errors import DataError, listing

_CLOCK = r"[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?"
_OFFSET = r" ?(Z|[+-]\d\d(:?\d\d)?)"
_DAY = re.compile(rf"\d{{4}}-\d\d?-\d\d?({_CLOCK}({_OFFSET})?)?")
_ZONED = re.compile(rf".*{_CLOCK}{_OFFSET}")
_LONGER_THAN_A_DAY = re.compile(r"\d{4}(-\d\d|-?Q[1-4])")
_YEAR = re.compile(r"\d{4}")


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


def dates_from_text(texts: Sequence[str], zone: datetime.tzinfo | None = None, own_period: str | None = None) -> Dates:
    """Text without an offset from UTC is the local time in `zone`. A month or a quarter is its first day."""
    if own_period is not None:
        texts = [text.partition("/")[0] for text in texts]  # pandas writes a week as its first and last days
    periods = [None if _DAY.fullmatch(text) else named_period(text, own_period) for text in texts]
    days = [text if period is None else str(period.start_time.date()) for text, period in zip(texts, periods)]
    is_zoned = np.array([_ZONED.fullmatch(text) is not None for text in days], bool)
    written = [text if _DAY.fullmatch(text) else None for text in days]
    read = pd.DatetimeIndex(
        pd.to_datetime(pd.Series(written, dtype=object), format="ISO8601", utc=True, errors="coerce")
    )
    if read.hasnans:
        unread = [text for text, is_unread in zip(texts, read.isna()) if is_unread]
        raise DataError(f"{listing(unread, 3)} cannot be read as a date. Write the year first, as in '2020-12-31'.")
    dates = Dates(read.tz_convert(None).to_numpy())
    if not is_zoned.any():
        return in_zone(dates, zone)
    if zone is None and not is_zoned.all():
        raise DataError("Some of these times have an offset from UTC and some have none. Give it to all, or to none.")
    values = dates.values.copy()
    values[~is_zoned] = in_zone(dates[~is_zoned], zone).values
    return Dates(values, zone or datetime.UTC)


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


def durations_from_labels(labels: Labels) -> Durations:
    """Read text such as "3 days", "36h" or "01:30:00"."""
    # pandas would take a bare number for nanoseconds.
    written = [None if re.fullmatch(r"[-+\d.,e\s]*", text) else text for text in labels.texts]
    read = pd.TimedeltaIndex(pd.to_timedelta(pd.Series(written, dtype=object), errors="coerce"))
    if read.hasnans:
        unread = [text for text, is_unread in zip(labels.texts, read.isna()) if is_unread]
        raise DataError(f"{listing(unread, 3)} cannot be read as a duration. Write it as in '3 days' or '90 min'.")
    return Durations(np.append(read.to_numpy(), np.timedelta64("NaT", "s")).take(labels.codes))
