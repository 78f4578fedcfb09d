"""The pass that reduces every row set to its triangle, and counts its rows and its levels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.layout import Layout
from linmod.linalg.stacked.triangles import Triangles, factor_each
from linmod.many.stack.panels import BlockRows, Bundle, Panel
from linmod.sample.groups import number_values

_Found = TypeVar("_Found")
_PILE = 3
"""Merging after every block would visit every row set for a few rows each, so triangles pile up to this many a set."""


class SetTotals(NamedTuple):
    """Sums over the rows of some row sets. A set may have several entries, which are to be added."""

    sets: Ints
    totals: Floats

    @classmethod
    def added(cls, parts: Sequence["SetTotals"]) -> "SetTotals":
        """One entry for each set."""
        sets, totals = map(np.concatenate, zip(*parts))
        codes, distinct, _ = number_values(sets)
        return cls(distinct, add_by_code(codes, len(distinct), totals))

    def of(self, sets: Ints) -> Floats:
        """The totals of these sets, which are in rising order and include all that have any."""
        return add_by_code(sets.searchsorted(self.sets), len(sets), self.totals)


def add_by_code(codes: Ints, count: int, values: Floats) -> Floats:
    """For each code, the sum of the values along the first axis that have it."""
    members = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(count, len(codes)))
    flat = values.reshape(len(codes), math.prod(values.shape[1:]))
    return np.asarray(members @ flat).reshape(count, *values.shape[1:])


def merge_by_bundle(
    join: Callable[[Sequence[_Found]], _Found], firsts: list[_Found | None], seconds: list[_Found | None]
) -> list[_Found | None]:
    """Join what two blocks found of each bundle. A block that has none of a bundle's rows has None for it."""
    merged = []
    for first, second in zip(firsts, seconds):
        if first is None or second is None:
            merged.append(second if first is None else first)
        else:
            merged.append(join([first, second]))
    return merged


class SetCounts(NamedTuple):
    """Each has a row for each row set."""

    nobs: Ints
    log_weights: Floats
    by_level: list[Floats]
    """For each factor, the rows at each of its levels."""


class Reduced(NamedTuple):
    """What the pass has found of one bundle."""

    triangles: Triangles
    counts: SetTotals
    """The number of observations, the sum of their log weights, and then the rows at each level of each factor."""

    @classmethod
    def joined(cls, parts: Sequence["Reduced"]) -> "Reduced":
        triangles = Triangles.joined([part.triangles for part in parts])
        counts = SetTotals.added([part.counts for part in parts])
        return cls(triangles.merged() if len(triangles.sets) > _PILE * len(counts.sets) else triangles, counts)

    def counts_of(self, sets: Ints, level_counts: Sequence[int]) -> SetCounts:
        totals = self.counts.of(sets)
        by_level, start = [], 2
        for level_count in level_counts:
            by_level.append(totals[:, start : start + level_count])
            start += level_count
        return SetCounts(np.rint(totals[:, 0]).astype(np.int64), totals[:, 1], by_level)


def reduce_bundle(rows: BlockRows, bundle: Bundle, has_frequencies: bool) -> Reduced | None:
    """None if the block has no row in any group."""
    is_shiftable = _shiftable_columns(rows.layout, bundle.responses.shape[1])
    parts = rows.over_panels(bundle, partial(_reduce_panel, rows, is_shiftable, has_frequencies))
    return Reduced.joined(parts) if parts else None


def _shiftable_columns(layout: Layout, response_count: int) -> Bools:
    is_shiftable = layout.column_shift(np.isin(np.arange(layout.input_count), layout.shiftable).astype(float)) > 0
    return np.append(is_shiftable[:-1], np.full(response_count, is_shiftable[-1]))


def _reduce_panel(rows: BlockRows, is_shiftable: Bools, has_frequencies: bool, panel: Panel) -> Reduced:
    sets, columns, weights, _ = panel
    # The heaviest row is in the midst of what matters. It also makes a column that is constant exactly zero.
    shift = columns[np.arange(len(sets)), :, weights.argmax(axis=1)] * is_shiftable
    columns -= shift[:, :, None]
    columns *= (weights if rows.rows.weights is None else np.sqrt(weights))[:, None]
    triangles = Triangles(sets, *factor_each(columns, rows.layout.width - 1), shift)
    return Reduced(triangles, SetTotals(sets, _counts(rows, has_frequencies, panel)))


def _counts(rows: BlockRows, has_frequencies: bool, panel: Panel) -> Floats:
    count, is_used = len(panel.sets), panel.weights > 0
    log_weights = np.zeros(count)
    if rows.rows.weights is None or has_frequencies:
        nobs = panel.weights.sum(axis=1)
    else:
        nobs, log_weights = is_used.sum(axis=1), np.log(np.where(is_used, panel.weights, 1)).sum(axis=1)
    by_level = []
    for codes, size in zip(rows.rows.codes, rows.layout.sizes):
        cells = codes.take(panel.rows) + size * np.arange(count)[:, None]
        by_level.append(np.bincount(cells.ravel(), is_used.ravel(), count * size).reshape(count, size))
    return np.column_stack([nobs, log_weights, *by_level])
