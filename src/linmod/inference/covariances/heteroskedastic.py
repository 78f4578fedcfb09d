"""The heteroskedasticity-robust covariances HC0 to HC3 (White; MacKinnon and White)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.least_squares import LEVERAGE_ONE, LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.reduction import Reduction, plan_reduction
from linmod.linalg.rows import CondensedRows
from linmod.sample.batch import Batch

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
"""The power of 1 − h by which each kind divides a squared residual."""
_NO_RESIDUAL = 1e-8
"""A squared scaled residual below this may be that of a row with leverage 1."""


class _Reweighted(NamedTuple):
    """The rows seen so far, under the weights ω and condensed."""

    condensed: CondensedRows
    leverage_one: list[Floats]
    """The rows of Q that have leverage 1."""

    def merge(self, other: "_Reweighted", reduction: Reduction) -> "_Reweighted":
        return _Reweighted(reduction.merge(self.condensed, other.condensed), self.leverage_one + other.leverage_one)


def heteroskedastic(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σ ωᵢ·qᵢqᵢᵀ with ωᵢ = rᵢ²/(1 − hᵢ)ᵖ, so it comes from the design's triangle under the weights ω."""
    reduction = plan_reduction(fit.sample.layout, fit.nobs)
    condense = partial(_condense, fit.least_squares, reduction, _LEVERAGE_POWERS[choice.kind])
    condensed, leverage_one = fit.sample.reduce(condense, partial(_Reweighted.merge, reduction=reduction))
    root = multiply(reduction.finish(condensed).factor, fit.qr.to_directions)
    meat = multiply(root.T, root)
    if choice.kind == "HC1":
        meat *= fit.nobs / fit.df_resid
    description = f"heteroskedasticity-robust ({choice.kind})"
    return Covariance(choice, description, fit.df_resid, meat, np.vstack(leverage_one) if leverage_one else None)


def _condense(least_squares: LeastSquares, reduction: Reduction, power: int, batch: Batch) -> _Reweighted:
    """Condense the batch under the weights w·r²/(1 − h)ᵖ, where r is the scaled residual and p is `power`."""
    rows, projected = batch.rows, batch.projected_leverage
    weights = np.square(least_squares.scaled_residuals(rows))
    leverage_one = []
    # Only a row with no residual can have leverage 1, so HC0 and HC1 need the leverage of no others.
    needed = slice(None) if power > 0 else np.flatnonzero(weights < _NO_RESIDUAL)
    checked = rows[needed]
    if len(checked):
        complement = 1 - least_squares.leverage(checked, None if projected is None else projected[needed])
        exactly_fitted = np.flatnonzero(complement < LEVERAGE_ONE)
        if exactly_fitted.size:
            leverage_one.append(least_squares.q_rows(checked[exactly_fitted]))
            complement[exactly_fitted] = np.inf  # so that their weight is 0, and not 0/0
        weights[needed] /= complement**power
    reweighted = rows.reweighted(weights if rows.weights is None else weights * rows.weights)
    subtract = least_squares.layout.input_shift(least_squares.qr.shift)
    return _Reweighted(reduction.condense(reweighted, subtract), leverage_one)
