"""Adding rows to a fit by merging triangles, without reading the old rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.data.source import Block, JoinedSource, Source
from linmod.design.screening import Dropped
from linmod.errors import LinmodError
from linmod.fit.aliasing import factorise_design
from linmod.fit.float32 import rounding_triangle
from linmod.fit.nesting import Occupied, merge_occupied, occupied_by
from linmod.fit.result import Fit
from linmod.linalg.reduction import Reduction, plan_reduction
from linmod.linalg.rows import CondensedRows
from linmod.linalg.solution import solve
from linmod.linalg.triangle import householder
from linmod.sample.row_filter import WeightTotals
from linmod.sample.survey import check_rows
from linmod.sample.time.timing import Timing

NO_EXTENDING = "New rows change the absorbed effects of the old ones, which this does not read. Fit the joined data."


class _NewRows(NamedTuple):
    """What `extend_fit` keeps of some blocks of new rows."""

    nobs: int
    dropped: Dropped
    weights: WeightTotals
    occupied: tuple[Occupied, ...]
    condensed: CondensedRows | None
    """None if no row is used."""

    def merge(self, other: "_NewRows", reduction: Reduction) -> "_NewRows":
        if self.condensed is None:
            condensed = other.condensed
        elif other.condensed is None:
            condensed = self.condensed
        else:
            condensed = reduction.merge(self.condensed, other.condensed)
        return _NewRows(
            self.nobs + other.nobs,
            self.dropped.merge(other.dropped),
            self.weights.merge(other.weights),
            merge_occupied(self.occupied, other.occupied),
            condensed,
        )


# Values that overflow are refused when the triangle is factorised, so NumPy need not warn of them on the way.
@np.errstate(over="ignore", invalid="ignore")
def extend_fit(fit: Fit, source: Source, missing: str) -> Fit:
    """The fit to the old rows and the source's, from the old triangle alone."""
    if fit.sample.absorbed is not None:
        raise LinmodError(NO_EXTENDING)
    if fit.strata is not None:
        raise LinmodError("New rows change every stratum of Error(), and need the old rows. Fit the joined data.")
    design = fit.design
    plan = fit.sample.plan
    reader = fit.sample.reader
    design.expressions.check_applies_to_other_values(*design.right_side)
    plan.check_columns(source)
    reduction = plan_reduction(fit.sample.layout, plan.height)
    factor_sets = [table.factors for table in fit.occupied]

    def summarise(block: Block) -> _NewRows:
        batch = reader.read(block)
        rows = batch.rows
        weights = WeightTotals.of(reader.recipe.row_filter, batch.observed)
        condensed = reduction.condense(rows) if len(rows) else None
        occupied = occupied_by(factor_sets, rows.codes)
        return _NewRows(len(rows), batch.observed.dropped, weights, occupied, condensed)

    new = source.reduce(summarise, partial(_NewRows.merge, reduction=reduction), plan)
    check_rows(fit.nobs, new.dropped, missing)
    solution = fit.solution
    if new.condensed is not None:
        rounding = solution.qr.rounding
        if rounding is not None:
            new_sample = replace(fit.sample, source=source, nobs=new.nobs, function_totals=None)
            rounding = householder(np.vstack([rounding, rounding_triangle(new_sample)]))
        triangle = fit.qr.triangle.merge(reduction.finish(new.condensed))
        solution = solve(factorise_design(design, triangle, rounding))
    joined = JoinedSource(fit.sample.source, source)
    timing = fit.sample.timing
    if timing is not None and timing.terms.time_is_index and joined.dated_index is None:
        # The new rows have no such index, so the joined rows have only their order.
        timing = Timing.of(timing.terms.stated, design.env, has_lags=False)
    sample = replace(fit.sample, source=joined, nobs=fit.sample.nobs + new.nobs, function_totals=None, timing=timing)
    occupied = merge_occupied(fit.occupied, new.occupied)
    return Fit(sample, solution, fit.dropped.merge(new.dropped).anonymous(), fit.weights.merge(new.weights), occupied)
