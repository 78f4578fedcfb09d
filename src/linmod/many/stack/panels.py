"""From a batch of rows to panels: dense arrays with a matrix for each of some row sets, sized for the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.linalg.stacked.segments import Segments, SortedGroups
from linmod.linalg.stacked.triangles import VALUES_AT_ONCE
from linmod.many.groups import GroupFinder
from linmod.many.responses import ResponseReader
from linmod.sample.batch import Batch
from linmod.threads import in_parallel, without_blas_threads

_Result = TypeVar("_Result")
_LONGEST_SEGMENT = 1024
_ROWS_PER_COLUMN = 4
"""A segment has to be several times as tall as its triangle, or reducing it would gain little."""


class Bundle(NamedTuple):
    """Its row sets are numbered by pattern, and within a pattern by group."""

    responses: Ints
    """A row for each pattern, with the positions of its responses among those that are read."""
    group_count: int

    @property
    def set_count(self) -> int:
        return len(self.responses) * self.group_count


class Panel(NamedTuple):
    """Segments of some row sets, padded to one height."""

    sets: Ints
    columns: Floats
    """For each segment, a row for each column of the design and then for each response. They are not weighted."""
    weights: Floats
    """Zero for padding, and where the segment's responses are missing."""
    rows: Ints
    """Where each value comes from among the block's used rows."""


@dataclass(frozen=True, eq=False)
class BlockRows:
    """The used rows of one block, as a stack needs them."""

    layout: Layout
    rows: Rows
    groups: SortedGroups
    values: Floats | None
    """A row for each response, with NaN where it is missing. New data has none."""

    @cached_property
    def is_present(self) -> Bools | None:
        if self.values is None or not (is_missing := np.isnan(self.values)).any():
            return None
        return ~is_missing

    def over_panels(self, bundle: Bundle, function: Callable[[Panel], _Result]) -> list[_Result]:
        width = self.layout.width - 1
        pattern_count, depth = len(bundle.responses), width + bundle.responses.shape[1]
        longest = max(_LONGEST_SEGMENT, _ROWS_PER_COLUMN * width)
        pieces = []
        for segments in self.groups.segments(longest, VALUES_AT_ONCE // depth):
            step = max(1, VALUES_AT_ONCE // (depth * max(width, int(segments.lengths.max())) * len(segments.groups)))
            pieces += [
                (segments, np.arange(first, min(first + step, pattern_count)))
                for first in range(0, pattern_count, step)
            ]
        is_present, work = self.is_present, len(self.rows) * pattern_count * depth
        with without_blas_threads(work):
            return in_parallel(lambda piece: function(self._panel(bundle, is_present, *piece)), pieces, work)

    def _panel(self, bundle: Bundle, is_present: Bools | None, segments: Segments, patterns: Ints) -> Panel:
        width = self.layout.width - 1
        rows, is_real = segments.padded(width + 1)
        responses = bundle.responses[patterns, : 0 if self.values is None else None]
        columns = np.empty((len(patterns), len(rows), width + responses.shape[1], rows.shape[1]))
        design = self.layout.matrix(self.rows.reweighted(None).take(rows.ravel())).T[:width]
        columns[:, :, :width] = design.reshape(width, *rows.shape).swapaxes(0, 1)
        weights = is_real.astype(float) if self.rows.weights is None else is_real * self.rows.weights.take(rows)
        each = np.broadcast_to(weights, (len(patterns), *rows.shape))
        if self.values is not None:
            values = _gathered(self.values, responses, rows)
            if is_present is not None:
                has_value = _gathered(is_present, responses[:, :1], rows)
                values, each = np.where(has_value, values, 0), each * has_value[:, 0]
            columns[:, :, width:] = values.swapaxes(1, 2)
        sets = (patterns[:, None] * bundle.group_count + segments.groups).ravel()
        height = rows.shape[1]
        every = np.broadcast_to(rows, each.shape).reshape(-1, height)
        return Panel(sets, columns.reshape(len(sets), -1, height), each.reshape(-1, height), every)


def _gathered(values: np.ndarray, responses: Ints, rows: Ints) -> np.ndarray:
    """The values of each of a matrix of responses, at each of a matrix of rows."""
    if responses.size == 1:
        return values[responses.item()].take(rows)[None, None]
    if values.shape[1] <= 2 * rows.size:
        return values[responses].take(rows, axis=2)
    return values[responses[:, :, None, None], rows]


class StackReader(NamedTuple):
    """Turns a sample's batches into `BlockRows`. It is all that a worker needs for that."""

    layout: Layout
    responses: ResponseReader | None
    """None if there is one response, which the batch has."""
    groups: GroupFinder | None
    chosen: Ints | None = None
    """The responses to read, if not all."""
    effects: Sequence[Floats] = ()
    """For each absorbed term, a row for each of those responses, with the effect of each level."""

    def values(self, batch: Batch) -> Floats:
        """Less any offset, and with the absorbed effects still in."""
        if self.responses is None:
            return batch.rows.response[None]
        values = self.responses.values(batch.observed, self.chosen)
        return values if batch.observed.offset is None else values - batch.observed.offset

    def read(self, batch: Batch) -> BlockRows:
        values = self.values(batch)
        for effects, codes in zip(self.effects, batch.effect_codes):
            values = values - effects.take(codes, axis=1)
        if self.groups is None:
            groups = one_group(len(batch.rows))
        else:
            codes = batch.observed.used(self.groups.codes(batch.observed.block))
            groups = SortedGroups.of(codes, len(self.groups.finder.keys))
        return BlockRows(self.layout, batch.rows, groups, values)


def one_group(count: int) -> SortedGroups:
    return SortedGroups(np.arange(count), np.zeros(1, np.intp), np.array([count]))
