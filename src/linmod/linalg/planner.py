"""Choosing the cheapest route from rows to their triangle. All routes give the same triangle."""

import math

from linmod.linalg.cells import MAX_CELLS, regroup
from linmod.linalg.layout import Layout
from linmod.linalg.triangle import PANEL

# Rough costs in nanoseconds.
_GROUPING_COST = 200_000
_ROWS_PER_BLOCK = 2**18

_ROWS_PER_CELL = 128
_ALWAYS_CONDENSED_CELLS = 256
_MOST_MERGED_CELLS = 16 * _ALWAYS_CONDENSED_CELLS


def condenses_in_first_pass(cells: int, height: int) -> bool:
    """Whether to condense a block by all its factors while their levels are still being found.

    That saves a second pass, and pays if it leaves far fewer rows than the block has.
    """
    return cells <= max(_ALWAYS_CONDENSED_CELLS, height // _ROWS_PER_CELL)


def stays_condensed(cells: int) -> bool:
    """Whether the first pass should go on merging condensed blocks, now that they have this many cells together."""
    return cells <= _MOST_MERGED_CELLS


def best_factors(layout: Layout, count: int) -> tuple[int, ...]:
    """The factors to group on: the largest ones, as many as pay for their cells."""
    best: tuple[int, ...] = ()
    lowest = _dense_cost(layout.indicator_width, count)
    if lowest < _GROUPING_COST:
        return best
    by_size = sorted(range(len(layout.sizes)), key=lambda factor: -layout.sizes[factor])
    for length in range(1, len(by_size) + 1):
        factors = tuple(by_size[:length])
        cells = math.prod(layout.sizes[factor] for factor in factors)
        if cells > MAX_CELLS:
            break
        grouping, _ = regroup(layout, factors)
        bases, visits = grouping.inner.indicator_width, min(count, cells * math.ceil(count / _ROWS_PER_BLOCK))
        cost = _GROUPING_COST + count * (3 + _householder_cost(bases))
        cost += visits * (2000 + 250 * bases) + min(count, visits * bases) * 25 * bases
        cost += _dense_cost(layout.indicator_width, min(count, cells * grouping.cell_specific))
        if cost < lowest:
            best, lowest = factors, cost
    return best


def _householder_cost(width: int) -> float:
    return 5 * width + 0.12 * width**2


def _dense_cost(width: int, count: int) -> float:
    """A panel's worth of rows goes through Householder, and the rest through the cheaper preconditioned route."""
    return min(count, PANEL) * _householder_cost(width) + max(0, count - PANEL) * (4.5 * width + 0.016 * width**2)
