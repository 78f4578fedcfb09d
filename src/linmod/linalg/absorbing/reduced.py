"""What remains of DᵀWD when the largest factor has been eliminated, and then those with few levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add, iadd
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from linmod.arrays import Floats
from linmod.linalg.absorbing.multigrid import Multigrid
from linmod.linalg.matrices import Matrix, cross_product, multiply, without_repeats
from linmod.threads import in_parallel

_Result = TypeVar("_Result")

_LINKS_PER_BAND = 2**18
_LINKS_PER_COLUMN = 10
"""Each band makes a result of its own, with a row for each column. So it needs several times as many links."""
_FEW_LINKS = 4
"""Eliminating a level that links no more than this many others adds about as many links as it removes."""
_FOLDING_WORK = 64
_FOLDED_SIZE = 2
"""All levels are eliminated outright if, for each link, it takes no more products and leaves no more links."""
_SAMPLED_COLUMNS = 64


class _Band(NamedTuple):
    rows: slice
    table: sparse.csr_array
    transposed: sparse.csc_array


def _cut(table: sparse.csr_array, count: int) -> list[_Band]:
    """Bands of rows with about equally many links. They share the table's memory."""
    cuts = [0, *table.indptr.searchsorted(np.arange(1, count) * (table.nnz / count)).tolist(), table.shape[0]]
    bands = []
    for start, stop in pairwise(cuts):
        first, last = table.indptr[start], table.indptr[stop]
        parts = (table.data[first:last], table.indices[first:last], table.indptr[start : stop + 1] - first)
        band = sparse.csr_array(parts, shape=(stop - start, table.shape[1]))
        bands.append(_Band(slice(start, stop), band, band.T))
    return bands


class Links(NamedTuple):
    """A sparse table of the weights between levels.

    Products with such tables are most of the work of iterating, so each is cut into bands of rows for threads to share.
    """

    table: sparse.csr_array
    bands: list[_Band]

    @classmethod
    def of(cls, table: sparse.csr_array) -> "Links":
        count = max(1, round(table.nnz / max(_LINKS_PER_BAND, _LINKS_PER_COLUMN * table.shape[1])))
        return cls(table, _cut(table, count))

    def _each(self, function: Callable[[_Band], _Result]) -> list[_Result]:
        return in_parallel(function, self.bands, self.table.nnz)

    def times(self, matrix: Floats) -> Floats:
        parts = self._each(lambda band: band.table @ matrix)
        return parts[0] if len(parts) == 1 else np.vstack(parts)

    def inner(self, matrix: Matrix) -> Floats:
        """linksᵀ·matrix."""
        bands = self.bands
        if len(bands) > 2 and self.table.shape[1] * matrix.shape[1] > _LINKS_PER_BAND:
            # Each band would fill a result that is larger than itself, so there are only two.
            bands = _cut(self.table, 2)
        parts = in_parallel(lambda band: cross_product(band.table, matrix[band.rows]), bands, self.table.nnz)
        return reduce(iadd, parts)

    def gram_times(self, matrix: Floats) -> Floats:
        """linksᵀ·links·matrix."""
        return reduce(iadd, self._each(lambda band: band.transposed @ (band.table @ matrix)))

    def gram(self) -> sparse.csr_array:
        return reduce(add, self._each(lambda band: sparse.csr_array(sparse.csr_array(band.transposed) @ band.table)))

    def without_repeats(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.vstack(self._each(lambda band: without_repeats(band.table)), format="csr"))


@dataclass(frozen=True, eq=False)
class Reduced:
    """The matrix own − linksᵀ·links − border·borderᵀ, which is never formed."""

    own: Links
    links: Links
    """The weight that each level of the largest factor (a row) has in each level, over the root of its own."""
    border: Floats

    def __call__(self, effects: Floats) -> Floats:
        product = self.own.times(effects)
        if self.links.table.nnz:
            product -= self.links.gram_times(effects)
        if self.border.size:
            product -= multiply(self.border, multiply(effects.T, self.border).T)
        return product


class _Graph:
    """One factor's levels, as the largest factor links them.

    As many of the largest factor's levels are eliminated outright as pays. The others stay as nodes of the graph.
    """

    def __init__(self, table: sparse.csr_array) -> None:
        self.links = links = Links.of(table).without_repeats()
        is_folded = np.diff(links.indptr) <= (links.shape[1] if _folding_all_pays(links) else _FEW_LINKS)
        self.folded = graph = Links.of(links if is_folded.all() else links[is_folded]).gram()
        self.unfolded = links[~is_folded]
        if self.unfolded.nnz:
            # A row of links sums to the root of its level's weight, by which it was divided.
            weights = sparse.diags_array(self.unfolded.sum(axis=1)) @ self.unfolded
            graph = sparse.csr_array(sparse.bmat([[graph, weights.T], [weights, None]]))
        self._multigrid = Multigrid(graph)

    def precondition(self, residuals: Floats) -> Floats:
        if not self.unfolded.nnz:
            return self._multigrid(residuals)
        padded = np.vstack([residuals, np.zeros((self.unfolded.shape[0], residuals.shape[1]))])
        return self._multigrid(padded)[: len(residuals)]


class Method(NamedTuple):
    """A matrix, and an approximate inverse of it."""

    matrix: Reduced
    precondition: Callable[[Floats], Floats]


def with_multigrid(matrix: Reduced, by_factor: Sequence[sparse.csr_array]) -> Method:
    """`by_factor` has the matrix's links, factor by factor. Each factor is preconditioned by its own graph."""
    graphs = [_Graph(table) for table in by_factor]
    if len(graphs) == 1:
        (graph,) = graphs
        own = Links.of(sparse.csr_array(matrix.own.table - graph.folded))
        return Method(Reduced(own, Links.of(graph.unfolded), matrix.border), graph.precondition)

    starts = np.cumsum([table.shape[1] for table in by_factor])[:-1]

    def precondition(residuals: Floats) -> Floats:
        return np.vstack([graph.precondition(own) for graph, own in zip(graphs, np.split(residuals, starts))])

    links = Links.of(side_by_side([graph.links for graph in graphs]))
    return Method(Reduced(Links.of(matrix.own.without_repeats()), links, matrix.border), precondition)


def side_by_side(tables: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return tables[0] if len(tables) == 1 else sparse.csr_array(sparse.hstack(tables, format="csr"))


def _folding_all_pays(links: sparse.csr_array) -> bool:
    """Whether linksᵀ·links is cheap to form and small. Its size is judged from a sample of its rows."""
    work = np.square(np.diff(links.indptr), dtype=np.float64).sum()
    if work <= _FEW_LINKS * links.nnz:
        return True
    if work > _FOLDING_WORK * links.nnz:
        return False
    stride = max(1, links.shape[1] // _SAMPLED_COLUMNS)
    sampled = sparse.csr_array(links[:, ::stride].T) @ links
    return bool(sampled.nnz * stride <= _FOLDED_SIZE * links.nnz)
