"""From rows to their triangle, along the route that the planner chooses."""

from dataclasses import dataclass

from linmod.arrays import Floats
from linmod.linalg.cells import Grouping
from linmod.linalg.crosstabs import factor_by_crosstabs, split_layout
from linmod.linalg.layout import Layout, identity_layout
from linmod.linalg.planner import best_factors, prefers_crosstabs
from linmod.linalg.regrouping import regroup
from linmod.linalg.rows import CondensedRows, Rows
from linmod.linalg.shift import choose_shift
from linmod.linalg.triangle import Triangle, factor_rows, householder

_WORTH_CONDENSING_AGAIN = 1.2
"""Condensed rows that are this many times as numerous as they need be are condensed once more before the last QR."""


@dataclass(frozen=True)
class Reduction:
    """A reduction of rows that come in blocks: `condense` each block, `merge` the results, and `finish`."""

    grouping: Grouping
    outer: Layout
    """Makes the design's columns from the condensed rows."""
    tabulated: Layout | None = None
    """If given, each block goes straight to its triangle in this layout, by way of cross-tabulations."""

    def condense(self, rows: Rows, subtract: Floats | None = None) -> CondensedRows:
        if self.tabulated is None:
            return self.grouping.condense(rows, subtract)
        factor, shift = _by_crosstabs(self.tabulated, rows, subtract)
        return CondensedRows(Rows(factor.T), shift)

    def merge(self, first: CondensedRows, second: CondensedRows) -> CondensedRows:
        return self.grouping.merge(first, second)

    def finish(self, condensed: CondensedRows) -> Triangle:
        grouping = self.grouping
        if grouping.factors and len(condensed) > _WORTH_CONDENSING_AGAIN * grouping.condensed_height:
            condensed = grouping.condense_again(condensed)
        return _triangle(self.outer, condensed)


def plan_reduction(layout: Layout, count: int) -> Reduction:
    """The cheapest reduction of `count` rows."""
    if prefers_crosstabs(layout, count):
        return Reduction(*regroup(identity_layout(layout.width), ()), tabulated=layout)
    return Reduction(*regroup(layout, best_factors(layout, count)))


def reduce_rows(layout: Layout, rows: Rows | CondensedRows) -> Triangle:
    """The triangle of rows that are all at hand."""
    if isinstance(rows, Rows) and prefers_crosstabs(layout, len(rows)):
        return _by_crosstabs(layout, rows, None)
    factors = best_factors(layout, len(rows))
    if not factors:
        return _triangle(layout, rows)
    reduction = Reduction(*regroup(layout, factors))
    if isinstance(rows, CondensedRows):
        return reduction.finish(reduction.grouping.condense_further(rows))
    return reduction.finish(reduction.condense(rows))


def _by_crosstabs(layout: Layout, rows: Rows, subtract: Floats | None) -> Triangle:
    subtract = choose_shift(layout, rows) if subtract is None else subtract
    factor = factor_by_crosstabs(split_layout(layout), rows, subtract)
    if factor is None:
        reduction = Reduction(*regroup(layout, best_factors(layout, len(rows))))
        return reduction.finish(reduction.condense(rows, subtract))
    return _recoded(layout, factor, subtract)


def _triangle(layout: Layout, rows: Rows | CondensedRows) -> Triangle:
    """One QR of the whole indicator matrix, and a second, small one if contrasts take it to other columns."""
    if isinstance(rows, CondensedRows):
        shift = rows.shift
        factor = factor_rows(layout, rows.rows, None)
    else:
        shift = choose_shift(layout, rows)
        factor = factor_rows(layout, rows, shift)
    return _recoded(layout, factor, shift)


def _recoded(layout: Layout, factor: Floats, input_shift: Floats) -> Triangle:
    if layout.recode is not None:
        factor = householder(factor @ layout.recode)
    return Triangle(factor, layout.column_shift(input_shift))
