"""Auxiliary regressions: the model's own columns with others added, or with another response."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from linmod.design.products import check_width
from linmod.errors import LinmodError
from linmod.fit import Batch, Fit, Sample
from linmod.inference.distributions import chi_squared
from linmod.inference.inference import Fitted, Inference, inference_of
from linmod.inference.result import TestResult
from linmod.linalg.rows import Rows, block_height
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle


class NotApplicableError(LinmodError):
    """The test has no meaning for this model."""


def testable(model: Fitted) -> Inference:
    inference = inference_of(model)
    fit = inference.fit
    if not fit.is_testable or fit.is_perfect:
        raise NotApplicableError("The model fits perfectly, so there are no residuals to examine. Use more rows.")
    return inference


def augmented(fit: Fit, added: int, transform: Callable[[Batch], Rows]) -> Sample:
    """A sample whose rows come from `transform`, which appends `added` sources. They follow the design's columns."""
    layout = fit.sample.layout
    check_width(fit.solution.count + added, fit.design.formula, "This test")
    sample = fit.sample.needing(height=min(fit.design.recipe.needs.height, 16 * block_height(added)))
    return replace(sample, layout=layout.with_sources(added, layout.width - fit.solution.count), transform=transform)


def solve_augmented(solution: Solution, triangle: Triangle) -> Solution:
    """Solve the regression of an `augmented` sample, in which the model's aliased columns stay aliased."""
    added = len(triangle.shift) - len(solution.shift)
    rounding = None if solution.rounding is None else np.insert(solution.rounding, [solution.count] * added, 0, axis=1)
    return solve(triangle, solution.count + added, aliased=solution.aliased, rounding=rounding)


def chi_squared_test(name: str, null: str, statistic: float, df: int, method: str = "") -> TestResult:
    if df < 1:
        raise NotApplicableError(f"The {name} has nothing to test: the model has no column that varies. Add a term.")
    return TestResult(
        name, null, float(statistic), float(special.chdtrc(df, statistic)), chi_squared(df), method=method
    )
