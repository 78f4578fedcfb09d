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


class Distribution(NamedTuple):
    symbol: str
    df: Any
    cdf: Callable[[Any], Any]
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


def from_cdf(symbol: str, cdf: Callable[[Any], Any], low: float, high: float) -> Distribution:
    return Distribution(symbol, None, cdf, partial(_invert, cdf, low, high))


def _invert(cdf: Callable[[Any], Any], low: float, high: float, probability: float) -> float:
    return (
        low if cdf(low) >= probability else scipy.optimize.brentq(lambda x: cdf(x) - probability, low, high, xtol=1e-12)
    )


def check_level(level: float, name: str = "level") -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise LinmodError(f"{name}={level!r} is not a number between 0 and 1. Give a fraction, such as 0.95.")


def t_critical(df: Any, level: float) -> Any:
    check_level(level)
    share = special.betaincinv(0.5, df / 2, level)  # stdtrit has only eight digits in older SciPy
    return np.sqrt(df * share / (1 - share))


def two_sided_p(statistic: Any, df: Any) -> Any:
    return 2 * special.stdtr(df, -np.abs(statistic))


class StudentizedRange:
    """The upper tail of the range of `means` normal variables over an estimate of their standard deviation.

    SciPy integrates adaptively, at some 10 ms a value. Here the normal range's tail is tabulated once, and then
    averaged over the estimate's distribution for all values at once. Both integrals use the trapezoid rule.
    """

    _WIDEST = 50.0

    def __init__(self, means: float) -> None:
        widths = self._WIDEST * np.linspace(0, 1, 260) ** 2
        largest = widths[:, None] / 2 + np.linspace(-8, 8, 161)
        below = special.ndtr(largest)
        with np.errstate(divide="ignore"):
            some_lower = -np.expm1((means - 1) * np.log1p(-special.ndtr(largest - widths[:, None]) / below))
        density = means * np.exp(-0.5 * largest**2) / math.sqrt(2 * math.pi) * below ** (means - 1)
        self._log_tail = scipy.interpolate.CubicSpline(widths, np.log(0.1 * (density * some_lower).sum(axis=1)))

    def tail(self, q: Any, df: Any) -> Floats:
        q, df = np.asarray(q, float)[..., None], np.asarray(df, float)[..., None]
        # In the logarithm of the estimate, around where a large q puts most of the integrand.
        steps = np.linspace(-1, 1, 161 if df.min() > 5 else 641) * (9 / np.sqrt(2 * df) + 7 / df) - 7 / df
        centred = steps - 0.5 * np.log1p(q * q / (2 * df))
        widths = q * np.exp(centred)
        log_tail = np.where(widths < self._WIDEST, self._log_tail(widths.clip(max=self._WIDEST)), -np.inf)
        total = np.exp(df * (steps - 0.5 * np.expm1(2 * steps))).sum(axis=-1)
        tail = np.exp(df * (centred - 0.5 * np.expm1(2 * centred)) + log_tail).sum(axis=-1) / total
        return tail.clip(max=1.0)

    def critical(self, level: float, df: float) -> float:
        def excess(log_q: float) -> float:
            return float(self.tail(math.exp(log_q), df)) - (1 - level)

        return math.exp(scipy.optimize.brentq(excess, -20, 30, xtol=1e-11))
