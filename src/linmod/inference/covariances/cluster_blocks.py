"""CR2's and CR3's work on a `LevelBasis`, where a cluster meets only its own levels' columns and the few others.

With U a cluster's rows in those columns, Uᵀ·f(U·Uᵀ) = f(UᵀU)·Uᵀ for any function f. So both methods need only the
eigenvectors of the block UᵀU, whose size does not grow with the rows or with the levels that the cluster lacks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.inference.covariances.cluster_rows import Basis
from linmod.inference.covariances.level_basis import sparse_rows

_ENTRIES_AT_ONCE = 2**19
"""The blocks that are decomposed together take 4 MB."""


class Blocks(NamedTuple):
    """Some clusters that meet the same number of levels. Each field has a cluster to a row."""

    columns: Ints
    """The columns of the basis that the cluster meets."""
    leverages: Floats
    """The eigenvalues of UᵀU."""
    vectors: Floats
    scores: Floats
    """Uᵀr, on the eigenvectors."""

    def scaled_scores(self, scales: Floats, width: int) -> sparse.csr_array:
        """f(UᵀU)·Uᵀr over all the columns, where f has these values at the eigenvalues."""
        return sparse_rows(np.einsum("gij,gj->gi", self.vectors, scales * self.scores), self.columns, width)

    def function(self, values: Floats) -> Floats:
        """f(UᵀU), where f has these values at the eigenvalues."""
        return (self.vectors * values[:, None, :]) @ self.vectors.swapaxes(1, 2)


def block_sizes(basis: Basis) -> Ints:
    """How many columns each cluster meets."""
    clusters = np.empty(basis.cells.max() + 1, np.intp)
    clusters[basis.cells] = basis.clusters
    return np.bincount(clusters) + basis.width


def cluster_blocks(basis: Basis, residuals: Floats) -> Iterator[Blocks]:
    """Every cluster's block, from the smallest to the largest."""
    cells, cell_of_row = np.unique(basis.clusters * basis.level_count + basis.levels, return_inverse=True)
    clusters, levels = np.divmod(cells, basis.level_count)
    counts = np.bincount(clusters)
    first_cells = counts.cumsum() - counts
    values = np.column_stack([basis.design, residuals])
    shares = np.bincount(cell_of_row, np.square(basis.largest))
    by_cell = sparse.csc_array((basis.largest, cell_of_row, np.arange(len(values) + 1))) @ values
    by_cluster = np.empty((len(counts), basis.width, basis.width + 1))
    for position, column in enumerate(basis.design.T):
        by_cluster[:, position] = np.add.reduceat(column[:, None] * values, basis.starts)

    for count in np.unique(counts).tolist():
        size, equal = count + basis.width, np.flatnonzero(counts == count)
        step = max(1, _ENTRIES_AT_ONCE // size**2)
        for start in range(0, len(equal), step):
            chosen = equal[start : start + step]
            own = first_cells[chosen, None] + np.arange(count)
            # This is Uᵀ·[U r], but for the block below the levels', which the decomposition does not read.
            products = np.zeros((len(chosen), size, size + 1))
            products[:, np.arange(count), np.arange(count)] = shares[own]
            products[:, :count, count:] = by_cell[own]
            products[:, count:, count:] = by_cluster[chosen]
            leverages, vectors = np.linalg.eigh(products[:, :, :-1], UPLO="U")
            others = np.tile(basis.level_count + np.arange(basis.width), (len(chosen), 1))
            scores = np.einsum("gij,gi->gj", vectors, products[:, :, -1])
            yield Blocks(np.hstack([levels[own], others]), leverages, vectors, scores)
