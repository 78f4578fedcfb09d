"""From a sample's triangle to its solution, with the extra passes that hard cases need."""

from dataclasses import replace

import numpy as np

from linmod.design.screening import Dropped
from linmod.errors import DataError
from linmod.fit.aliasing import factorise_design, with_finer_factor_in_full
from linmod.fit.float32 import float32_columns, rounding_may_matter, rounding_triangle
from linmod.fit.nesting import occupied_in_design
from linmod.fit.result import Fit
from linmod.linalg.refine import digits_at_risk, refine
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle
from linmod.sample.sample import Sample

_LARGEST_ENTRY = 1e300
"""Above this, sums of the triangle's entries could overflow."""


def fit_sample(sample: Sample, triangle: Triangle, dropped: Dropped, log_weight: float) -> Fit:
    """Solve the sample's triangle. A design of full rank that is well conditioned needs no further pass."""
    solution = _solve(sample, triangle)
    if (recoded := with_finer_factor_in_full(sample.design, solution.qr)) is not None:
        sample = replace(sample, design=recoded)
        solution = _solve(sample, sample.triangle())
    is_full_rank = solution.qr.rank == solution.qr.roles.design_width
    occupied = () if is_full_rank else occupied_in_design(sample)
    return Fit(sample, solution, dropped.anonymous(), log_weight, occupied)


def _solve(sample: Sample, triangle: Triangle) -> Solution:
    if not np.abs(triangle.unshifted()).max() < _LARGEST_ENTRY:
        raise DataError("The design's values are too large for float64. Rescale the largest variables.")
    qr = factorise_design(sample.design, triangle)
    if float32_columns(sample.design) and rounding_may_matter(qr):
        qr = factorise_design(sample.design, triangle, rounding_triangle(sample))
    solution = solve(qr)
    if digits_at_risk(solution, sample.layout, sample.nobs):
        return refine(solution, sample.layout, sample.over_rows)
    return solution
