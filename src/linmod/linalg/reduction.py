"""Rows to triangle, by the cheapest route."""

import math
from dataclasses import dataclass

import numpy as np

from linmod.linalg.cells import MAX_CELLS, Grouping, choose_shift, regroup
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import PANEL, Triangle, factor_rows, householder

# Rough costs in nanoseconds. They only choose between routes that give the same triangle.
_GROUPING_COST = 200_000
_ROWS_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Reduction:
    """Three steps: `condense` each block of rows, `merge` the results, and `finish`."""

    grouping: Grouping
    outer: Layout

    def condense(self, rows: Rows) -> Rows:
        return self.grouping.condense(rows)

    def merge(self, first: Rows, second: Rows) -> Rows:
        return self.grouping.merge(first, second)

    def finish(self, condensed: Rows) -> Triangle:
        grouping = self.grouping
        if grouping.factors and len(condensed) > 1.2 * (grouping.cells * grouping.varying + grouping.inner.span):
            condensed = grouping.again(condensed)
        return _triangle(self.outer, condensed)


def plan_reduction(layout: Layout, count: int) -> Reduction:
    return Reduction(*regroup(layout, best_factors(layout, count)))


def reduce_rows(layout: Layout, rows: Rows) -> Triangle:
    factors = best_factors(layout, len(rows))
    if not factors:
        return _triangle(layout, rows)
    reduction = Reduction(*regroup(layout, factors))
    return reduction.finish(reduction.condense(rows))


def best_factors(layout: Layout, count: int) -> tuple[int, ...]:
    """The factors to group on: the largest ones, as many as pay for their cells."""
    best: tuple[int, ...] = ()
    lowest = _dense_cost(layout.span, count)
    if lowest < _GROUPING_COST:
        return best
    by_size = sorted(range(len(layout.sizes)), key=lambda factor: -layout.sizes[factor])
    for length in range(1, len(by_size) + 1):
        factors = tuple(by_size[:length])
        cells = math.prod(layout.sizes[factor] for factor in factors)
        if cells > MAX_CELLS:
            break
        grouping, _ = regroup(layout, factors)
        bases, visits = grouping.inner.span, min(count, cells * math.ceil(count / _ROWS_PER_BLOCK))
        cost = _GROUPING_COST + count * (3 + _householder_cost(bases))
        cost += visits * (2000 + 250 * bases) + min(count, visits * bases) * 25 * bases
        cost += _dense_cost(layout.span, min(count, cells * grouping.varying))
        if cost < lowest:
            best, lowest = factors, cost
    return best


def _householder_cost(width: int) -> float:
    return 5 * width + 0.12 * width**2


def _dense_cost(width: int, count: int) -> float:
    """A panel's worth of rows goes through Householder, and the rest through the cheaper preconditioned route."""
    return min(count, PANEL) * _householder_cost(width) + max(0, count - PANEL) * (4.5 * width + 0.016 * width**2)


def _triangle(layout: Layout, rows: Rows) -> Triangle:
    subtract = choose_shift(layout, rows) if rows.shift is None else None
    factor = factor_rows(layout, rows, subtract)
    if layout.recode is not None:
        factor = householder(factor @ layout.recode)
    return Triangle(factor, layout.column_shift(np.asarray(rows.shift if subtract is None else subtract)))
