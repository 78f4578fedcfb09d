"""What a robust covariance does to a standard error and to an F statistic, and when it cannot give one."""

import math

import numpy as np
from scipy.linalg import eigh, eigvalsh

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


def stderr_ratios(covariance: Covariance, directions: Floats, lengths: Floats) -> Floats:
    """For directions of these lengths, the robust standard error over the classical one; NaN where it is unknown."""
    assert covariance.meat is not None
    units = _unit_rows(directions, lengths)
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
    return bool(eigvalsh(meat)[0] > NO_VARIANCE)


def lacks_variance(meat: Floats, directions: Floats) -> Bools:
    """Whether each direction's variance under this meat is negative, or zero but for rounding."""
    return _variance_ratios(_unit_rows(directions, norms(directions, 1)), meat) < NO_VARIANCE


def _unit_rows(directions: Floats, lengths: Floats) -> Floats:
    return directions / np.where(lengths > 0, lengths, 1)[:, None]


def _variance_ratios(units: Floats, meat: Floats) -> Floats:
    """Each unit direction's robust variance over its classical one."""
    return np.einsum("ij,ij->i", multiply(units, meat), units)


def _f_under(meat: Floats, basis: Floats, scaled: Floats) -> float:
    """The F statistic, or NaN unless the meat is positive definite on this basis."""
    eigenvalues, eigenvectors = eigh(multiply(multiply(basis.T, meat), basis))
    if not eigenvalues[0] > max(SINGULAR * eigenvalues[-1], NO_VARIANCE):
        return math.nan
    return float((np.square(scaled @ eigenvectors) / eigenvalues).mean())
