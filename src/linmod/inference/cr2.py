"""The CR2 covariance and its Satterthwaite degrees of freedom (Bell and McCaffrey; Pustejovsky and Tipton).

With U = X·R⁻¹, V = W·U and S = VᵀV, cluster g's block of (I − H)(I − H)ᵀ is I + Z·K·Zᵀ, where Z = [U V] and
K = [[S, −I], [−I, 0]]; without weights Z = U and K = −I. Everything here is unchanged by an orthogonal map of a
cluster's rows, so each cluster is first condensed to a triangle, and no matrix grows with the size of a cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.fit import Batch, Fit, residuals
from linmod.inference.clusters import check_cluster_count, number_clusters
from linmod.linalg.layout import multiply
from linmod.linalg.rows import block_height
from linmod.linalg.triangle import householder

_Condensed = tuple[Any, Floats]
"""Rows sorted by their cluster's key: the keys, and [X r] or [X W·X r]."""
_SMALL_CLUSTER = 8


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


def cr2_meat(fit: Fit) -> tuple[Floats, Satterthwaite, int]:
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma
    rank, is_weighted = solution.rank, fit.design.recipe.weights is not None

    def summarise(batch: Batch) -> _Condensed:
        groups, cluster_keys = number_clusters(batch.observed.clusters[0])
        order, parts, height = groups.argsort(kind="stable"), [], 4 * block_height(layout.width)
        for start in range(0, len(order), height):
            chosen = order[start : start + height]
            rows = batch.rows[chosen]
            design = layout.matrix(rows, solution.shift).T[solution.kept]
            weighted = [] if rows.weights is None else [design * rows.weights]
            values = np.vstack([design, *weighted, residuals(layout, solution, rows) / sigma]).T
            parts.append(_condense(cluster_keys[groups[chosen]], values))
        return _join(*parts)

    keys, values = fit.sample.reduce(summarise, _join)
    starts = _starts(keys)
    check_cluster_count(len(starts))
    plain = np.ascontiguousarray(multiply(values[:, :rank], solution.inverse))
    weighted = multiply(values[:, rank:-1], solution.inverse) if is_weighted else plain
    identity = np.eye(rank)
    rows, kernel = plain, -identity
    if is_weighted:
        rows = np.ascontiguousarray(np.hstack([plain, weighted]))
        kernel = np.block([[multiply(weighted.T, weighted), -identity], [-identity, 0 * identity]])
    adjusted, errors = np.empty_like(plain), values[:, -1:].copy()
    del values
    for members in _equal_clusters(starts, len(keys), block_height(len(kernel))):
        own = rows[members]
        spectrum, axes = np.linalg.eigh(np.eye(members.shape[1]) + own @ kernel @ own.swapaxes(1, 2))
        # A direction that only this cluster informs has eigenvalue 0, and is left out as by a pseudo-inverse.
        roots = np.where(spectrum > 1e-10, spectrum, np.inf) ** -0.5
        adjusted[members] = (axes * roots[:, None, :]) @ (axes.swapaxes(1, 2) @ weighted[members])
    scores = sparse.csr_array((errors[:, 0], np.arange(len(keys)), np.append(starts, len(keys)))) @ adjusted
    return multiply(scores.T, scores), Satterthwaite(rows, adjusted, starts, kernel), len(starts)


def _equal_clusters(starts: Ints, length: int, height: int) -> Iterator[Ints]:
    """The row numbers of clusters of one size, a cluster to a row, about `height` numbers at a time."""
    sizes = np.diff(starts, append=length)
    for size in np.unique(sizes):
        members = starts[sizes == size, None] + np.arange(size)
        yield from np.array_split(members, min(len(members), 1 + members.size // height))


def _starts(keys: Any) -> Ints:
    return np.append(0, (keys[1:] != keys[:-1]).nonzero()[0] + 1)


def _condense(keys: Any, values: Floats) -> _Condensed:
    """Replace each cluster that has more rows than nonzero columns by its triangle."""
    starts, keep = _starts(keys), np.ones(len(keys), bool)
    sizes = np.diff(starts, append=len(keys))
    for start, size in zip(starts[sizes > _SMALL_CLUSTER].tolist(), sizes[sizes > _SMALL_CLUSTER].tolist()):
        cluster = values[start : start + size]
        used = np.flatnonzero(cluster.any(axis=0))
        if size > len(used) > 0:
            cluster[: len(used), used] = householder(cluster[:, used])
            keep[start + len(used) : start + size] = False
    return keys[keep], values[keep]


def _join(*parts: _Condensed) -> _Condensed:
    keys = np.concatenate([keys for keys, _ in parts])
    order = pd.factorize(keys)[0].argsort(kind="stable")
    return _condense(keys[order], np.vstack([values for _, values in parts])[order])
