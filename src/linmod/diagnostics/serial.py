"""Tests for serial correlation, along the rows used, in the order of the data."""

import math
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import eigvalsh, qr

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, solve_augmented, testable
from linmod.errors import check_choice
from linmod.expression.functions.lags import shifted
from linmod.fit.result import Fit
from linmod.inference.distributions import from_cdf
from linmod.inference.inference import Fitted
from linmod.inference.result import TestResult
from linmod.linalg.layout import multiply
from linmod.linalg.rows import Rows, block_height, join_rows
from linmod.sample.sample import Batch

_EXACT_BELOW = 100
_TAILS = {"two-sided": "both", "greater": "lower", "less": "upper"}


def durbin_watson_statistic(fit: Fit) -> float:
    least_squares = fit.least_squares

    def squared_steps(rows: Rows, _: int) -> float:
        return float(np.square(np.diff(least_squares.scaled_residuals(rows))).sum())

    return fit.sample.reduce_in_order(squared_steps, add, 1, 2**16) / fit.df_resid


def durbin_watson(model: Fitted, alternative: str = "two-sided") -> TestResult:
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
        cdf, method = partial(_ratio_cdf, _eigenvalues(fit)), "exact under normal errors"
        upper = 1 - cdf(statistic)
    else:
        mean, sd = _moments(fit)
        cdf, method = partial(_normal_cdf, mean, sd), "normal approximation"
        upper = cdf(2 * mean - statistic)
    lower, tail = cdf(statistic), _TAILS[alternative]
    p_value = float({"lower": lower, "upper": upper, "both": min(1, 2 * lower, 2 * upper)}[tail])
    method = f"Alternative: {alternative}; {method}."
    null = "the errors have no first-order serial correlation"
    return TestResult("Durbin-Watson test", null, statistic, p_value, from_cdf("d", cdf, 0, 4), tail, method)


def has_lagged_response(fit: Fit) -> bool:
    formula, evaluator = fit.design.formula, fit.design.expressions.evaluator(None)
    lagged = {name for node in formula.variables if evaluator.lookback(node) for name in evaluator.env.columns_in(node)}
    return not lagged.isdisjoint(evaluator.env.columns_in(formula.response))


def _normal_cdf(mean: float, sd: float, x: Any) -> Any:
    return special.ndtr((x - mean) / sd)


def _eigenvalues(fit: Fit) -> Floats:
    """The statistic is distributed as Σλz²/Σz² over these."""
    least_squares = fit.least_squares
    fitted = np.vstack(fit.sample.reduce_rows(lambda rows: [least_squares.q_rows(rows)], add))
    steps = np.diff(qr(fitted)[0][:, fit.qr.rank :], axis=0)
    return eigvalsh(steps.T @ steps)


def _ratio_cdf(eigenvalues: Floats, x: Any) -> Any:
    """P(Σ(λ − x)z² < 0), by Imhof's integral on a logarithmic grid."""
    logs, step = np.linspace(-30, 30, 1201, retstep=True)

    def at(point: float) -> float:
        scaled = np.outer(np.exp(logs), eigenvalues - point)
        integrand = np.sin(0.5 * np.arctan(scaled).sum(axis=1)) * np.exp(-0.25 * np.log1p(scaled**2).sum(axis=1))
        return 0.5 - step * integrand.sum() / math.pi

    return np.vectorize(at)(x).clip(0, 1)


def _moments(fit: Fit) -> tuple[float, float]:
    """Durbin and Watson's (1950) mean and standard deviation, from the first differences D of Q."""
    least_squares = fit.least_squares

    def products(rows: Rows, earlier: int) -> tuple[Floats, float]:
        steps = np.diff(least_squares.q_rows(rows), axis=0)
        own = steps[max(0, earlier - 1) :]
        return multiply(own.T, own), np.einsum("ij,ij", steps[1:], steps[:-1])

    gram, adjacent = fit.sample.reduce_in_order(
        products, lambda a, b: (a[0] + b[0], a[1] + b[1]), 2, block_height(fit.sample.layout.width)
    )
    first = 2 * (fit.nobs - 1) - gram.trace()
    second = 2 * (3 * fit.nobs - 4) - 4 * (gram.trace() - adjacent) + np.square(gram).sum()
    mean = first / fit.df_resid
    return mean, math.sqrt(2 * (second - first * mean) / (fit.df_resid * (fit.df_resid + 2)))


def breusch_godfrey(model: Fitted, lags: int = 1) -> TestResult:
    """n·R² from regressing the residuals on the model's columns and their own lags, which start at zero."""
    fit = testable(model).fit
    if not isinstance(lags, int | np.integer) or not 0 < lags < fit.df_resid:
        raise NotApplicableError(f"lags must be a whole number from 1 to {fit.df_resid - 1:,}, below the residual df.")
    least_squares = fit.least_squares

    def make_rows(batch: Batch) -> Rows:
        rows, history = batch.rows, batch.earlier_rows
        values = least_squares.scaled_residuals(rows if history is None else join_rows([history, rows]))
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
