"""Condensing rows cell by cell, which is what makes factors cheap.

Among rows that share the levels of some factors, every design column is a multiple of one of a few base columns.
A Householder QR of those base columns within each cell therefore condenses the cell to a handful of rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.layout import Layout, Piece, identity_layout
from linmod.linalg.rows import Rows, cell_index, join_rows
from linmod.linalg.triangle import PANEL, factor_rows, factor_segments, weighted_panel

MAX_CELLS = 2**16 - 1
_SLAB_ELEMENTS = 2**22


@dataclass(frozen=True)
class Grouping:
    """A way to condense rows: by the cells of `factors`, on the base columns that `inner` makes."""

    inner: Layout
    factors: tuple[int, ...]
    sizes: tuple[int, ...]
    varying: int
    """How many base columns, from the first, have a coefficient that differs between cells."""

    @property
    def cells(self) -> int:
        return math.prod(self.sizes[factor] for factor in self.factors)

    def condense(self, rows: Rows, subtract: Floats | None = None) -> Rows:
        if subtract is None and rows.shift is None:
            subtract = choose_shift(self.inner, rows)
        shift = self.inner.column_shift(np.asarray(rows.shift if subtract is None else subtract))
        if not self.factors:
            return Rows(factor_rows(self.inner, rows, subtract).T, (), None, shift)
        height = max(PANEL, _SLAB_ELEMENTS // self.inner.span)
        return join_rows([self._condense_slab(slab, subtract, shift) for slab in rows.slices(height)])

    def merge(self, first: Rows, second: Rows) -> Rows:
        """Join condensed rows, and condense them again once they have piled up."""
        joined = join_rows([first, second])
        if len(joined) <= 4 * (self.cells * self.varying + self.inner.span) + 256:
            return joined
        return self.again(joined)

    def again(self, condensed: Rows) -> Rows:
        return Grouping(identity_layout(self.inner.span), self.factors, self.sizes, self.varying).condense(condensed)

    def _condense_slab(self, rows: Rows, subtract: Floats | None, shift: Floats) -> Rows:
        # NumPy sorts 8- and 16-bit integers by radix, in linear time.
        cell = cell_index(rows.codes, self.sizes, self.factors, np.uint8 if self.cells < 256 else np.uint16)
        order = cell.argsort(kind="stable")
        firsts = cell.searchsorted(np.arange(self.cells, dtype=cell.dtype), sorter=order).tolist()
        stacked, starts, ranks = factor_segments(weighted_panel(self.inner, rows, subtract, order), firsts)
        # Below its first `varying` rows, a cell's triangle is zero wherever the cell matters: all cells can pool those.
        is_head = ranks < self.varying
        values, members = stacked[is_head], order[starts[is_head]]
        if not is_head.all():
            rest = self.inner.span - self.varying
            pooled = np.zeros((rest, self.inner.span))
            tails = Rows(stacked[~is_head, self.varying :].T)
            pooled[:, self.varying :] = factor_rows(identity_layout(rest), tails, None)
            values, members = np.vstack([values, pooled]), np.concatenate([members, members[:1].repeat(rest)])
        return Rows(values.T, [code[members] for code in rows.codes], None, shift)


def choose_shift(layout: Layout, rows: Rows) -> Floats:
    """For each movable source, the midpoint of two values from its bulk. It is saved, so it must be no row's."""
    shift, count = np.zeros(layout.source_count), len(rows)
    first = 0 if rows.weights is None else int(rows.weights.argmax())
    second, third = (first + count // 3) % count, (first - count // 3) % count
    for source in layout.movable:
        item = rows.columns[source].item
        values = [item(first), item(second), item(third)]
        anchor = sorted(values)[1] if rows.weights is None else values[0]
        values.remove(anchor)
        shift[source] = anchor + min(values[0] - anchor, values[1] - anchor, key=abs) / 2
    return shift


def regroup(layout: Layout, grouped: tuple[int, ...]) -> tuple[Grouping, Layout]:
    """Split a layout in two: base columns made without the grouped factors, and S made from those."""
    if grouped not in layout.groupings:
        layout.groupings[grouped] = _regroup(layout, grouped)
    return layout.groupings[grouped]


def _regroup(layout: Layout, grouped: tuple[int, ...]) -> tuple[Grouping, Layout]:
    Base = tuple[int, tuple[int, ...], int]  # a source, some loose factors, and one cell of theirs
    fixed: list[tuple[Base, int]] = [((source, (), 0), column) for source, column in layout.plain]
    by_cell: list[tuple[Base, tuple[int, ...], Ints]] = []
    for piece in layout.pieces:
        loose = tuple(factor for factor in piece.factors if factor not in grouped)
        tight = tuple(factor for factor in piece.factors if factor in grouped)
        table = piece.targets.reshape([layout.sizes[factor] for factor in piece.factors])
        table = table.transpose([piece.factors.index(factor) for factor in loose + tight])
        for cell, targets in enumerate(table.reshape(math.prod(layout.sizes[factor] for factor in loose), -1)):
            if tight and targets.max() >= 0:
                by_cell.append(((piece.source, loose, cell), tight, targets))
            elif targets[0] >= 0:
                fixed.append(((piece.source, loose, cell), int(targets[0])))
    varying = dict.fromkeys([(0, (), 0), *(base for base, _, _ in by_cell)])
    bases = {base: position for position, base in enumerate(varying | dict.fromkeys(base for base, _ in fixed))}
    plain, tables = [], dict[tuple[int, tuple[int, ...]], Ints]()
    for (source, loose, cell), position in bases.items():
        if not loose:
            plain.append((source, position))
            continue
        if (source, loose) not in tables:
            tables[source, loose] = np.full(math.prod(layout.sizes[factor] for factor in loose), -1)
        tables[source, loose][cell] = position
    pieces = tuple(Piece(source, loose, table) for (source, loose), table in tables.items())
    inner = Layout(len(bases), tuple(plain), pieces, layout.sizes, layout.movable)
    outer = Layout(
        layout.span,
        tuple((bases[base], column) for base, column in fixed),
        tuple(Piece(bases[base], tight, targets) for base, tight, targets in by_cell),
        layout.sizes,
        recode=layout.recode,
    )
    return Grouping(inner, grouped, layout.sizes, len(varying)), outer
