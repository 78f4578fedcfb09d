"""The covariance of a model with error strata, in which each stratum contributes its own variance."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from linmod.arrays import Floats
from linmod.fit.result import Fit
from linmod.fit.strata.estimates import StrataFit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms

_NO_SHARE = 1e-7
"""A loading, or a stratum's weight in the grand mean, that is below this is zero but for rounding."""
_WHOLE_WITHIN = 1e-9
"""Degrees of freedom this near a whole number are one stratum's own."""


@dataclass(frozen=True, eq=False)
class _Satterthwaite:
    """Degrees of freedom for a variance that is a sum of the strata's mean squares."""

    parts: tuple[Floats, ...]
    """Each stratum's part of the covariance of Qᵀy."""
    df: Floats

    def __call__(self, directions: Floats) -> Floats:
        """(Σv)²/Σ(v²/df) over the strata's parts v of each variance."""
        with np.errstate(all="ignore"):
            units = directions / norms(directions, 1)[:, None]
            parts = np.array([np.einsum("ij,ij->i", multiply(units, part), units) for part in self.parts])
            df = np.square(parts.sum(axis=0)) / (np.square(parts) / self.df[:, None]).sum(axis=0)
        return np.where(np.abs(df - np.rint(df)) < _WHOLE_WITHIN * df, np.rint(df), df)

    def jointly(self, basis: Floats) -> float:
        """Fai and Cornelius's denominator degrees of freedom, for the F test of an orthonormal basis.

        The statistic is the average t² of uncorrelated contrasts, and t² on ν degrees of freedom has mean ν/(ν − 2).
        The answer is the ν that has the average of those means. With ν ≤ 2 there is no mean, and the least ν is taken.
        """
        _, vectors = eigh(multiply(basis.T, multiply(np.sum(self.parts, axis=0), basis)))
        each = self(multiply(basis, vectors).T)
        if not each.min() > 2 or np.ptp(each) <= _WHOLE_WITHIN * each.min():
            return float(each.min())
        mean = float(np.mean(each / (each - 2)))
        return 2 * mean / (mean - 1)


def _mean_weights(fitted: StrataFit) -> Floats:
    """The combination of the strata's mean squares that estimates n times the grand mean's variance.

    Crossed strata subtract a mean square, so the estimate can be negative. The true value is at least every stratum's
    variance, and the largest mean square then stands in for it.
    """
    weights = fitted.strata.mean_weights
    sigmas = np.array([residual.sigma for residual in fitted.residuals])
    used = np.abs(weights) > _NO_SHARE
    if weights[used] @ np.square(sigmas[used] / fitted.finest.sigma) <= 0 and weights[used].min() < 0:
        return np.eye(len(weights))[np.nanargmax(sigmas)]
    return weights


def strata_covariance(fit: Fit) -> Covariance:
    """The sum, over the strata, of each one's mean square times the part of the estimates that it contributes."""
    assert fit.strata is not None
    strata, residuals, (*loadings, of_mean) = fit.strata
    description = f"by error strata ({', '.join(stratum.label for stratum in strata.each)}; Satterthwaite df)"
    if not fit.sigma > 0:
        return Covariance(Choice(), description, fit.df_resid)
    parts, df = [], []
    unknown: list[Floats] = [np.zeros((0, fit.qr.rank))]
    for residual, own, weight in zip(residuals, loadings, _mean_weights(fit.strata)):
        if residual.sigma > 0:
            products = multiply(own, own.T) + weight * multiply(of_mean, of_mean.T)
            parts.append((residual.sigma / fit.sigma) ** 2 * products)
            df.append(residual.df)
        else:
            unknown += [own.T, weight * of_mean.T]
    # What is estimated in a stratum with no residual, or with residuals that are all zero, has no standard error.
    directions = np.vstack(unknown)
    directions = directions[norms(directions, 1) > _NO_SHARE]
    df_of = _Satterthwaite(tuple(parts), np.array(df, float))
    return Covariance(
        Choice(),
        description,
        fit.df_resid,
        meat=np.sum(parts, axis=0),
        leverage_one=directions if len(directions) else None,
        df_of=df_of,
        joint_df_of=df_of.jointly,
    )
