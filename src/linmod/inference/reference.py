"""Reference distributions: how a family of t statistics becomes p-values and intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import special

from linmod.arrays import Floats, Ints
from linmod.inference import adjustment
from linmod.inference.distributions import StudentizedRange, t_critical, two_sided_p
from linmod.inference.largest_t import LargestT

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
    """p-values, from the statistics and their degrees of freedom. A one-sided reference rejects for large ones."""
    critical_value: Callable[[Floats, float | Floats, float], float | Floats]
    """An interval's half-width in standard errors, from the statistics, their degrees of freedom and the level."""


def _family(statistics: Floats, df: float | Floats) -> Ints:
    """The positions of the statistics that can be tested."""
    return np.flatnonzero(~np.isnan(statistics) & (df > 0))


def _t_p(sides: int, statistics: Floats, df: float | Floats) -> Floats:
    return two_sided_p(statistics, df) if sides == 2 else special.stdtr(df, -statistics)


def _t_critical(sides: int, statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    if sides == 2:
        return t_critical(df, level)
    return math.copysign(1, level - 0.5) * t_critical(df, abs(2 * level - 1))


def _bonferroni_p(sides: int, statistics: Floats, df: float | Floats) -> Floats:
    return adjustment.bonferroni(_t_p(sides, statistics, df))


def _bonferroni_critical(sides: int, statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    size = len(_family(statistics, df))
    return _t_critical(sides, statistics, df, level if size < 2 else 1 - (1 - level) / size)


def _holm_p(sides: int, statistics: Floats, df: float | Floats) -> Floats:
    return adjustment.holm(_t_p(sides, statistics, df))


def _fdr_p(sides: int, statistics: Floats, df: float | Floats) -> Floats:
    return adjustment.fdr(_t_p(sides, statistics, df))


def _sidak_p(sides: int, statistics: Floats, df: float | Floats) -> Floats:
    """1 − (1 − p)^m, in a form that keeps the digits of a small p."""
    return -np.expm1(len(_family(statistics, df)) * np.log1p(-_t_p(sides, statistics, df)))


def _sidak_critical(sides: int, statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    return _t_critical(sides, statistics, df, level ** (1 / max(1, len(_family(statistics, df)))))


def _scheffe_p(rank: int, statistics: Floats, df: float | Floats) -> Floats:
    return special.fdtrc(rank, df, np.square(statistics) / rank)


def _scheffe_critical(rank: int, statistics: Floats, df: float | Floats, level: float) -> float | Floats:
    return np.sqrt(rank * special.fdtri(rank, df, level))


def _dunnett_p(largest: LargestT, statistics: Floats, df: float | Floats) -> Floats:
    family = _family(statistics, df)
    bounds = np.abs(statistics) if largest.sides == 2 else statistics
    bounds = bounds.clip(-_LARGEST_STATISTIC, _LARGEST_STATISTIC)
    p_values = np.full(len(statistics), np.nan)
    p_values[family] = largest.tail(bounds[family], np.broadcast_to(df, statistics.shape)[family])
    return p_values


def _dunnett_critical(largest: LargestT, statistics: Floats, df: float | Floats, level: float) -> Floats:
    critical = np.full(len(statistics), _t_critical(largest.sides, statistics, df, level))
    return _with_quantiles(critical, partial(largest.critical, level), statistics, df)


def _with_quantiles(
    critical: Floats, quantile: Callable[[float], float], statistics: Floats, df: float | Floats
) -> Floats:
    """These critical values, with those of the family replaced by the quantile for their degrees of freedom."""
    family = _family(statistics, df)
    # Each quantile takes a search for a root, and usually all the statistics have the same degrees of freedom.
    distinct_df, places = np.unique(np.broadcast_to(df, statistics.shape)[family], return_inverse=True)
    critical[family] = np.array([quantile(value) for value in distinct_df])[places]
    return critical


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
    size = len(_family(statistics, df))
    critical = np.full(len(statistics), t_critical(df, level))
    if size < 2:
        return critical
    distribution = _range_for_pairs(size)
    return _with_quantiles(critical, lambda own: distribution.critical(level, own) / math.sqrt(2), statistics, df)


def _from_t(sides: int) -> dict[str, Reference]:
    """The adjustments that need only each statistic's own t distribution, and so can have one side or two."""
    bonferroni = partial(_bonferroni_critical, sides)
    return {
        "holm": Reference("adjusted by Holm's method (intervals by Bonferroni's)", partial(_holm_p, sides), bonferroni),
        "bonferroni": Reference("adjusted by Bonferroni's method", partial(_bonferroni_p, sides), bonferroni),
        "sidak": Reference("adjusted by Šidák's method", partial(_sidak_p, sides), partial(_sidak_critical, sides)),
        "fdr": Reference(
            "adjusted for the false discovery rate, by Benjamini and Hochberg's method (intervals by Bonferroni's)",
            partial(_fdr_p, sides),
            bonferroni,
        ),
        "none": Reference("not adjusted", partial(_t_p, sides), partial(_t_critical, sides)),
    }


def scheffe(rank: int) -> Reference:
    """It protects every linear combination of the family, which spans this many dimensions."""
    return Reference("adjusted by Scheffé's method", partial(_scheffe_p, rank), partial(_scheffe_critical, rank))


def dunnett(largest: LargestT) -> Reference:
    """It refers each statistic to the distribution of the largest in the family."""
    return Reference("adjusted by Dunnett's method", partial(_dunnett_p, largest), partial(_dunnett_critical, largest))


TUKEY = Reference("adjusted by Tukey's method", _tukey_p, _tukey_critical)
ADJUSTMENTS = {"tukey": TUKEY, **_from_t(sides=2)}
"""By the names that `adjust=` takes, the two-sided references that need nothing but the statistics."""
ONE_SIDED_ADJUSTMENTS = _from_t(sides=1)
STUDENT_T = ADJUSTMENTS["none"]
