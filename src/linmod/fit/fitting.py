"""Learn, reduce, solve: from a formula and a source to a fit."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.data.source import Block, JoinedSource, Source
from linmod.design.design import Design
from linmod.design.findings import informed_recipe
from linmod.design.learning import RowOptions, make_recipe
from linmod.design.levels import settle_levels
from linmod.design.products import FACTOR
from linmod.design.screening import Dropped
from linmod.design.survey import merge_surveys, survey_block
from linmod.errors import DataError, counted
from linmod.fit.aliasing import solve_design, with_finer_factor_in_full
from linmod.fit.float32 import float32_columns, rounding_may_matter, rounding_triangle
from linmod.fit.nesting import Occupied, merge_occupied, occupied_by, occupied_in_design
from linmod.fit.result import Fit
from linmod.fit.sample import Sample, fetch_batch
from linmod.formula.terms import Formula
from linmod.linalg.reduction import Reduction, plan_reduction, reduce_rows
from linmod.linalg.refine import digits_at_risk, refine
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle, householder


def fit_formula(formula: Formula, source: Source, options: RowOptions, missing: str) -> Fit:
    recipe, source = make_recipe(formula, source, options)
    with np.errstate(over="ignore", invalid="ignore"):
        survey = source.reduce(partial(survey_block, recipe), partial(merge_surveys, recipe), recipe.needs)
        recipe = informed_recipe(recipe, source, survey.findings)
        check_rows(survey.nobs, survey.dropped, missing)
        nodes = [node for node, width in zip(formula.variables, survey.widths) if width == FACTOR]
        design = Design.of(recipe, survey.widths, tuple(map(settle_levels, nodes, survey.seen)))
        sample = Sample(source, design, survey.nobs, design.coding.layout, function_totals=survey.function_totals)
        rows = survey.rows
        if rows is None:
            triangle = sample.triangle()
        else:
            codes = [
                code if factor.levels == seen.levels else factor.places(seen.levels).take(code)
                for factor, seen, code in zip(design.factors, survey.seen, rows.codes)
            ]
            triangle = reduce_rows(sample.layout, Rows(rows.columns, codes, rows.weights, rows.shift))
        solution = solve_sample(sample, triangle)
        if (recoded := with_finer_factor_in_full(design, solution)) is not None:
            sample = replace(sample, design=recoded, layout=recoded.coding.layout)
            solution = solve_sample(sample, sample.triangle())
        occupied = occupied_in_design(sample) if solution.rank < solution.count else ()
    return Fit(sample, solution, survey.dropped.anonymous(), survey.log_weight, occupied)


def solve_sample(sample: Sample, triangle: Triangle) -> Solution:
    if not np.abs(triangle.unshifted()).max() < 1e300:
        raise DataError("The design's values are too large for float64. Rescale the largest variables.")
    solution = solve_design(sample.design, triangle)
    if float32_columns(sample.design) and rounding_may_matter(solution):
        solution = solve_design(sample.design, triangle, rounding_triangle(sample))
    if digits_at_risk(solution, sample.layout, sample.nobs):
        return refine(solution, sample.layout, sample.reduce_rows)
    return solution


def check_rows(nobs: int, dropped: Dropped, missing: str) -> None:
    if dropped.incomplete and missing == "raise":
        raise DataError(
            f"Values are missing in {counted(dropped.incomplete, 'row')}: {dropped.causes()}. "
            "Fill them in, or pass missing='drop'."
        )
    if not nobs:
        cause = f"values are missing for {dropped.causes()}" if dropped.incomplete else "every weight is zero"
        if not dropped.incomplete and not dropped.weightless:
            cause = "the data is empty, or subset keeps none of it"
        raise DataError(f"There are no rows left to fit: {cause}. Check the data and the options.")


class _NewRows(NamedTuple):
    """What `extend_fit` keeps of some blocks of new rows."""

    nobs: int
    dropped: Dropped
    log_weight: float
    occupied: tuple[Occupied, ...]
    condensed: Rows | None
    """None if no row is used."""

    def merge(self, other: "_NewRows", reduction: Reduction) -> "_NewRows":
        if self.condensed is None or other.condensed is None:
            condensed = other.condensed if self.condensed is None else self.condensed
        else:
            condensed = reduction.merge(self.condensed, other.condensed)
        return _NewRows(
            self.nobs + other.nobs,
            self.dropped.merge(other.dropped),
            self.log_weight + other.log_weight,
            merge_occupied(self.occupied, other.occupied),
            condensed,
        )


def extend_fit(fit: Fit, source: Source, missing: str) -> Fit:
    """The fit to the old rows and the source's, from the old triangle alone."""
    design, layout = fit.design, fit.sample.layout
    needs = design.needs_of_new(source, list(design.recipe.needs.columns))
    reduction = plan_reduction(layout, needs.height)
    factor_sets = [table.factors for table in fit.occupied]

    def summarise(block: Block) -> _NewRows:
        batch = fetch_batch(design, None, block)
        rows, observed = batch.rows, batch.observed
        log_weight = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
        condensed = reduction.condense(rows) if len(rows) else None
        return _NewRows(len(rows), observed.dropped, log_weight, occupied_by(factor_sets, rows.codes), condensed)

    new = source.reduce(summarise, partial(_NewRows.merge, reduction=reduction), needs)
    check_rows(fit.nobs, new.dropped, missing)
    solution = fit.solution
    if new.condensed is not None:
        rounding = solution.rounding
        if rounding is not None:
            rounding = householder(np.vstack([rounding, rounding_triangle(Sample(source, design, new.nobs, layout))]))
        solution = solve_design(design, solution.triangle.merge(reduction.finish(new.condensed)), rounding)
    sample = Sample(JoinedSource(fit.sample.source, source), design, fit.nobs + new.nobs, layout)
    occupied = merge_occupied(fit.occupied, new.occupied)
    return Fit(sample, solution, fit.dropped.merge(new.dropped).anonymous(), fit.log_weight + new.log_weight, occupied)
