"""The rank of the factors' indicators D, and the combinations of effects that the data leave open.

For two factors the rank follows from their connected components. With more, there can be dependences that no graph
shows. Those are found by probing: random effects z are turned into sums and solved for again, and what does not come
back is a combination that D takes to zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import svdvals

from linmod.arrays import Floats
from linmod.linalg.absorbing.equations import Equations
from linmod.linalg.absorbing.iterative import Accuracy, NotConvergedError

_TOLERANCE = 1e-13
"""Probes are solved for almost to rounding, so that an error is not taken for an open combination."""
_LOST = 1e-2
"""Each open combination shows as a singular value near 1, and an error as one far below this."""
_SPARE_PROBES = 4
"""With this many more probes than the combinations that they show, none has been missed."""
_BATCH = 8
"""The probes that are solved for together."""
_MOST_PROBES = 512
_MOST_WORK = 3e8
_MOST_VALUES = 2**25
"""The limits on probes: their number, that times the pairs of levels (some seconds), and that times the levels."""
_TESTS_OF_ESTIMABILITY = 2
"""One random combination could be near zero by chance in a sum that is open. Two all but cannot."""


class Rank(NamedTuple):
    value: int
    is_exact: bool = True
    """False for an upper bound, which leaves too few residual degrees of freedom and never too many."""


def rank_of(equations: Equations) -> Rank:
    rank = len(equations.inverse_weights) + equations.border_root.shape[1]
    solver = equations.solver
    if solver is None:
        return Rank(rank)
    levels = len(solver.components.labels)
    rank += levels - solver.components.number
    if (len(equations.iterated) == 1 and not equations.border) or solver.has_only_components:
        return Rank(rank)

    # The seed is fixed so that the same data always gives the same answer.
    random = np.random.default_rng(0)
    affordable = min(_MOST_PROBES, _MOST_WORK / equations.crossings.pair_count, _MOST_VALUES / levels)
    lost = np.zeros((levels, 0))
    found = 0
    while True:
        batches = range(max(1, lost.shape[1] // _BATCH))
        try:
            more = [_lost(equations, random.standard_normal((levels, _BATCH))) for _ in batches]
        except NotConvergedError:
            return Rank(rank - found, is_exact=False)
        lost = np.hstack([lost, *more])
        found = int(np.count_nonzero(svdvals(lost) > _LOST))
        if found + _SPARE_PROBES <= lost.shape[1]:
            return Rank(rank - found)
        if 2 * lost.shape[1] > affordable:
            return Rank(rank - found, is_exact=False)


def _lost(equations: Equations, probes: Floats) -> Floats:
    """What does not come back of some effects of the iterated factors, beyond what their components explain."""
    solver = equations.solver
    assert solver is not None
    lengths = np.sqrt(np.einsum("ij,ij->j", probes, equations.reduced.own.times(probes)))
    solved = solver.solve(equations.reduced(probes / lengths), Accuracy(np.ones(len(lengths)), _TOLERANCE))
    return solver.centred(probes - solved.effects * lengths)


def open_combinations(equations: Equations) -> list[Floats]:
    """Random effects of about unit size that add up to zero on every fitted row, as a matrix for each factor.

    A sum of effects can be estimated if and only if these add up to zero in it too.
    """
    crossings = equations.crossings
    random = np.random.default_rng(0)
    probes = [random.standard_normal((_TESTS_OF_ESTIMABILITY, size)) for size in crossings.sizes]
    sums = crossings.times(probes)
    lengths = np.sqrt(sum(np.einsum("ij,ij->i", own, total) for own, total in zip(probes, sums)))
    return [own - found for own, found in zip(probes, equations.solve(sums, lengths, _TOLERANCE).by_factor)]
