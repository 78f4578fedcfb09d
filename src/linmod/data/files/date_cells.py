"""Reading cells of text as dates."""

import datetime
import re
import zoneinfo
from collections.abc import Set
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
           "november", "december")  # fmt: skip
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_DAY = "|".join(
    [
        r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",
        r"\d\d?\. \d\d?\. \d{4}",
        r"\d{4}年\d\d?月\d\d?日",
        rf"\d\d?[- /]?{_MONTH}[- /]?\d{{2,4}}",
        rf"{_MONTH} \d\d?,? \d{{4}}",
    ]
)
_DAY_THEN_REST = rf"(?i)^(?:{_WEEKDAY})?(?P<day>{_DAY})(?:(?:T|:|,? +)(?P<clock>.+))?$"
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(z|utc|[+-]\d\d(?::?\d\d)?)?", re.IGNORECASE)
_NOT_A_TIME = np.timedelta64("NaT", "us")
_MINUTE = np.timedelta64(1, "m")


class Offset(NamedTuple):
    """How far ahead of UTC the clock was, at one moment."""

    moment: datetime.datetime
    minutes: int


class ReadDates(NamedTuple):
    """Text cells read as dates."""

    values: np.ndarray
    """In UTC where a cell gives its offset; NaT where a cell is empty or does not fit."""
    offsets: np.ndarray
    """NaT where a cell gives none."""

    def seen_offsets(self) -> frozenset[Offset]:
        """The first and the last moment of each day under each offset, which is enough to tell the zone."""
        known = ~np.isnat(self.offsets)
        if not known.any():
            return frozenset()
        moments, minutes = pd.Series(self.values[known]), self.offsets[known] // _MINUTE
        ends = moments.groupby([minutes, moments.dt.floor("D")]).agg(["min", "max"])
        return frozenset(
            Offset(moment.to_pydatetime(), int(own))
            for name in ends
            for own, moment in zip(ends.index.get_level_values(0), ends[name])
        )


def looks_like_a_date(text: str) -> bool:
    return re.match(_DAY_THEN_REST, text) is not None


def read_dates(cells: pa.Array, day_first: bool, date_format: str | None) -> ReadDates:
    """Each cell by the user's format if that fits, and otherwise by its own form. `day_first` is for 01/02/2024."""
    if date_format is None:
        return _by_own_form(cells, day_first)
    stated = pd.to_datetime(cells.to_pandas(), format=date_format, utc=True, errors="coerce")
    values = stated.dt.tz_convert(None).dt.as_unit("us").to_numpy()
    if date_format.replace("%", "").isalpha():  # in a run of digits, each part must have its full width
        is_in_full = stated.dt.strftime(date_format).str.lower() == cells.to_pandas().str.lower()
        values = np.where(is_in_full, values, np.datetime64("NaT", "us"))
    others = _by_own_form(cells, None)
    stated_offset = np.timedelta64(0, "us") if "%z" in date_format else _NOT_A_TIME
    offsets = np.where(np.isnat(values), others.offsets, stated_offset)
    return ReadDates(np.where(np.isnat(values), others.values, values), offsets)


def _by_own_form(cells: pa.Array, day_first: bool | None) -> ReadDates:
    first = cells.drop_null()[:1].to_pylist()
    if first and re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?", first[0]):
        try:
            values = cells.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
            return ReadDates(values, np.full(len(cells), _NOT_A_TIME))
        except pa.ArrowInvalid:
            pass  # some cell has another form, and the slower way below takes each on its own
    # Days and times of day each repeat far more than the two together do, so each distinct one is read once.
    parts = pc.extract_regex(cells, _DAY_THEN_REST)
    day, clock = (pc.struct_field(parts, place).fill_null("").dictionary_encode() for place in (0, 1))
    days = np.array([_day(text, day_first) for text in day.dictionary.to_pylist()], "datetime64[us]")
    clocks = np.array([_clock(text) for text in clock.dictionary.to_pylist()], "timedelta64[us]").reshape(-1, 2)
    since_midnight, offsets = clocks[clock.indices.to_numpy()].T
    local = days[day.indices.to_numpy()] + since_midnight
    return ReadDates(np.where(np.isnat(offsets), local, local - offsets), offsets)


def _day(text: str, day_first: bool | None) -> datetime.date | None:
    """A year of two digits is never read: it leaves open the century, and often which number is the year."""
    numbers, words = re.findall(r"\d+", text), re.findall(r"[a-z]+", text.lower())
    if words:
        months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(words[0])]
        day, year = numbers
        month = str(months[0]) if months else "0"
    elif len(numbers) != 3:
        return None
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    elif day_first is None:
        return None
    elif day_first:
        day, month, year = numbers
    else:
        month, day, year = numbers
    try:
        return datetime.date(int(year), int(month), int(day)) if len(year) == 4 else None
    except ValueError:
        return None


class _Clock(NamedTuple):
    """What follows the day in a cell."""

    since_midnight: datetime.timedelta | None
    """None if the text is no time of day."""
    offset: datetime.timedelta | None = None
    """From UTC; None if the text gives none."""


def _clock(text: str) -> _Clock:
    if not text:
        return _Clock(datetime.timedelta())
    match = _CLOCK.fullmatch(text)
    if match is None:
        return _Clock(None)
    hours, minutes, seconds, half, zone = int(match[1]), int(match[2]), float(match[3] or 0), match[4], match[5]
    if hours > (12 if half else 24) or minutes > 59 or seconds >= 61:
        return _Clock(None)
    if half:
        hours = hours % 12 + (12 if half.lower() == "pm" else 0)
    elapsed = datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    if zone is None:
        return _Clock(elapsed)
    if zone.isalpha():
        return _Clock(elapsed, datetime.timedelta())
    offset = datetime.timedelta(hours=int(zone[1:3]), minutes=int(zone[3:].lstrip(":") or 0))
    return _Clock(elapsed, -offset if zone[0] == "-" else offset)


def zone_with(offsets: Set[Offset]) -> datetime.tzinfo | None:
    """A zone whose clocks showed all these times. Text gives only offsets, and `month()` needs the local date."""
    distinct = {offset.minutes: offset for offset in offsets}
    if len(distinct) < 2:
        return datetime.timezone(datetime.timedelta(minutes=min(distinct))) if distinct else None
    for name in sorted(zoneinfo.available_timezones()):
        zone = zoneinfo.ZoneInfo(name)
        if all(
            moment.replace(tzinfo=datetime.UTC).astimezone(zone).utcoffset() == datetime.timedelta(minutes=minutes)
            for moment, minutes in (*distinct.values(), *offsets)
        ):
            return zone
    return datetime.UTC  # the rows come from several zones
