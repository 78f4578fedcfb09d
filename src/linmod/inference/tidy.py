"""Estimates with their standard errors, and the columns in which every table shows them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.inference.distributions import check_level
from linmod.inference.reference import STUDENT_T, Reference


class Estimates(NamedTuple):
    """Some estimates, with their standard errors and degrees of freedom."""

    estimate: Floats
    stderr: Floats
    df: float | Floats
    """One number for all the estimates, or one for each."""


def join_estimates(parts: Sequence[Estimates]) -> Estimates:
    """Estimates that were made a block at a time, end to end."""
    return Estimates(
        np.concatenate([part.estimate for part in parts]),
        np.concatenate([part.stderr for part in parts]),
        join_df([part.df for part in parts]),
    )


def join_df(parts: Sequence[float | Floats]) -> float | Floats:
    """The degrees of freedom of several blocks under one covariance. A number that they share stays a number."""
    return np.hstack(parts) if np.ndim(parts[0]) else parts[0]


def tidy_columns(
    estimates: Estimates, level: float, reference: Reference = STUDENT_T, alternative: str = "two-sided"
) -> dict[str, Floats]:
    """Each estimate's test against zero and its interval. To the reference, the estimates are one family.

    alternative: "greater" or "less" leaves the interval open on that side, and needs a one-sided reference.
    """
    check_level(level)
    estimate, stderr, df = estimates
    with np.errstate(all="ignore"):
        statistic = estimate / stderr
        margin = reference.critical_value(statistic, df, level) * stderr
        lower, upper = estimate - margin, estimate + margin
        if alternative == "greater":
            upper = np.where(np.isnan(lower), np.nan, np.inf)
        elif alternative == "less":
            lower = np.where(np.isnan(upper), np.nan, -np.inf)
        return {
            "estimate": estimate,
            "stderr": stderr,
            "statistic": statistic,
            "p_value": reference.p_values(-statistic if alternative == "less" else statistic, df),
            "lower": lower,
            "upper": upper,
        }


def df_column(estimates: Estimates) -> Floats:
    """Each estimate's degrees of freedom. One that has no standard error has none."""
    return np.where(np.isnan(estimates.stderr), np.nan, estimates.df)
