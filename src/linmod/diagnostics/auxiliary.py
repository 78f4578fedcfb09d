"""Auxiliary regressions: the model's own columns with others added, or with another response."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from linmod.design.products import check_width
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.distributions import chi_squared
from linmod.inference.inference import FittedModel, Inference, inference_of
from linmod.inference.result import TestResult
from linmod.linalg.factorisation import Factorisation, factorise
from linmod.linalg.rows import Rows, block_height
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle
from linmod.sample.batch import Auxiliary, Batch
from linmod.sample.sample import Sample

_BLOCKS_PER_BATCH = 16
"""A batch's added columns are made all at once, so its height is bounded by this many cache-sized blocks."""


class NotApplicableError(LinmodError):
    """The test has no meaning for this model."""


def testable(model: FittedModel) -> Inference:
    """The model's inference, provided that it has residuals to examine."""
    inference = inference_of(model)
    fit = inference.fit
    if not fit.is_testable or fit.is_perfect:
        raise NotApplicableError("The model fits perfectly, so there are no residuals to examine. Use more rows.")
    return inference


def augmented(fit: Fit, added: int, make_rows: Callable[[Batch], Rows]) -> Sample:
    """The sample of an auxiliary regression. `make_rows` appends `added` inputs, which follow the design's columns."""
    roles = fit.qr.roles
    check_width(roles.design_width + added, fit.design.formula, "This test")
    layout = fit.sample.layout.with_inputs(added, roles.width - roles.design_width)
    return replace(
        fit.sample.in_blocks_of(_BLOCKS_PER_BATCH * block_height(added)), auxiliary=Auxiliary(make_rows, layout)
    )


def solve_augmented(qr: Factorisation, triangle: Triangle) -> Solution:
    """Solve the regression of an `augmented` sample, in which the model's aliased columns stay aliased."""
    width = qr.roles.design_width
    added = len(triangle.shift) - qr.roles.width
    rounding = None if qr.rounding is None else np.insert(qr.rounding, [width] * added, 0, axis=1)
    roles = qr.roles.with_design_width(width + added)
    return solve(factorise(triangle, roles, aliased=qr.aliased, rounding=rounding))


def chi_squared_test(name: str, null: str, statistic: float, df: int, method: str = "") -> TestResult:
    if df < 1:
        raise NotApplicableError(f"The {name} has nothing to test: the model has no column that varies. Add a term.")
    p_value = float(special.chdtrc(df, statistic))
    return TestResult(name, null, float(statistic), p_value, chi_squared(df), method=method)
