"""Tests that the errors are normal."""

import math
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, chi_squared_test, refuse_sampling_weights, testable
from linmod.inference.distributions import from_cdf
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.rows import Rows

_NULL = "the errors are normal"
MAX_SHAPIRO_ROWS = 5000
"""Royston fitted his approximation to the distribution of W for samples up to this size."""
_MIN_SHAPIRO_ROWS = 4
"""The smallest sample that the same approximation covers."""
_SMALL_SAMPLE_BELOW = 12
"""Smaller samples have a transformation and polynomials of their own."""
_W_RANGE = (0.5, 1 - 1e-12)
"""Where to search for a critical value. It stops short of 1, where log(1 − W) is infinite."""


def jarque_bera(model: FittedModel) -> TestResult:
    """Jarque and Bera's large-sample test of normal errors: n/6·(skewness² + (kurtosis − 3)²/4), against χ²(2)."""
    fit = testable(model).fit
    refuse_sampling_weights(fit, "Jarque-Bera test")
    least_squares = fit.least_squares

    def power_sums(rows: Rows) -> Floats:
        values, counts = least_squares.observation_residuals(rows), least_squares.frequencies(rows)
        squares = values * values
        powers = [values, squares, squares * values, squares * squares]
        return np.array([power.sum() if counts is None else (power * counts).sum() for power in powers])

    mean, second, third, fourth = fit.sample.over_rows(power_sums, add) / fit.nobs
    variance = second - mean**2
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    statistic = fit.nobs / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return chi_squared_test(
        "Jarque-Bera test", _NULL, statistic, 2, f"Skewness {skewness:.4g}, kurtosis {kurtosis:.4g}."
    )


def shapiro_wilk(model: FittedModel) -> TestResult:
    """The Shapiro-Wilk test. Its p-value holds up to 5,000 rows; above that, this gives Jarque-Bera's test."""
    fit = testable(model).fit
    refuse_sampling_weights(fit, "Shapiro-Wilk test")
    if fit.nobs > MAX_SHAPIRO_ROWS:
        result = jarque_bera(model)
        return replace(result, method=f"In place of Shapiro-Wilk, which takes at most 5,000 rows. {result.method}")
    if fit.nobs < _MIN_SHAPIRO_ROWS:
        raise NotApplicableError("The Shapiro-Wilk test needs at least 4 rows. Use more.")
    from scipy.stats import shapiro  # slow to import, so it waits until it is needed

    least_squares = fit.least_squares

    def observations(rows: Rows) -> list[Floats]:
        # There are at most 5,000 in all, so here the rows can be repeated.
        values, counts = least_squares.observation_residuals(rows), least_squares.frequencies(rows)
        return [values if counts is None else values.repeat(counts.astype(int))]

    values = np.concatenate(fit.sample.over_rows(observations, add))
    statistic, p_value = shapiro(values)
    distribution = from_cdf("W", partial(_shapiro_cdf, fit.nobs), *_W_RANGE)
    return TestResult("Shapiro-Wilk test", _NULL, float(statistic), float(p_value), distribution, "lower")


def _shapiro_cdf(count: int, statistic: float | Floats) -> float | Floats:
    """Royston's (1992) normalising transformation of W."""
    with np.errstate(all="ignore"):
        value = np.log1p(-statistic)
        if count < _SMALL_SAMPLE_BELOW:
            value = -np.log(np.maximum(0.459 * count - 2.273 - value, 0))
            mean = polyval(count, [0.544, -0.39978, 0.025054, -6.714e-4])
            log_sd = polyval(count, [1.3822, -0.77857, 0.062767, -0.0020322])
        else:
            mean = polyval(math.log(count), [-1.5861, -0.31082, -0.083751, 0.0038915])
            log_sd = polyval(math.log(count), [-0.4803, -0.082676, 0.0030302])
    return special.ndtr((mean - value) / math.exp(log_sd))
