"""Totals by level. A block holds only those of the levels that it meets, so its cost does not grow with the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.linalg.matrices import totals_by_code

_LEVELS_PER_ROW = 2
"""With more levels than this for each of a block's rows, finding those that occur is quicker than listing them all."""


class LevelSums(NamedTuple):
    """The totals of some columns within the levels of one factor."""

    size: int
    """How many levels there are in all."""
    levels: Ints | None
    """The distinct levels that have totals here; None for all of them, in order."""
    totals: np.ndarray
    """A row for each column that was summed, and a column for each of those levels."""

    def merge(self, other: "LevelSums") -> "LevelSums":
        if self.levels is None or other.levels is None:
            return LevelSums(self.size, None, self.in_full() + other.in_full())
        levels = np.concatenate([self.levels, other.levels])
        return sum_by_level(levels, self.size, np.hstack([self.totals, other.totals]))

    def in_full(self) -> np.ndarray:
        """The totals of every level."""
        if self.levels is None:
            return self.totals
        totals = np.zeros((len(self.totals), self.size), self.totals.dtype)
        totals[:, self.levels] = self.totals
        return totals


def sum_by_level(
    codes: Ints, size: int, columns: Sequence[np.ndarray] | np.ndarray, weights: Floats | None = None
) -> LevelSums:
    """Sum columns of one type. Whole numbers stay exact."""
    levels = None
    if size > _LEVELS_PER_ROW * len(codes):
        codes, levels = pd.factorize(codes)
    return LevelSums(size, levels, totals_by_code(codes, size if levels is None else len(levels), columns, weights))


def merge_each(firsts: Sequence[LevelSums], seconds: Sequence[LevelSums]) -> list[LevelSums]:
    return [first.merge(second) for first, second in zip(firsts, seconds)]
