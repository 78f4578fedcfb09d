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
from linmod.linalg.layout import multiply
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.rows import block_height
from linmod.sample.sample import Batch


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    rows: Floats
    """Z, cluster by cluster."""
    adjusted: Floats
    """(I + Z·K·Zᵀ)^-½·V, cluster by cluster."""
    starts: Ints
    kernel: Floats

    def __call__(self, directions: Floats) -> Floats:
        """(tr B)²/‖B‖², where B has d + zᵀKz on its diagonal and zᵀKz' off it, d = ‖a‖², z = Zᵀa, a = adjusted·u."""
        df, count, positions = np.empty(len(directions)), len(self.rows), np.arange(len(self.rows))
        for number, direction in enumerate(directions):
            along = multiply(self.adjusted, direction[:, None])[:, 0]
            projections = sparse.csr_array((along, positions, np.append(self.starts, count))) @ self.rows
            mixed = multiply(projections, self.kernel)
            own = np.einsum("ij,ij->i", mixed, projections)
            diagonal = np.add.reduceat(along * along, self.starts) + own
            few = len(projections) < len(self.kernel)
            product = multiply(mixed, projections.T) if few else multiply(projections.T, mixed)
            off_diagonal = np.einsum("ij,ji", product, product) - np.square(own).sum()
            with np.errstate(all="ignore"):
                df[number] = diagonal.sum() ** 2 / (np.square(diagonal).sum() + off_diagonal)
        return df


def _condense_clusters(least_squares: LeastSquares, batch: Batch) -> KeyedRows:
    """Each cluster's triangle of [X r], or of [X W·X r] with weights."""
    ((codes, keys),) = batch.clusters
    order, parts, height = codes.argsort(kind="stable"), [], 4 * block_height(least_squares.layout.width)
    for start in range(0, len(order), height):
        chosen = order[start : start + height]
        rows = batch.rows[chosen]
        design = least_squares.kept_columns(rows)
        weighted = [] if rows.weights is None else [design * rows.weights]
        values = np.vstack([design, *weighted, least_squares.residuals(rows) / least_squares.sigma]).T
        parts.append(condense_by_key(keys[codes[chosen]], values))
    return merge_by_key(*parts)


def cr2(fit: Fit, choice: Choice) -> Covariance:
    rank, is_weighted = fit.qr.rank, fit.sample.row_filter.weights is not None
    clusters = fit.sample.reduce(partial(_condense_clusters, fit.least_squares), merge_by_key)
    keys, values, starts = clusters.keys, clusters.values, clusters.starts
    check_cluster_count(len(starts))
    plain = np.ascontiguousarray(multiply(values[:, :rank], fit.qr.inverse))
    weighted = multiply(values[:, rank:-1], fit.qr.inverse) if is_weighted else plain
    identity = np.eye(rank)
    rows, kernel = plain, -identity
    if is_weighted:
        rows = np.ascontiguousarray(np.hstack([plain, weighted]))
        kernel = np.block([[multiply(weighted.T, weighted), -identity], [-identity, 0 * identity]])
    adjusted, errors = np.empty_like(plain), values[:, -1:].copy()
    del values, clusters
    for members in _equal_clusters(starts, len(keys), block_height(len(kernel))):
        own = rows[members]
        spectrum, axes = np.linalg.eigh(np.eye(members.shape[1]) + own @ kernel @ own.swapaxes(1, 2))
        # A direction that only this cluster informs has eigenvalue 0, and is left out as by a pseudo-inverse.
        roots = np.where(spectrum > 1e-10, spectrum, np.inf) ** -0.5
        adjusted[members] = (axes * roots[:, None, :]) @ (axes.swapaxes(1, 2) @ weighted[members])
    scores = sparse.csr_array((errors[:, 0], np.arange(len(keys)), np.append(starts, len(keys)))) @ adjusted
    description = f"clustered by {cluster_names(fit)} ({len(starts):,} clusters; CR2, Satterthwaite df)"
    df_of = Satterthwaite(rows, adjusted, starts, kernel)
    return Covariance(choice, description, len(starts) - 1, multiply(scores.T, scores), df_of=df_of)


def _equal_clusters(starts: Ints, length: int, height: int) -> Iterator[Ints]:
    """The row numbers of clusters of one size, a cluster to a row, about `height` numbers at a time."""
    sizes = np.diff(starts, append=length)
    for size in np.unique(sizes):
        members = starts[sizes == size, None] + np.arange(size)
        yield from np.array_split(members, min(len(members), 1 + members.size // height))
