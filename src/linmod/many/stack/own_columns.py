"""Which of the whole design's columns each row set has as a model of its own, and whether it aliases the same ones."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools
from linmod.design.design import Design
from linmod.linalg.layout import NO_COLUMN
from linmod.linalg.stacked.solving import Solutions

_NEEDED = 1e-7
"""An aliased column needs a kept one whose part in it is more than this share of its length."""


class LevelsPresent(NamedTuple):
    """For each factor, a row for each row set, which says of each level whether the set has it."""

    by_factor: list[Bools]

    def own_columns(self, design: Design, count: int) -> Bools:
        """Under treatment coding, those of a set's levels, but for the first, which becomes its baseline."""
        layout = design.coding.layout
        is_own = np.ones((count, layout.width - 1), bool)
        if layout.recode is not None:
            return is_own
        for block in layout.indicator_blocks:
            targets = block.targets.reshape([layout.sizes[factor] for factor in block.factors])
            cells = np.nonzero(targets != NO_COLUMN)
            for factor, levels in zip(block.factors, cells):
                has_level = self.by_factor[factor]
                is_own[:, targets[cells]] &= has_level[:, levels]
                if levels.min() > 0:
                    is_own[:, targets[cells]] &= has_level.argmax(axis=1)[:, None] != levels
        return is_own

    def are_coded_otherwise(self, design: Design, count: int) -> Bools:
        """Other codings make new columns for fewer levels. A stated reference that is lacking is an error."""
        differs = np.zeros(count, bool)
        for factor, has_level in zip(design.factors, self.by_factor):
            if design.coding.layout.recode is not None:
                differs |= ~has_level.all(axis=1)
            elif factor.has_stated_reference:
                differs |= ~has_level[:, 0]
        return differs


def may_alias_otherwise(design: Design, solutions: Solutions, is_own: Bools) -> Bools:
    """Whether `fit/aliasing.py` might choose other columns than the later ones.

    It can only if a factor's column is a combination of columns that are not of its own term or that term's margins.
    """
    width, terms = solutions.width, design.formula.terms
    variables: list[frozenset[int]] = [frozenset()] * width
    for term, columns in zip(terms, design.coding.term_columns):
        variables[columns.start : columns.stop] = [frozenset(term)] * len(columns)
    has_factor = np.array([any(design.is_factor[variable] for variable in own) for own in variables], bool)
    is_suspect = (is_own & ~solutions.is_kept)[:, :width] & has_factor
    suspects = np.flatnonzero(is_suspect.any(axis=1))
    doubtful = np.zeros(len(is_own), bool)
    if not len(suspects):
        return doubtful
    if design.coding.indicators:
        doubtful[suspects] = True
        return doubtful
    weights = solutions.coordinates[suspects, :width, :width] @ solutions.to_directions[suspects].swapaxes(1, 2)
    norms = solutions.column_norms[suspects, :width]
    needs = np.abs(weights) * norms[:, None] > _NEEDED * norms[:, :, None]
    is_foreign = np.array([[not other <= own for other in variables] for own in variables])
    doubtful[suspects] = (needs & is_foreign & is_suspect[suspects, :, None]).any(axis=(1, 2))
    return doubtful
