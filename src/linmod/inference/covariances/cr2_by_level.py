"""CR2 and its degrees of freedom for an unweighted design with one large factor, from its `cluster_blocks`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Bools, Floats, Ints
from linmod.inference.covariances.cluster_blocks import block_sizes, cluster_blocks
from linmod.inference.covariances.cluster_rows import Basis, check_cluster_memory
from linmod.inference.covariances.level_basis import cross_rows, rotated
from linmod.inference.covariances.satterthwaite import MeatWithDf, are_dominant, satterthwaite_df, squares_of_dominant
from linmod.linalg.least_squares import LEVERAGE_ONE
from linmod.linalg.matrices import multiply

_NO_WEIGHT = 1e-12
"""A weight this small in a direction of unit length is the rounding error of rotating it."""
_MOST_SHARED = 8
"""A square matrix is kept for each pair of shared columns, so more of them would cost more than they save."""


def cr2_by_level(basis: Basis, residuals: Floats) -> MeatWithDf:
    """The meat is summed a few clusters at a time, and each cluster's block is kept for the degrees of freedom."""
    assert basis.rotation is not None
    width = len(basis.rotation)
    sizes = np.sort(block_sizes(basis))
    entries = int(np.square(sizes).sum())
    index_type = np.int32 if entries <= np.iinfo(np.int32).max else np.int64
    check_cluster_memory(entries * (2 * np.dtype(float).itemsize + np.dtype(index_type).itemsize))
    images, variances = np.empty(entries), np.empty(entries)
    columns: Ints = np.empty(entries, index_type)
    meat = np.zeros((width, width))
    columns_met = []
    stop = 0
    for blocks in cluster_blocks(basis, residuals):
        # A direction that only this cluster informs has leverage 1, and is left out as by a pseudo-inverse.
        is_own = blocks.leverages > 1 - LEVERAGE_ONE
        inverse_roots = np.where(is_own, np.inf, 1 - blocks.leverages) ** -0.5
        scores = blocks.scaled_scores(inverse_roots, width)
        meat += cross_rows(scores, scores)
        start, stop = stop, stop + blocks.vectors.size
        images[start:stop] = blocks.function(blocks.leverages * inverse_roots).ravel()
        variances[start:stop] = blocks.function(blocks.leverages * ~is_own).ravel()
        columns[start:stop].reshape(blocks.vectors.shape)[:] = blocks.columns[:, None, :]
        columns_met.append(blocks.columns.ravel())

    count = int(sizes.sum())
    numbers = np.arange(count, dtype=float)
    slots = sparse.csr_array((numbers, np.concatenate(columns_met), np.append(0, sizes.cumsum())), (len(sizes), width))
    starts: Ints = np.append(0, sizes.repeat(sizes).cumsum()).astype(index_type)
    matrices = [sparse.csr_array((values, columns, starts), (count, width)) for values in (images, variances)]
    return MeatWithDf(rotated(meat, basis.rotation), BlockSatterthwaite(basis.rotation, slots, *matrices))


class _Parts(NamedTuple):
    """What some clusters contribute to B along one direction, in the notation of `BlockSatterthwaite`."""

    rows: sparse.csr_array
    """Their rows of P."""
    own: Floats
    """The squared lengths of those rows, which are the diagonal of P·Pᵀ."""
    diagonal: Floats
    """Their entries on B's diagonal."""


class _Shared(NamedTuple):
    """What each pair of some columns adds to the parts of B, for a direction with a weight of 1 on both."""

    diagonal: Floats
    own: Floats
    products: Floats
    largest_own: Floats


@dataclass(frozen=True, eq=False)
class BlockSatterthwaite:
    """Satterthwaite's degrees of freedom, (tr B)²/‖B‖², along any direction d.

    With A the inverse root of I − U·Uᵀ, let P have the row UᵀA·U·d for each cluster. Off its diagonal B is −P·Pᵀ.

    A coefficient's direction has weight on its own level, and on a few columns that all coefficients share. The
    clusters without that level are therefore summed once for all of them.
    """

    rotation: Floats
    slots: sparse.csr_array
    """It has an entry for each cluster and each column that it meets: that pair's row in the next two matrices."""
    images: sparse.csr_array
    """The rows of each cluster's UᵀA·U."""
    variances: sparse.csr_array
    """The rows of its UᵀU, less what only that cluster informs. B's diagonal holds their quadratic forms in d."""

    def __call__(self, directions: Floats) -> Floats:
        weights = multiply(directions, self.rotation.T)
        with np.errstate(all="ignore"):
            weights /= np.abs(weights).max(axis=1, keepdims=True)
        weights[np.abs(weights) < _NO_WEIGHT] = 0
        is_known = np.isfinite(weights).all(axis=1)
        count, width = self.slots.shape
        is_shared = 2 * np.count_nonzero(weights[is_known], axis=0) > is_known.sum()
        if count <= width or is_shared.sum() > min(_MOST_SHARED, is_known.sum() // _MOST_SHARED):
            is_shared[:] = False
        shared = self._shared(np.flatnonzero(is_shared))
        by_column = self.slots.tocsc()
        df = np.full(len(weights), np.nan)
        for position in np.flatnonzero(is_known):
            own = weights[position]
            if is_shared.any():
                df[position] = self._from_shared(own, is_shared, shared, _meeting(by_column, own * ~is_shared))
            if np.isnan(df[position]):
                df[position] = self._along(own, _meeting(by_column, own))
        return df

    def _picking(self, slots: sparse.csr_array, weights: Floats) -> sparse.csr_array:
        """The matrix that sums each of these clusters' rows of `images` or `variances`, with these weights."""
        # Indices of another type would have the products convert those of the large matrices every time.
        index_type = self.images.indices.dtype
        parts = weights[slots.indices], slots.data.astype(index_type), slots.indptr.astype(index_type)
        picking = sparse.csr_array(parts, shape=(slots.shape[0], self.images.shape[0]))
        picking.eliminate_zeros()
        return picking

    def _shared(self, columns: Ints) -> _Shared:
        count, width = self.slots.shape
        size = len(columns)
        diagonal, own = np.empty((2, size, size, count))
        products = np.empty((size, size, width, width))
        pickings = [self._picking(self.slots, np.eye(1, width, column)[0]) for column in columns]
        images = [picking @ self.images for picking in pickings]
        for first, picking in enumerate(pickings):
            diagonal[first] = (picking @ self.variances)[:, columns].toarray().T
            for second in range(first + 1):
                own[first, second] = own[second, first] = (images[first] * images[second]).sum(axis=1)
                products[first, second] = cross_rows(images[first], images[second])
                products[second, first] = products[first, second].T
        own = own.reshape(-1, count)
        return _Shared(diagonal.reshape(-1, count), own, products.reshape(-1, width * width), np.abs(own).max(axis=1))

    def _parts(self, slots: sparse.csr_array, weights: Floats) -> _Parts:
        picking = self._picking(slots, weights)
        rows = picking @ self.images
        squares = sparse.csr_array((np.square(rows.data), rows.indices, rows.indptr), rows.shape)
        return _Parts(rows, squares @ np.ones(len(weights)), (picking @ self.variances) @ weights)

    def _along(self, weights: Floats, clusters: Ints) -> float:
        """clusters: those that meet a column that has weight."""
        rows, own, diagonal = self._parts(self.slots[clusters], weights)
        total = 0.0
        if (is_dominant := are_dominant(own, diagonal)).any():
            total = squares_of_dominant((rows[is_dominant] @ rows.T).toarray(), is_dominant)
            rows, own = rows[~is_dominant], own[~is_dominant]
        # P·Pᵀ and PᵀP have the same norm, so take the smaller.
        rows = sparse.csr_array(rows.T) if len(own) < len(weights) else rows
        return satterthwaite_df(diagonal, total + np.square(cross_rows(rows, rows)).sum() - np.square(own).sum())

    def _from_shared(self, weights: Floats, is_shared: Bools, shared: _Shared, clusters: Ints) -> float:
        """NaN if a cluster is dominant. `clusters` are those that meet a column that has weight and is not shared."""
        pairs = np.outer(weights[is_shared], weights[is_shared]).reshape(1, -1)
        diagonal, own = multiply(pairs, shared.diagonal)[0], multiply(pairs, shared.own)[0]
        slots = self.slots[clusters]
        parts = self._parts(slots, weights)
        own[clusters], diagonal[clusters] = parts.own, parts.diagonal
        if are_dominant(np.append(np.abs(pairs) @ shared.largest_own, own.max()), diagonal).any():
            return np.nan
        # With S the shared part of these clusters' rows, PᵀP − SᵀS is the symmetric part of (P − S)ᵀ(P + S).
        less = self._picking(slots, np.where(is_shared, 0, weights)) @ self.images
        more = self._picking(slots, np.where(is_shared, 2 * weights, weights)) @ self.images
        change = cross_rows(less, more)
        product = multiply(pairs, shared.products).reshape(change.shape) + (change + change.T) / 2
        return satterthwaite_df(diagonal, np.square(product).sum() - np.square(own).sum())


def _meeting(slots: sparse.csc_array, weights: Floats) -> Ints:
    """The clusters that meet a column that has weight."""
    is_met = np.zeros(slots.shape[0], bool)
    is_met[slots[:, np.flatnonzero(weights)].indices] = True
    return np.flatnonzero(is_met)
