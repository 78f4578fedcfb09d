"""Splitting a layout in two, so that its rows can be condensed by the cells of some factors.

The inner layout makes the base columns without looking at the grouped factors. The outer layout makes the design from
the base columns, and looks only at the grouped factors. `cells.py` has a worked example.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.linalg.cells import Grouping
from linmod.linalg.layout import NO_COLUMN, IndicatorBlock, Layout


class Regrouped(NamedTuple):
    """A layout as two steps: condense the rows by `grouping`, and then expand what is left by `outer`."""

    grouping: Grouping
    outer: Layout
    """Makes the original layout's columns from the grouping's base columns and the grouped factors' codes."""


class _BaseColumn(NamedTuple):
    """An input column times the indicator of one cell of some ungrouped factors. With no factors it is the input."""

    input_column: int
    factors: tuple[int, ...] = ()
    cell: int = 0


class _Use(NamedTuple):
    """Where a base column goes in the indicator matrix: to one target for each cell of some grouped factors."""

    base: _BaseColumn
    grouped_factors: tuple[int, ...]
    """Empty if it goes to the same column in every cell, and then there is a single target."""
    targets: Ints


_CONSTANT = _BaseColumn(input_column=0)


@lru_cache(maxsize=256)
def regroup(layout: Layout, grouped: tuple[int, ...]) -> Regrouped:
    """Split a layout into the base columns for grouping by these factors, and the way from those back to its own."""
    uses = [_Use(_BaseColumn(input_column), (), np.array([column])) for input_column, column in layout.plain]
    for indicators in layout.indicator_blocks:
        uses += _split_block(indicators, grouped, layout.sizes)
    by_cell = [use for use in uses if use.grouped_factors]
    shared = [use for use in uses if not use.grouped_factors]

    # The cell-specific base columns come first, so that they fill only the top rows of each cell's triangle.
    # The constant leads them all, because shifts are undone with column 0.
    positions = {_CONSTANT: 0}
    for use in by_cell:
        positions.setdefault(use.base, len(positions))
    cell_specific = len(positions)
    for use in shared:
        positions.setdefault(use.base, len(positions))

    outer = Layout(
        layout.indicator_width,
        plain=tuple((positions[use.base], use.targets.item()) for use in shared),
        indicator_blocks=tuple(
            IndicatorBlock(positions[use.base], use.grouped_factors, use.targets) for use in by_cell
        ),
        sizes=layout.sizes,
        recode=layout.recode,
    )
    return Regrouped(Grouping(_inner_layout(layout, positions), grouped, layout.sizes, cell_specific), outer)


def _split_block(indicators: IndicatorBlock, grouped: tuple[int, ...], sizes: tuple[int, ...]) -> Iterator[_Use]:
    """A block's base columns, one for each cell of its ungrouped factors that is not wholly a baseline.

    Grouped by g, the block of `x:g:h` has a base column x·[h = level] for each level of h, and g says where it goes.
    """
    ungrouped_factors = tuple(factor for factor in indicators.factors if factor not in grouped)
    grouped_factors = tuple(factor for factor in indicators.factors if factor in grouped)

    # Arrange the targets with a row for each cell of the ungrouped factors, and a column for each of the grouped ones.
    table = indicators.targets.reshape([sizes[factor] for factor in indicators.factors])
    table = table.transpose([indicators.factors.index(factor) for factor in ungrouped_factors + grouped_factors])
    table = table.reshape(math.prod(sizes[factor] for factor in ungrouped_factors), -1)

    for cell in np.flatnonzero((table != NO_COLUMN).any(axis=1)).tolist():
        yield _Use(_BaseColumn(indicators.input_column, ungrouped_factors, cell), grouped_factors, table[cell])


def _inner_layout(layout: Layout, positions: dict[_BaseColumn, int]) -> Layout:
    """The layout that makes each base column at its position. Those of one input and the same factors form a block."""
    plain = []
    blocks: dict[tuple[int, tuple[int, ...]], IndicatorBlock] = {}
    for base, position in positions.items():
        if not base.factors:
            plain.append((base.input_column, position))
            continue
        key = (base.input_column, base.factors)
        if key not in blocks:
            cells = math.prod(layout.sizes[factor] for factor in base.factors)
            blocks[key] = IndicatorBlock(base.input_column, base.factors, np.full(cells, NO_COLUMN))
        blocks[key].targets[base.cell] = position
    return Layout(len(positions), tuple(plain), tuple(blocks.values()), layout.sizes, layout.shiftable)
