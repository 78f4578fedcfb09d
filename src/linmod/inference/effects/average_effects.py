"""A model with absorbed effects, as one whose intercept is the average of those effects.

An average c·α of the effects is estimated along one direction, u = D·(DᵀWD)⁻·c, to which the projected columns are
orthogonal. So u can take the place of a constant, and marginal means and plots then work as for any other model.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.covariances.choice import estimate_covariance
from linmod.inference.covariances.covariance import Covariance
from linmod.inference.inference import Inference
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.rows import Rows
from linmod.linalg.solution import solve
from linmod.linalg.triangle import Triangle
from linmod.sample.batch import Auxiliary, Batch

NEED_LEVERAGE = ("HC2", "HC3", "CR2", "CR3")
"""These covariances need the leverage of all the effects, which their one average does not give."""
_TOLERANCE = 1e-11
"""How closely the effects that make u are solved for: well beyond the digits that a standard error is read to."""


def at_equal_average(inference: Inference) -> Inference:
    """With each absorbed term's levels averaged equally, as marginal means average those of any factor."""
    absorbed = inference.fit.sample.absorbed
    if absorbed is None:
        return inference
    shares = [np.full(len(levels.keys), 1 / len(levels.keys)) for levels in absorbed.levels]
    if not absorbed.can_average(shares):
        raise LinmodError(
            "The absorbed terms are nested or not connected, so the data do not determine the equal average of their "
            "effects that a marginal mean includes. Differences do not need it: use pairwise() or effect()."
        )
    equations = absorbed.equations()
    size = np.sqrt(2 * sum(np.square(own) @ (1 / w) for own, w in zip(shares, equations.crossings.level_weights)))
    solved = equations.solve([own[None] for own in shares], np.array([size]), _TOLERANCE).by_factor
    variance = sum(own[0] @ weights for own, weights in zip(solved, shares))
    means = sum(own @ weights for own, weights in zip(absorbed.effects, shares))
    return _with_intercept(inference, [own[0] / variance for own in solved], variance**-0.5, np.asarray(means))


def at_sample_average(inference: Inference) -> Inference:
    """With the effects averaged over the rows, so that the fit passes through the means of the data."""
    absorbed = inference.fit.sample.absorbed
    if absorbed is None:
        return inference
    return _with_intercept(inference, None, np.sqrt(absorbed.spread.total_weight), absorbed.spread.means)


def _with_intercept(inference: Inference, column: Sequence[Floats] | None, length: float, means: Floats) -> Inference:
    """column: the effects that make u, scaled so that their own average is 1; None if u is the constant itself.

    length: ‖√w·u‖.
    means: the average of the effects of each design column and of the response.
    """
    fit = inference.fit
    design, qr = fit.design, fit.qr
    coded = Design.of(design.formula.with_intercept(), design.expressions, design.widths, design.factors)
    layout = coded.coding.layout
    is_shifted = layout.column_shift(np.isin(np.arange(layout.input_count), layout.shiftable).astype(float)) > 0
    means = np.append(0, means)
    shift = np.where(is_shifted, means, 0)

    others = np.delete(np.arange(qr.roles.width), qr.roles.constant)
    factor = block_diag(np.array(length), qr.triangle.factor[np.ix_(others, others)])
    factor[-1, -1] = fit.solution.residual_norm
    factor[0, 1:] = length * (means - shift)[1:]
    inverse = block_diag(np.array(1 / length), qr.inverse)
    inverse[0, 1:] = -(means - shift)[qr.kept + 1] @ qr.inverse
    rounding = None if qr.rounding is None else qr.rounding[:, [qr.roles.constant, *others]]
    whole = Factorisation(Triangle(factor, shift), coded.roles, np.append(0, qr.kept + 1), True, inverse, rounding)

    sample = replace(fit.sample, design=coded, absorbed=None, finders=(), absorbed_rank=fit.sample.absorbed_rank - 1)
    averaged = replace(fit, sample=sample, solution=solve(whole))
    return Inference(averaged, _covariance(inference, column, length))


def _covariance(inference: Inference, column: Sequence[Floats] | None, length: float) -> Covariance:
    """A robust one takes a pass, over the projected rows with u before them."""
    fit, covariance = inference.fit, inference.covariance
    if covariance.meat is None:
        return covariance
    if covariance.choice.kind in NEED_LEVERAGE:
        raise LinmodError(
            f"This includes the average absorbed effect, which has no {covariance.choice.kind} standard error. "
            "Use pairwise() or effect() for differences, or update the model to vcov='HC1', 'CR1' or 'classical'."
        )
    return estimate_covariance(_with_column(fit, column, length), covariance.choice)


def _with_column(fit: Fit, column: Sequence[Floats] | None, length: float) -> Fit:
    qr, layout = fit.qr, fit.sample.layout
    plain = ((layout.input_count, 0), *((source, target + 1) for source, target in layout.plain))
    auxiliary = Auxiliary(
        partial(_rows_with_column, column), replace(layout, indicator_width=layout.width + 1, plain=plain)
    )
    roles = qr.roles.with_design_width(qr.roles.design_width + 1)
    triangle = Triangle(block_diag(np.array(length), qr.triangle.factor), np.zeros(roles.width))
    wider = Factorisation(
        triangle, roles, np.append(0, qr.kept + 1), False, block_diag(np.array(1 / length), qr.inverse)
    )
    sample = replace(fit.sample, auxiliary=auxiliary, absorbed_rank=fit.sample.absorbed_rank - 1)
    return replace(fit, sample=sample, solution=solve(wider))


def _rows_with_column(column: Sequence[Floats] | None, batch: Batch) -> Rows:
    if column is None:
        return batch.rows.with_inputs([batch.rows.constant])
    return batch.rows.with_inputs([np.sum([own[codes] for own, codes in zip(column, batch.effect_codes)], axis=0)])
