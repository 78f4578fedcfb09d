"""Tests for serial correlation, along time within each unit, or else along the rows used."""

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
from linmod.diagnostics.auxiliary import (
    NotApplicableError,
    augmented,
    chi_squared_test,
    refuse_sampling_weights,
    solve_augmented,
    testable,
)
from linmod.errors import check_choice
from linmod.fit.result import Fit
from linmod.inference.distributions import from_cdf
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows, block_height
from linmod.sample.batch import Batch
from linmod.sample.serial_order import (
    Run,
    all_in_one_run,
    no_neighbours,
    order_description,
    run_of,
    sample_clocks,
    serial_order,
)
from linmod.sample.time.clocks import Clocks
from linmod.sample.time.periods import TimeError

_EXACT_BELOW = 100
"""The exact distribution needs the eigenvalues of an n by n matrix. R's dwtest changes method at the same size."""
_TAILS = {"two-sided": "both", "greater": "lower", "less": "upper"}
"""Positive correlation makes the statistic small, so the alternative "greater" rejects in the lower tail."""
_SLICE_HEIGHT = 2**16
"""Residuals are differenced this many at a time, so that they stay in the cache."""
_IMHOF_LOG_LIMIT = 30
_IMHOF_POINTS = 1201
"""The grid for Imhof's integral over log u. The integrand is smooth, and negligible beyond the limit on either side."""


def _check_weights(fit: Fit, name: str) -> None:
    refuse_sampling_weights(fit, name)
    if fit.weights.repeats:
        raise NotApplicableError(
            f"The {name} needs the observations in order, and the repeats that frequency weights count have none. "
            "Fit a row for each observation, with its time."
        )


def durbin_watson_statistic(fit: Fit) -> float:
    """The statistic for a summary; NaN if the rows have no order in time, as when a date index repeats.

    It raises `NotApplicableError` under weights that leave it no meaning.
    """
    _check_weights(fit, "Durbin-Watson test")
    try:
        return _statistic(fit, sample_clocks(fit.sample))
    except TimeError:
        return math.nan


class _Differences(NamedTuple):
    """For each of a run's own rows, the change in some values since the period before; zero if there is no row then."""

    values: Floats
    has_previous: Floats
    """1 or 0."""

    @classmethod
    def of(cls, run: Run, values: Floats, periods_back: int = 0) -> "_Differences":
        series, is_present = run.series(values), run.series(np.ones(len(values)))
        has_previous = run.earlier(is_present, periods_back) * run.earlier(is_present, periods_back + 1)
        changes = run.earlier(series, periods_back) - run.earlier(series, periods_back + 1)
        return cls((changes.T * has_previous).T, has_previous)


def _statistic(fit: Fit, clocks: Clocks | None) -> float:
    """Σ(eₜ − eₜ₋₁)² over the pairs of consecutive rows, over Σeₜ². In units of σ², that is the residual df."""
    least_squares = fit.least_squares

    def sum_and_count(run: Run) -> Floats:
        differences = _Differences.of(run, least_squares.scaled_residuals(run.rows))
        return np.array([np.square(differences.values).sum(), differences.has_previous.sum()])

    total, pair_count = serial_order(fit.sample, clocks, 1).reduce(sum_and_count, add, _SLICE_HEIGHT)
    if not pair_count:
        raise TimeError(no_neighbours(1, order_description(clocks)))
    return float(total) / fit.df_resid


def durbin_watson(model: FittedModel, alternative: Alternative = "two-sided") -> TestResult:
    """The Durbin-Watson test: exact below 100 rows, and from the exact mean and variance above.

    alternative: "greater" tests for positive serial correlation alone, and "less" for negative.
    """
    check_choice("alternative", alternative, _TAILS)
    fit = testable(model).fit
    _check_weights(fit, "Durbin-Watson test")
    if fit.df_resid < 2:
        raise NotApplicableError("The Durbin-Watson test needs 2 residual degrees of freedom. Use more rows.")
    if has_lagged_response(fit):
        raise NotApplicableError(
            "The model has a lag of its response, which pulls the Durbin-Watson statistic towards 2 and hides serial "
            "correlation. Use breusch_godfrey, which allows for it."
        )
    if fit.sample.absorbed is not None:
        raise NotApplicableError(
            "The distribution of the Durbin-Watson statistic depends on the columns of the absorbed effects. "
            "Use breusch_godfrey, or fit the effects as factors."
        )
    clocks = sample_clocks(fit.sample)
    statistic = _statistic(fit, clocks)
    if fit.nobs < _EXACT_BELOW:
        cdf = partial(_ratio_cdf, _eigenvalues(fit, clocks))
        upper = 1 - cdf(statistic)
        method = "exact under normal errors"
    else:
        mean, sd = _mean_and_sd(fit, clocks)
        cdf = partial(_normal_cdf, mean, sd)
        upper = cdf(2 * mean - statistic)  # by symmetry, which keeps the digits that 1 − cdf would lose
        method = "normal approximation"
    lower = cdf(statistic)
    tail = _TAILS[alternative]
    p_value = float({"lower": lower, "upper": upper, "both": min(1, 2 * float(lower), 2 * float(upper))}[tail])
    method = f"Alternative: {alternative}; {method}. Residuals are taken {order_description(clocks)}."
    null = "the errors have no first-order serial correlation"
    return TestResult("Durbin-Watson test", null, statistic, p_value, from_cdf("d", cdf, 0, 4), tail, method)


def has_lagged_response(fit: Fit) -> bool:
    formula, env = fit.design.formula, fit.design.env
    lagged = env.columns_in(*env.lag_calls(*formula.variables))
    return not set(lagged).isdisjoint(env.columns_in(formula.response))


def _normal_cdf(mean: float, sd: float, x: float | Floats) -> float | Floats:
    return special.ndtr((x - mean) / sd)


def _eigenvalues(fit: Fit, clocks: Clocks | None) -> Floats:
    """The λ for which the statistic is distributed as Σλz²/Σz², where the z are independent standard normals."""
    run = all_in_one_run(fit.sample, clocks, 1)
    residual_basis = qr(fit.least_squares.q_rows(run.rows))[0][:, fit.qr.rank :]
    differences = _Differences.of(run, residual_basis).values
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
    """The sum of each row's inner product with the row a period before it."""
    pairs: float
    """The number of rows of D."""
    triples: float
    """The number of those that have one a period before."""

    @classmethod
    def of(cls, least_squares: LeastSquares, run: Run) -> "_DifferenceProducts":
        basis = least_squares.q_rows(run.rows)
        now, before = _Differences.of(run, basis), _Differences.of(run, basis, 1)
        adjacent = np.einsum("ij,ij", now.values, before.values)
        triples = (now.has_previous * before.has_previous).sum()
        return cls(multiply(now.values.T, now.values), adjacent, now.has_previous.sum(), triples)

    def merge(self, other: "_DifferenceProducts") -> "_DifferenceProducts":
        return _DifferenceProducts(*map(add, self, other))


def _mean_and_sd(fit: Fit, clocks: Clocks | None) -> tuple[float, float]:
    """The statistic's exact mean and standard deviation under the null (Durbin and Watson, 1950).

    With eᵀAe the sum of squared differences and M = I − QQᵀ, they follow from the traces of MA and (MA)².
    """
    products = partial(_DifferenceProducts.of, fit.least_squares)
    height = block_height(fit.sample.layout.width)
    order = serial_order(fit.sample, clocks, 2)
    gram, adjacent, pairs, triples = order.reduce(products, _DifferenceProducts.merge, height)
    trace = 2 * pairs - gram.trace()
    trace_of_square = 4 * pairs + 2 * triples - 4 * (gram.trace() - adjacent) + np.square(gram).sum()
    mean = trace / fit.df_resid
    variance = 2 * (trace_of_square - trace * mean) / (fit.df_resid * (fit.df_resid + 2))
    return mean, math.sqrt(variance)


def breusch_godfrey(model: FittedModel, lags: int = 1) -> TestResult:
    """The Breusch-Godfrey test of serial correlation up to the order `lags`. It allows for a lagged response.

    The statistic is n·R² from regressing the residuals on the model's columns and their own lags. A lag is zero
    where the unit has no row, as at its start and after a gap.
    """
    fit = testable(model).fit
    _check_weights(fit, "Breusch-Godfrey test")
    if not isinstance(lags, int | np.integer) or not 0 < lags < fit.df_resid:
        raise NotApplicableError(f"lags must be a whole number from 1 to {fit.df_resid - 1:,}, below the residual df.")
    least_squares = fit.least_squares

    def make_rows(batch: Batch) -> Rows:
        rows, run = batch.rows, run_of(batch, lags)
        residuals = run.series(least_squares.scaled_residuals(run.rows))
        # The residuals already carry √w, and the regression will apply it again, so it is divided out here.
        roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
        lagged = [run.earlier(residuals, lag) / roots for lag in range(lags + 1)]
        return rows.with_response(lagged[0]).with_inputs(lagged[1:])

    sample = augmented(fit, lags, make_rows)
    # The earlier rows are the model's own, so they are collected without the added columns, from the same blocks.
    clocks = sample_clocks(fit.sample)
    plan = serial_order(replace(sample, auxiliary=None), clocks, lags).sample.plan
    auxiliary = solve_augmented(fit, replace(sample, plan=plan)).solution
    # A lag that no row has, as when it is longer than any unit, is a column of zeros and tests nothing.
    df = auxiliary.qr.rank - fit.qr.rank
    if not df:
        raise TimeError(no_neighbours(lags, order_description(clocks)))
    statistic = fit.nobs * np.square(auxiliary.effects).sum() / fit.df_resid
    null = f"the errors have no serial correlation up to lag {lags}"
    method = f"Residuals are taken {order_description(clocks)}."
    if fit.sample.absorbed is not None:
        method += " Absorbed effects correlate a level's residuals, so with few rows to a level this rejects too often."
    return chi_squared_test("Breusch-Godfrey test", null, statistic, df, method)
