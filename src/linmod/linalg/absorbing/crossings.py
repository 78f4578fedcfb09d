"""DᵀWD for the indicators D of some factors: a diagonal of level weights, and a table for each pair of factors."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.linalg.absorbing.sums import LevelSums, sum_by_level
from linmod.linalg.matrices import totals_by_code

_SCREENED_PAIRS = (2**12, 2**16)
"""Enough to show that most factors are crossed, so that few need checking on all their pairs."""


class Pairs(NamedTuple):
    """The pairs of levels in which two factors meet, and their weights. A pair may be listed more than once.

    So for rows that are all in memory, the rows' own codes serve as they are.
    """

    first: Ints
    second: Ints
    weights: Floats

    def reversed(self) -> "Pairs":
        return Pairs(self.second, self.first, self.weights)


class Crossings(NamedTuple):
    """All that least squares needs to know of how some factors' levels are spread over the rows."""

    level_weights: tuple[Floats, ...]
    pairs: Mapping[tuple[int, int], Pairs]
    """By the two factors, the earlier one first."""

    @property
    def sizes(self) -> list[int]:
        return [len(weights) for weights in self.level_weights]

    @property
    def pair_count(self) -> int:
        """How many pairs are listed, which is what a product with DᵀWD costs."""
        return sum(len(pairs.weights) for pairs in self.pairs.values())

    def between(self, first: int, second: int) -> Pairs:
        if first == second:
            levels = np.arange(len(self.level_weights[first]))
            return Pairs(levels, levels, self.level_weights[first])
        return self.pairs[first, second] if first < second else self.pairs[second, first].reversed()

    def only(self, factors: Sequence[int]) -> "Crossings":
        """Those of some factors, which are numbered again from 0."""
        pairs = {(i, j): self.between(factors[i], factors[j]) for i, j in factor_pairs(len(factors))}
        return Crossings(tuple(self.level_weights[factor] for factor in factors), pairs)

    def starts(self, factors: Sequence[int]) -> list[int]:
        """Where each factor's levels start when those of all these are listed in turn, and then where they end."""
        return [0, *itertools.accumulate(len(self.level_weights[factor]) for factor in factors)]

    def table(self, down: Sequence[int], across: Sequence[int]) -> sparse.coo_array:
        """The block of DᵀWD with some factors' levels down it, and others' across."""
        row_starts, column_starts = self.starts(down), self.starts(across)
        parts = []
        for (first, top), (second, left) in itertools.product(zip(down, row_starts), zip(across, column_starts)):
            rows, columns, weights = self.between(first, second)
            parts.append(Pairs(rows + top if top else rows, columns + left if left else columns, weights))
        rows, columns, weights = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        # SciPy keeps the type of the indices that it is given, and its products are faster with short ones.
        kind = np.int32 if max(len(weights), row_starts[-1], column_starts[-1]) < 2**31 else np.int64
        indices: tuple[Ints, Ints] = (rows.astype(kind, copy=False), columns.astype(kind, copy=False))
        return sparse.coo_array((weights, indices), shape=(row_starts[-1], column_starts[-1]))

    def dense_table(self, down: Sequence[int], across: Sequence[int]) -> Floats:
        """The same block as a dense matrix."""
        if not across:
            return np.zeros((self.starts(down)[-1], 0))
        blocks = [[self._dense_block(first, second) for second in across] for first in down]
        return blocks[0][0] if len(down) == len(across) == 1 else np.block(blocks)

    def _dense_block(self, first: int, second: int) -> Floats:
        rows, columns, weights = self.between(first, second)
        height, width = len(self.level_weights[first]), len(self.level_weights[second])
        cells = np.multiply(rows, width, dtype=np.intp)
        cells += columns
        return totals_by_code(cells, height * width, [weights]).reshape(height, width)

    def times(self, effects: Sequence[Floats]) -> list[Floats]:
        """DᵀWD·α. Each factor's part has a row for each vector, and a column for each level."""
        factors = range(len(effects))
        return [np.sum([(by_rows(self.table([f], [g])) @ effects[g].T).T for g in factors], axis=0) for f in factors]

    def determines(self, finer: int, coarser: int) -> bool:
        """Whether each level of one factor meets only one level of the other, as a firm has one industry."""
        pairs = self.between(finer, coarser)
        parents = np.empty(len(self.level_weights[finer]), pairs.second.dtype)
        for part in map(slice, (*_SCREENED_PAIRS, None)):
            parents[pairs.first[part]] = pairs.second[part]
            if (parents[pairs.first[part]] != pairs.second[part]).any():
                return False
        return True


def factor_pairs(count: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(count), 2))


def by_rows(table: sparse.coo_array) -> sparse.csr_array:
    """The table in compressed rows, with any pair still listed as often as it was."""
    # Products are right either way, and adding the repeats up would cost as much as twenty products do.
    table.has_canonical_format = True
    return sparse.csr_array(table.tocsr())


def pairs_of_rows(codes: Sequence[Ints], weights: Floats) -> dict[tuple[int, int], Pairs]:
    return {(i, j): Pairs(codes[i], codes[j], weights) for i, j in factor_pairs(len(codes))}


def tabulate_pairs(codes: Sequence[Ints], sizes: Sequence[int], weights: Floats) -> list[LevelSums]:
    """A block's weight in each pair of levels, in a form that merges with other blocks' and lists no pair twice."""
    return [
        sum_by_level(codes[i].astype(np.int64) * sizes[j] + codes[j], sizes[i] * sizes[j], [weights])
        for i, j in factor_pairs(len(codes))
    ]


def pairs_of_tables(tables: Sequence[LevelSums], sizes: Sequence[int]) -> dict[tuple[int, int], Pairs]:
    """The pairs that `tabulate_pairs` found."""
    pairs = {}
    for (i, j), table in zip(factor_pairs(len(sizes)), tables):
        occupied = np.flatnonzero(table.totals[0])
        first, second = np.divmod(occupied if table.levels is None else table.levels[occupied], sizes[j])
        pairs[i, j] = Pairs(first, second, table.totals[0, occupied])
    return pairs
