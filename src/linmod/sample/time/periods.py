"""How long one period is, and times as whole numbers."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.arrays import Ints
from linmod.data.columns.column_types import describe
from linmod.data.columns.columns import LARGEST_EXACT, Dates, Durations, Integers, Numbers, Quantity
from linmod.errors import DataError, counted

Tick = Literal["number", "month", "day", "nanosecond"]
LARGEST_TICK = 2**62
"""Ticks are smaller than this, so that the difference of two cannot overflow."""
_FIRST_GUESS = 64
"""So many differences nearly always have the divisor of all, which a division confirms faster than Euclid could."""
_NAMED_PERIODS = {"month": {"year": 12, "quarter": 3}, "day": {"week": 7}}


class TimeError(DataError):
    """The rows cannot be put in order of time."""


class Period(NamedTuple):
    """One step in time. Times are counted in ticks, and a period is a whole number of those."""

    tick: Tick
    length: int

    def __str__(self) -> str:
        if self.tick == "number":
            return f"{self.length:,}"
        if self.tick == "nanosecond":
            return str(pd.Timedelta(self.length, "ns")).removeprefix("0 days ")
        for name, ticks in _NAMED_PERIODS[self.tick].items():
            if self.length % ticks == 0:
                return counted(self.length // ticks, name)
        return counted(self.length, self.tick)

    def label(self, tick: int) -> str:
        """A time as the user would write it."""
        if self.tick == "number":
            return str(tick)
        if self.tick == "nanosecond":
            return str(pd.Timestamp(tick))
        return str(np.datetime64(tick, "M" if self.tick == "month" else "D"))


CONSECUTIVE = Period("number", 1)


def find_period(times: Quantity) -> Period:
    """The longest step on which all these times lie. None of them is missing."""
    if isinstance(times, Dates):
        tick = _calendar_tick(times)
    else:
        tick = "nanosecond" if isinstance(times, Durations) else "number"
    return Period(tick, common_divisor(ticks_of(times, tick)))


def common_divisor(ticks: Ints) -> int:
    """The greatest common divisor of the differences; 1 if there are none."""
    differences = ticks - ticks[:1]
    guess = int(np.gcd.reduce(differences[:_FIRST_GUESS]))
    if guess == 1 or (guess and not (differences % guess).any()):
        return guess
    return int(np.gcd.reduce(differences)) or 1


def _calendar_tick(dates: Dates) -> Tick:
    """Months if the dates share their day of the month, and days if they share only their time on the local clock."""
    local = dates.local()
    days = local.astype("datetime64[D]")
    clock = local - days
    # Where the clocks go forward at midnight, the first moment of that day is one o'clock.
    if (clock != clock[0]).any() and not _start_their_days(dates, days):
        return "nanosecond"
    months = days.astype("datetime64[M]")
    day_of_month = (days - months).astype(np.int64) + 1
    month_length = ((months + 1).astype("datetime64[D]") - months).astype(np.int64)
    # A month that is too short for the shared day has its last instead. That makes month ends the 31st.
    if (day_of_month == np.minimum(day_of_month.max(), month_length)).all():
        return "month"
    return "day"


def _start_their_days(dates: Dates, days: NDArray[np.datetime64]) -> bool:
    if dates.zone is None:
        return False
    just_before = Dates(dates.values - np.timedelta64(1, "s"), dates.zone).local()
    return bool((just_before.astype("datetime64[D]") < days).all())


def ticks_of(times: Quantity, tick: Tick) -> Ints:
    """Times, of which none is missing, as whole numbers."""
    if isinstance(times, Numbers | Integers):
        if tick == "number":
            return _whole_numbers(times)
    elif tick == "nanosecond":
        return _nanoseconds(times)
    elif isinstance(times, Dates) and tick != "number":
        days = times.local().astype("datetime64[D]").astype(np.int64)
        return days if tick == "day" else _months_of(days)
    raise TimeError(f"The time has {describe(times)}, unlike the fitted time. Give it the same type.")


def _months_of(days: Ints) -> Ints:
    """The calendar is slow to consult, so a long column looks its days up in a table of them."""
    first, last = int(days.min()), int(days.max())
    if last - first > len(days):
        return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    table = np.arange(first, last + 1).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return table.take(days - first)


def _nanoseconds(times: Dates | Durations) -> Ints:
    one_step = np.diff(np.arange(2).astype(times.values.dtype))
    scale = int(one_step.astype("timedelta64[ns]").astype(np.int64)[0])
    stored = times.values.astype(np.int64)
    if int(np.abs(stored).max()) * scale >= LARGEST_TICK:
        raise TimeError("Times within a day must lie between the years 1824 and 2115. Number the periods instead.")
    return stored * scale


def _whole_numbers(times: Numbers | Integers) -> Ints:
    if isinstance(times, Integers):
        if times.largest_size() >= LARGEST_TICK:
            raise TimeError("The times are too large to count periods between. Use time='rank(...)'.")
        return times.values.astype(np.int64, copy=False)
    values = times.as_floats()
    is_whole = (values == np.rint(values)) & (np.abs(values) < LARGEST_EXACT)
    if not is_whole.all():
        raise TimeError(
            f"Times must be whole numbers or dates, and {values[~is_whole][0]:g} is neither. Number the periods, as "
            "in time='round(4*t)' for quarters, or take the observed times as consecutive with time='rank(t)'."
        )
    return values.astype(np.int64)
