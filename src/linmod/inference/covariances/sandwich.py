"""What a robust covariance does to a standard error and to an F statistic, and when it cannot give one."""

import math

import numpy as np
from scipy.linalg import blas, eigvalsh, lapack

from linmod.arrays import Bools, Floats
from linmod.inference.covariances.covariance import Covariance
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms

NO_STDERR = 1e-7
"""A robust error this much smaller than the classical one is rounding noise: the residuals say nothing about it."""
NO_VARIANCE = NO_STDERR**2
SINGULAR = 1e-12
"""An eigenvalue below this share of the largest is rounding error, as when restrictions outnumber the clusters."""
ORTHOGONAL = 1e-7
"""An estimate does not depend on a row of leverage 1 if the cosine between their directions is below this."""
_DIRECTIONS_AT_ONCE = 256
"""Enough for a fast product, and few enough that a triangle's zeros are mostly skipped."""


def stderr_ratios(covariance: Covariance, directions: Floats, lengths: Floats) -> Floats:
    """For directions of these lengths, the robust standard error over the classical one; NaN where it is unknown."""
    assert covariance.meat is not None
    units = unit_rows(directions, lengths)
    variances = _variance_ratios(units, covariance.meat)
    if covariance.one_way_meats:
        larger_one_way = np.maximum(*(_variance_ratios(units, meat) for meat in covariance.one_way_meats))
        variances = np.where(variances < NO_VARIANCE, larger_one_way, variances)
    ratios = np.sqrt(variances.clip(0))
    ratios[(ratios < NO_STDERR) & (lengths > 0)] = np.nan
    if covariance.leverage_one is not None:
        ratios[norms(multiply(units, covariance.leverage_one.T), 1) > ORTHOGONAL] = np.nan
    return ratios


def robust_f(covariance: Covariance, basis: Floats, scaled: Floats) -> float:
    """Wald's statistic over its degrees of freedom, for coordinates on an orthonormal basis in units of σ."""
    assert covariance.meat is not None
    if covariance.leverage_one is not None and np.abs(covariance.leverage_one @ basis).max() >= ORTHOGONAL:
        return math.nan
    statistic = _f_under(covariance.meat, basis, scaled)
    if math.isnan(statistic) and covariance.one_way_meats:
        # The smaller statistic is that of the larger variance, as for a single restriction.
        return float(np.min([_f_under(meat, basis, scaled) for meat in covariance.one_way_meats]))
    return statistic


def is_positive_definite(meat: Floats) -> bool:
    return not lapack.dpotrf(meat - NO_VARIANCE * np.eye(len(meat)))[1]


def lacks_variance(meat: Floats, directions: Floats) -> Bools:
    """Whether each direction's variance under this meat is negative, or zero but for rounding."""
    return _variance_ratios(unit_rows(directions, norms(directions, 1)), meat) < NO_VARIANCE


def unit_rows(directions: Floats, lengths: Floats) -> Floats:
    """The directions over their lengths. One that is zero stays so."""
    return directions / np.where(lengths > 0, lengths, 1)[:, None]


def _variance_ratios(units: Floats, meat: Floats) -> Floats:
    """Each unit direction's robust variance over its classical one."""
    ratios = np.empty(len(units))
    for start in range(0, len(units), _DIRECTIONS_AT_ONCE):
        # The coefficients' directions form a triangle, whose leading zeros need no work.
        chosen = slice(start, start + _DIRECTIONS_AT_ONCE)
        first = units[chosen].any(axis=0).argmax()
        own, corner = units[chosen, first:], meat[first:, first:]
        # The meat is symmetric, so one of its triangles, counted twice, gives the quadratic form in half the time.
        product = blas.dtrmm(2.0, corner, own, side=1) - own * corner.diagonal()
        ratios[chosen] = np.einsum("ij,ij->i", product, own)
    return ratios


def _f_under(meat: Floats, basis: Floats, scaled: Floats) -> float:
    """The F statistic, or NaN unless the meat is positive definite on this basis."""
    skipped = len(basis) - basis.shape[1]
    if (basis[skipped:].diagonal() == 1).all() and np.count_nonzero(basis) == basis.shape[1]:
        variance = meat[skipped:, skipped:]  # The basis of the overall test only picks the last coordinates.
    else:
        variance = multiply(multiply(basis.T, meat), basis)
    root, failed = lapack.dpotrf(variance, lower=True)
    if failed or not _is_clear_of_zero(np.square(root.diagonal()).min(), variance.diagonal().max()):
        return math.nan
    inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
    # The test above and the next bound the extreme eigenvalues from either side. Only a close call needs them.
    if not _is_clear_of_zero(1 / np.einsum("ij,ij", inverse, inverse), variance.trace()):
        eigenvalues = eigvalsh(variance)
        if not _is_clear_of_zero(eigenvalues[0], eigenvalues[-1]):
            return math.nan
    return float(np.square(multiply(inverse, scaled[:, None])).mean())


def _is_clear_of_zero(smallest: float, largest: float) -> bool:
    return smallest > max(SINGULAR * largest, NO_VARIANCE)
