"""Levels that stand on a scale, because they are numbers or dates.

The scale is read from the labels, so it is the same whether the column held numbers, dates or their text, and
whether or not the model has been saved.
"""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.date_text import is_date_text, named_period
from linmod.design.levels import Factor

_WHOLE_DAYS = re.compile(r"(-?\d+) days( \+00:00:00)?")
"""How pandas prints a difference of two dates."""
_EPOCH, _DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")


class Extent(NamedTuple):
    """The ends of what some text names on a scale. They differ for a period, such as the month "2020-03"."""

    first: float
    last: float


class LevelScale(NamedTuple):
    """The value of each of a factor's levels. A date is days since 1970, and a period is its first day."""

    values: Floats
    is_dates: bool

    def locate(self, text: str) -> Extent | None:
        """Where a number or a date lies, whether or not it is a level; None if the text is not one."""
        return _date(text) if self.is_dates else _number(text)


def level_scale(factor: Factor) -> LevelScale | None:
    """The factor's scale, if every level is a number or every level is a date."""
    if all(_number(label) for label in factor.labels):
        read, is_dates = _number, False
    else:
        read, is_dates = _date, True
    values = []
    for label in factor.labels:
        extent = read(label)
        if extent is None:
            return None
        values.append(extent.first)
    return LevelScale(np.array(values), is_dates)


def _number(text: str) -> Extent | None:
    if days := _WHOLE_DAYS.fullmatch(text):
        text = days[1]
    # Python would read the label "1_2" as twelve.
    if "_" in text:
        return None
    try:
        value = float(text.replace("- ", "-"))
    except ValueError:
        return None
    return Extent(value, value) if math.isfinite(value) else None


def _date(text: str) -> Extent | None:
    # pandas writes a week as its first and last days.
    text = text.partition("/")[0]
    try:
        if (period := named_period(text)) is not None:
            return Extent(_days(period.start_time), _days(period.end_time.floor("s")))
        if is_date_text(text):
            moment = _days(pd.Timestamp(text))
            return Extent(moment, moment)
    except ValueError:
        return None
    return None


def _days(moment: pd.Timestamp) -> float:
    """Days since 1970 by the local clock, so that a date is a whole number in any time zone."""
    return float((moment.tz_localize(None).to_datetime64() - _EPOCH) / _DAY)
