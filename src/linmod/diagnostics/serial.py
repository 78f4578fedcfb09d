"""Tests for serial correlation, along time within each unit, or else along the rows used."""

import math
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
from scipy import special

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
from linmod.diagnostics.durbin_watson_null import Consecutive, eigenvalues, mean_and_sd, ratio_cdf
from linmod.errors import check_choice
from linmod.fit.result import Fit
from linmod.inference.distributions import from_cdf
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.rows import Rows
from linmod.sample.batch import Batch
from linmod.sample.serial_order import (
    Run,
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


def _statistic(fit: Fit, clocks: Clocks | None) -> float:
    """Σ(eₜ − eₜ₋₁)² over the pairs of consecutive rows, over Σeₜ². In units of σ², that is the residual df."""
    least_squares = fit.least_squares

    def sum_and_count(run: Run) -> Floats:
        residuals, rows = least_squares.scaled_residuals(run.rows), Consecutive.of(run, 2)
        return np.array([np.square(rows.differences(residuals)).sum(), rows.size])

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
    if _has_lagged_response(fit):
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
        cdf = partial(ratio_cdf, eigenvalues(fit, clocks))
        upper = 1 - cdf(statistic)
        method = "exact under normal errors"
    else:
        mean, sd = mean_and_sd(fit, clocks)
        cdf = partial(_normal_cdf, mean, sd)
        upper = cdf(2 * mean - statistic)  # by symmetry, which keeps the digits that 1 − cdf would lose
        method = "normal approximation"
    lower = cdf(statistic)
    tail = _TAILS[alternative]
    if tail == "both":
        p_value = min(1.0, 2 * float(lower), 2 * float(upper))
    else:
        p_value = float(lower if tail == "lower" else upper)
    method = f"Alternative: {alternative}; {method}. Residuals are taken {order_description(clocks)}."
    null = "the errors have no first-order serial correlation"
    return TestResult("Durbin-Watson test", null, statistic, p_value, from_cdf("d", cdf, 0, 4), tail, method)


def _has_lagged_response(fit: Fit) -> bool:
    formula, env = fit.design.formula, fit.design.env
    lagged = env.columns_in(*env.lag_calls(*formula.variables))
    return not set(lagged).isdisjoint(env.columns_in(formula.response))


def _normal_cdf(mean: float, sd: float, x: float | Floats) -> float | Floats:
    return special.ndtr((x - mean) / sd)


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
