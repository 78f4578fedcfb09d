"""What AIC and BIC need to know of a submodel."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.fit.result import Fit

_PERFECT_FIT = 1e-14
"""Residuals below this share of the response are rounding error, and one such fit is as good as another."""
AIC_PENALTY = 2
"""What each parameter adds to Akaike's criterion. For Schwarz's it is log(n)."""


class Size(NamedTuple):
    """All that a model's criterion depends on."""

    rank: int
    ss_resid: float


def size_without(fit: Fit, lost: Floats) -> Size:
    """The size of the submodel that cannot fit these directions."""
    unexplained = lost.T @ fit.solution.effects
    return Size(fit.qr.rank - lost.shape[1], float(ss_resid_with(fit, unexplained @ unexplained)))


def ss_resid_with(fit: Fit, lost_sum_sq: Floats) -> Floats:
    """The residual sums of squares of submodels that explain so much less than the fit."""
    rounding = _PERFECT_FIT * fit.solution.shifted_response_norm
    return np.maximum(fit.ss_resid + lost_sum_sq, rounding**2)


def unit(fit: Fit) -> str:
    """What `nobs` counts."""
    return "observation" if fit.sample.row_filter.has_frequencies else "row"
