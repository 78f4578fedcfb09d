"""The last resort where multigrid is slow: a direct factorisation, if the levels can be put in a narrow band.

Multigrid treats each factor on its own, and so cannot see that several nearly repeat each other. A band's cost is known
before it is paid, which that of a general sparse factorisation is not.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from linmod.arrays import Floats, Ints
from linmod.linalg.absorbing.reduced import Links, Method, Reduced

_RIDGE = 1e-9
"""The matrix is singular, so this share of each level's weight is added. Less would magnify rounding too much."""
_MOST_PRODUCTS = 5e7
_MOST_ENTRIES = 1e8
_MOST_WORK = 3e11
"""The limits on forming the matrix, on holding the band (800 MB), and on factorising it (some seconds)."""


def with_band(matrix: Reduced, level_weights: Floats) -> Method | None:
    """None if it would cost too much."""
    links = matrix.links.without_repeats()
    if np.square(np.diff(links.indptr), dtype=float).sum() > _MOST_PRODUCTS:
        return None
    formed = sparse.csr_array(matrix.own.without_repeats() - Links.of(links).gram())
    order = csgraph.reverse_cuthill_mckee(formed, symmetric_mode=True)
    lower = sparse.coo_array(sparse.tril(formed[order][:, order]))
    width = 1 + int((lower.row - lower.col).max(initial=0))
    if len(order) * width > _MOST_ENTRIES or len(order) * width**2 > _MOST_WORK:
        return None
    band = np.zeros((width, len(order)), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    band[0] += _RIDGE * level_weights[order]
    factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
    return None if failed else Method(matrix, partial(_solve, factor, order))


def _solve(factor: Floats, order: Ints, residuals: Floats) -> Floats:
    corrections = np.empty(residuals.shape)
    corrections[order] = lapack.dpbtrs(factor, residuals[order], lower=True)[0]
    return corrections
