"""Submodels of a solution, as subspaces of its directions. None of this reads a row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.rank import TOLERANCE, uncentred_norms
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder, norms

_ORTHOGONAL = 1e-9
"""A cosine below this is rounding error, in a design that is not ill conditioned."""
_ERROR_PER_CONDITION = 1e-14
"""In an ill-conditioned design, the error in a direction grows in proportion to `Solution.condition`."""


class Submodel(NamedTuple):
    solution: Solution
    rotation: Floats
    """The submodel's Q, in the directions of the model that it came from."""


def orthonormal(columns: Floats) -> Floats:
    """An orthonormal basis for independent columns."""
    if not columns.size:
        return columns
    # Zero rows stay exactly zero: the first coordinate meets the response's mean, which can be huge.
    order = np.argsort(~columns.any(axis=1), kind="stable")
    return qr(columns[order], mode="economic")[0][order.argsort()]


def outside(basis: Floats, vectors: Floats, errors: Floats | None = None) -> Floats:
    """The part of an orthonormal basis's span that is orthogonal to the vectors, to within each vector's error."""
    lengths = norms(vectors)
    if not basis.size or not lengths.any():
        return basis
    errors = _ORTHOGONAL * lengths if errors is None else errors
    left, values, _ = svd(basis.T @ (vectors[:, lengths > 0] / errors[lengths > 0]))
    return basis @ left[:, np.count_nonzero(values > 1) :]


def _alias_errors(solution: Solution) -> Floats:
    """How far each aliased column's coordinates may be from those of the exact combination that it stands for."""
    tolerance = max(_ORTHOGONAL, _ERROR_PER_CONDITION * solution.condition)
    return tolerance * solution.column_norms[solution.aliased] + solution.alias_rounding


def lost_without(solution: Solution, dropped: Sequence[int] | Ints) -> Floats:
    """An orthonormal basis of what the model can no longer fit once these columns go.

    Row j of R⁻¹ is orthogonal to every kept column but j. Aliased columns that stay can take over part of that.
    """
    is_dropped = np.zeros(solution.count, bool)
    is_dropped[list(dropped)] = True
    basis = orthonormal(solution.coef_directions[is_dropped[solution.kept]].T)
    stays = ~is_dropped[solution.aliased]
    if not stays.any():
        return basis
    return outside(basis, solution.coordinates[:, solution.aliased[stays]], _alias_errors(solution)[stays])


def dependence(solution: Solution) -> Bools:
    """For each kept column (a row) and each aliased one, whether the aliased column needs the kept one.

    The weight on a kept column, over the length of its row of R⁻¹, is the length of what no other column can supply.
    """
    weights, sizes = np.abs(solution.alias_weights), uncentred_norms(*solution.triangle)
    errors = _alias_errors(solution) + TOLERANCE * (sizes[solution.aliased] + sizes[solution.kept] @ weights)
    return weights / norms(solution.inverse, 1)[:, None] > errors


def submodel(solution: Solution, weights: Floats) -> Submodel:
    """The solution on the columns X·weights."""
    count, width = weights.shape[1], weights.shape[1] + len(solution.shift) - solution.count
    mixing = np.zeros((len(solution.shift), width))
    mixing[: solution.count, :count], mixing[solution.count :, count:] = weights, np.eye(width - count)
    # A column that cancels to rounding error, such as an empty cell's, is zero.
    whole = solution.triangle.unshifted()
    mixing[:, :count] *= (norms(whole @ mixing) > TOLERANCE * (norms(whole) @ np.abs(mixing)))[:count]
    factor = householder(solution.triangle.factor @ mixing)
    rounding = None if solution.rounding is None else solution.rounding @ mixing
    smaller = solve(Triangle(factor, solution.shift @ mixing), count, rounding=rounding)
    columns = solution.coordinates @ mixing[:, smaller.kept]
    rotation = orthonormal(columns)
    return Submodel(smaller, rotation * np.sign(np.einsum("ij,ij->j", rotation, columns) * smaller.inverse.diagonal()))


def is_spanned_without(solution: Solution, weights: Floats, dropped: Sequence[int] | Ints) -> bool:
    """Whether the columns X·weights can all still be fitted once the dropped columns go."""
    columns = solution.triangle.unshifted()[solution.kept, : solution.count] @ weights
    errors = max(_ORTHOGONAL, _ERROR_PER_CONDITION * solution.condition) * norms(columns)
    if solution.rounding is not None:
        errors += solution.alias_rounding @ np.abs(weights[solution.aliased])
    return bool((norms(lost_without(solution, dropped).T @ columns) <= errors).all())
