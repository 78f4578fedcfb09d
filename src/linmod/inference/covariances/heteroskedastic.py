"""The heteroskedasticity-robust covariances HC0 to HC3 (White; MacKinnon and White)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.absorbing.variances import DenseInverse
from linmod.linalg.least_squares import LEVERAGE_ONE, LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.reduction import Reduction, plan_reduction
from linmod.linalg.rows import CondensedRows, Rows, join_rows
from linmod.sample.absorbed import Absorbed
from linmod.sample.batch import Batch

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
"""The power of 1 − h by which each kind divides a squared residual."""
_NO_RESIDUAL = 1e-8
"""A squared scaled residual below this may be that of a row with leverage 1."""
_NO_ABSORBED_RESIDUAL = 1e-16
"""The same with absorbed effects. It is stricter, since checking a row's leverage then costs much more."""
_MOST_SOLVED = 100
"""Where the effects' leverage takes a solve for each row, only so many rows with no residual at all are checked."""


class _Suspects(NamedTuple):
    """Rows of a model with absorbed effects that have no residual, and so may have leverage 1."""

    rows: Rows
    effect_codes: list[Ints]


class _Reweighted(NamedTuple):
    """The rows seen so far, under the weights ω and condensed."""

    condensed: CondensedRows
    leverage_one: list[Floats]
    """The rows of Q that have leverage 1."""
    suspects: list[_Suspects]

    def merge(self, other: "_Reweighted", reduction: Reduction) -> "_Reweighted":
        condensed = reduction.merge(self.condensed, other.condensed)
        return _Reweighted(condensed, self.leverage_one + other.leverage_one, self.suspects + other.suspects)


def heteroskedastic(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σ ωᵢ·qᵢqᵢᵀ with ωᵢ = rᵢ²/(1 − hᵢ)ᵖ, so it comes from the design's triangle under the weights ω."""
    absorbed, power = fit.sample.absorbed, LEVERAGE_POWERS[choice.kind]
    effects = absorbed.inverse_for(choice.kind) if absorbed is not None and power else None
    reduction = plan_reduction(fit.sample.layout, fit.sample.nobs)
    condense = partial(_condense, fit.least_squares, reduction, power, effects)
    condensed, leverage_one, suspects = fit.sample.reduce(condense, partial(_Reweighted.merge, reduction=reduction))
    if absorbed is not None and suspects:
        leverage_one = _with_leverage_one(fit.least_squares, absorbed, suspects)
    root = multiply(reduction.finish(condensed).factor, fit.qr.to_directions)
    meat = multiply(root.T, root)
    if choice.kind == "HC1":
        meat *= fit.nobs / fit.df_resid
    description = f"heteroskedasticity-robust ({choice.kind})"
    # A row that absorbed effects fit exactly on their own has no part in any coefficient.
    unknown = np.vstack([np.zeros((0, fit.qr.rank)), *leverage_one])
    unknown = unknown[np.square(unknown).sum(axis=1) > LEVERAGE_ONE]
    return Covariance(choice, description, fit.df_resid, meat, unknown if len(unknown) else None)


def _condense(
    least_squares: LeastSquares, reduction: Reduction, power: int, effects: DenseInverse | None, batch: Batch
) -> _Reweighted:
    """Condense the batch under the weights w·r²/(1 − h)ᵖ, where r is the scaled residual and p is `power`."""
    rows = batch.rows
    weights = np.square(least_squares.scaled_residuals(rows))
    leverage_one, suspects = [], []
    # Only a row with no residual can have leverage 1, so HC0 and HC1 need the leverage of no others.
    if batch.effect_codes and not power:
        chosen = np.flatnonzero(weights < _NO_ABSORBED_RESIDUAL)
        if len(chosen):
            # A row that has no leverage on the design's columns affects no coefficient, whatever the effects do.
            chosen = chosen[least_squares.leverage(rows[chosen]) > LEVERAGE_ONE]
        if len(chosen):
            suspects.append(_Suspects(rows[chosen], [codes[chosen] for codes in batch.effect_codes]))
    else:
        needed = slice(None) if power > 0 else np.flatnonzero(weights < _NO_RESIDUAL)
        checked = rows[needed]
        if len(checked):
            of_effects = None if effects is None else effects.variances(batch.effect_codes)
            complement = 1 - least_squares.leverage(checked, of_effects)
            exactly_fitted = np.flatnonzero(complement < LEVERAGE_ONE)
            if exactly_fitted.size:
                leverage_one.append(least_squares.q_rows(checked[exactly_fitted]))
                complement[exactly_fitted] = np.inf  # so that their weight is 0, and not 0/0
            weights[needed] /= complement**power
    # A row of frequency w is w observations, and its scaled residual has counted them already.
    if rows.weights is not None and not least_squares.has_frequencies:
        weights *= rows.weights
    subtract = least_squares.layout.input_shift(least_squares.qr.shift)
    return _Reweighted(reduction.condense(rows.reweighted(weights), subtract), leverage_one, suspects)


def _with_leverage_one(least_squares: LeastSquares, absorbed: Absorbed, suspects: list[_Suspects]) -> list[Floats]:
    """The rows of Q of those suspects that do have leverage 1."""
    rows = join_rows([own.rows for own in suspects])
    codes = [np.concatenate(term) for term in zip(*(own.effect_codes for own in suspects))]
    if absorbed.inverse is None:
        likeliest = least_squares.leverage(rows).argsort()[-_MOST_SOLVED:]
        rows, codes = rows[likeliest], [own[likeliest] for own in codes]
    exactly_fitted = np.flatnonzero(least_squares.leverage(rows, absorbed.variances(codes)) > 1 - LEVERAGE_ONE)
    return [least_squares.q_rows(rows[exactly_fitted])] if exactly_fitted.size else []
