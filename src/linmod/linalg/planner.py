"""Choosing the cheapest route from rows to their triangle. All routes give the same triangle, to within rounding.

The direct route is one QR of all the columns. A grouped route first condenses the rows by the cells of some factors
(see `cells.py`). That makes the QR of the many rows narrower, but adds a sort and some work for every cell.
"""

import math
from typing import NamedTuple

from linmod.linalg.cells import MAX_CELLS, Grouping
from linmod.linalg.crosstabs import split_layout
from linmod.linalg.layout import Layout
from linmod.linalg.regrouping import regroup
from linmod.linalg.triangle import PANEL

# The costs are in nanoseconds, though only their ratios matter. `benchmarks/calibrate.py` measures them again.
_HOUSEHOLDER_PER_COLUMN = 5
"""For each row and column of a Householder QR: copying the value in and passing over it."""
_HOUSEHOLDER_PER_PAIR = 0.12
"""For each row and pair of columns of a Householder QR: the reflections' arithmetic."""
_CHOLESKY_PER_COLUMN = 2.0
"""For each row and column of a preconditioned Cholesky QR."""
_CHOLESKY_PER_PAIR = 0.01
"""For each row and pair of columns of a preconditioned Cholesky QR, whose arithmetic is all in matrix products."""
_GROUPING_SETUP = 200_000
"""For taking a grouped route at all, however few the rows."""
_SORT_PER_ROW = 3
"""For numbering a row's cell and sorting by it."""
_CELL_SETUP = 2000
"""For calling LAPACK on one cell of one block."""
_CELL_PER_COLUMN = 250
"""For each base column in that call."""
_POOLING_PER_ENTRY = 25
"""For each entry of the cells' triangles, which are stacked and then pooled."""
_CROSSTABS_SETUP = 500_000
"""For taking the route by cross-tabulations at all."""
_COUNT_PER_ROW = 1.2
"""For adding a row's value to its level's total, or taking the level's effect off it."""

_ROWS_PER_BLOCK = 2**18
"""The usual height of the blocks in which rows arrive. Every block visits the cells afresh."""

_ROWS_PER_CELL = 128
"""With this many rows in the average cell, the work for each cell is small beside the work for its rows."""
_ALWAYS_CONDENSED_CELLS = 256
"""So few cells take under a millisecond to visit, which is less than a second pass would cost."""
_MOST_MERGED_CELLS = 16 * _ALWAYS_CONDENSED_CELLS
"""Blocks can each bring new levels. Beyond this many cells in all, merging them costs more than a second pass."""


def condenses_in_first_pass(cells: int, height: int) -> bool:
    """Whether to condense a block of `height` rows by all its factors while their levels are still being found.

    That saves a second pass, and pays if it leaves far fewer rows than the block has.
    """
    return cells <= max(_ALWAYS_CONDENSED_CELLS, height // _ROWS_PER_CELL)


def stays_condensed(cells: int) -> bool:
    """Whether the first pass should go on merging condensed blocks, now that they have this many cells together."""
    return cells <= _MOST_MERGED_CELLS


class _Route(NamedTuple):
    factors: tuple[int, ...]
    cost: float


def prefers_crosstabs(layout: Layout, count: int) -> bool:
    """Whether cross-tabulations (see `crosstabs.py`) would beat the best grouping."""
    if len(layout.indicator_blocks) < 2 or _direct_cost(layout.indicator_width, count) < _CROSSTABS_SETUP:
        return False
    split = split_layout(layout)
    terms, others, levels = len(split.indicators), split.others.indicator_width, sum(split.sizes)
    if terms < 2:
        return False
    per_row = _COUNT_PER_ROW * (terms * (terms + 1) / 2 + (2 * terms + 1) * others)
    cost = _CROSSTABS_SETUP + count * per_row + _direct_cost(others, count) + 2 * levels * _householder_per_row(levels)
    return cost < _best_route(layout, count).cost


def best_factors(layout: Layout, count: int) -> tuple[int, ...]:
    """The factors by which to group `count` rows, or none for the direct route."""
    return _best_route(layout, count).factors


def _best_route(layout: Layout, count: int) -> _Route:
    """The factor with the most levels removes the most columns. So try that one, then the two largest, and so on."""
    best: tuple[int, ...] = ()
    lowest_cost = _direct_cost(layout.indicator_width, count)
    if lowest_cost < _GROUPING_SETUP:
        return _Route(best, lowest_cost)
    largest_first = sorted(range(len(layout.sizes)), key=lambda factor: -layout.sizes[factor])
    for length in range(1, len(largest_first) + 1):
        factors = tuple(largest_first[:length])
        if math.prod(layout.sizes[factor] for factor in factors) > MAX_CELLS:
            break
        cost = _grouped_cost(regroup(layout, factors).grouping, layout.indicator_width, count)
        if cost < lowest_cost:
            best = factors
            lowest_cost = cost
    return _Route(best, lowest_cost)


def _direct_cost(width: int, count: int) -> float:
    """The cost of one QR. About a panel of rows goes through Householder, and the rest through the cheaper Cholesky."""
    return min(count, PANEL) * _householder_per_row(width) + max(0, count - PANEL) * _cholesky_per_row(width)


def _grouped_cost(grouping: Grouping, width: int, count: int) -> float:
    """The cost of condensing `count` rows, and then of the QR of what is left on all `width` columns."""
    cells = grouping.cells
    base_width = grouping.inner.indicator_width
    # No step can have more cells to visit, or leave more rows, than there are rows of data.
    cell_visits = min(count, cells * math.ceil(count / _ROWS_PER_BLOCK))
    triangle_rows = min(count, cell_visits * base_width)
    condensed_rows = min(count, cells * grouping.cell_specific)

    row_cost = count * (_SORT_PER_ROW + _householder_per_row(base_width))
    cell_cost = cell_visits * (_CELL_SETUP + _CELL_PER_COLUMN * base_width)
    pooling_cost = triangle_rows * base_width * _POOLING_PER_ENTRY
    return _GROUPING_SETUP + row_cost + cell_cost + pooling_cost + _direct_cost(width, condensed_rows)


def _householder_per_row(width: int) -> float:
    return _HOUSEHOLDER_PER_COLUMN * width + _HOUSEHOLDER_PER_PAIR * width**2


def _cholesky_per_row(width: int) -> float:
    return _CHOLESKY_PER_COLUMN * width + _CHOLESKY_PER_PAIR * width**2
