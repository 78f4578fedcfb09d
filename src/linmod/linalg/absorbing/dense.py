"""Inverting the equations of factors with few levels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from linmod.arrays import Floats
from linmod.linalg.absorbing.graphs import components_of_links

_DEPENDENT = 1e-11
"""A level whose pivot is below this share of its weight is a combination of others, but for rounding."""


def inverse_root(matrix: Floats, starts: Sequence[int], level_weights: Floats) -> Floats:
    """A matrix F of full column rank for which F·Fᵀ is a generalised inverse. `matrix` is overwritten.

    Each factor's block on the diagonal must be a graph's Laplacian, whose rows sum to zero. That is so once another
    factor has been eliminated.

    starts: where each factor's levels start, and then where they end.
    """
    is_free = np.ones(len(matrix), bool)
    for start, stop in pairwise(starts):
        block = matrix[start:stop, start:stop]
        # The diagonal was found by a subtraction that can lose every digit. The rest of its row has lost none.
        np.fill_diagonal(block, 0)
        np.fill_diagonal(block, -block.sum(axis=1))
        # One level in each connected component is redundant. That is known exactly, and so is not left to a tolerance.
        if block[0].all() and len(block) > 1:
            is_free[start + block.diagonal().argmax()] = False
        else:
            heads, tails = block.nonzero()
            is_free[start + components_of_links(heads, tails, len(block)).heaviest(block.diagonal())] = False
    free = np.flatnonzero(is_free)
    if not len(free):
        return np.zeros((len(matrix), 0))

    # Only between factors can there be any other dependence, such as that of age, period and cohort.
    has_several_factors = len(starts) > 2
    scales = (level_weights if has_several_factors else matrix.diagonal())[free] ** -0.5
    scaled = matrix[np.ix_(free, free)] * scales * scales[:, None]
    upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=_DEPENDENT if has_several_factors else 0.0)
    chosen = pivots[:rank] - 1
    root = np.zeros((len(matrix), rank))
    if rank:
        root[free[chosen]] = np.triu(lapack.dtrtri(upper[:rank, :rank])[0]) * scales[chosen, None]
    return root
