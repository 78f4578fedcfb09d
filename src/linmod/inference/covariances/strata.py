"""The covariance of a model with error strata, in which each stratum contributes its own variance."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from linmod.arrays import Floats
from linmod.fit.result import Fit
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
    """Each stratum's part of the meat."""
    df: Floats

    def __call__(self, directions: Floats) -> Floats:
        """(Σv)²/Σ(v²/df) over the strata's parts v of each variance."""
        with np.errstate(all="ignore"):
            units = directions / norms(directions, 1)[:, None]
            parts = np.array([np.einsum("ij,ij->i", multiply(units, part), units) for part in self.parts])
            df = np.square(parts.sum(axis=0)) / (np.square(parts) / self.df[:, None]).sum(axis=0)
        return np.where(np.abs(df - np.rint(df)) < _WHOLE_WITHIN * df, np.rint(df), df)

    def jointly(self, basis: Floats) -> float:
        """Fai and Cornelius's: those of the F whose mean is that of the uncorrelated components' t²."""
        _, vectors = eigh(multiply(basis.T, multiply(np.sum(self.parts, axis=0), basis)))
        each = self(multiply(basis, vectors).T)
        if not each.min() > 2 or np.ptp(each) <= _WHOLE_WITHIN * each.min():
            return float(each.min())
        mean = float(np.mean(each / (each - 2)))
        return 2 * mean / (mean - 1)


def strata_covariance(fit: Fit) -> Covariance:
    assert fit.strata is not None
    strata, residuals, (*loadings, of_mean) = fit.strata
    description = f"by error strata ({', '.join(stratum.label for stratum in strata.each)}; Satterthwaite df)"
    if not fit.sigma > 0:
        return Covariance(Choice(), description, fit.df_resid)
    parts, df = [], []
    unknown: list[Floats] = [np.zeros((0, fit.qr.rank))]
    for residual, own, weight in zip(residuals, loadings, strata.mean_weights):
        if residual.df:
            products = multiply(own, own.T) + weight * multiply(of_mean, of_mean.T)
            parts.append((residual.sigma / fit.sigma) ** 2 * products)
            df.append(residual.df)
        else:
            unknown += [own.T, weight * of_mean.T]
    # What is estimated in a stratum with no residual has no standard error.
    directions = np.vstack(unknown)
    directions = directions[norms(directions, 1) > _NO_SHARE]
    df_of = _Satterthwaite(tuple(parts), np.array(df, float))
    return Covariance(
        Choice(),
        description,
        fit.df_resid,
        np.sum(parts, axis=0),
        directions if len(directions) else None,
        df_of,
        joint_df_of=df_of.jointly,
    )
