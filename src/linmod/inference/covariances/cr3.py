"""The cluster jackknife, CR3: (G − 1)/G·Σ(b₋g − b)(b₋g − b)ᵀ, without refitting (MacKinnon, Nielsen and Webb).

On an orthonormal basis, leaving out a cluster whose rows are Z and whose residuals are r changes the coefficients by
−Zᵀ·(I − Z·Zᵀ)⁻¹·r.
"""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.fit.result import Fit
from linmod.inference.covariances.cluster_blocks import cluster_blocks
from linmod.inference.covariances.cluster_rows import Basis, cluster_rows, sum_within
from linmod.inference.covariances.clusters import cluster_names
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.level_basis import cross_rows, rotated, sparse_rows
from linmod.linalg.least_squares import LEVERAGE_ONE
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import householder, norms

_ONLY_EFFECTS = 1e-7
"""A direction of unit length that has no more than this in the design's columns concerns only the absorbed effects."""


class _Changes(NamedTuple):
    """What leaving out each cluster in turn does to the coefficients."""

    products: Floats
    """Σ(b₋g − b)(b₋g − b)ᵀ."""
    lost: Floats
    """A row for each direction that a single cluster decides, and that has no estimate without it."""


def cr3(fit: Fit, choice: Choice) -> Covariance:
    basis, residuals = cluster_rows(fit, "CR3")
    changes = _by_rows(basis, residuals) if basis.rotation is None else _by_level(basis, residuals)
    count = len(basis.starts)
    lost = changes.lost[norms(changes.lost, 1) > _ONLY_EFFECTS]
    description = f"clustered by {cluster_names(fit)} ({count:,} clusters; CR3 jackknife, t with {count - 1:,} df)"
    meat = changes.products * ((count - 1) / count)
    return Covariance(choice, description, count - 1, meat, lost if len(lost) else None, cluster_counts=(count,))


def _by_rows(basis: Basis, residuals: Floats) -> _Changes:
    """The changes for any design, from each cluster's own rows."""
    rank = basis.design.shape[1]
    stretches = _stretches(basis)
    meat = np.zeros((rank, rank))
    unknown = []
    for members in basis.equal_clusters():
        rows = _without_largest_factor(basis, residuals, stretches, members)
        if members.shape[1] > rows.shape[2]:
            rows = np.array([householder(own) for own in rows])
        z, r = rows[:, :, :-1], rows[:, :, -1:]
        leverages, vectors = np.linalg.eigh(z @ z.swapaxes(1, 2))
        directions = vectors.swapaxes(1, 2) @ z[:, :, -rank:]
        # What only this cluster informs cannot be estimated without it, and so has no jackknife variance.
        is_own = leverages > 1 - LEVERAGE_ONE
        unknown.append(directions[is_own])
        inflated = (vectors.swapaxes(1, 2) @ r)[:, :, 0] / np.where(is_own, np.inf, 1 - leverages)
        changes = np.einsum("gi,gij->gj", inflated, directions)
        meat += multiply(changes.T, changes)
    return _Changes(meat, np.vstack(unknown))


def _by_level(basis: Basis, residuals: Floats) -> _Changes:
    """The same on a `LevelBasis`, where the change is −(I − ZᵀZ)⁻¹·Zᵀr."""
    assert basis.rotation is not None
    width = len(basis.rotation)
    meat = np.zeros((width, width))
    unknown = []
    for blocks in cluster_blocks(basis, residuals):
        is_own = blocks.leverages > 1 - LEVERAGE_ONE
        own = sparse_rows(blocks.vectors.swapaxes(1, 2)[is_own], blocks.columns[is_own.nonzero()[0]], width)
        unknown.append(multiply(own, basis.rotation))
        changes = blocks.scaled_scores(1 / np.where(is_own, np.inf, 1 - blocks.leverages), width)
        meat += cross_rows(changes, changes)
    return _Changes(rotated(meat, basis.rotation), np.vstack(unknown))


def _stretches(basis: Basis) -> Floats | None:
    """For each row, ((1 − f)^-½ − 1)/f, where f is its cluster's share of its level of the largest absorbed factor."""
    if basis.effects is None:
        return None
    shares = np.bincount(basis.cells, np.square(basis.largest))[basis.cells]
    # A level that lies wholly within one cluster leaves with it, and needs no allowance.
    is_nested = (np.bincount(basis.cells)[basis.cells] == np.bincount(basis.levels)[basis.levels]) | (shares >= 1)
    roots = np.sqrt(np.where(is_nested, 1, 1 - shares))
    return np.where(is_nested, 0, 1 / (roots * (1 + roots)))


def _without_largest_factor(basis: Basis, residuals: Floats, stretches: Floats | None, members: Ints) -> Floats:
    """[Z r] for each cluster, changed so that leaving them out also allows for that factor being estimated again.

    Without the cluster, each level's means move. That takes as much from the cross products as if the cluster's own
    mean in the level were (1 − f)^-½ times as far from zero.
    """
    chosen = members.ravel()
    rows = np.column_stack([basis.others(chosen), residuals[chosen]])
    if stretches is not None and stretches[chosen].any():
        entries = basis.largest[chosen]
        rows += (stretches[chosen] * entries)[:, None] * sum_within(basis.cells[chosen], entries, rows)
    return rows.reshape(*members.shape, -1)
