"""The CR2 covariance and its Satterthwaite degrees of freedom (Bell and McCaffrey; Pustejovsky and Tipton).

With U = X·R⁻¹, V = W·U and S = VᵀV, cluster g's block of (I − H)(I − H)ᵀ is I + Z·K·Zᵀ, where Z = [U V] and
K = [[S, −I], [−I, 0]]; without weights Z = U and K = −I. Everything here is unchanged by an orthogonal map of a
cluster's rows, so each cluster is first condensed to a triangle, and no matrix grows with the size of a cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.fit.result import Fit
from linmod.inference.covariances.clusters import check_cluster_count, cluster_names
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.keyed import KeyedRows, condense_by_key, merge_by_key
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import block_height
from linmod.sample.batch import Batch

_ZERO_EIGENVALUE = 1e-10
"""The eigenvalues of a cluster's block are of the order of 1, so one below this is zero but for rounding."""
_BLOCKS_AT_ONCE = 4
"""Rows are condensed this many of the usual blocks at a time, so that fewer clusters are split and merged again."""


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The degrees of freedom of the CR2 variance along any direction. The letters are those of the module."""

    rows: Floats
    """Z, cluster by cluster."""
    adjusted: Floats
    """(I + Z·K·Zᵀ)^-½·V, cluster by cluster."""
    starts: Ints
    """The first row of each cluster."""
    kernel: Floats
    """K."""

    def __call__(self, directions: Floats) -> Floats:
        return np.array([self._along(direction) for direction in directions], float)

    def _along(self, direction: Floats) -> float:
        """(tr B)²/‖B‖², where B has a row and a column for each cluster.

        With a = adjusted·direction and z = Zᵀa in each cluster, B has ‖a‖² + zᵀKz on its diagonal and zᵀKz' off it.
        """
        a = multiply(self.adjusted, direction[:, None])[:, 0]
        z = _cluster_sums(a, self.rows, self.starts)
        z_kernel = multiply(z, self.kernel)
        own = np.einsum("ij,ij->i", z_kernel, z)
        diagonal = np.add.reduceat(a * a, self.starts) + own
        # The square of either product has the same trace, so take the smaller.
        if len(z) < len(self.kernel):
            product = multiply(z_kernel, z.T)
        else:
            product = multiply(z.T, z_kernel)
        off_diagonal = np.einsum("ij,ji", product, product) - np.square(own).sum()
        with np.errstate(all="ignore"):
            return diagonal.sum() ** 2 / (np.square(diagonal).sum() + off_diagonal)


def cr2(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σ sₘsₘᵀ over the clusters, where sₘ = Vᵀ·(I + Z·K·Zᵀ)^-½·r."""
    qr = fit.qr
    clusters = fit.sample.reduce(partial(_condense_clusters, fit.least_squares), merge_by_key)
    starts = clusters.starts
    check_cluster_count(len(starts))
    columns, residuals = clusters.values[:, :-1], clusters.values[:, -1].copy()
    u = np.ascontiguousarray(multiply(columns[:, : qr.rank], qr.inverse))
    identity = np.eye(qr.rank)
    if fit.sample.row_filter.weights is None:
        v = z = u
        kernel = -identity
    else:
        v = multiply(columns[:, qr.rank :], qr.inverse)
        z = np.ascontiguousarray(np.hstack([u, v]))
        kernel = np.block([[multiply(v.T, v), -identity], [-identity, np.zeros_like(identity)]])
    del columns, clusters  # with small clusters they are as large as the design
    adjusted = _adjust(v, z, kernel, starts)
    scores = _cluster_sums(residuals, adjusted, starts)
    description = f"clustered by {cluster_names(fit)} ({len(starts):,} clusters; CR2, Satterthwaite df)"
    df_of = Satterthwaite(z, adjusted, starts, kernel)
    return Covariance(choice, description, len(starts) - 1, multiply(scores.T, scores), df_of=df_of)


def _condense_clusters(least_squares: LeastSquares, batch: Batch) -> KeyedRows:
    """Each cluster's triangle of [X r], or of [X W·X r] with weights."""
    ((codes, keys),) = batch.clusters
    order = codes.argsort(kind="stable")
    height = _BLOCKS_AT_ONCE * block_height(least_squares.layout.width)
    parts = []
    for start in range(0, len(order), height):
        chosen = order[start : start + height]
        rows = batch.rows[chosen]
        design = least_squares.kept_columns(rows)
        columns = [design]
        if rows.weights is not None:
            columns.append(design * rows.weights)
        columns.append(least_squares.residuals(rows) / least_squares.sigma)
        parts.append(condense_by_key(keys[codes[chosen]], np.vstack(columns).T))
    return merge_by_key(*parts)


def _adjust(v: Floats, z: Floats, kernel: Floats, starts: Ints) -> Floats:
    """(I + Z·K·Zᵀ)^-½·V in each cluster. Clusters of one size are stacked, and decomposed in one call."""
    adjusted = np.empty(v.shape)
    for members in _equal_clusters(starts, len(z), block_height(len(kernel))):
        own = z[members]
        eigenvalues, eigenvectors = np.linalg.eigh(np.eye(members.shape[1]) + own @ kernel @ own.swapaxes(1, 2))
        # A direction that only this cluster informs has eigenvalue 0, and is left out as by a pseudo-inverse.
        inverse_roots = np.where(eigenvalues > _ZERO_EIGENVALUE, eigenvalues, np.inf) ** -0.5
        adjusted[members] = (eigenvectors * inverse_roots[:, None, :]) @ (eigenvectors.swapaxes(1, 2) @ v[members])
    return adjusted


def _cluster_sums(weights: Floats, rows: Floats, starts: Ints) -> Floats:
    """The weighted sum of each cluster's rows."""
    count = len(rows)
    return sparse.csr_array((weights, np.arange(count), np.append(starts, count))) @ rows


def _equal_clusters(starts: Ints, length: int, height: int) -> Iterator[Ints]:
    """The row numbers of clusters of one size, a cluster to a row, about `height` numbers at a time."""
    sizes = np.diff(starts, append=length)
    for size in np.unique(sizes):
        members = starts[sizes == size, None] + np.arange(size)
        yield from np.array_split(members, min(len(members), 1 + members.size // height))
