"""From a sample's triangle to its solution, with the extra passes that hard cases need."""

from dataclasses import replace

import numpy as np

from linmod.arrays import Floats
from linmod.fit.absorbing import Projected
from linmod.fit.aliasing import factorise_design, with_finer_factor_in_full
from linmod.fit.explanations import with_explanations
from linmod.fit.float32 import float32_columns, rounding_may_matter, rounding_triangle
from linmod.fit.nesting import occupied_in_design
from linmod.fit.result import Fit
from linmod.linalg.refine import digits_at_risk, refine
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder
from linmod.sample.sample import Sample
from linmod.sample.survey import Survey


def fit_sample(sample: Sample, triangle: Triangle, survey: Survey) -> Fit:
    """Solve the sample's triangle. A design of full rank that is well conditioned needs no further pass."""
    solution = _solve(sample, triangle)
    if (recoded := with_finer_factor_in_full(sample.design, solution.qr)) is not None:
        sample = replace(sample, design=recoded)
        solution = _solve(sample, sample.triangle())
    return _fit(sample, solution, survey)


def fit_projected(projected: Projected, survey: Survey) -> Fit:
    """The same for the triangle that absorbed effects have left."""
    sample, triangle, rounding = projected
    assert sample.absorbed is not None
    solution = _solve(sample, triangle, rounding)
    return _fit(replace(sample, absorbed=with_explanations(sample.absorbed, solution.qr)), solution, survey)


def _fit(sample: Sample, solution: Solution, survey: Survey) -> Fit:
    is_full_rank = solution.qr.rank == solution.qr.roles.design_width
    occupied = () if is_full_rank else occupied_in_design(sample.unprojected())
    return Fit(sample, solution, survey.dropped.anonymous(), survey.weights, occupied)


def _solve(sample: Sample, triangle: Triangle, rounding: Floats | None = None) -> Solution:
    qr = factorise_design(sample.design, triangle, rounding)
    if float32_columns(sample.design) and rounding_may_matter(qr, sample.absorbed):
        stored = rounding_triangle(sample.unprojected())
        rounding = stored if rounding is None else householder(np.vstack([rounding, stored]))
        qr = factorise_design(sample.design, triangle, rounding)
    solution = solve(qr)
    is_all_absorbed = sample.absorbed is not None and not solution.shifted_response_norm
    if not is_all_absorbed and digits_at_risk(solution, sample.layout, sample.nobs):
        return refine(solution, sample.layout, sample.nobs, sample.over_rows)
    return solution
