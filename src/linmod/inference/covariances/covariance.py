"""The covariance of the coefficients, held as the covariance of Qᵀy, where ill-conditioning cannot reach it."""

from collections.abc import Callable
from typing import NamedTuple

from linmod.arrays import Floats


class Choice(NamedTuple):
    """Which covariance the user asked for, once `choose_covariance` has checked it."""

    kind: str = "classical"
    lags: int | None = None


class Covariance(NamedTuple):
    """An estimate of the sandwich R⁻¹·meat·R⁻ᵀ·σ², with the degrees of freedom of the tests that use it."""

    choice: Choice
    description: str
    df: float
    meat: Floats | None = None
    """Cov(Qᵀy)/σ²; None for the identity."""
    leverage_one: Floats | None = None
    """Directions of rows with leverage 1. Their residuals are zero whatever their variance, so it is unknown.

    For the jackknife, the directions that a single cluster decides. For error strata, those of a stratum that has no
    residual.
    """
    df_of: Callable[[Floats], Floats] | None = None
    """Satterthwaite's degrees of freedom for each of some directions."""
    one_way_meats: tuple[Floats, ...] = ()
    """Under two-way clustering, those of each way alone. They stand in where a variance is not positive."""
    cluster_counts: tuple[int, ...] = ()
    joint_df_of: Callable[[Floats], float] | None = None
    """The denominator's degrees of freedom in the F test of an orthonormal basis, if they depend on it."""
