"""Giving rows their stamps, in a way that frames which have never met still agree on."""

import re
from collections.abc import Mapping
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints
from linmod.data.columns.columns import Column, Dates, Durations, Integers, Numbers, Quantity
from linmod.data.columns.date_text import dates_from_labels, is_date_text
from linmod.data.columns.labels import Labels
from linmod.data.frames.conversion import join_columns
from linmod.data.source import Block, Key, ReadPlan, Source
from linmod.errors import listing
from linmod.expression.evaluate import blame
from linmod.expression.values import as_quantity, needs_rows
from linmod.sample.groups import groups_of_labels
from linmod.sample.time.periods import CONSECUTIVE, Period, TimeError, find_period, ticks_of
from linmod.sample.time.timeline import NO_TIME, Stamps, Timeline
from linmod.sample.time.timing import Timing

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


class _Lookup(NamedTuple):
    """A number for each of some distinct values."""

    values: np.ndarray
    numbers: Ints

    def of(self, values: np.ndarray) -> Ints:
        return self.numbers[pd.Index(self.values).get_indexer(pd.Index(values))]


class Clock(NamedTuple):
    """Stamps the rows of one frame. It may travel to a worker."""

    timing: Timing
    period: Period
    lookup: _Lookup | None = None
    """For `rank`, the rank of each of the frame's times. For `row`, how many rows each of its units has had before."""

    def stamps(self, block: Block) -> Stamps:
        """The block must be the whole frame."""
        units, is_known = _units(self.timing, block)
        ticks = np.full(len(block), NO_TIME)
        if self.timing.terms.counts_rows:
            known = units[is_known]
            before = 0 if self.lookup is None else self.lookup.of(known)
            ticks[is_known] = before + _positions_within(known)
            return Stamps(units, ticks)
        times = _times(self.timing, block)
        is_known &= ~times.is_missing()
        rows = slice(None) if is_known.all() else is_known
        if self.lookup is not None:
            ticks[rows] = self.lookup.of(times.values[rows])
        elif is_known.any():
            ticks[rows] = blame(self.timing.terms.values[0], ticks_of, times[rows], self.period.tick)
        return Stamps(units, ticks)


class Clocks(NamedTuple):
    """The clocks of all the frames of a source."""

    timing: Timing
    period: Period
    lookups: Mapping[Key, _Lookup] = {}

    def of(self, frame_key: Key) -> Clock:
        return Clock(self.timing, self.period, self.lookups.get(frame_key))

    def parcels(self) -> dict[Key, object]:
        """The lookups as parcels, for a pass in which each frame is one block."""
        return {(*frame_key, 0): lookup for frame_key, lookup in self.lookups.items()}

    def without_lookups(self) -> "Clocks":
        return self._replace(lookups={})

    def stamps(self, block: Block) -> Stamps:
        """The stamps of a block whose parcel is from `parcels`."""
        lookup = block.parcel if isinstance(block.parcel, _Lookup) else None
        return Clock(self.timing, self.period, lookup).stamps(block)

    def timeline(self, stamps: Stamps) -> Timeline:
        """The timeline of these rows, provided that no unit has a time twice."""
        timeline = Timeline(stamps, self.period.length)
        row = timeline.repeated_row()
        if row is None:
            return timeline
        timing = self.timing
        example = "" if timing.terms.is_ranked else f", as {self.period.label(int(stamps.ticks[row]))} does"
        if timing.terms.panel is not None:
            raise TimeError(
                f"The time ({timing.time_name}) repeats within a unit of {timing.panel_name}{example}. "
                "Remove the duplicate rows, or name finer units, as in panel='firm:plant'."
            )
        raise TimeError(
            f"The time ({timing.time_name}) repeats{example}, so a row has no one row before it. Name the units, as "
            "in panel='firm'. If the rows are one series in order, pass time='row()'."
        )


def set_clocks(timing: Timing, source: Source, plan: ReadPlan) -> Clocks:
    """Find the length of a period from all the source's rows. It takes a pass, unless the fit has settled it."""
    plan = timing.added_to(plan)._replace(whole=True, parcels={})
    if timing.terms.counts_rows:
        return Clocks(timing, CONSECUTIVE, _rows_before(source.reduce(partial(_count_rows, timing), or_, plan)))
    if timing.period is not None and not timing.terms.is_ranked:
        return Clocks(timing, timing.period)
    by_frame = source.reduce(partial(_distinct_times, timing), or_, plan)
    if not by_frame:
        return Clocks(timing, CONSECUTIVE)
    times = as_quantity(joined(list(by_frame.values()), timing.time_name))
    if not timing.terms.is_ranked:
        return Clocks(timing, blame(timing.terms.values[0], find_period, times))
    in_order = np.unique(times.values)
    lookups = {key: _Lookup(own.values, in_order.searchsorted(own.values)) for key, own in by_frame.items()}
    return Clocks(timing, CONSECUTIVE, lookups)


def joined(columns: list[Column] | list[Quantity], name: str) -> Column:
    """The rows of several frames' columns, one after another. Halving copies each value only log n times."""
    if len(columns) == 1:
        return columns[0]
    first, second = joined(columns[: len(columns) // 2], name), joined(columns[len(columns) // 2 :], name)
    if first.is_missing().all() and second.is_missing().all():
        # Columns without values do not show their type, so they need not agree on it.
        return (first if len(first) else second)[np.zeros(len(first) + len(second), np.intp)]
    try:
        return join_columns(first, second)
    except TypeError:
        message = f"{name} has different types in different parts of the data, which cannot be joined. Give it one."
        raise TimeError(message) from None


def _times(timing: Timing, block: Block) -> Quantity:
    (node,) = timing.terms.values
    with np.errstate(all="ignore"):
        column = blame(node, needs_rows, timing.expressions.evaluator(block).value(node))
    if not isinstance(column, Labels) or not column.has_text or column.level_codes is not None:
        return as_quantity(column)
    if all(map(_WHOLE_NUMBER.fullmatch, column.texts)):
        # Years that are stored as text are the same times as years that are stored as numbers.
        return Integers(column.mapped(list(map(int, column.texts)), 0, np.int64), column.is_missing())
    if others := [text for text in column.texts if not is_date_text(text)]:
        raise TimeError(
            node.span.annotate(
                f"Times must be whole numbers or dates, and {node.text} has text such as {listing(others, 3)}. Convert "
                f"it with pandas.to_datetime; for numbers or ordered categories write time='as.numeric({node.text})'."
            )
        )
    return blame(node, dates_from_labels, column)


class _Units(NamedTuple):
    numbers: Ints
    """Equal for the rows of one unit, in whichever frame they are."""
    is_known: Bools
    """Whether the row has a unit."""


def _units(timing: Timing, block: Block) -> _Units:
    evaluator = timing.expressions.evaluator(block)
    with np.errstate(all="ignore"):
        variables = [evaluator.labels(node) for node in timing.terms.units]
    is_known = reduce(np.logical_and, (labels.codes >= 0 for labels in variables), np.ones(len(block), bool))
    if block.is_whole and len(variables) == 1:
        # There is no other frame to agree with, so the labels need not be hashed.
        return _Units(variables[0].codes, is_known)
    units = np.zeros(len(block), np.int64)
    if variables and is_known.any():
        codes, keys = groups_of_labels([labels[is_known] for labels in variables])
        units[is_known] = keys.view(np.int64).take(codes)
    return _Units(units, is_known)


def _positions_within(units: Ints) -> Ints:
    if (units == units[:1]).all():
        return np.arange(len(units))
    return pd.Series(units).groupby(units, sort=False).cumcount().to_numpy()


def _distinct_times(timing: Timing, block: Block) -> dict[Key, Quantity]:
    times = _times(timing, block)
    missing = times.is_missing()
    if missing.all():
        return {}
    present = times[~missing] if missing.any() else times
    distinct: np.ndarray = pd.unique(present.values)
    match present:
        case Dates():
            return {block.frame_key: Dates(distinct, present.zone, present.period)}
        case Durations():
            return {block.frame_key: Durations(distinct)}
    return {block.frame_key: Integers(distinct) if isinstance(present, Integers) else Numbers(distinct)}


def _count_rows(timing: Timing, block: Block) -> dict[Key, _Lookup]:
    if block.is_whole:
        return {}
    units, is_known = _units(timing, block)
    return {block.frame_key: _Lookup(*np.unique(units[is_known], return_counts=True))}


def _rows_before(counts: Mapping[Key, _Lookup]) -> dict[Key, _Lookup]:
    """From each frame's number of rows for each unit, the number in the frames before it."""
    if not counts:
        return {}
    units, sizes = (np.concatenate(arrays) for arrays in zip(*counts.values()))
    before = pd.Series(sizes).groupby(units, sort=False).cumsum().to_numpy() - sizes
    ends = np.cumsum([len(own.values) for own in counts.values()])
    return {key: _Lookup(own.values, part) for (key, own), part in zip(counts.items(), np.split(before, ends[:-1]))}
