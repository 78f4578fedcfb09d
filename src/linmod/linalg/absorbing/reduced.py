"""What remains of DᵀWD when the largest factor has been eliminated, and then those with few levels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add, iadd
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from linmod.arrays import Floats
from linmod.linalg.absorbing.graphs import columns_by_factor
from linmod.linalg.absorbing.multigrid import Multigrid
from linmod.linalg.matrices import Matrix, cross_product, multiply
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


class Links(NamedTuple):
    """The weight that each level of the largest factor (a row) has in each other level, over the root of its own.

    Products with it are most of the work of iterating, so it is cut into bands of rows that threads can share.
    """

    table: sparse.csr_array
    bands: list[_Band]

    @classmethod
    def of(cls, table: sparse.csr_array) -> "Links":
        count = max(1, round(table.nnz / max(_LINKS_PER_BAND, _LINKS_PER_COLUMN * table.shape[1])))
        cuts = [0, *table.indptr.searchsorted(np.arange(1, count) * (table.nnz / count)).tolist(), table.shape[0]]
        bands = []
        for start, stop in pairwise(cuts):
            first, last = table.indptr[start], table.indptr[stop]
            parts = (table.data[first:last], table.indices[first:last], table.indptr[start : stop + 1] - first)
            band = sparse.csr_array(parts, shape=(stop - start, table.shape[1]))
            bands.append(_Band(slice(start, stop), band, band.T))
        return cls(table, bands)

    def _each(self, function: Callable[[_Band], _Result]) -> list[_Result]:
        return in_parallel(function, self.bands, self.table.nnz // len(self.bands))

    def times(self, matrix: Floats) -> Floats:
        return np.vstack(self._each(lambda band: band.table @ matrix))

    def inner(self, matrix: Matrix) -> Floats:
        """linksᵀ·matrix."""
        return reduce(iadd, self._each(lambda band: cross_product(band.table, matrix[band.rows])))

    def gram_times(self, matrix: Floats) -> Floats:
        """linksᵀ·links·matrix."""
        return reduce(iadd, self._each(lambda band: band.transposed @ (band.table @ matrix)))

    def gram(self) -> sparse.csr_array:
        return reduce(add, self._each(lambda band: sparse.csr_array(sparse.csr_array(band.transposed) @ band.table)))

    def without_repeats(self) -> sparse.csr_array:
        """Each pair once. A product with the identity adds up the repeats without the sort of `sum_duplicates`."""
        identity = sparse.eye_array(self.table.shape[1], format="csr")
        return sparse.csr_array(sparse.vstack(self._each(lambda band: band.table @ identity), format="csr"))


@dataclass(frozen=True, eq=False)
class Reduced:
    """The matrix own − linksᵀ·links − border·borderᵀ, which is never formed."""

    own: sparse.csr_array
    links: Links
    border: Floats

    def __call__(self, effects: Floats) -> Floats:
        product = self.own @ effects
        if self.links.table.nnz:
            product -= self.links.gram_times(effects)
        if self.border.size:
            product -= multiply(self.border, multiply(effects.T, self.border).T)
        return product


@dataclass(frozen=True)
class _EachFactor:
    """Preconditions each factor by its own graph, whose last nodes are `extra` levels of the largest factor."""

    grids: list[Multigrid]
    starts: list[int]
    extra: int

    def __call__(self, residuals: Floats) -> Floats:
        parts = []
        for grid, (start, stop) in zip(self.grids, pairwise(self.starts)):
            own = residuals[start:stop]
            padded = np.vstack([own, np.zeros((self.extra, own.shape[1]))]) if self.extra else own
            parts.append(grid(padded)[: len(own)])
        return parts[0] if len(parts) == 1 else np.vstack(parts)


class Preconditioned(NamedTuple):
    matrix: Reduced
    precondition: _EachFactor


def with_multigrid(matrix: Reduced, starts: list[int]) -> Preconditioned:
    """Eliminate outright as many of the largest factor's levels as pays. The others stay as nodes of the graphs."""
    links = matrix.links.without_repeats()
    is_folded = np.diff(links.indptr) <= (links.shape[1] if _folding_all_pays(links) else _FEW_LINKS)
    through = Links.of(links if is_folded.all() else links[is_folded]).gram()
    left = links[~is_folded]
    grids = []
    for (start, stop), own_left in zip(pairwise(starts), columns_by_factor(left, starts)):
        graph = through if len(starts) == 2 else through[start:stop, start:stop]
        if left.nnz:
            # A row of one factor's links sums to the root of its level's weight, by which it was divided.
            weights = sparse.diags_array(own_left.sum(axis=1)) @ own_left
            graph = sparse.csr_array(sparse.bmat([[graph, weights.T], [weights, None]]))
        grids.append(Multigrid(graph))
    folded = Reduced(sparse.csr_array(matrix.own - through), Links.of(left), matrix.border)
    return Preconditioned(folded, _EachFactor(grids, starts, left.shape[0]))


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
