"""Passes for statistics that relate each used row to those just before it, such as Newey and West's."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add, or_
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.data.memory import MemorySource
from linmod.data.source import Key, Merge, T
from linmod.design.screening import RowList
from linmod.errors import counted
from linmod.linalg.rows import Rows, join_rows
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample
from linmod.sample.time.clocks import Clock, Clocks, set_clocks
from linmod.sample.time.loans import plan_loans
from linmod.sample.time.matching import Request
from linmod.sample.time.periods import CONSECUTIVE, TimeError
from linmod.sample.time.timeline import Stamps, join_stamps, positions_among


class Run(NamedTuple):
    """Some used rows, and where each is in a series that has a slot for every period.

    Gaps in time are empty slots, and so many separate two units that no statistic relates their rows.
    """

    rows: Rows
    slots: Ints | None
    """Each row's slot; None if the rows are consecutive and in order."""
    own: slice | Ints
    """The slots of the rows that this run accounts for. The others are there only as their predecessors."""

    def series(self, values: Floats) -> Floats:
        """Values for the rows, in their slots, with zeros in the gaps."""
        if self.slots is None:
            return values
        series = np.zeros((self.slots.max() + 1, *values.shape[1:]))
        series[self.slots] = values
        return series

    def earlier(self, series: Floats, periods: int) -> Floats:
        """For each of the run's own rows, the series so many periods before; zero where there is no row."""
        if not periods:
            return series[self.own]
        return np.concatenate([np.zeros((periods, *series.shape[1:])), series])[: len(series)][self.own]

    def pieces(self, depth: int, height: int) -> Iterator["Run"]:
        """Runs of `height` slots, each with the `depth` before it, that together account for the same rows."""
        if self.slots is None:
            assert isinstance(self.own, slice)
            for start in range(self.own.start, len(self.rows), height):
                yield Run(self.rows[max(0, start - depth) : start + height], None, slice(min(start, depth), None))
            return
        length = int(self.slots.max()) + 1
        row_in_slot, is_own = np.full(length, -1), np.zeros(length, bool)
        row_in_slot[self.slots], is_own[self.own] = np.arange(len(self.rows)), True
        for start in range(0, length, height):
            first = max(0, start - depth)
            own = is_own[start : start + height].nonzero()[0] + start - first
            if len(own):
                rows = row_in_slot[first : start + height]
                slots = (rows >= 0).nonzero()[0]
                yield Run(self.rows[rows[slots]], slots, own)


class _Earlier(NamedTuple):
    """A block's parcel: the used rows of other blocks that come just before its own."""

    rows: Rows | None
    clock: Clock | None = None
    stamps: Stamps | None = None
    """The clock of the block's frame and the stamps of those rows, unless the order is that of the rows."""


def run_of(batch: Batch, depth: int) -> Run:
    """A batch of a `SerialOrder`'s sample with its predecessors. Its own rows stay in the batch's order."""
    parcel = batch.observed.block.parcel
    earlier = parcel if isinstance(parcel, _Earlier) else _Earlier(None)
    rows = batch.rows if earlier.rows is None else join_rows([earlier.rows, batch.rows])
    own = slice(len(rows) - len(batch.rows), None)
    if earlier.clock is None:
        return Run(rows, None, own)
    stamps = used_stamps(earlier.clock.stamps(batch.observed.block), batch)
    if earlier.stamps is not None:
        stamps = join_stamps([earlier.stamps, stamps])
    slots = Clocks(earlier.clock.timing, earlier.clock.period).timeline(stamps).slots(depth)
    return Run(rows, slots, slots[own])


def used_stamps(stamps: Stamps, batch: Batch) -> Stamps:
    """From the stamps of a block's rows, those of the used ones. The fit has left out any that lack a named time."""
    used = Stamps(*map(batch.observed.used, stamps))
    if not used.is_known.all():
        is_unknown = batch.observed.among_all_rows(np.where(used.is_known, 0.0, 1.0)) == 1
        raise TimeError(
            f"The date index is missing in {RowList.of(batch.observed.block, is_unknown)}, which the fit uses. "
            "Drop those rows, or give the time as time=, which leaves them out."
        )
    return used


@dataclass(frozen=True, eq=False)
class SerialOrder:
    """A sample in which each block knows the used rows up to `depth` periods before its own."""

    sample: Sample
    depth: int

    def reduce(self, function: Callable[[Run], T], merge: Merge[T], height: int) -> T:
        return self.sample.reduce(partial(_over_pieces, function, merge, self.depth, height), merge)


def _over_pieces(function: Callable[[Run], T], merge: Merge[T], depth: int, height: int, batch: Batch) -> T:
    return functools.reduce(merge, map(function, run_of(batch, depth).pieces(depth, height)))


def order_description(clocks: Clocks | None, within_units: bool = True) -> str:
    """What a serial statistic's output says of the order that it took."""
    if clocks is None:
        return "in row order"
    timing = clocks.timing
    order = "in row order" if timing.terms.counts_rows else f"by {timing.time_name}"
    if clocks.period != CONSECUTIVE:
        order += f" in steps of {clocks.period}"
    return f"{order} within {timing.panel_name}" if within_units and timing.terms.panel else order


def no_neighbours(depth: int, order: str) -> str:
    return (
        f"No two rows are within {counted(depth, 'period')} of each other, {order}. "
        "If the times are irregular, take them as consecutive with time='rank(...)'; or check panel=."
    )


def sample_clocks(sample: Sample) -> Clocks | None:
    """The clocks of the sample's source, if it has a time or units."""
    if sample.timing is None:
        return None
    return set_clocks(sample.timing, sample.source.unmatched, sample.plan)


def in_whole_frames(sample: Sample, clocks: Clocks, parcels: dict[Key, object]) -> Sample:
    """The same rows with their times, and each frame as one block."""
    return replace(sample, plan=clocks.timing.added_to(sample.plan)._replace(whole=True, parcels=parcels))


def serial_order(sample: Sample, clocks: Clocks | None, depth: int) -> SerialOrder:
    """Hand each block its predecessors. That takes one pass in row order; by time, two, or none in memory."""
    if clocks is None:
        return SerialOrder(replace(sample, plan=sample.plan._replace(parcels=_last_rows(sample, depth))), depth)
    if isinstance(sample.source.unmatched, MemorySource):
        return SerialOrder(in_whole_frames(sample, clocks, {(0,): _Earlier(None, clocks.of(()))}), depth)
    stamps = in_whole_frames(sample, clocks, clocks.parcels()).reduce(partial(_stamp, clocks.without_lookups()), or_)
    loans = plan_loans(clocks, stamps, range(1, depth + 1))
    parcels: dict[Key, object] = {(*key, 0): _Earlier(None, clocks.of(key)) for key in stamps}
    if loans.lent:
        requests: dict[Key, object] = {(*key, 0): Request(clocks.of(key), own) for key, own in loans.lent.items()}
        pool = join_rows(in_whole_frames(sample, clocks, requests).reduce(_lend, add))
        for key, rows in loans.borrowed.items():
            parcels[*key, 0] = _Earlier(pool[rows], clocks.of(key), loans.pool.take(rows))
    return SerialOrder(in_whole_frames(sample, clocks, parcels), depth)


def all_in_one_run(sample: Sample, clocks: Clocks | None, depth: int) -> Run:
    """Every used row at once, for a sample that is small."""
    if clocks is None:
        return Run(join_rows(sample.over_rows(lambda rows: [rows], add)), None, slice(0, None))
    bare = clocks.without_lookups()

    def gather(batch: Batch) -> list[tuple[Rows, Stamps]]:
        return [(batch.rows, used_stamps(bare.stamps(batch.observed.block), batch))]

    rows, stamps = zip(*in_whole_frames(sample, clocks, clocks.parcels()).reduce(gather, add))
    slots = clocks.timeline(join_stamps(stamps)).slots(depth)
    return Run(join_rows(rows), slots, slots)


def _stamp(clocks: Clocks, batch: Batch) -> dict[Key, Stamps]:
    block = batch.observed.block
    return {block.frame_key: used_stamps(clocks.stamps(block), batch)}


def _lend(batch: Batch) -> list[Rows]:
    request = batch.observed.block.parcel
    if not isinstance(request, Request):
        return []
    return [batch.rows[positions_among(request.wanted, used_stamps(request.clock.stamps(batch.observed.block), batch))]]


def _last_rows(sample: Sample, depth: int) -> dict[Key, object]:
    """For each block but the first, the `depth` used rows before it."""

    def last_rows(batch: Batch) -> dict[Key, Rows]:
        # Indexing by an array copies the rows, so that the rest of the block can be freed.
        return {batch.observed.block.key: batch.rows[np.arange(len(batch.rows))[-depth:]]}

    parcels: dict[Key, object] = {}
    if not depth:
        return parcels
    earlier = None
    for key, rows in sample.reduce(last_rows, or_).items():
        if earlier is not None:
            parcels[key] = _Earlier(earlier)
        earlier = (rows if earlier is None else join_rows([earlier, rows]))[-depth:]
    return parcels
