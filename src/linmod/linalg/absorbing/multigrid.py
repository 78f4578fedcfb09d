"""An approximate inverse of a graph's Laplacian, by aggregation multigrid.

Where levels are linked only to their neighbours, conjugate gradients alone carry a correction one link further with
each step. Merging strongly linked nodes, again and again, gives small graphs in which it travels the whole way at once.
Unlike a sparse factorisation, which can fill in without bound, this takes memory in proportion to the links.
"""

import numpy as np
from scipy import sparse

from linmod.arrays import Floats
from linmod.linalg.absorbing.dense import inverse_root
from linmod.linalg.absorbing.graphs import components_of_links
from linmod.linalg.matrices import multiply

_COARSEST = 400
"""A graph of so few nodes is inverted outright."""
_DAMPING = 0.8
"""The share of Jacobi's correction that is applied. It must be below 1, or the roughest errors would never shrink."""
_TIE_BREAKING = 0.01
"""Equal links are told apart by this much noise. Otherwise a chain of them would merge into one node."""
_OVERCORRECTION = 1.3
"""A correction that is constant over each aggregate falls short of a smooth error, so it is stretched by this."""


class Multigrid:
    """A symmetric positive operator that takes residuals to corrections. Both have a row for each node."""

    def __init__(self, links: sparse.csr_array) -> None:
        """`links` is symmetric, with the weight between each two nodes. Its diagonal is ignored."""
        links = _without_diagonal(links)
        degrees = links.sum(axis=1)
        self._root = None
        if len(degrees) <= _COARSEST:
            self._root = inverse_root(-links.toarray(), [0, len(degrees)], degrees)
            return
        self._links = links
        self._steps = np.divide(_DAMPING, degrees, out=np.zeros(len(degrees)), where=degrees > 0)[:, None]
        self._coarser = None
        if links.nnz:
            self._spread = _aggregates(links)
            self._gather = sparse.csr_array(self._spread.T)
            self._to_coarse_links = sparse.csr_array(links @ self._spread)
            self._coarser = Multigrid(sparse.csr_array(self._gather @ self._to_coarse_links))

    def __call__(self, residuals: Floats) -> Floats:
        """Smooth, correct on the coarser graph, and smooth again."""
        if self._root is not None:
            return multiply(self._root, multiply(self._root.T, residuals))
        correction = self._steps * residuals
        if self._coarser is None:
            return correction
        left = (1 - _DAMPING) * residuals + self._links @ correction
        coarse = _OVERCORRECTION * self._coarser(self._gather @ left)
        left += self._to_coarse_links @ coarse
        left *= self._steps
        correction += left
        correction += self._spread @ ((1 - _DAMPING) * coarse)
        return correction


def _without_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
    rows = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))
    data = np.where(matrix.indices == rows, 0.0, matrix.data)
    links = sparse.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)
    links.eliminate_zeros()
    return links


def _aggregates(links: sparse.csr_array) -> sparse.csr_array:
    """Merge each node with its most strongly linked neighbour. A node without links joins no aggregate.

    The result has a row for each node, with a 1 in its aggregate's column.
    """
    lengths = np.diff(links.indptr)
    linked = np.flatnonzero(lengths)
    # The seed is fixed so that the same data always gives the same digits.
    noise = 1 + _TIE_BREAKING * np.random.default_rng(0).random(len(lengths))
    strengths = links.data * noise.take(links.indices)
    strongest = np.maximum.reduceat(strengths, links.indptr[linked])
    chosen = np.flatnonzero(strengths == strongest.repeat(lengths[linked]))
    heads = links.indptr.searchsorted(chosen, side="right") - 1
    labels = components_of_links(heads, links.indices[chosen], len(lengths)).labels
    used, aggregates = np.unique(labels[linked], return_inverse=True)
    indices = (linked.astype(links.indices.dtype), aggregates.astype(links.indices.dtype))
    return sparse.csr_array((np.ones(len(linked)), indices), shape=(len(lengths), len(used)))
