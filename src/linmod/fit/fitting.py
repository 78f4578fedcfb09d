"""Learn, reduce, solve: from a formula and a source to a fit."""

from functools import partial
from typing import Any

import numpy as np

from linmod.data.source import Block, JoinedSource, Source
from linmod.design.design import Design
from linmod.design.learning import RowOptions, make_recipe
from linmod.design.levels import settle_levels
from linmod.design.products import FACTOR
from linmod.design.recipe import Dropped
from linmod.design.survey import merge_surveys, survey_block
from linmod.errors import DataError, counted
from linmod.fit.result import Fit
from linmod.fit.sample import Sample, fetch_batch
from linmod.formula.terms import Formula
from linmod.linalg.reduction import plan_reduction, reduce_rows
from linmod.linalg.refine import digits_at_risk, refine
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle


def fit_formula(formula: Formula, source: Source, options: RowOptions, missing: str) -> Fit:
    recipe, source = make_recipe(formula, source, options)
    with np.errstate(over="ignore", invalid="ignore"):
        survey = source.reduce(partial(survey_block, recipe), partial(merge_surveys, recipe), recipe.needs)
        check_rows(survey.nobs, survey.dropped, missing)
        nodes = [node for node, width in zip(formula.variables, survey.widths) if width == FACTOR]
        design = Design.of(recipe, survey.widths, tuple(map(settle_levels, nodes, survey.seen)))
        sample, rows = Sample(source, design, survey.nobs, design.coding.layout), survey.rows
        if rows is None:
            triangle = sample.triangle()
        else:
            codes = [
                code if factor.levels == seen.levels else factor.places(seen.levels).take(code)
                for factor, seen, code in zip(design.factors, survey.seen, rows.codes)
            ]
            triangle = reduce_rows(sample.layout, Rows(rows.columns, codes, rows.weights, rows.shift))
        solution = solve_sample(sample, triangle, len(design.coding.names))
    return Fit(sample, solution, survey.dropped, survey.log_weight)


def solve_sample(sample: Sample, triangle: Triangle, count: int) -> Solution:
    if not np.abs(triangle.unshifted()).max() < 1e300:
        raise DataError("The design's values are too large for float64. Rescale the largest variables.")
    solution = solve(triangle, count)
    return (
        refine(solution, sample.layout, sample.reduce_rows)
        if digits_at_risk(solution, sample.layout, sample.nobs)
        else solution
    )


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


def extend_fit(fit: Fit, source: Source, missing: str) -> Fit:
    """The fit to the old rows and the source's, from the old triangle alone."""
    design, layout = fit.design, fit.sample.layout
    needs = design.needs_of_new(source, list(design.recipe.needs.columns))
    reduction = plan_reduction(layout, needs.height)

    def summarise(block: Block) -> tuple[int, Dropped, float, Rows | None]:
        rows, observed = fetch_batch(design, None, block)
        log_weight = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
        return len(rows), observed.dropped, log_weight, reduction.condense(rows) if len(rows) else None

    def merge(a: Any, b: Any) -> Any:
        rows = reduction.merge(a[3], b[3]) if a[0] and b[0] else a[3] if a[0] else b[3]
        return a[0] + b[0], a[1].merge(b[1]), a[2] + b[2], rows

    added, dropped, log_weight, condensed = source.reduce(summarise, merge, needs)
    check_rows(fit.nobs, dropped, missing)
    solution = fit.solution
    if condensed is not None:
        solution = solve(solution.triangle.merge(reduction.finish(condensed)), solution.count)
    sample = Sample(JoinedSource(fit.sample.source, source), design, fit.nobs + added, layout)
    return Fit(sample, solution, fit.dropped.merge(dropped), fit.log_weight + log_weight)
