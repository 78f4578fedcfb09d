"""A source whose blocks can be read at other times, as `lag`, `lead` and `diff` need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import add, or_
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.data.memory import MemorySource
from linmod.data.source import Block, FindNeighbours, Key, Merge, ReadPlan, Source, T
from linmod.expression.bound import Reach
from linmod.sample.time.clocks import Clock, Clocks, joined, set_clocks
from linmod.sample.time.loans import plan_loans
from linmod.sample.time.timeline import Stamps, Timeline, join_stamps, positions_among
from linmod.sample.time.timing import Timing


@dataclass(frozen=True, eq=False)
class FrameNeighbours:
    """The `Neighbours` of one frame. The timeline has the frame's own rows, and then those that it has borrowed."""

    timeline: Timeline
    borrowed: Mapping[str, Column] = field(default_factory=dict)

    def __call__(self, block: Block) -> "FrameNeighbours":
        """Data in memory keeps its order, so it is matched once, and every pass finds the same neighbours."""
        return self

    def positions(self, block: Block) -> Ints:
        return self.timeline.remembered(block.lag)[block.first : block.stop]

    def with_borrowed(self, name: str, own: Column) -> Column:
        if name not in self.borrowed:
            return own
        borrowed = self.borrowed[name]
        return joined([own, borrowed.as_labels() if isinstance(own, Labels) else borrowed], name)


class Borrowed(NamedTuple):
    """Some rows of other frames, with the columns that lags read."""

    stamps: Stamps
    columns: Mapping[str, Column]

    def take(self, rows: Ints) -> "Borrowed":
        columns = {name: _compact(column[rows]) for name, column in self.columns.items()} if len(rows) else {}
        return Borrowed(self.stamps.take(rows), columns)

    def beside(self, own: Stamps, period_length: int) -> FrameNeighbours:
        return FrameNeighbours(Timeline(join_stamps([own, self.stamps]), period_length), self.columns)


def _compact(column: Column) -> Column:
    """A few rows of text must not carry along every label that the others have."""
    if not isinstance(column, Labels) or column.rules.is_declared or column.level_codes is not None:
        return column
    present = np.unique(column.codes[column.codes >= 0])
    codes = np.where(column.codes < 0, -1, present.searchsorted(column.codes))
    return Labels(codes, tuple(column.levels[code] for code in present), column.rules)


def _match_frame(clock: Clock, borrowed: Borrowed, block: Block) -> FrameNeighbours:
    return borrowed.beside(clock.stamps(block), clock.period.length)


class MatchedSource(Source):
    """Another source, with each frame's neighbours in time."""

    def __init__(self, source: Source, timing: Timing, neighbours: Mapping[Key, FindNeighbours]) -> None:
        self._source, self._timing, self._neighbours = source, timing, neighbours
        self.names, self.attached, self.paths = source.names, source.attached, source.paths
        self.index_names, self.dated_index = source.index_names, source.dated_index
        self.has_positions = source.has_positions

    @property
    def unmatched(self) -> Source:
        return self._source

    def matched_like(self, source: Source) -> Source:
        return MatchedSource(source, self._timing, self._neighbours)

    def only(self, names: Sequence[str]) -> Source:
        return self.matched_like(self._source.only(names))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        return self._source.reduce(function, merge, self._matched(plan))

    def tabulate(self, function: Callable[[Block], Any], plan: ReadPlan, template: Callable[[], Any]) -> Any:
        return self._source.tabulate(function, self._matched(plan), template)

    def _matched(self, plan: ReadPlan) -> ReadPlan:
        return self._timing.added_to(plan)._replace(neighbours=self._neighbours)


class Matched(NamedTuple):
    source: Source
    timing: Timing
    """With the length of its period."""


def match_rows(source: Source, timing: Timing, reach: Reach, plan: ReadPlan) -> Matched:
    """Match all the source's rows by time, whichever of them a fit goes on to use.

    Data in several frames takes three passes: for the period, for the stamps, and for the rows that are lent.
    """
    source = source.unmatched
    plan = lending_plan(timing, reach, plan)
    clocks = set_clocks(timing, source, plan)
    timing = timing._replace(period=clocks.period)
    stamps = source.reduce(partial(stamp_frame, clocks.without_lookups()), or_, plan._replace(parcels=clocks.parcels()))
    if isinstance(source, MemorySource):
        ((key, own),) = stamps.items()
        return Matched(MatchedSource(source, timing, {key: FrameNeighbours(clocks.timeline(own))}), timing)
    loans = plan_loans(clocks, stamps, reach.periods)
    pool = fetch_rows(source, clocks, loans.lent, plan, reach.columns)
    neighbours = {key: partial(_match_frame, clocks.of(key), pool.take(rows)) for key, rows in loans.borrowed.items()}
    return Matched(MatchedSource(source, timing, neighbours), timing)


def lending_plan(timing: Timing, reach: Reach, plan: ReadPlan) -> ReadPlan:
    """The plan of a pass that has each frame as one block, with its times and the columns that lags read."""
    columns = tuple(dict.fromkeys([*plan.columns, *sorted(reach.columns)]))
    return timing.added_to(plan._replace(columns=columns, whole=True, parcels={}))


def stamp_frame(clocks: Clocks, block: Block) -> dict[Key, Stamps]:
    return {block.frame_key: clocks.stamps(block)}


class Request(NamedTuple):
    """The parcel that asks a frame for some of its rows."""

    clock: Clock
    wanted: Stamps


def fetch_rows(
    source: Source, clocks: Clocks, wanted: Mapping[Key, Stamps], plan: ReadPlan, names: frozenset[str]
) -> Borrowed:
    """The rows with these stamps, from each frame in turn."""
    if not wanted:
        return Borrowed(Stamps(np.zeros(0, np.int64), np.zeros(0, np.int64)), {})
    requests = {(*key, 0): Request(clocks.of(key), stamps) for key, stamps in wanted.items()}
    parts = source.reduce(partial(_lend, names), add, plan._replace(parcels=requests))
    columns = {name: joined([part[name] for part in parts], name) for name in names}
    return Borrowed(join_stamps(list(wanted.values())), columns)


def _lend(names: frozenset[str], block: Block) -> list[dict[str, Column]]:
    request = block.parcel
    if not isinstance(request, Request):
        return []
    rows = positions_among(request.wanted, request.clock.stamps(block))
    return [{name: _compact(block.stored(name)[rows]) for name in names}]
