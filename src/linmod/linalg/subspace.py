"""Submodels of a solution, as subspaces of its directions. None of this reads a row."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr, svd

from linmod.arrays import Floats, Ints
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms


def orthonormal(columns: Floats) -> Floats:
    """An orthonormal basis for independent columns."""
    if not columns.size:
        return columns
    # Zero rows stay exactly zero: the first coordinate meets the response's mean, which can be huge.
    order = np.argsort(~columns.any(axis=1), kind="stable")
    return qr(columns[order], mode="economic")[0][order.argsort()]


def outside(basis: Floats, vectors: Floats, tolerance: float = 1e-9) -> Floats:
    """The part of an orthonormal basis's span that is orthogonal to the vectors."""
    lengths = norms(vectors)
    if not basis.size or not lengths.any():
        return basis
    left, values, _ = svd(basis.T @ (vectors[:, lengths > 0] / lengths[lengths > 0]))
    return basis @ left[:, np.count_nonzero(values > tolerance) :]


def lost_without(solution: Solution, dropped: Sequence[int] | Ints) -> Floats:
    """An orthonormal basis of what the model can no longer fit once these columns go.

    Row j of R⁻¹ is orthogonal to every kept column but j. Aliased columns that stay can take over part of that.
    """
    is_dropped = np.zeros(solution.count, bool)
    is_dropped[list(dropped)] = True
    basis = orthonormal(solution.coef_directions[is_dropped[solution.kept]].T)
    staying = solution.aliased[~is_dropped[solution.aliased]]
    return outside(basis, solution.coordinates[:, staying], max(1e-9, 1e-14 * solution.condition))
