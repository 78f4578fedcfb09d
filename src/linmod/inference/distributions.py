"""Null distributions, from `scipy.special`. SciPy's slower subpackages load only when first used."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import scipy
from scipy import special

from linmod.arrays import Floats
from linmod.errors import LinmodError

Cdf = Callable[[Any], Any]
"""A distribution function. Like SciPy's own, it takes a number or an array and returns the same."""

_QUANTILE_TOLERANCE = 1e-12
"""How closely a distribution function is inverted: far beyond the digits that a critical value is printed to."""
_FEW_DF = 5
"""With no more degrees of freedom than this a standard error's logarithm is very skewed, and needs more points."""
_POINTS = 161
_POINTS_FOR_FEW_DF = 641


class Distribution(NamedTuple):
    """The distribution of a test statistic under its null hypothesis."""

    symbol: str
    df: float | tuple[float, float] | None
    """A pair for F, a number for t and χ², and None for other statistics."""
    cdf: Cdf
    quantile: Callable[[float], SupportsFloat]


def f_distribution(numerator: float, denominator: float) -> Distribution:
    df = numerator, denominator
    return Distribution("F", df, partial(special.fdtr, *df), partial(special.fdtri, *df))


def t_distribution(df: float) -> Distribution:
    return Distribution("t", df, partial(special.stdtr, df), partial(special.stdtrit, df))


def chi_squared(df: int) -> Distribution:
    return Distribution("χ²", df, partial(special.chdtr, df), partial(_chi_squared_quantile, df))


def _chi_squared_quantile(df: int, probability: float) -> float:
    return float(2 * special.gammaincinv(df / 2, probability))


def from_cdf(symbol: str, cdf: Cdf, low: float, high: float) -> Distribution:
    """A distribution whose quantiles are found by a search between `low` and `high`."""
    return Distribution(symbol, None, cdf, partial(_invert, cdf, low, high))


def _invert(cdf: Cdf, low: float, high: float, probability: float) -> float:
    if cdf(low) >= probability:
        return low
    return scipy.optimize.brentq(lambda x: cdf(x) - probability, low, high, xtol=_QUANTILE_TOLERANCE)


def check_level(level: float, name: str = "level") -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise LinmodError(f"{name}={level!r} is not a number between 0 and 1. Give a fraction, such as 0.95.")


def t_critical(df: float | Floats, level: float) -> float | Floats:
    """The value that |t| stays below with probability `level`."""
    # t²/(df + t²) has a beta distribution. The direct way, stdtrit, has only eight digits in older SciPy.
    share = special.betaincinv(0.5, df / 2, level)
    return np.sqrt(df * share / (1 - share))


def two_sided_p(statistic: Floats, df: float | Floats) -> Floats:
    return 2 * special.stdtr(df, -np.abs(statistic))


def studentized_tail(
    log_tail: Callable[[Floats], Floats], q: float | Floats, df: float | Floats, variance: float
) -> Floats:
    """The chance that a statistic exceeds q, once it is divided by an estimate of the standard deviation.

    log_tail: the logarithm of the statistic's upper tail when the standard deviation is known.
    variance: that of a normal variable whose tail falls as fast.
    """
    q = np.asarray(q, float)[..., None]
    df = np.asarray(df, float)[..., None]
    # The integral is over the logarithm of the estimate. Its standard deviation is about 1/√(2·df), and the points
    # cover nine of those each way. They reach 14/df further to the left, where the density falls only as exp(df·x).
    count = _POINTS if df.min() > _FEW_DF else _POINTS_FOR_FEW_DF
    steps = np.linspace(-1, 1, count) * (9 / np.sqrt(2 * df) + 7 / df) - 7 / df
    # A large q is reached mostly when the estimate is small, so the points move down to where the integrand is.
    centred = steps - 0.5 * np.log1p(np.square(q.clip(min=0)) / (variance * df))
    total = np.exp(df * (steps - 0.5 * np.expm1(2 * steps))).sum(axis=-1)
    tail = np.exp(df * (centred - 0.5 * np.expm1(2 * centred)) + log_tail(q * np.exp(centred))).sum(axis=-1) / total
    return tail.clip(max=1.0)


class StudentizedRange:
    """The upper tail of the range of `means` normal variables over an estimate of their standard deviation.

    SciPy integrates adaptively, at some 10 ms a value. Here the normal range's tail is tabulated once, and then
    averaged over the estimate's distribution for all values at once. Both integrals use the trapezoid rule.
    """

    _WIDEST = 50.0
    """The chance of a wider normal range is about 1e-270, and is taken as zero."""
    _WIDTH_COUNT = 260
    """The number of widths in the table. They are closest together near zero, where the tail bends most."""
    _MAXIMA = np.linspace(-8, 8, 161)
    """The points of the integral over the largest variable, about half the width. Its density is negligible beyond."""
    _MAXIMUM_STEP = 0.1
    _LOG_QUANTILE_BOUNDS = (-20, 30)
    """These hold the logarithm of any quantile in use, even on one degree of freedom."""
    _LOG_QUANTILE_TOLERANCE = 1e-11
    """Finer than the error of the integrals, so that the search adds none of its own."""

    def __init__(self, means: float) -> None:
        widths = self._WIDEST * np.linspace(0, 1, self._WIDTH_COUNT) ** 2
        largest = widths[:, None] / 2 + self._MAXIMA
        below = special.ndtr(largest)
        density = means * np.exp(-0.5 * largest**2) / math.sqrt(2 * math.pi) * below ** (means - 1)
        # Given the largest variable, the range exceeds a width if some other variable lies that far below it.
        with np.errstate(divide="ignore"):
            some_lower = -np.expm1((means - 1) * np.log1p(-special.ndtr(largest - widths[:, None]) / below))
        tail = self._MAXIMUM_STEP * (density * some_lower).sum(axis=1)
        self._log_tail = scipy.interpolate.CubicSpline(widths, np.log(tail))

    def tail(self, q: float | Floats, df: float | Floats) -> Floats:
        """The chance that the studentized range exceeds q."""
        return studentized_tail(self._normal_log_tail, q, df, variance=2)

    def _normal_log_tail(self, widths: Floats) -> Floats:
        return np.where(widths < self._WIDEST, self._log_tail(widths.clip(max=self._WIDEST)), -np.inf)

    def critical(self, level: float, df: float) -> float:
        """The value that the studentized range stays below with probability `level`."""

        def excess(log_q: float) -> float:
            return float(self.tail(math.exp(log_q), df)) - (1 - level)

        return math.exp(scipy.optimize.brentq(excess, *self._LOG_QUANTILE_BOUNDS, xtol=self._LOG_QUANTILE_TOLERANCE))
