"""Matching rows by unit and time. This sees only arrays."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints, RowIndex
from linmod.sample.time.periods import LARGEST_TICK, TimeError, common_divisor

NO_TIME = np.iinfo(np.int64).min
_SPARSEST_TABLE = 8
"""A table with a slot for every unit and period is used if it has at most this many for each row. It beats hashing."""


class Stamps(NamedTuple):
    """The unit and the time of some rows."""

    units: Ints
    """Equal for the rows of one unit."""
    ticks: Ints
    """`NO_TIME` for a row that lacks its time or its unit."""

    def take(self, rows: RowIndex) -> "Stamps":
        return Stamps(self.units[rows], self.ticks[rows])

    @property
    def is_known(self) -> Bools:
        return self.ticks != NO_TIME

    def earlier(self, ticks: int) -> "Stamps":
        return Stamps(self.units, np.where(self.is_known, self.ticks - ticks, NO_TIME))


def join_stamps(parts: Sequence[Stamps]) -> Stamps:
    if len(parts) == 1:
        return parts[0]
    return Stamps(np.concatenate([part.units for part in parts]), np.concatenate([part.ticks for part in parts]))


def positions_among(wanted: Stamps, present: Stamps) -> Ints:
    """For each wanted stamp, the position of the present row that has it, or -1."""
    both = join_stamps([present, wanted])
    places = Timeline(both, common_divisor(both.ticks[both.is_known])).places
    known = present.is_known.nonzero()[0]
    found = pd.Index(places[known]).get_indexer(pd.Index(places[len(present.ticks) :]))
    return np.append(known, -1)[found]


class Timeline:
    """Rows laid along one line, unit after unit, so that a lag is a subtraction.

    A row's place is its unit's number times the span of all the times, plus its own time within that span.
    """

    def __init__(self, stamps: Stamps, period_length: int) -> None:
        is_known = stamps.is_known
        self._known = None if is_known.all() else is_known.nonzero()[0]
        units, ticks = stamps if self._known is None else stamps.take(self._known)
        self._count = len(stamps.ticks)
        self._found: dict[int, Ints] = {}
        # New data may have times between the fitted periods, which then need places of their own.
        resolution = period_length
        if period_length > 1 and ((ticks - ticks[:1]) % period_length).any():
            resolution = math.gcd(period_length, common_divisor(ticks))
        self._period = period_length // resolution
        self._offsets = ticks - (ticks.min() if len(ticks) else 0)
        if resolution > 1:
            self._offsets //= resolution
        self._span = int(self._offsets.max(initial=0)) + 1
        if len(units) and not 0 <= units.min() <= units.max() < len(units):
            units = pd.factorize(units)[0]
        self._size = (int(units.max(initial=0)) + 1) * self._span
        if self._size >= LARGEST_TICK:
            raise TimeError("The times share no step that periods could be counted in. Use time='rank(...)'.")
        self._places = units.astype(np.int64, copy=False) * self._span + self._offsets

    @property
    def places(self) -> Ints:
        """Each row's place, or -1 for a row without a stamp."""
        return self._for_all_rows(self._places)

    def _for_all_rows(self, values: Ints) -> Ints:
        if self._known is None:
            return values
        spread = np.full(self._count, -1)
        spread[self._known] = values
        return spread

    @cached_property
    def _table(self) -> Ints | None:
        """For each place, the row that is there, or -1. The last entry is for every place that is off the line."""
        if self._size > _SPARSEST_TABLE * len(self._places):
            return None
        table: Ints = np.full(self._size + 1, -1, np.int32 if self._count < 2**31 else np.int64)
        table[self._places] = np.arange(len(self._places), dtype=table.dtype)
        return table

    @cached_property
    def _index(self) -> "pd.Index[int]":
        index = pd.Index(self._places)
        # pandas builds the hash table at the first lookup, without regard to threads, so build it before it is shared.
        index.get_indexer_for(index[:1])
        return index

    def repeated_row(self) -> int | None:
        """A row that shares its unit and time with another, if any does."""
        if self._table is not None:
            if np.count_nonzero(self._table >= 0) == len(self._places):
                return None
        elif self._index.is_unique:
            return None
        row = int(pd.Index(self._places).duplicated().argmax())
        return row if self._known is None else int(self._known[row])

    def earlier(self, periods: int) -> Ints:
        """For each row, the row of the same unit so many periods before, or -1. No stamp may repeat."""
        distance = periods * self._period
        if abs(distance) >= self._span:
            return np.full(self._count, -1)
        is_on_line = self._offsets >= distance if distance > 0 else self._offsets < self._span + distance
        wanted = np.where(is_on_line, self._places - distance, -1)
        found = self._index.get_indexer(pd.Index(wanted)) if self._table is None else self._table.take(wanted)
        found = found.astype(np.intp, copy=False)
        return found if self._known is None else self._for_all_rows(np.append(self._known, -1)[found])

    def remembered(self, periods: int) -> Ints:
        """`earlier`, found once for all the passes that ask."""
        if periods not in self._found:
            self._found[periods] = self.earlier(periods)
        return self._found[periods]

    def slots(self, depth: int) -> Ints:
        """Positions in a series that keeps each distance of up to `depth` periods, and has as few gaps as that allows.

        Rows of different units are further apart than `depth`. Every row must have a stamp, and none may repeat.
        """
        order = self._places.argsort() if self._table is None else self._table[self._table >= 0]
        places, offsets = self._places[order], self._offsets[order]
        distances = np.diff(places)
        is_near = (distances == np.diff(offsets)) & (distances <= depth)
        slots = np.zeros(len(order), np.intp)
        slots[order[1:]] = np.where(is_near, distances, depth + 1).cumsum()
        return slots
