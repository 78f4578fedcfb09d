"""Each stratum's own regression, and the coefficients that the strata give together.

Whatever can be estimated in a finer stratum is estimated there alone. In an orthogonal design that is least squares.
In incomplete blocks it is the intra-block estimate, and a covariate that varies within units gets its slope there.

The work is done on Q, the orthonormal basis of the design in X = QR. A "direction" is a combination of Q's columns, the
"effects" are the fit's coordinates on them, and a column's "share" in a stratum is its projection on that stratum.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import svd

from linmod.arrays import Floats
from linmod.linalg.factorisation import ERROR_PER_ROOT_VIF, Factorisation
from linmod.linalg.matrices import multiply
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

_NO_SHARE = 1e-7
"""A direction of unit length that has less than this in a stratum has only rounding error there."""
_SAME_ESTIMATES = 1e-10
"""Estimates that differ by less than this share of the response are the same, and least squares has the more digits."""
_NO_RESIDUAL = 1e-14
"""A residual below this share of the response is the rounding of a perfect fit."""


class Stratum(NamedTuple):
    label: str
    size: int
    """Its degrees of freedom, the model's terms' and the residual's together."""
    triangle: Floats
    """The R factor of its share of the design and the response, with the same columns as the model's own."""
    epsilon: float = math.nan
    """Greenhouse and Geisser's, if it is a stratum within subjects."""


class Strata(NamedTuple):
    """The strata from the coarsest to the finest, and the grand mean, which is a stratum of one dimension."""

    each: tuple[Stratum, ...]
    mean: Floats
    """The grand mean's share of those columns: their means, after the fit's shift, times √n."""
    mean_weights: Floats
    """The grand mean's variance, times n, is this combination of the strata's variances."""


class Regression(NamedTuple):
    """A stratum's share of the response, on its share of some directions."""

    rank: int
    residual_norm: float
    coordinates: Floats
    """The shortest combination of those directions that fits."""


class _Decomposed(NamedTuple):
    """The singular value decomposition of a stratum's share of some directions, without the values that are zero."""

    left: Floats
    values: Floats
    informed: Floats
    """The combinations of the directions that the stratum informs, as columns."""
    uninformed: Floats


def _decompose(shares: Floats, qr: Factorisation) -> _Decomposed:
    if not shares.size:
        return _Decomposed(np.zeros((len(shares), 0)), np.zeros(0), *np.hsplit(np.eye(shares.shape[1]), [0]))
    left, values, right = svd(shares, lapack_driver="gesvd")
    rank = np.count_nonzero(values > max(_NO_SHARE, ERROR_PER_ROOT_VIF * qr.max_root_vif))
    return _Decomposed(left[:, :rank], values[:rank], right[:rank].T, right[rank:].T)


def regress(stratum: Stratum, qr: Factorisation, directions: Floats | None = None) -> Regression:
    """`directions` is an orthonormal basis of a submodel; by default the whole model."""
    shares = multiply(stratum.triangle[:, qr.kept], qr.inverse)
    left, values, informed, _ = _decompose(shares if directions is None else multiply(shares, directions), qr)
    response = stratum.triangle[:, -1]
    effects = left.T @ response
    residual_norm = math.hypot(*(response - left @ effects).tolist()) if len(values) < stratum.size else 0.0
    if residual_norm < _NO_RESIDUAL * qr.column_norms[-1]:
        residual_norm = 0.0
    return Regression(len(values), residual_norm, informed @ (effects / values))


def fitted_space(stratum: Stratum, qr: Factorisation, directions: Floats) -> Floats:
    """An orthonormal basis, over the rows of the stratum's triangle, of what these directions can fit there."""
    shares = multiply(stratum.triangle[:, qr.kept], qr.inverse)
    return _decompose(multiply(shares, directions), qr).left


class Residual(NamedTuple):
    """A stratum's error: the root of its mean square, which is NaN without degrees of freedom."""

    sigma: float
    df: int


class StrataFit(NamedTuple):
    """A model's strata, with what follows from them."""

    strata: Strata
    residuals: tuple[Residual, ...]
    loadings: tuple[Floats, ...]
    """For each stratum, and last the mean, the L for which it adds its variance times L·Lᵀ to Cov(Qᵀy)."""

    @property
    def finest_position(self) -> int:
        """That of the finest stratum with an error to test against, whose sigma is the scale of the covariance.

        In a perfect fit it is the finest with residual degrees of freedom, and if none has any it is the last.
        """
        with_df = [position for position, residual in enumerate(self.residuals) if residual.df]
        with_error = [position for position in with_df if self.residuals[position].sigma > 0]
        return max(with_error or with_df, default=-1)

    @property
    def finest(self) -> Residual:
        return self.residuals[self.finest_position] if self.residuals else Residual(math.nan, 0)


def _residual(stratum: Stratum, qr: Factorisation) -> Residual:
    regression = regress(stratum, qr)
    df = stratum.size - regression.rank
    if df <= 0:
        return Residual(math.nan, 0)
    return Residual(regression.residual_norm / math.sqrt(df), df)


def _loadings(triangles: list[Floats], qr: Factorisation) -> list[Floats]:
    """For each stratum, the matrix that turns its share of the response into its contribution to the effects.

    Each in turn estimates the directions that those before it have left open.
    """
    still_open: Floats = np.eye(qr.rank)
    loadings: list[Floats] = []
    for triangle in triangles:
        shares = multiply(triangle[:, qr.kept], qr.inverse)
        left, values, informed, uninformed = _decompose(multiply(shares, still_open), qr)
        own = multiply(multiply(still_open, informed / values), left.T)
        # This stratum's response is first adjusted for what the earlier ones estimated, so it inherits their errors.
        loadings = [earlier - multiply(own, multiply(shares, earlier)) for earlier in loadings]
        loadings.append(own)
        still_open = multiply(still_open, uninformed)
    return loadings


def fit_strata(strata: Strata, least_squares: Solution) -> tuple[StrataFit, Solution]:
    """The strata's errors, and the solution that takes the place of least squares."""
    qr = least_squares.qr
    # The finest stratum goes first, and the grand mean settles only what no stratum can.
    triangles = [*(stratum.triangle for stratum in reversed(strata.each)), strata.mean[None]]
    loadings = _loadings(triangles, qr)
    effects = np.sum([own @ triangle[:, -1] for own, triangle in zip(loadings, triangles)], axis=0)
    *finest_first, of_mean = loadings
    residuals = tuple(_residual(stratum, qr) for stratum in strata.each)
    fitted = StrataFit(strata, residuals, (*reversed(finest_first), of_mean))

    ordinary = qr.triangle.factor[qr.kept, least_squares.column]
    if norms((effects - ordinary)[:, None]).item() <= _SAME_ESTIMATES * least_squares.shifted_response_norm:
        return fitted, least_squares
    coef = qr.inverse @ effects
    intercept = coef[0] + least_squares.response_shift - qr.shift[qr.kept] @ coef
    return fitted, replace(least_squares, shifted_coef=coef, intercept=float(intercept), own_effects=effects)
