"""Winning back the digits that an ill-conditioned or nearly perfect fit loses.

This is iterative refinement. A pass over the rows computes the residuals r and the gradient Xᵀr in double-double
arithmetic, and the triangle turns the gradient into a correction to the coefficients. Most fits need none of it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add as add_arrays
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from linmod.arrays import Floats
from linmod.linalg.compensated import (
    Pair,
    accurate_product,
    add,
    exact_total,
    grouped_sum,
    halves,
    two_product,
    two_sum,
)
from linmod.linalg.factorisation import Factorisation, shift_product
from linmod.linalg.gradient import split_gradient
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle

T = TypeVar("T")

_MAX_LOSS = 1000.0
"""Rounding errors may be magnified this many times, which leaves 13 of the 16 digits, before a fit is refined."""
_HARMLESS_ROOT_VIF = 30.0
"""Collinearity below this never calls for refinement. With more rows the limit rises as √n, up to `_MAX_LOSS`."""
_INDICATOR_ALLOWANCE = 10
"""A rare baseline inflates variances n-fold or more, and yet its few rows are fitted as accurately as the rest."""
_MAX_INTERCEPT_LOSS = 0.1 * _MAX_LOSS
"""Undoing the shift passes on errors that the slopes have already, so it may itself cost one digit less."""
_MAX_INTERCEPT_LOSS_IN_LARGE_SAMPLE = 10 * _MAX_LOSS
"""Over many rows those errors average out to the slopes' last bits, and then this loss still leaves 12 digits."""
_ROWS_TO_AVERAGE = 500
_SHARPEN_FROM_ROOT_VIF = 10 * _MAX_LOSS
"""From here R⁻¹, and so every standard error, has fewer than 12 digits, and the triangle itself is corrected."""
_MAX_SHARPENED_WIDTH = 256
"""Correcting the triangle takes several dense products over all the rows, which is too slow for a wider design."""
_MANY_ROWS = 2000
"""From here the gradient is found with 20 extra bits, which is several times quicker, unless it needs all 53."""
_MAX_STEPS = 3
"""Each step is a pass over the rows. Any design that the rank test keeps gains at least three digits from one."""
_NEGLIGIBLE_STEP = 0.1
"""Refinement stops when the next step would be below this share of a coefficient's last digit."""

# Extra precision needs many temporary arrays. With this many rows at a time, they stay in the cache.
_GRADIENT_HEIGHT = 8192
_SHARPEN_HEIGHT = 2048

# The sums that `_gradient` returns: one for each column of S, a spare one for the baselines, and then rᵀ·W·r.
_COLUMN_SUMS = np.s_[:-2]
_COLUMN_AND_BASELINE_SUMS = np.s_[:-1]
_SUM_OF_SQUARES = -1


class OverRows(Protocol):
    """Makes one pass over the data: maps a function over blocks of rows, and merges the results."""

    def __call__(self, function: Callable[[Rows], T], merge: Callable[[T, T], T], /) -> T: ...


def digits_at_risk(solution: Solution, layout: Layout, nobs: int) -> bool:
    """Whether collinearity or cancellation could cost more than three or four of the sixteen digits."""
    qr = solution.qr
    if not qr.rank:
        return False

    # Collinearity magnifies the rounding error in the columns.
    limit = min(_MAX_LOSS, max(_HARMLESS_ROOT_VIF, math.sqrt(nobs)))
    if layout.indicator_blocks:
        limit *= _INDICATOR_ALLOWANCE
    if qr.max_root_vif > limit:
        return True

    # In a nearly perfect fit, the residuals are small differences between large terms.
    weights = solution.residual_weights(solution.shifted_coef)
    size_of_terms = math.hypot(*(weights * qr.column_norms)[qr.kept].tolist())
    if size_of_terms > _MAX_LOSS * solution.residual_norm:
        return True

    # The intercept can be a small difference between large shifts. Digits far below the residuals' size do not matter.
    size_of_shifts = math.hypot(*(weights * qr.shift).tolist())
    typical_residual = solution.residual_norm / qr.column_norms[qr.roles.constant]
    allowed = min(_MAX_INTERCEPT_LOSS * max(1.0, nobs / _ROWS_TO_AVERAGE), _MAX_INTERCEPT_LOSS_IN_LARGE_SAMPLE)
    return size_of_shifts > allowed * max(abs(solution.intercept), typical_residual)


def refine(solution: Solution, layout: Layout, nobs: int, over_rows: OverRows) -> Solution:
    """Correct the triangle if its inverse is in doubt, then the coefficients: RᵀR·d = Xᵀr with Xᵀr in double-double."""
    if solution.qr.max_root_vif > _SHARPEN_FROM_ROOT_VIF and layout.width <= _MAX_SHARPENED_WIDTH:
        solution = replace(solution, qr=_sharpen(solution.qr, layout, over_rows))
    qr = solution.qr
    shift = qr.shift[qr.kept]
    # Scaling by a power of two is exact, and keeps the squares of the residuals from overflowing or underflowing.
    scale = math.ldexp(1.0, -math.frexp(solution.shifted_response_norm)[1])
    is_mild = nobs >= _MANY_ROWS and qr.max_root_vif <= _SHARPEN_FROM_ROOT_VIF
    zeros = np.zeros(qr.rank)
    coef = Pair(solution.shifted_coef, zeros)
    for _ in range(_MAX_STEPS):
        unshifted = _unshifted(solution, coef)
        multipliers = Pair(
            layout.on_indicators(solution.residual_weights(unshifted.high)) * scale,
            layout.on_indicators(qr.padded(-unshifted.low)) * scale,
        )
        totals = over_rows(partial(split_gradient if is_mild else _gradient, layout, multipliers), add)
        sums = totals.high + totals.low
        gradient = sums[_COLUMN_SUMS]
        if layout.recode is not None:
            gradient = gradient @ layout.recode
        gradient = gradient[qr.kept]
        # The triangle is of the shifted columns, so shift the gradient by multiples of the constant's entry.
        projected = (gradient - shift * gradient[0]) @ qr.inverse
        step = qr.inverse @ projected / scale
        if not np.isfinite(step).all():
            break
        coef = two_sum(*add(coef, Pair(step, zeros)))
        solution = replace(
            solution,
            shifted_coef=coef.high,
            intercept=float(_unshifted(solution, coef).high[0]),
            residual_norm=math.sqrt(max(0.0, sums[_SUM_OF_SQUARES] - projected @ projected)) / scale,
        )
        # Each step shrinks the error by about ε times the root VIF, so the next one would be this one times that.
        if (qr.max_root_vif * np.abs(step) <= _NEGLIGIBLE_STEP * np.abs(coef.high)).all():
            break
    return solution


def _unshifted(solution: Solution, coef: Pair) -> Pair:
    """Coefficients on the columns as the data has them. Only the intercept differs."""
    shift = solution.qr.shift[solution.qr.kept]
    high = coef.high.copy()
    low = coef.low.copy()
    parts = [high[0], low[0], solution.response_shift, *np.concatenate([*two_product(-shift, high), -shift * low])]
    high[0], low[0] = exact_total(parts)
    return Pair(high, low)


def _gradient(layout: Layout, multipliers: Pair, rows: Rows) -> Pair:
    """Sᵀ·W·r, a slot for the baselines, and rᵀ·W·r, where r = S·multipliers."""
    count = len(multipliers.high)
    high = np.zeros(count + 1)
    low = np.zeros(count + 1)
    for block in rows.slices(_GRADIENT_HEIGHT):
        entries = [(values, halves(values), columns) for values, columns in layout.entries(block)]
        terms = (
            _times_pair(values, value_halves, Pair(multipliers.high[columns], multipliers.low[columns]))
            for values, value_halves, columns in entries
        )
        residual = two_sum(*reduce(add, terms))

        weighted = residual
        if block.weights is not None:
            weighted = _times_pair(block.weights, halves(block.weights), residual)

        weighted_halves = halves(weighted.high)
        for values, value_halves, columns in entries:
            sums = grouped_sum(_times_pair(values, value_halves, weighted, weighted_halves), columns, count)
            slots = columns if isinstance(columns, int) else _COLUMN_AND_BASELINE_SUMS
            high[slots], low[slots] = add(Pair(high[slots], low[slots]), sums)
        # Squares cannot cancel, so their sum needs no extra precision.
        low[_SUM_OF_SQUARES] += (residual.high * weighted.high).sum()
    return Pair(high, low)


def _times_pair(values: Floats, value_halves: Pair, pair: Pair, high_halves: Pair | None = None) -> Pair:
    """values·pair. Only the product with the pair's high part has to be exact."""
    product, error = two_product(values, pair.high, value_halves, high_halves)
    return Pair(product, error + values * pair.low)


def _sharpen(qr: Factorisation, layout: Layout, over_rows: OverRows) -> Factorisation:
    """Form X·R⁻¹ in extra precision. It is nearly orthogonal, and the Cholesky factor of its Gram matrix corrects R."""
    kept = qr.kept
    others = np.setdiff1d(np.arange(layout.width), kept)
    # `accurate_product` rounds each row to its largest entry, so the columns are brought to one size by powers of two.
    scales = np.ldexp(1.0, -np.frexp(qr.column_norms[kept])[1])

    def products(rows: Rows) -> Floats:
        total = np.zeros((len(kept), layout.width))
        for block in rows.slices(_SHARPEN_HEIGHT):
            high, low = two_sum(layout.matrix(block), -qr.shift)
            scaled = Pair(high[:, kept] * scales, low[:, kept] * scales)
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
