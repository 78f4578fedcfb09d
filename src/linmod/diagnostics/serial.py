"""Tests for serial correlation, along the rows used, in the order of the data."""

import math
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import eigvalsh, qr

from linmod.arguments import Alternative
from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, solve_augmented, testable
from linmod.errors import check_choice
from linmod.expression.functions.lags import shifted
from linmod.fit.result import Fit
from linmod.inference.distributions import from_cdf
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows, block_height, join_rows
from linmod.sample.batch import Batch

_EXACT_BELOW = 100
"""The exact distribution needs the eigenvalues of an n by n matrix. R's dwtest changes method at the same size."""
_TAILS = {"two-sided": "both", "greater": "lower", "less": "upper"}
"""Positive correlation makes the statistic small, so the alternative "greater" rejects in the lower tail."""
_SLICE_HEIGHT = 2**16
"""Residuals are differenced this many at a time, so that they stay in the cache."""
_IMHOF_LOG_LIMIT = 30
_IMHOF_POINTS = 1201
"""The grid for Imhof's integral over log u. The integrand is smooth, and negligible beyond the limit on either side."""


def durbin_watson_statistic(fit: Fit) -> float:
    """Σ(eₜ − eₜ₋₁)²/Σeₜ². The residuals are scaled by σ, so the denominator is the residual degrees of freedom."""
    least_squares = fit.least_squares

    def squared_differences(rows: Rows, _: int) -> float:
        return float(np.square(np.diff(least_squares.scaled_residuals(rows))).sum())

    return fit.sample.reduce_in_order(squared_differences, add, depth=1, height=_SLICE_HEIGHT) / fit.df_resid


def durbin_watson(model: FittedModel, alternative: Alternative = "two-sided") -> TestResult:
    """The Durbin-Watson test: exact below 100 rows, and from the exact mean and variance above.

    alternative: "greater" tests for positive serial correlation alone, and "less" for negative.
    """
    check_choice("alternative", alternative, _TAILS)
    fit = testable(model).fit
    if fit.df_resid < 2:
        raise NotApplicableError("The Durbin-Watson test needs 2 residual degrees of freedom. Use more rows.")
    if has_lagged_response(fit):
        raise NotApplicableError(
            "The model has a lag of its response, which pulls the Durbin-Watson statistic towards 2 and hides serial "
            "correlation. Use breusch_godfrey, which allows for it."
        )
    statistic = durbin_watson_statistic(fit)
    if fit.nobs < _EXACT_BELOW:
        cdf = partial(_ratio_cdf, _eigenvalues(fit))
        upper = 1 - cdf(statistic)
        method = "exact under normal errors"
    else:
        mean, sd = _mean_and_sd(fit)
        cdf = partial(_normal_cdf, mean, sd)
        upper = cdf(2 * mean - statistic)  # by symmetry, which keeps the digits that 1 − cdf would lose
        method = "normal approximation"
    lower = cdf(statistic)
    tail = _TAILS[alternative]
    p_value = float({"lower": lower, "upper": upper, "both": min(1, 2 * float(lower), 2 * float(upper))}[tail])
    method = f"Alternative: {alternative}; {method}."
    null = "the errors have no first-order serial correlation"
    return TestResult("Durbin-Watson test", null, statistic, p_value, from_cdf("d", cdf, 0, 4), tail, method)


def has_lagged_response(fit: Fit) -> bool:
    formula = fit.design.formula
    evaluator = fit.design.expressions.evaluator(None)
    lagged = {name for node in formula.variables if evaluator.lookback(node) for name in evaluator.env.columns_in(node)}
    return not lagged.isdisjoint(evaluator.env.columns_in(formula.response))


def _normal_cdf(mean: float, sd: float, x: float | Floats) -> float | Floats:
    return special.ndtr((x - mean) / sd)


def _eigenvalues(fit: Fit) -> Floats:
    """The λ for which the statistic is distributed as Σλz²/Σz², where the z are independent standard normals."""
    least_squares = fit.least_squares
    model_basis = np.vstack(fit.sample.over_rows(lambda rows: [least_squares.q_rows(rows)], add))
    residual_basis = qr(model_basis)[0][:, fit.qr.rank :]
    differences = np.diff(residual_basis, axis=0)
    return eigvalsh(differences.T @ differences)


def _ratio_cdf(eigenvalues: Floats, x: float | Floats) -> float | Floats:
    """P(Σ(λ − x)z² < 0), by Imhof's integral on a logarithmic grid."""
    logs, step = np.linspace(-_IMHOF_LOG_LIMIT, _IMHOF_LOG_LIMIT, _IMHOF_POINTS, retstep=True)

    def at(point: float) -> float:
        scaled = np.outer(np.exp(logs), eigenvalues - point)
        integrand = np.sin(0.5 * np.arctan(scaled).sum(axis=1)) * np.exp(-0.25 * np.log1p(scaled**2).sum(axis=1))
        return 0.5 - step * integrand.sum() / math.pi

    return np.vectorize(at)(x).clip(0, 1)


class _DifferenceProducts(NamedTuple):
    """Sums over the rows of D, the first differences of the design's orthonormal basis Q."""

    gram: Floats
    """DᵀD."""
    adjacent: float
    """The sum of each row's inner product with the row before it."""

    def merge(self, other: "_DifferenceProducts") -> "_DifferenceProducts":
        return _DifferenceProducts(self.gram + other.gram, self.adjacent + other.adjacent)


def _mean_and_sd(fit: Fit) -> tuple[float, float]:
    """The statistic's exact mean and standard deviation under the null (Durbin and Watson, 1950).

    With eᵀAe the sum of squared differences and M = I − QQᵀ, they follow from the traces of MA and (MA)².
    """
    least_squares = fit.least_squares

    def products(rows: Rows, earlier: int) -> _DifferenceProducts:
        differences = np.diff(least_squares.q_rows(rows), axis=0)
        # A difference between two earlier rows is needed as a neighbour, but its square has been counted already.
        new = differences[max(0, earlier - 1) :]
        return _DifferenceProducts(multiply(new.T, new), np.einsum("ij,ij", differences[1:], differences[:-1]))

    height = block_height(fit.sample.layout.width)
    gram, adjacent = fit.sample.reduce_in_order(products, _DifferenceProducts.merge, depth=2, height=height)
    trace = 2 * (fit.nobs - 1) - gram.trace()
    trace_of_square = 2 * (3 * fit.nobs - 4) - 4 * (gram.trace() - adjacent) + np.square(gram).sum()
    mean = trace / fit.df_resid
    variance = 2 * (trace_of_square - trace * mean) / (fit.df_resid * (fit.df_resid + 2))
    return mean, math.sqrt(variance)


def breusch_godfrey(model: FittedModel, lags: int = 1) -> TestResult:
    """The Breusch-Godfrey test of serial correlation up to the order `lags`. It allows for a lagged response.

    The statistic is n·R² from regressing the residuals on the model's columns and their own lags, which start at zero.
    """
    fit = testable(model).fit
    if not isinstance(lags, int | np.integer) or not 0 < lags < fit.df_resid:
        raise NotApplicableError(f"lags must be a whole number from 1 to {fit.df_resid - 1:,}, below the residual df.")
    least_squares = fit.least_squares

    def make_rows(batch: Batch) -> Rows:
        rows = batch.rows
        history = batch.earlier_rows
        values = least_squares.scaled_residuals(rows if history is None else join_rows([history, rows]))
        # The residuals already carry √w, and the regression will apply it again, so it is divided out here.
        roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
        lagged = [shifted(values, lag, 0.0)[-len(rows) :] / roots for lag in range(lags + 1)]
        return rows.with_response(lagged[0]).with_inputs(lagged[1:])

    sample = augmented(fit, lags, make_rows)
    # The earlier rows are the model's own, so they are collected without the added columns, from the same blocks.
    plan = replace(sample, auxiliary=None).looking_back(lags).plan
    auxiliary = solve_augmented(fit.qr, replace(sample, plan=plan).triangle())
    statistic = fit.nobs * np.square(auxiliary.effects).sum() / fit.df_resid
    null = f"the errors have no serial correlation up to lag {lags}"
    return chi_squared_test("Breusch-Godfrey test", null, statistic, int(lags))
