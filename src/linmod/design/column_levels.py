"""The level of each factor that a design column belongs to, read back from the layout."""

import numpy as np

from linmod.arrays import Ints
from linmod.design.design import Design
from linmod.linalg.layout import NO_COLUMN

NOT_INVOLVED = -1
"""The column does not depend on the factor."""
SEVERAL_LEVELS = -2
"""The column is a contrast among the factor's levels, as under sum coding, and so belongs to none of them."""


def column_levels(design: Design) -> Ints:
    """A row for each design column, with its position among the levels of each of the design's factors.

    In `y ~ g*h`, the row of `g[T.c]:h[T.yes]` is (2, 1), and that of `g[T.b]` is (1, NOT_INVOLVED).
    """
    layout = design.coding.layout
    levels = np.full((layout.indicator_width, len(layout.sizes)), NOT_INVOLVED)
    for block in layout.indicator_blocks:
        cells = np.flatnonzero(block.targets != NO_COLUMN)
        codes = np.unravel_index(cells, [layout.sizes[factor] for factor in block.factors])
        for factor, own_codes in zip(block.factors, codes):
            levels[block.targets[cells], factor] = own_codes
    if layout.recode is not None:
        # A recoded column combines indicators, and has a level only if they all have the same one.
        by_column = layout.recode.tocsc()
        combined = levels[by_column.indices]
        lowest = np.minimum.reduceat(combined, by_column.indptr[:-1])
        highest = np.maximum.reduceat(combined, by_column.indptr[:-1])
        levels = np.where(lowest == highest, lowest, SEVERAL_LEVELS)
    return levels[: design.roles.design_width]


def factors_in(design: Design, term: int) -> list[int]:
    """The positions, among the design's factors, of those in a term."""
    nodes = [design.formula.variables[variable] for variable in design.formula.terms[term]]
    return [factor for factor, node in enumerate(design.factor_nodes) if node in nodes]
