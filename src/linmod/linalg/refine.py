"""Winning back the digits that an ill-conditioned or nearly perfect fit loses."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add as add_arrays
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from linmod.arrays import Floats
from linmod.linalg.compensated import Pair, accurate_product, add, grouped_sum, halves, two_product, two_sum
from linmod.linalg.factorisation import Factorisation, shift_product
from linmod.linalg.layout import Layout, multiply
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle

OverRows = Callable[[Callable[[Rows], Any], Callable[[Any, Any], Any]], Any]
"""Maps a function over blocks of rows and merges the results."""

_MAX_LOSS = 1000.0
_MAX_SHARPENED_WIDTH = 256
_MAX_STEPS = 3


def digits_at_risk(solution: Solution, layout: Layout, nobs: int) -> bool:
    """Whether collinearity or cancellation could cost more than three or four of the sixteen digits."""
    if not solution.qr.rank:
        return False
    # A rare baseline inflates variances n-fold or more, and yet its few rows are fitted as accurately as the rest.
    if solution.qr.max_root_vif > min(_MAX_LOSS, max(30.0, math.sqrt(nobs))) * (10 if layout.indicator_blocks else 1):
        return True
    coef, residual = solution.residual_weights(solution.shifted_coef), solution.residual_norm
    if math.hypot(*(coef * solution.qr.column_norms)[solution.qr.kept].tolist()) > _MAX_LOSS * residual:
        return True
    cancelled = math.hypot(*(coef * solution.qr.shift).tolist())
    noise = residual / solution.qr.column_norms[solution.qr.roles.constant]
    return cancelled > 0.1 * _MAX_LOSS * max(abs(solution.intercept), noise)


def refine(solution: Solution, layout: Layout, over_rows: OverRows) -> Solution:
    """Correct the triangle if its inverse is in doubt, then the coefficients: RᵀR·d = Xᵀr with Xᵀr in double-double."""
    if solution.qr.max_root_vif > 10 * _MAX_LOSS and layout.width <= _MAX_SHARPENED_WIDTH:
        solution = replace(solution, qr=_sharpen(solution.qr, layout, over_rows))
    kept, shift = solution.qr.kept, solution.qr.shift[solution.qr.kept]
    scale = math.ldexp(1.0, -math.frexp(solution.shifted_response_norm)[1])
    coef: Pair = solution.shifted_coef, np.zeros(solution.qr.rank)
    for _ in range(_MAX_STEPS):
        high, low = _unshifted(solution, coef)
        weights = (
            layout.on_indicators(solution.residual_weights(high)) * scale,
            layout.on_indicators(solution.qr.padded(-low)) * scale,
        )
        sums = np.add(*over_rows(partial(_gradient, layout, weights), add))
        gradient = (sums[:-2] if layout.recode is None else sums[:-2] @ layout.recode)[kept]
        projected = (gradient - shift * gradient[0]) @ solution.qr.inverse
        step = solution.qr.inverse @ projected / scale
        if not np.isfinite(step).all():
            break
        coef = two_sum(*add(coef, (step, 0.0)))
        solution = replace(
            solution,
            shifted_coef=coef[0],
            intercept=float(_unshifted(solution, coef)[0][0]),
            residual_norm=math.sqrt(max(0.0, sums[-1] - projected @ projected)) / scale,
        )
        # Each step shrinks the error by about condition·ε, so the next one would be this one times that.
        if (solution.qr.max_root_vif * np.abs(step) <= 0.1 * np.abs(coef[0])).all():
            break
    return solution


def _unshifted(solution: Solution, coef: Pair) -> Pair:
    """Coefficients on the columns as the data has them. Only the intercept differs."""
    high, low, shift = coef[0].copy(), coef[1].copy(), solution.qr.shift[solution.qr.kept]
    parts = [high[0], low[0], solution.response_shift, *np.concatenate([*two_product(-shift, high), -shift * low])]
    high[0] = math.fsum(parts)
    low[0] = math.fsum([*parts, -high[0]])
    return high, low


def _gradient(layout: Layout, multipliers: Pair, rows: Rows) -> Pair:
    """Sᵀ·W·r, a slot for the baselines, and rᵀ·W·r, where r = S·multipliers."""
    weights, rest = multipliers
    high, low = np.zeros(len(weights) + 1), np.zeros(len(weights) + 1)
    for block in rows.slices(8192):
        entries = [(values, halves(values), columns) for values, columns in layout.entries(block)]
        residual: Pair = (0.0, 0.0)
        for values, split, columns in entries:
            product, error = two_product(values, weights[columns], split)
            residual = add(residual, (product, error + values * rest[columns]))
        residual = weighted = two_sum(*residual)
        if block.weights is not None:
            product, error = two_product(block.weights, residual[0])
            weighted = product, error + block.weights * residual[1]
        weighted_split = halves(weighted[0])
        for values, split, columns in entries:
            product, error = two_product(values, weighted[0], split, weighted_split)
            sums = grouped_sum((product, error + values * weighted[1]), columns, len(weights))
            at = columns if isinstance(columns, int) else np.s_[:-1]
            high[at], low[at] = add((high[at], low[at]), sums)
        low[-1] += (residual[0] * weighted[0]).sum()
    return high, low


def _sharpen(qr: Factorisation, layout: Layout, over_rows: OverRows) -> Factorisation:
    """Form X·R⁻¹ in extra precision. It is nearly orthogonal, and the Cholesky factor of its Gram matrix corrects R."""
    kept, others = qr.kept, np.setdiff1d(np.arange(layout.width), qr.kept)
    scales = np.ldexp(1.0, -np.frexp(qr.column_norms[kept])[1])

    def products(rows: Rows) -> Floats:
        total = np.zeros((len(kept), layout.width))
        for block in rows.slices(2048):
            high, low = two_sum(layout.matrix(block), -qr.shift)
            scaled = high[:, kept] * scales, low[:, kept] * scales
            basis = block.weigh(accurate_product(scaled, qr.inverse / scales[:, None]))
            total += multiply(basis.T, np.hstack([basis, block.weigh(high[:, others])]))
        return total

    gram = over_rows(products, add_arrays)
    correction = cholesky(gram[:, : len(kept)])
    factor = qr.triangle.factor.copy()
    factor[np.ix_(kept, kept)] = solve_triangular(qr.inverse, correction.T, trans="T").T
    factor[np.ix_(kept, others)] = solve_triangular(correction, gram[:, len(kept) :], trans="T")
    inverse = solve_triangular(correction, qr.inverse.T, trans="T").T
    # Undoing the shift cancels digits of the intercept's row, so that row is set to what comes out right afterwards.
    terms = np.vstack([qr.inverse[0], *two_product(-qr.shift[kept, None], qr.inverse)])
    unshifted = solve_triangular(correction, [math.fsum(column) for column in terms.T], trans="T")
    inverse[0] = unshifted + shift_product(qr.shift[kept], inverse)
    # Below the diagonal only an aliased column can have entries. Where there were none, the new ones are noise.
    factor[np.tril(qr.triangle.factor == 0, -1)] = 0
    return replace(qr, triangle=Triangle(factor, qr.shift), inverse=inverse)
