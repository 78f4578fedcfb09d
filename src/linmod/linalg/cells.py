"""Condensing rows cell by cell, which is what makes factors cheap.

Among rows that share the levels of some factors, every design column is a multiple of one of a few base columns.
A Householder QR of those base columns within each cell therefore condenses the cell to a handful of rows.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.layout import IndicatorBlock, Layout, identity_layout
from linmod.linalg.rows import CondensedRows, Rows, cell_index, join_condensed
from linmod.linalg.triangle import PANEL, factor_rows, factor_segments, weighted_panel

MAX_CELLS = 2**16 - 1
_SLAB_ELEMENTS = 2**22


@dataclass(frozen=True)
class Grouping:
    """A way to condense rows: by the cells of `factors`, on the base columns that `inner` makes."""

    inner: Layout
    factors: tuple[int, ...]
    sizes: tuple[int, ...]
    cell_specific: int
    """How many base columns, from the first, have a coefficient that differs between cells."""

    @property
    def cells(self) -> int:
        return math.prod(self.sizes[factor] for factor in self.factors)

    @property
    def condensed_height(self) -> int:
        """The most rows that condensing can leave: a few for each cell, and one triangle that all cells share."""
        return self.cells * self.cell_specific + self.inner.indicator_width

    def condense(self, rows: Rows, subtract: Floats | None = None) -> CondensedRows:
        """Condense rows of data, less `subtract` in each input column; by default, less a typical value."""
        if subtract is None:
            subtract = choose_shift(self.inner, rows)
        return self._condense(rows, subtract, self.inner.column_shift(subtract))

    def condense_further(self, condensed: CondensedRows) -> CondensedRows:
        """Condense input columns that a finer grouping has condensed already."""
        return self._condense(condensed.rows, None, self.inner.column_shift(condensed.shift))

    def merge(self, first: CondensedRows, second: CondensedRows) -> CondensedRows:
        """Join condensed rows, and condense them again once they have piled up."""
        joined = join_condensed([first, second])
        if len(joined) <= 4 * self.condensed_height + 256:
            return joined
        return self.again(joined)

    def again(self, condensed: CondensedRows) -> CondensedRows:
        """Condense the joined results of this same grouping, whose columns are the base columns already."""
        return replace(self, inner=identity_layout(self.inner.indicator_width)).condense_further(condensed)

    def _condense(self, rows: Rows, subtract: Floats | None, shift: Floats) -> CondensedRows:
        if not self.factors:
            return CondensedRows(Rows(factor_rows(self.inner, rows, subtract).T), shift)
        height = max(PANEL, _SLAB_ELEMENTS // self.inner.indicator_width)
        slabs = [CondensedRows(self._condense_slab(slab, subtract), shift) for slab in rows.slices(height)]
        return join_condensed(slabs)

    def _condense_slab(self, rows: Rows, subtract: Floats | None) -> Rows:
        # NumPy sorts 8- and 16-bit integers by radix, in linear time.
        cell = cell_index(rows.codes, self.sizes, self.factors, np.uint8 if self.cells < 256 else np.uint16)
        order = cell.argsort(kind="stable")
        firsts = cell.searchsorted(np.arange(self.cells, dtype=cell.dtype), sorter=order).tolist()
        stacked, starts, ranks = factor_segments(weighted_panel(self.inner, rows, subtract, order), firsts)
        # Below its first `cell_specific` rows, a cell's triangle is zero wherever the cell matters.
        # So the remaining rows of all the cells can be pooled into one triangle.
        is_head = ranks < self.cell_specific
        values, members = stacked[is_head], order[starts[is_head]]
        if not is_head.all():
            rest = self.inner.indicator_width - self.cell_specific
            pooled = np.zeros((rest, self.inner.indicator_width))
            tails = Rows(stacked[~is_head, self.cell_specific :].T)
            pooled[:, self.cell_specific :] = factor_rows(identity_layout(rest), tails, None)
            values, members = np.vstack([values, pooled]), np.concatenate([members, members[:1].repeat(rest)])
        return Rows(values.T, [code[members] for code in rows.codes])


def choose_shift(layout: Layout, rows: Rows) -> Floats:
    """A typical value of each shiftable input, to take off it so that a large mean costs no digits.

    The shift is written to saved models, so use a midpoint: an actual value would reveal that row's data.
    """
    shift, count = np.zeros(layout.input_count), len(rows)
    first = 0 if rows.weights is None else int(rows.weights.argmax())
    second, third = (first + count // 3) % count, (first - count // 3) % count
    for input_column in layout.shiftable:
        item = rows.columns[input_column].item
        values = [item(first), item(second), item(third)]
        anchor = sorted(values)[1] if rows.weights is None else values[0]
        values.remove(anchor)
        shift[input_column] = anchor + min(values[0] - anchor, values[1] - anchor, key=abs) / 2
    return shift


class Regrouped(NamedTuple):
    grouping: Grouping
    outer: Layout
    """Makes the original layout's columns from the grouping's base columns and the grouped factors' codes."""


@lru_cache(maxsize=256)
def regroup(layout: Layout, grouped: tuple[int, ...]) -> Regrouped:
    """Split a layout in two: base columns made without the grouped factors, and S made from those."""
    Base = tuple[int, tuple[int, ...], int]  # a source, some loose factors, and one cell of theirs
    fixed: list[tuple[Base, int]] = [((input_column, (), 0), column) for input_column, column in layout.plain]
    by_cell: list[tuple[Base, tuple[int, ...], Ints]] = []
    for indicators in layout.indicator_blocks:
        ungrouped = tuple(factor for factor in indicators.factors if factor not in grouped)
        within_cell = tuple(factor for factor in indicators.factors if factor in grouped)
        table = indicators.targets.reshape([layout.sizes[factor] for factor in indicators.factors])
        table = table.transpose([indicators.factors.index(factor) for factor in ungrouped + within_cell])
        for cell, targets in enumerate(table.reshape(math.prod(layout.sizes[factor] for factor in ungrouped), -1)):
            if within_cell and targets.max() >= 0:
                by_cell.append(((indicators.input_column, ungrouped, cell), within_cell, targets))
            elif targets[0] >= 0:
                fixed.append(((indicators.input_column, ungrouped, cell), int(targets[0])))
    cell_specific = dict.fromkeys([(0, (), 0), *(base for base, _, _ in by_cell)])
    bases = {base: position for position, base in enumerate(cell_specific | dict.fromkeys(base for base, _ in fixed))}
    plain, tables = [], dict[tuple[int, tuple[int, ...]], Ints]()
    for (input_column, ungrouped, cell), position in bases.items():
        if not ungrouped:
            plain.append((input_column, position))
            continue
        if (input_column, ungrouped) not in tables:
            tables[input_column, ungrouped] = np.full(math.prod(layout.sizes[factor] for factor in ungrouped), -1)
        tables[input_column, ungrouped][cell] = position
    indicator_blocks = tuple(
        IndicatorBlock(input_column, ungrouped, table) for (input_column, ungrouped), table in tables.items()
    )
    inner = Layout(len(bases), tuple(plain), indicator_blocks, layout.sizes, layout.shiftable)
    outer = Layout(
        layout.indicator_width,
        tuple((bases[base], column) for base, column in fixed),
        tuple(IndicatorBlock(bases[base], within_cell, targets) for base, within_cell, targets in by_cell),
        layout.sizes,
        recode=layout.recode,
    )
    return Regrouped(Grouping(inner, grouped, layout.sizes, len(cell_specific)), outer)
