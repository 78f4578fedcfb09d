"""Adjusting a family of p-values for their number. One that is NaN stays so, and does not count."""

from collections.abc import Callable

import numpy as np

from linmod.arrays import Floats


def bonferroni(p_values: Floats) -> Floats:
    return (p_values * np.count_nonzero(~np.isnan(p_values))).clip(max=1)


def holm(p_values: Floats) -> Floats:
    """Of m p-values the smallest is multiplied by m, the next by m − 1, and so on, but none may overtake a larger."""
    count = np.count_nonzero(~np.isnan(p_values))
    ascending = p_values.argsort()[:count]
    adjusted = p_values.copy()
    adjusted[ascending] = np.maximum.accumulate(p_values[ascending] * np.arange(count, 0, -1)).clip(max=1)
    return adjusted


def fdr(p_values: Floats) -> Floats:
    """Of m p-values the i-th smallest is multiplied by m/i, and then lowered to the least of those above it."""
    count = np.count_nonzero(~np.isnan(p_values))
    descending = p_values.argsort()[:count][::-1]
    adjusted = p_values.copy()
    adjusted[descending] = np.minimum.accumulate(p_values[descending] * (count / np.arange(count, 0, -1)))
    return adjusted


OF_P_VALUES: dict[str, Callable[[Floats], Floats]] = {"fdr": fdr, "holm": holm, "bonferroni": bonferroni}
"""By the names that `adjust=` takes, the methods that need nothing but the p-values."""
