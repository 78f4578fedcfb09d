"""Reference distributions: how a family of t statistics becomes p-values and intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.inference.distributions import StudentizedRange, t_critical, two_sided_p

_LARGEST_STATISTIC = 1e100
"""A perfect fit has infinite statistics. Capped at this, their squares are still finite."""
_TUKEY_BATCH = 4096
"""Each of Tukey's p-values is an integral over hundreds of points, so taking this many at a time bounds the memory."""


@dataclass(frozen=True)
class Reference:
    """The distribution to which a family of t statistics is referred, with any adjustment for their number.

    A statistic that is NaN keeps a p-value of NaN, and does not count towards the size of the family.
    """

    description: str
    """It completes the sentence "The p-values and intervals are …"."""
    p_values: Callable[[Floats, float | Floats], Floats]
    """Two-sided p-values, from the statistics and their degrees of freedom."""
    critical_value: Callable[[Floats, float | Floats, float], float | Floats]
    """An interval's half-width in standard errors, from the statistics, their degrees of freedom and the level."""


def _family(statistics: Floats, df: float | Floats) -> Ints:
    """The positions of the statistics that can be tested."""
    return np.flatnonzero(~np.isnan(statistics) & (df > 0))


def _t_critical(statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    return t_critical(df, level)


def _bonferroni_p(statistics: Floats, df: float | Floats) -> Floats:
    return (two_sided_p(statistics, df) * len(_family(statistics, df))).clip(max=1)


def _bonferroni_critical(statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    size = len(_family(statistics, df))
    if size < 2:
        return t_critical(df, level)
    return t_critical(df, 1 - (1 - level) / size)


def _holm_p(statistics: Floats, df: float | Floats) -> Floats:
    """Of m p-values the smallest is multiplied by m, the next by m − 1, and so on, but none may overtake a larger."""
    p_values = two_sided_p(statistics, df)
    family = _family(statistics, df)
    ascending = family[p_values[family].argsort()]
    multipliers = np.arange(len(family), 0, -1)
    p_values[ascending] = np.maximum.accumulate(p_values[ascending] * multipliers).clip(max=1)
    return p_values


@lru_cache(maxsize=16)
def _range_for_pairs(pair_count: int) -> StudentizedRange:
    """The studentized range of k means, where k(k − 1)/2 is the number of pairs. As in emmeans, k need not be whole."""
    return StudentizedRange((1 + math.sqrt(1 + 8 * pair_count)) / 2)


def _tukey_p(statistics: Floats, df: float | Floats) -> Floats:
    """The chance that the studentized range exceeds √2·|t|."""
    family = _family(statistics, df)
    if len(family) < 2:
        return two_sided_p(statistics, df)
    distribution = _range_for_pairs(len(family))
    ranges = math.sqrt(2) * np.abs(statistics).clip(max=_LARGEST_STATISTIC)
    each_df = np.broadcast_to(df, statistics.shape)
    p_values = np.full(len(statistics), np.nan)
    for batch in np.array_split(family, 1 + len(family) // _TUKEY_BATCH):
        p_values[batch] = distribution.tail(ranges[batch], each_df[batch])
    return p_values


def _tukey_critical(statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    family = _family(statistics, df)
    each_df = np.broadcast_to(df, statistics.shape)
    critical = np.full(len(statistics), t_critical(df, level))
    if len(family) < 2:
        return critical
    distribution = _range_for_pairs(len(family))
    # Each quantile takes a search for a root, and usually all the statistics have the same degrees of freedom.
    distinct_df, places = np.unique(each_df[family], return_inverse=True)
    quantiles = np.array([distribution.critical(level, value) for value in distinct_df])
    critical[family] = quantiles[places] / math.sqrt(2)
    return critical


STUDENT_T = Reference("not adjusted", two_sided_p, _t_critical)
TUKEY = Reference("adjusted by Tukey's method", _tukey_p, _tukey_critical)
BONFERRONI = Reference("adjusted by Bonferroni's method", _bonferroni_p, _bonferroni_critical)
HOLM = Reference("adjusted by Holm's method (intervals by Bonferroni's)", _holm_p, _bonferroni_critical)

ADJUSTMENTS = {"tukey": TUKEY, "holm": HOLM, "bonferroni": BONFERRONI, "none": STUDENT_T}
"""The references, by the names that `adjust=` takes."""
