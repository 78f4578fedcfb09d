"""`cut`, which makes a factor of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from linmod.arrays import Bools
from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import is_blank
from linmod.data.columns.date_text import dates_from_text, durations_from_labels, is_date_text, is_year_text
from linmod.data.columns.labels import RANKED_CATEGORIES, Labels
from linmod.errors import DataError, FormulaError
from linmod.expression.arguments import flag, level_texts, saved_flag, whole_number
from linmod.expression.comparison import comparable, compare, of_one_kind
from linmod.expression.functions.record import Arguments, Function, Learner, Learning, State
from linmod.expression.statistics import MOMENTS
from linmod.expression.values import Constant, Value, as_column, as_constant, column_of, is_missing, needs_rows, truth

_RULES = RANKED_CATEGORIES._replace(is_explicit=True)
_FEWEST_DIGITS = 3
"""R's default for the breaks in an interval's name."""
_MOST_DIGITS = 17
"""Enough to tell any two float64 values apart."""


@dataclass(frozen=True)
class Intervals(State):
    """The intervals that `cut` sorts values into, each of which is a level."""

    breaks: tuple[Constant, ...]
    """In increasing order."""
    given_names: tuple[str, ...] | None
    closed_right: bool
    closed_end: bool
    """Whether the outermost break on the open side belongs to its interval too."""

    def __post_init__(self) -> None:
        if len(self.breaks) < 2 or not all(low < high for low, high in pairwise(self.breaks)):  # type: ignore[operator]
            raise DataError(
                "The breaks are not distinct. Give distinct breaks, for values that vary. "
                "If they are quantiles, tied values make some equal: ask for fewer."
            )
        if self.given_names is not None and not len(set(self.given_names)) == len(self.given_names) == self.count:
            raise FormulaError(f"There are {self.count} intervals. Give as many distinct labels.")

    @property
    def count(self) -> int:
        return len(self.breaks) - 1

    @property
    def names(self) -> tuple[str, ...]:
        if self.given_names is not None:
            return self.given_names
        pairs = pairwise(_break_texts(self.breaks))
        names = [f"({low},{high}]" if self.closed_right else f"[{low},{high})" for low, high in pairs]
        if self.closed_end:
            end = 0 if self.closed_right else -1
            names[end] = f"[{names[end][1:-1]}]"
        return tuple(names)

    def apply(self, x: Value) -> Labels:
        column = needs_rows(x)
        if is_blank(column):
            return Labels(np.full(len(column), -1), self.names, _RULES)
        if all(isinstance(edge, int | float) for edge in self.breaks):
            values, edges = comparable(of_one_kind(column, column_of(self.breaks)))
            codes = edges.searchsorted(values, "left" if self.closed_right else "right") - 1
        else:
            # A date or a duration is in the interval that starts at the last break that it has passed.
            beyond = ">" if self.closed_right else ">="
            codes = np.sum([self._is(column, beyond, edge) for edge in self.breaks], 0) - 1
        if self.closed_end:
            end, interval = (0, 0) if self.closed_right else (-1, self.count - 1)
            codes[self._is(column, "==", self.breaks[end])] = interval
        return Labels(np.where((codes < self.count) & ~column.is_missing(), codes, -1), self.names, _RULES)

    @staticmethod
    def _is(column: Value, operator: str, edge: Constant) -> Bools:
        return truth(compare(operator, column, edge)) > 0

    def saved(self) -> dict[str, object]:
        return {"breaks": self.breaks, "names": self.names, "right": self.closed_right, "end": self.closed_end}

    @classmethod
    def restore(cls, saved: Any) -> Self:
        if not all(isinstance(name, str) for name in saved["names"]) or not isinstance(saved["breaks"], list):
            raise ValueError("the intervals of cut are unsound")
        if not all(isinstance(edge, Constant) and not isinstance(edge, str) for edge in saved["breaks"]):
            raise ValueError("the breaks of cut are unsound")
        return cls(tuple(saved["breaks"]), tuple(saved["names"]), saved_flag(saved["right"]), saved_flag(saved["end"]))


class _EqualIntervals(Intervals):
    """Intervals whose breaks were computed from the data's range, as plain numbers."""

    def for_column(self, learned_from: ColumnType) -> State:
        if not learned_from.is_time:
            return self
        edges = learned_from.from_floats(np.array(self.breaks))
        return replace(self, breaks=tuple(as_constant(edges[place : place + 1]) for place in range(len(edges))))


def _break_texts(breaks: Sequence[Constant]) -> list[str]:
    """Numbers get as few digits as tell them apart, and at least three, as in R."""
    if not all(isinstance(edge, int | float) for edge in breaks):
        return level_texts(tuple(breaks), "breaks")
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        # Adding zero turns −0 into 0.
        texts = [f"{float(edge) + 0:.{digits}g}".replace("inf", "Inf") for edge in breaks]  # type: ignore[arg-type]
        if len(set(texts)) == len(texts):
            return texts
    return [str(edge) for edge in breaks]


def _learn_cut(
    breaks: Value, labels: Value | None = None, right: Value | None = None, include_lowest: Value = False
) -> Learning:
    names = None if labels is None else tuple(level_texts(labels, "labels"))
    closed_right = right is None or flag(right, "right")
    closed_end = flag(include_lowest, "include.lowest")
    if isinstance(breaks, tuple) and len(breaks) > 1:
        given = _in_order([_read_break(edge) for edge in breaks])
        if right is None and isinstance(given[0], pd.Timestamp | pd.Period):
            closed_right = False  # as in R, a date starts its interval: the first of a month belongs to that month
        return Intervals(given, names, closed_right, closed_end)
    count = whole_number(breaks, "breaks", 2)
    moments = yield MOMENTS
    with np.errstate(all="ignore"):
        edges = np.linspace(moments.lowest, moments.highest, count + 1)
        # As in R, the outer breaks move out by a thousandth of the range, so that the extremes are inside.
        edges[[0, -1]] += np.array([-1, 1]) * (moments.highest - moments.lowest) / 1000
    return _EqualIntervals(tuple(edges.tolist()), names, closed_right, closed_end)


def _read_break(edge: Constant) -> Constant:
    if not isinstance(edge, str):
        return edge
    if is_date_text(edge) or is_year_text(edge):
        return as_constant(dates_from_text([edge]))
    return as_constant(durations_from_labels(as_column(edge).as_labels()))


def _in_order(breaks: list[Constant]) -> tuple[Constant, ...]:
    if any(isinstance(edge, pd.Timedelta) for edge in breaks):
        breaks = [pd.Timedelta(0, "s") if edge == 0 else edge for edge in breaks]
    try:
        return tuple(sorted(breaks))
    except TypeError:
        raise FormulaError("The breaks must be all numbers, all dates or all durations.") from None


def _missing(arguments: Arguments, result: Value, missing: Bools) -> Bools:
    """A value outside the breaks is missing, as in R."""
    return missing | (is_missing(result) & ~is_missing(arguments["x"]))


FUNCTIONS = {"cut": Function(Learner(_learn_cut, Intervals), lists=("breaks", "labels"), missing=_missing)}
