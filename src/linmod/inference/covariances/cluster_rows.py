"""A fit's rows, cluster by cluster, for the methods that need each cluster's block of the hat matrix.

The hat matrix is U·Uᵀ·W for a basis U of all that the model fits, with UᵀWU = I. That basis has three parts: an
indicator for each level of the largest absorbed factor, what the other absorbed factors add, and X·R⁻¹. The first part
is never formed, and the second only for a few clusters at a time. A large factor of the design itself is held as if it
were absorbed, by way of a `LevelBasis`.

A cell is the rows that share their cluster and their absorbed levels. These methods are unchanged by an orthogonal map
of a cell's rows, so a large cell is condensed to a triangle where it is read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Floats, Ints, Keys
from linmod.fit.result import Fit
from linmod.inference.covariances.clusters import check_cluster_count
from linmod.inference.covariances.level_basis import LevelBasis, level_basis
from linmod.linalg.absorbing.variances import DenseInverse
from linmod.linalg.keyed import condense_by_key
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import Matrix, multiply, without_repeats
from linmod.linalg.rows import block_height
from linmod.memory import check_memory
from linmod.sample.batch import Batch
from linmod.sample.groups import number_values

_BLOCKS_AT_ONCE = 4
"""Rows are condensed this many of the usual blocks at a time, so that fewer cells are split and merged again."""
_ROWS_PER_CELL = 64
"""Absorbed levels make many small cells. With fewer rows than this in the average one, condensing does not pay."""
_COPIES = 3
"""The rows are held about this many times over while they are joined, sorted and taken to the basis."""


class ClusterSums(NamedTuple):
    """Weighted sums of a basis's rows, with a row for each cluster."""

    largest: sparse.csr_array
    """In the columns of the largest absorbed factor; without columns if nothing is absorbed."""
    others: Floats


@dataclass(frozen=True, eq=False)
class Basis:
    """The rows of U, or of U with its rows scaled, in the order of their clusters."""

    starts: Ints
    """The first row of each cluster."""
    design: Floats
    """The columns X·R⁻¹, or those that a `LevelBasis` has beside its levels'."""
    constant: Floats
    """What became of a column of ones. Within a cell, every absorbed column is a multiple of it."""
    codes: Sequence[Ints]
    effects: DenseInverse | None
    rotation: Floats | None = None
    """That of the `LevelBasis`, if this is one."""

    @property
    def width(self) -> int:
        """The number of columns, apart from the largest factor's."""
        return self.design.shape[1] + (0 if self.effects is None else self.effects.root.shape[1])

    @property
    def level_count(self) -> int:
        return 0 if self.effects is None else len(self.effects.inverse_weights)

    @property
    def levels(self) -> Ints:
        """Each row's level of the largest factor."""
        assert self.effects is not None
        return self.codes[self.effects.largest]

    @cached_property
    def largest(self) -> Floats:
        """Each row's one entry in that factor's columns."""
        assert self.effects is not None
        return self.constant * np.sqrt(self.effects.inverse_weights).take(self.levels)

    @cached_property
    def clusters(self) -> Ints:
        """Each row's cluster."""
        return np.arange(len(self.starts)).repeat(np.diff(self.starts, append=len(self.design)))

    @cached_property
    def cells(self) -> Ints:
        """Numbers the rows that share their cluster and their level of the largest factor."""
        return number_values(self.clusters * self.level_count + self.levels).codes

    def along(self, directions: Floats) -> Floats:
        """X·R⁻¹ times these columns."""
        if self.rotation is None:
            return multiply(self.design, directions)
        on_levels, on_others = np.vsplit(multiply(self.rotation, directions), [self.level_count])
        return self.largest[:, None] * on_levels[self.levels] + multiply(self.design, on_others)

    def others(self, rows: Ints) -> Floats:
        """These rows of the columns but the largest factor's: those of the other factors, and then the design's."""
        if self.effects is None or not self.effects.root.size:
            return self.design[rows]
        root = self.effects.root
        units, places = np.unique(self.levels[rows], return_inverse=True)
        border = -multiply(self.effects.shares[units], root)[places]
        for levels in self.effects.border_levels([codes[rows] for codes in self.codes]):
            border += root[levels]
        return np.hstack([border * self.constant[rows, None], self.design[rows]])

    def sums(self, weights: Floats) -> ClusterSums:
        count = len(self.starts)
        bounds = np.append(self.starts, len(weights))
        on_design = sparse.csr_array((weights, np.arange(len(weights)), bounds)) @ self.design
        if self.effects is None:
            return ClusterSums(sparse.csr_array((count, 0)), on_design)

        def by_level(values: Floats, levels: Ints, size: int) -> sparse.csr_array:
            return without_repeats(sparse.csr_array((values, levels, bounds), shape=(count, size)))

        largest = by_level(weights * self.largest, self.levels, self.level_count)
        root = self.effects.root
        if not root.size:
            return ClusterSums(largest, on_design)
        scaled = weights * self.constant
        border = -cast(Matrix, by_level(scaled, self.levels, self.level_count) @ self.effects.shares)
        for levels in self.effects.border_levels(self.codes):
            border = border + by_level(scaled, levels, len(root))
        return ClusterSums(largest, np.hstack([multiply(border, root), on_design]))

    def equal_clusters(self) -> Iterator[Ints]:
        """The row numbers of clusters of one size, a cluster to a row, and only so many as make a block."""
        sizes = np.diff(self.starts, append=len(self.design))
        for size in np.unique(sizes).tolist():
            members = self.starts[sizes == size, None] + np.arange(size)
            height = block_height(max(self.width, size))
            yield from np.array_split(members, min(len(members), 1 + members.size // height))


class ClusterRows(NamedTuple):
    """The basis and the residuals, in units of σ. Each row has been multiplied by the root of its weight."""

    basis: Basis
    residuals: Floats


class UnweightedClusterRows(NamedTuple):
    """The basis U and the residuals as they are, and W·U."""

    basis: Basis
    weighted: Basis
    residuals: Floats


def check_cluster_memory(bytes_needed: float) -> None:
    remedy = "Absorb a large factor whose coefficients you do not need, as in 'y ~ x | firm', or use vcov='CR1'."
    check_memory(bytes_needed, "Keeping each cluster's part of the design, for CR2, CR3 or the bootstrap,", remedy)


def cluster_rows(fit: Fit, purpose: str) -> ClusterRows:
    """One pass. `purpose` names the method, in case the absorbed effects are too many for it."""
    effects, by_level = _absorbed_effects(fit, purpose), level_basis(fit)
    cells, starts = _gather(fit, by_level, is_unweighted=False)
    columns, residuals = cells.values[:, :-1], cells.values[:, -1].copy()
    if by_level is None:
        return ClusterRows(_dense_basis(fit, starts, columns, cells.codes, effects), residuals)
    # The large factor stands as the one absorbed term, so there is no border of other terms beside it.
    no_border = np.zeros((0, 0))
    effects = DenseInverse(0, by_level.inverse_weights, (), (), no_border, no_border)
    design = np.ascontiguousarray(columns[:, 1:])
    return ClusterRows(Basis(starts, design, columns[:, 0].copy(), cells.codes, effects, by_level.rotation), residuals)


def unweighted_cluster_rows(fit: Fit, purpose: str) -> UnweightedClusterRows:
    effects = _absorbed_effects(fit, purpose)
    cells, starts = _gather(fit, None, is_unweighted=True)
    plain, weighted = np.hsplit(cells.values[:, :-1], 2)
    return UnweightedClusterRows(
        _dense_basis(fit, starts, plain, cells.codes, effects),
        _dense_basis(fit, starts, weighted, cells.codes, effects),
        cells.values[:, -1].copy(),
    )


def _absorbed_effects(fit: Fit, purpose: str) -> DenseInverse | None:
    absorbed = fit.sample.absorbed
    return None if absorbed is None else absorbed.inverse_for(purpose)


def _dense_basis(fit: Fit, starts: Ints, columns: Floats, codes: list[Ints], effects: DenseInverse | None) -> Basis:
    """columns: the constant, and then the design's kept columns."""
    design = np.ascontiguousarray(multiply(columns[:, 1:], fit.qr.inverse))
    return Basis(starts, design, columns[:, 0].copy(), codes, effects)


class _ByCluster(NamedTuple):
    """Rows in the order of their clusters, and the first row of each cluster."""

    cells: "_Cells"
    starts: Ints


def _gather(fit: Fit, by_level: LevelBasis | None, is_unweighted: bool) -> _ByCluster:
    cells = fit.sample.reduce(partial(_read_cells, fit.least_squares, by_level, is_unweighted), _Cells.merge)
    clusters = pd.factorize(cells.cluster_keys)[0]
    sizes = np.bincount(clusters)
    check_cluster_count(len(sizes))
    # NumPy sorts small integer types by radix, which is much quicker.
    order = clusters.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return _ByCluster(cells.only(order), sizes.cumsum() - sizes)


class _Cells(NamedTuple):
    """Rows of [1 X r], or of [1 X w w·X r], with their clusters and absorbed levels."""

    cluster_keys: Keys
    codes: list[Ints]
    values: Floats

    def only(self, rows: Ints) -> "_Cells":
        return _Cells(
            self.cluster_keys.take(rows), [own.take(rows) for own in self.codes], self.values.T.take(rows, axis=1).T
        )

    def merge(self, *others: "_Cells") -> "_Cells":
        keys, codes, values = zip(self, *others)
        check_cluster_memory(_COPIES * sum(own.nbytes for own in values))
        return _Cells(np.concatenate(keys), list(map(np.concatenate, zip(*codes))), np.vstack(values)).condensed()

    def condensed(self) -> "_Cells":
        cells = _cell_numbers(pd.factorize(self.cluster_keys)[0], self.codes)
        count = cells.max() + 1
        if self.codes and len(cells) < _ROWS_PER_CELL * count:
            return self
        order = cells.argsort(kind="stable")
        condensed = condense_by_key(cells[order].astype(np.uint64), self.values[order])
        examples = np.empty(count, np.intp)
        examples[cells] = np.arange(len(cells))
        rows = examples[condensed.keys]
        return _Cells(self.cluster_keys[rows], [own[rows] for own in self.codes], condensed.values)


def _cell_numbers(clusters: Ints, codes: Sequence[Ints]) -> Ints:
    """Number the combinations of a cluster and absorbed levels. Numbering after each factor prevents overflow."""
    cells = clusters
    for levels in codes:
        cells = number_values(cells * (int(levels.max()) + 1) + levels).codes
    return cells


def _read_cells(least_squares: LeastSquares, by_level: LevelBasis | None, is_unweighted: bool, batch: Batch) -> _Cells:
    ((clusters, keys),) = batch.clusters
    codes = batch.effect_codes if by_level is None else [by_level.levels(batch.rows)]

    def cells(chosen: Ints | slice) -> _Cells:
        rows = batch.rows[chosen]
        design = least_squares.kept_columns(rows) if by_level is None else by_level.others(rows)
        columns = np.vstack([rows.constant, *design])
        residuals = least_squares.residuals(rows) / least_squares.sigma
        if is_unweighted:
            values = np.vstack([columns, columns * rows.weights, residuals]).T
        else:
            values = rows.weigh(np.vstack([columns, residuals]).T)
        return _Cells(keys.take(clusters[chosen]), [own[chosen] for own in codes], values)

    if codes:
        # These rows are no wider than they came, so there is no memory to save by taking them a part at a time.
        all_rows = cells(slice(None))
        return all_rows if batch.observed.block.is_whole else all_rows.condensed()
    order = clusters.argsort(kind="stable")
    height = _BLOCKS_AT_ONCE * block_height(least_squares.layout.width)
    first = cells(order[:height]).condensed()
    # The first part shows how far the clusters condense, before the time is spent on the rest.
    check_cluster_memory(_COPIES * first.values.nbytes * len(order) / height)
    others = [cells(order[start : start + height]).condensed() for start in range(height, len(order), height)]
    return first.merge(*others) if others else first


def sum_within(groups: Ints, weights: Floats, matrix: Floats) -> Floats:
    """For each row, the weighted sum of the matrix's rows over that row's group."""
    codes = number_values(groups).codes
    members = sparse.csc_array((weights, codes, np.arange(len(codes) + 1)))
    return (members @ matrix)[codes]
