"""The normal equations DᵀWD·α = DᵀW·x of some factors' effects α, solved for many columns x at once.

1. A factor that another one determines, as firms determine industries, adds nothing and is set aside.
2. The largest factor is eliminated exactly. Its block of DᵀWD is diagonal, so its effects are weighted means.
3. Factors with few levels, such as years, are eliminated exactly too. They form a dense border.
4. Any others are solved for by conjugate gradients, and the effects of steps 3 and 2 follow from theirs.

An error in the effects lies in the span of D, to which the exact residuals are orthogonal. So it enters their cross
products, and with them a model's coefficients, only as its square.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from linmod.arrays import Floats
from linmod.linalg.absorbing.crossings import Crossings, by_rows
from linmod.linalg.absorbing.dense import inverse_root
from linmod.linalg.absorbing.graphs import Components, components_of_columns, joined_components
from linmod.linalg.absorbing.iterative import Accuracy, IterativeSolver
from linmod.linalg.absorbing.reduced import Links, Reduced, side_by_side
from linmod.linalg.matrices import Matrix, cross_product, multiply
from linmod.linalg.triangle import norms
from linmod.threads import in_parallel

_ALL_DENSE = 256
"""If the factors but the largest have no more levels than this in all, factorising beats iterating."""
_WIDEST_BORDER = 64
"""Beside factors that need iterating, a border of more levels would cost more than it saves in the steps."""
_CELLS_PER_PAIR = 8
"""A table is held as a dense matrix while it has no more cells than this for each pair that is listed."""


class Effects(NamedTuple):
    """Some columns' regressions on the factors."""

    by_factor: list[Floats]
    """For each factor, a row for each column, with the effect of each level."""
    errors: Floats
    """For each column, about how far its residuals are from the exact ones, apart from rounding."""


class _Iterated(NamedTuple):
    """A factor that is solved for by iterating."""

    links: sparse.csr_array
    components: Components
    """Its levels that the largest factor connects. Each component leaves one effect open."""
    with_border: Floats
    """Its block of DᵀWD with the border."""


class Equations:
    """DᵀWD, prepared for solving."""

    def __init__(self, crossings: Crossings, all_dense: bool = False) -> None:
        """`all_dense` puts every factor but the largest in the border, whatever that costs."""
        self.crossings = crossings
        self.largest, *others = essential_factors(crossings)
        self.border = others if all_dense else _choose_border(crossings, others)
        self.iterated = [factor for factor in others if factor not in self.border]
        self.inverse_weights = 1 / crossings.level_weights[self.largest]
        self._root_weights = np.sqrt(self.inverse_weights)

        self._border_links: Matrix = np.zeros((len(self.inverse_weights), 0))
        self.border_root: Floats = np.zeros((0, 0))
        """F, for which F·Fᵀ inverts the border's equations once the largest factor is eliminated."""
        self.solver: IterativeSolver | None = None
        self._iterated_parts: dict[int, _Iterated] = {}
        steps: list[Callable[[], None]] = [partial(self._link, factor) for factor in self.iterated]
        if self.border:
            steps.append(self._eliminate_border)
        in_parallel(call, steps, crossings.pair_count)
        if self.iterated:
            self._prepare_iterating([self._iterated_parts.pop(factor) for factor in self.iterated])

    def _eliminate_border(self) -> None:
        crossings, border = self.crossings, self.border
        pair_count = sum(len(crossings.between(self.largest, factor).weights) for factor in border)
        if len(self.inverse_weights) * crossings.starts(border)[-1] <= _CELLS_PER_PAIR * pair_count:
            self._border_links = crossings.dense_table([self.largest], border)
            self._border_links *= self._root_weights[:, None]
        else:
            self._border_links = self._sparse_links(border)
        own = crossings.dense_table(border, border) - _gram(self._border_links)
        self.border_root = inverse_root(own, crossings.starts(border), self._weights_of(border))

    def _link(self, factor: int) -> None:
        links = self._sparse_links([factor])
        with_border = self.crossings.dense_table([factor], self.border)
        self._iterated_parts[factor] = _Iterated(links, components_of_columns(links), with_border)

    def _prepare_iterating(self, parts: list[_Iterated]) -> None:
        by_factor = [part.links for part in parts]
        self._links = Links.of(side_by_side(by_factor))
        self._coupling: Floats = np.vstack([part.with_border for part in parts])
        if self.border:
            self._coupling = multiply(self._coupling - self._links.inner(self._border_links), self.border_root)
        own = Links.of(by_rows(self.crossings.table(self.iterated, self.iterated)))
        self.reduced = Reduced(own, self._links, self._coupling)
        components = joined_components([part.components for part in parts])
        self.solver = IterativeSolver(self.reduced, by_factor, self._weights_of(self.iterated), components)

    def _sparse_links(self, factors: Sequence[int]) -> sparse.csr_array:
        """The weight that each level of the largest factor has in these factors' levels, over the root of its own.

        Eliminating the largest factor takes the cross products of such tables from the rest of DᵀWD.
        """
        table = by_rows(self.crossings.table([self.largest], factors))
        table.data *= self._root_weights.repeat(np.diff(table.indptr))
        return table

    def border_shares(self) -> Matrix:
        """For each level of the largest factor, the share of its weight that is in each level of the border."""
        if isinstance(self._border_links, np.ndarray):
            return self._border_links * self._root_weights[:, None]
        return sparse.csr_array(sparse.diags_array(self._root_weights) @ self._border_links)

    def solve(self, sums: Sequence[Floats], lengths: Floats, tolerance: float) -> Effects:
        """One of the many solutions, all of which give the same fitted values.

        sums: DᵀW·x, as a matrix for each factor with a row for each column x.
        lengths: ‖√w·x‖ for each column.
        tolerance: the error allowed in a column's residuals, as a share of their length.
        """
        by_factor: list[Floats] = [np.zeros(own.shape) for own in sums]
        errors: Floats = np.zeros(len(lengths))
        if not self.border and not self.iterated:
            by_factor[self.largest] = sums[self.largest] * self.inverse_weights
            return Effects(by_factor, errors)

        # Going forward, each elimination gives the columns' coordinates on an orthonormal basis, as Qᵀy does in a QR.
        on_largest = (sums[self.largest] * self._root_weights).T
        on_border: Floats = np.zeros((0, len(lengths)))
        if self.border:
            left = _stacked(sums, self.border) - cross_product(self._border_links, on_largest)
            on_border = multiply(self.border_root.T, left)
        if self.solver is not None:
            left = _stacked(sums, self.iterated) - self._links.inner(on_largest)
            left -= multiply(self._coupling, on_border)
            # In units of its own length, no column's squares can overflow.
            units = np.where(lengths > 0, lengths, 1.0)
            explained = np.square(norms(on_largest) / units) + np.square(norms(on_border) / units)
            solved = self.solver.solve(np.ascontiguousarray(left / units), Accuracy(1 - explained, tolerance))
            effects, errors = solved.effects * units, solved.errors * units

            # Going back, each set of effects is taken from the coordinates before it.
            on_border -= multiply(self._coupling.T, effects)
            on_largest -= self._links.times(effects)
            self._distribute(effects, self.iterated, by_factor)
        if self.border:
            effects = multiply(self.border_root, on_border)
            on_largest -= multiply(self._border_links, effects)
            self._distribute(effects, self.border, by_factor)
        by_factor[self.largest] = on_largest.T * self._root_weights
        return Effects(by_factor, errors)

    def _weights_of(self, factors: Sequence[int]) -> Floats:
        return np.concatenate([self.crossings.level_weights[factor] for factor in factors])

    def _distribute(self, effects: Floats, factors: Sequence[int], by_factor: list[Floats]) -> None:
        for factor, own in zip(factors, np.split(effects, self.crossings.starts(factors)[1:-1])):
            by_factor[factor] = np.ascontiguousarray(own.T)


def essential_factors(crossings: Crossings) -> list[int]:
    """The factors that no other determines, from the largest to the smallest."""
    sizes = crossings.sizes
    essential: list[int] = []
    for factor in sorted(range(len(sizes)), key=lambda factor: -sizes[factor]):
        if not any(crossings.determines(finer, factor) for finer in essential):
            essential.append(factor)
    return essential


def _choose_border(crossings: Crossings, factors: list[int]) -> list[int]:
    """Of some factors in falling order of size, those that are cheaper to eliminate than to iterate on."""
    starts = crossings.starts(factors)
    if starts[-1] <= _ALL_DENSE:
        return factors
    pairs_per_table = crossings.pair_count / len(crossings.pairs)
    for first, iterated_levels in enumerate(starts):
        width = starts[-1] - iterated_levels
        if width <= _WIDEST_BORDER and iterated_levels * width <= _CELLS_PER_PAIR * pairs_per_table:
            return factors[first:]
    return []


def _gram(matrix: Matrix) -> Floats:
    """matrixᵀ·matrix."""
    if not isinstance(matrix, np.ndarray):
        return cross_product(matrix, matrix)
    lower = blas.dsyrk(1.0, matrix.T, lower=True)
    return lower + np.tril(lower, -1).T


def _stacked(sums: Sequence[Floats], factors: Sequence[int]) -> Floats:
    return np.hstack([sums[factor] for factor in factors]).T
