"""Which products of a design's columns can be new columns. Among indicators, most are zero or repeat another."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from linmod.linalg.layout import Layout

_CONSTANT = 0
"""The constant's place among a layout's inputs."""


class _Monomial(NamedTuple):
    """A product of numeric inputs and of the indicators of some factors' levels."""

    inputs: tuple[int, ...]
    levels: frozenset[tuple[int, int]]
    """(factor, level) for each indicator."""

    def times(self, other: "_Monomial") -> "_Monomial":
        return _Monomial(tuple(sorted(self.inputs + other.inputs)), self.levels | other.levels)

    @property
    def is_zero(self) -> bool:
        """No row has two levels of one factor."""
        return len({factor for factor, _ in self.levels}) < len(self.levels)


def distinct_products(layout: Layout, columns: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of these columns, but for those whose product is zero, one of the columns, or an earlier product.

    The regression would find those aliased, but only after carrying them through every row.
    """
    pairs = list(combinations_with_replacement(columns, 2))
    if layout.recode is not None:
        return pairs
    monomials = _monomials(layout)
    seen = {monomials[column] for column in columns}
    distinct = []
    for first, second in pairs:
        product = monomials[first].times(monomials[second])
        if not product.is_zero and product not in seen:
            seen.add(product)
            distinct.append((first, second))
    return distinct


def _monomials(layout: Layout) -> dict[int, _Monomial]:
    def inputs(input_column: int) -> tuple[int, ...]:
        return () if input_column == _CONSTANT else (input_column,)

    monomials = {column: _Monomial(inputs(input_column), frozenset()) for input_column, column in layout.plain}
    for block in layout.indicator_blocks:
        cells = np.ndindex(*(layout.sizes[factor] for factor in block.factors))
        for cell, column in zip(cells, block.targets.tolist()):
            monomials[column] = _Monomial(inputs(block.input_column), frozenset(zip(block.factors, cell)))
    return monomials
