"""Finding the rows that are alone in a level, and then those that are alone once they have gone, and so on.

It takes no list of the rows. Each level keeps its number of rows, and the sums of their codes in the other factors.
When one row is left, those sums are that row's codes.
"""

from collections.abc import Sequence

import numpy as np

from linmod.arrays import Ints
from linmod.linalg.absorbing.sums import LevelSums, sum_by_level


def sum_other_codes(codes: Sequence[Ints], sizes: Sequence[int], repeats: Ints | None) -> list[LevelSums]:
    """For each of two or more factors, its levels' sums of the other factors' codes.

    repeats: how many observations each row stands for, if not one.
    """
    wide = [own.astype(np.int64, copy=False) if repeats is None else own * repeats for own in codes]
    return [sum_by_level(own, sizes[factor], wide[:factor] + wide[factor + 1 :]) for factor, own in enumerate(codes)]


def remaining_counts(counts: Sequence[Ints], code_sums: Sequence[Ints]) -> list[Ints]:
    """Each level's number of rows in the end. A row has gone if and only if one of its levels has none left."""
    counts = [own.copy() for own in counts]
    code_sums = [own.copy() for own in code_sums]
    factors = range(len(counts))
    candidates = [np.flatnonzero(own == 1) for own in counts]
    while any(len(levels) for levels in candidates):
        for factor in factors:
            levels = np.unique(candidates[factor])
            levels = levels[counts[factor][levels] == 1]
            candidates[factor] = levels[:0]
            if not len(levels):
                continue
            rows = np.insert(code_sums[factor][:, levels], factor, levels, axis=0)
            for other in factors:
                np.subtract.at(counts[other], rows[other], 1)
                for sums, codes in zip(code_sums[other], np.delete(rows, other, axis=0)):
                    np.subtract.at(sums, rows[other], codes)
                candidates[other] = np.append(candidates[other], rows[other][counts[other][rows[other]] == 1])
    return counts
