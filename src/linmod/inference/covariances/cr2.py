"""The CR2 covariance and its Satterthwaite degrees of freedom (Bell and McCaffrey; Pustejovsky and Tipton).

With the basis U of `cluster_rows.py`, V = W·U and S = VᵀV, the residuals' covariance under equal variances is
N = (I − H)(I − H)ᵀ = I − U·Vᵀ − V·Uᵀ + U·S·Uᵀ. Without weights V is U, and that is I − U·Uᵀ. CR2 multiplies each
cluster's residuals by the inverse root of its block of N.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.covariances.cluster_rows import Basis, cluster_rows, sum_within, unweighted_cluster_rows
from linmod.inference.covariances.clusters import cluster_names
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.cr2_by_level import cr2_by_level
from linmod.inference.covariances.satterthwaite import MeatWithDf, are_dominant, satterthwaite_df, squares_of_dominant
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import block_height

_ZERO_EIGENVALUE = 1e-10
"""The eigenvalues of a cluster's block are of the order of 1, so one below this is zero but for rounding."""
_SMALL_CLUSTER = 64
"""A cluster with no more rows than this is decomposed as it is, together with others of its size."""
_LARGEST_DECOMPOSED = 4000
"""A symmetric matrix of this size takes some seconds to decompose, and that is needed for every cluster."""
_PROPORTIONAL = 1e-14
"""Columns whose squared cosine is this close to 1 are multiples of each other but for rounding."""
_SAME_SHARE = 12
"""Shares that agree to so many decimals are equal but for rounding."""


class _Squares(NamedTuple):
    """S = VᵀV of a weighted fit, in blocks. That of the largest absorbed factor is diagonal."""

    largest: Floats
    between: Floats
    others: Floats


class _Pair(NamedTuple):
    """Two matrices for which left·rightᵀ is a part of N − I. They may be stacks, with one for each cluster."""

    left: Floats
    right: Floats


@dataclass(frozen=True, eq=False)
class _ResidualCovariance:
    """The matrix N."""

    u: Basis
    v: Basis
    squares: _Squares | None
    """None without weights."""

    def without_largest(self, u: Floats, v: Floats, through_largest: Floats | None) -> _Pair:
        """The part that is not within the largest absorbed factor, from rows of U and V or from sums of them.

        through_largest: U's columns of that factor, times their block of S with the other columns.
        """
        if self.squares is None:
            return _Pair(u, -u)
        left, right = [u, v], [u @ self.squares.others - v, -u]
        if through_largest is not None:
            left.append(through_largest)
            right = [right[0] + through_largest, -u, u]
        return _Pair(np.concatenate(left, -1), np.concatenate(right, -1))

    def on_rows(self, rows: Ints) -> _Pair:
        u = self.u.others(rows)
        if self.squares is None:
            return self.without_largest(u, u, None)
        through = None
        if self.u.effects is not None:
            through = self.u.largest[rows, None] * self.squares.between[self.u.levels[rows]]
        return self.without_largest(u, self.v.others(rows), through)

    def within_largest(self, rows: Ints) -> _Pair:
        """The rest of N − I, which is zero but between rows at the same level of the largest absorbed factor."""
        u, v = self.u.largest[rows, None], self.v.largest[rows, None]
        if self.squares is None:
            return _Pair(u, -u)
        return _Pair(np.hstack([u, v]), np.hstack([u * self.squares.largest[self.u.levels[rows], None] - v, -u]))


def cr2(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σ sₘsₘᵀ over the clusters, where sₘ = Vᵀ·N^-½·r."""
    if fit.sample.row_filter.has_relative_weights:
        u, v, residuals = unweighted_cluster_rows(fit, "CR2")
        covariance = _ResidualCovariance(u, v, _squares(v))
    else:
        u, residuals = cluster_rows(fit, "CR2")
        covariance = _ResidualCovariance(u, u, None)

    meat, df_of = _by_rows(covariance, residuals) if u.rotation is None else cr2_by_level(u, residuals)
    count = len(u.starts)
    description = f"clustered by {cluster_names(fit)} ({count:,} clusters; CR2, Satterthwaite df)"
    return Covariance(choice, description, count - 1, meat, df_of=df_of, cluster_counts=(count,))


def _by_rows(covariance: _ResidualCovariance, residuals: Floats) -> MeatWithDf:
    """CR2 for any design, from each cluster's own rows. `cr2_by_level` is quicker where it applies."""
    u = covariance.u
    adjusted = np.empty(u.design.shape)
    for members in u.equal_clusters():
        if u.effects is None or members.shape[1] <= _SMALL_CLUSTER:
            adjusted[members] = _adjust_together(covariance, members)
        else:
            for rows in members:
                adjusted[rows] = _adjust_large(covariance, rows)
    scores = sparse.csr_array((residuals, np.arange(len(residuals)), np.append(u.starts, len(residuals)))) @ adjusted
    return MeatWithDf(multiply(scores.T, scores), Satterthwaite(covariance, adjusted))


def _squares(v: Basis) -> _Squares:
    between, others = np.zeros((v.level_count, v.width)), np.zeros((v.width, v.width))
    for rows in np.array_split(np.arange(len(v.design)), 1 + len(v.design) // block_height(v.width)):
        columns = v.others(rows)
        others += multiply(columns.T, columns)
        if v.effects is not None:
            np.add.at(between, v.levels[rows], v.largest[rows, None] * columns)
    largest = np.zeros(0) if v.effects is None else np.bincount(v.levels, np.square(v.largest))
    return _Squares(largest.astype(float), between, others)


def _times_inverse_root(beyond_identity: Floats, vectors: Floats) -> Floats:
    """N^-½ times the vectors, given N − I. Both arguments may be stacks."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(beyond_identity.shape[-1]) + beyond_identity)
    # A direction that only this cluster informs has eigenvalue 0, and is left out as by a pseudo-inverse.
    inverse_roots = np.where(eigenvalues > _ZERO_EIGENVALUE, eigenvalues, np.inf) ** -0.5
    return (eigenvectors * inverse_roots[..., None, :]) @ (eigenvectors.swapaxes(-1, -2) @ vectors)


def _adjust_together(covariance: _ResidualCovariance, members: Ints) -> Floats:
    """N^-½ times the design's columns of V, in each of some clusters of one size."""

    def blocks(pair: _Pair) -> Floats:
        return pair.left.reshape(*members.shape, -1) @ pair.right.reshape(*members.shape, -1).swapaxes(1, 2)

    beyond_identity = blocks(covariance.on_rows(members.ravel()))
    if covariance.u.effects is not None:
        levels = covariance.u.levels[members]
        is_same_level = levels[:, :, None] == levels[:, None, :]
        beyond_identity += is_same_level * blocks(covariance.within_largest(members.ravel()))
    return _times_inverse_root(beyond_identity, covariance.v.design[members])


def _adjust_large(covariance: _ResidualCovariance, rows: Ints) -> Floats:
    """The same for one cluster of many cells, within a subspace that holds V and that N maps into itself."""
    outer, inner = covariance.on_rows(rows), covariance.within_largest(rows)
    levels = np.unique(covariance.u.levels[rows], return_inverse=True)[1]
    span = _invariant_span(outer.left, inner, levels)
    if span is None:
        return _adjust_together(covariance, rows[None, :])[0]
    basis = scipy.linalg.qr(span, mode="economic", overwrite_a=True)[0]
    image = multiply(outer.left, multiply(outer.right.T, basis))
    for left, right in zip(inner.left.T, inner.right.T):
        image += left[:, None] * sum_within(levels, right, basis)
    design = multiply(basis.T, covariance.v.design[rows])
    return multiply(basis, _times_inverse_root(multiply(basis.T, image), design))


def _invariant_span(columns: Floats, inner: _Pair, levels: Ints) -> Floats | None:
    """Vectors that span the columns, and all that `inner` makes of them. None if they would outnumber the rows.

    If the weights are constant within levels, `inner` only scales each level's mean, by the cluster's share of that
    level. Then the means of all levels with the same share need no more vectors than one does.
    """
    ones = inner.left[:, 0]
    lengths = np.bincount(levels, ones * ones)
    # Cauchy and Schwarz's inequality is an equality just where one column is a multiple of the other within a level.
    is_constant = all(
        np.allclose(np.bincount(levels, ones * own) ** 2, lengths * np.bincount(levels, own * own), _PROPORTIONAL, 0)
        for own in inner.left.T[1:]
    )
    shares = np.bincount(levels, np.einsum("ij,ij->i", inner.left, inner.right)).round(_SAME_SHARE)
    classes = np.unique(shares, return_inverse=True)[1]
    # These count the vectors that each of the two spans would need.
    by_class = (classes.max() + 2) * columns.shape[1] if is_constant else np.inf
    by_level = columns.shape[1] + len(lengths) * inner.left.shape[1]
    if min(by_class, by_level, len(levels)) > _LARGEST_DECOMPOSED:
        raise LinmodError(
            f"CR2 would have to decompose a matrix of over {_LARGEST_DECOMPOSED:,} rows for one cluster, which meets "
            f"{len(lengths):,} absorbed levels. Use vcov='CR3' or test(..., bootstrap=9999), which have no such limit."
        )
    if len(levels) <= min(by_class, by_level):
        return None
    if by_class < by_level:
        means = (ones / lengths[levels])[:, None] * sum_within(levels, ones, columns)
        return np.hstack([columns, *(means * (classes[levels] == own)[:, None] for own in range(classes.max() + 1))])
    indicators = levels[:, None] == np.arange(len(lengths))
    return np.hstack([columns, *(indicators * own[:, None] for own in inner.left.T)])


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The degrees of freedom of the CR2 variance along any direction."""

    covariance: _ResidualCovariance
    adjusted: Floats
    """N^-½ times the design's columns of V, cluster by cluster."""

    def __call__(self, directions: Floats) -> Floats:
        return np.array([self._along(direction) for direction in directions], float)

    def _along(self, direction: Floats) -> float:
        """(tr B)²/‖B‖², where B has aᵀ·N·a for each two clusters' parts of a = adjusted·direction."""
        covariance, squares = self.covariance, self.covariance.squares
        a = multiply(self.adjusted, direction[:, None])[:, 0]
        u = covariance.u.sums(a)
        v = u if squares is None else covariance.v.sums(a)
        has_levels = covariance.u.effects is not None
        through = u.largest @ squares.between if squares is not None and has_levels else None
        left, right = covariance.without_largest(u.others, v.others, through)
        own = np.einsum("ij,ij->i", left, right)
        if has_levels:
            sparse_left, sparse_right = u.largest, -u.largest
            if squares is not None:
                scaled = u.largest @ sparse.diags_array(squares.largest)
                sparse_left = sparse.csr_array(sparse.hstack([u.largest, v.largest]))
                sparse_right = sparse.csr_array(sparse.hstack([scaled - v.largest, -u.largest]))
            own += (sparse_left * sparse_right).sum(axis=1)
        diagonal = np.add.reduceat(a * a, covariance.u.starts) + own

        total = 0.0
        if (is_dominant := are_dominant(own, diagonal)).any():
            rows = multiply(left[is_dominant], right.T)
            if has_levels:
                rows += (sparse_left[is_dominant] @ sparse_right.T).toarray()
                sparse_left, sparse_right = sparse_left[~is_dominant], sparse_right[~is_dominant]
            total = squares_of_dominant(rows, is_dominant)
            left, right, own = left[~is_dominant], right[~is_dominant], own[~is_dominant]

        # The square of either product has the same trace, so take the smaller.
        product = multiply(left, right.T) if len(left) < left.shape[1] else multiply(right.T, left)
        total += np.einsum("ij,ji", product, product)
        if has_levels:
            total += 2 * np.einsum("ij,ij", sparse_left.T @ left, sparse_right.T @ right)
            total += _trace_of_square(sparse_left, sparse_right)
        return satterthwaite_df(diagonal, total - np.square(own).sum())


def _trace_of_square(left: sparse.csr_array, right: sparse.csr_array) -> float:
    """That of left·rightᵀ, or of rightᵀ·left if that product is less work. The two are equal."""
    by_columns = np.square(np.bincount(left.indices), dtype=float).sum()
    by_rows = np.square(np.diff(left.indptr), dtype=float).sum()
    product = left @ right.T if by_columns < by_rows else right.T @ left
    return float((product * product.T).sum())
