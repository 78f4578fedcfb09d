"""d·(DᵀWD)⁻·dᵀ for rows d of indicators: the classical variance of a sum of effects, over σ².

Times a row's weight, it is the part of that row's leverage that is due to the effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.absorbing.crossings import Crossings
from linmod.linalg.absorbing.equations import Equations, essential_factors
from linmod.linalg.matrices import Matrix, dense, multiply

MOST_DENSE_LEVELS = 2500
"""The factors but the largest may have this many levels in all, and still be inverted in about a second."""
_VALUES_AT_ONCE = 2**21
"""Work goes a piece at a time, so that no temporary matrix has more values than this."""
_TOLERANCE = 1e-8
"""The error of a solve enters a variance squared, so this leaves it all its digits."""


@dataclass(frozen=True, eq=False)
class DenseInverse:
    """(DᵀWD)⁻, for when all factors but the largest are small. Those others are the border, as in `Equations`.

    A row at level a of the largest factor has the indicators e in the border, whose mean over that level is
    shares[a]. Then (e − shares[a])·root are its coordinates on an orthonormal basis for what the border adds to D.
    """

    largest: int
    inverse_weights: Floats
    """One over the weight of each level of the largest factor."""
    border: Sequence[int]
    starts: Sequence[int]
    """Where each of the border's factors starts among its levels."""
    shares: Matrix
    root: Floats

    def border_levels(self, codes: Sequence[Ints]) -> list[Ints]:
        return [codes[factor] + start for factor, start in zip(self.border, self.starts)]

    def variances(self, codes: Sequence[Ints]) -> Floats:
        """1/w + (e − s)·S⁻·(e − s)ᵀ, multiplied out so that each level's shares s meet the matrix S⁻ only once."""
        variances = self.inverse_weights[codes[self.largest]]
        if not self.root.size:
            return variances
        inverse = multiply(self.root, self.root.T)
        levels = self.border_levels(codes)
        for first, second in product(levels, levels):
            variances += inverse[first, second]

        order = codes[self.largest].argsort(kind="stable")
        units, firsts, counts = np.unique(codes[self.largest][order], return_index=True, return_counts=True)
        step = max(1, _VALUES_AT_ONCE // len(inverse))
        for start in range(0, len(units), step):
            shares = self.shares[units[start : start + step]]
            solved = multiply(shares, inverse)
            places = np.arange(len(solved)).repeat(counts[start : start + step])
            rows = order[firsts[start] : firsts[start] + len(places)]
            own = np.einsum("ij,ij->i", dense(shares), solved)
            variances[rows] += own[places] - 2 * sum(solved[places, level[rows]] for level in levels)
        return variances


def dense_inverse(equations: Equations) -> DenseInverse | None:
    """None if more than one factor is large."""
    if equations.iterated:
        if border_size(equations.crossings) > MOST_DENSE_LEVELS:
            return None
        equations = Equations(equations.crossings, all_dense=True)
    shares = equations.border_shares()
    starts = equations.crossings.starts(equations.border)
    return DenseInverse(
        equations.largest, equations.inverse_weights, equations.border, starts, shares, equations.border_root
    )


def border_size(crossings: Crossings) -> int:
    """How many levels the factors but the largest have, among those that no other determines."""
    return crossings.starts(essential_factors(crossings)[1:])[-1]


def variances_by_solving(equations: Equations, codes: Sequence[Ints]) -> Floats:
    """The variances for factors of any size, at the cost of a solve for each row. Each row must be estimable."""
    sizes = equations.crossings.sizes
    step = max(1, _VALUES_AT_ONCE // sum(sizes))
    variances = []
    for start in range(0, len(codes[0]), step):
        part = [own[start : start + step] for own in codes]
        rows = np.arange(len(part[0]))
        sums = [np.zeros((len(rows), size)) for size in sizes]
        for own, levels in zip(sums, part):
            own[rows, levels] = 1
        # No column stands behind these sums. A length above what the largest factor explains sets the scale.
        lengths = np.sqrt(2 * sum(1 / weights[own] for weights, own in zip(equations.crossings.level_weights, part)))
        effects = equations.solve(sums, lengths, _TOLERANCE).by_factor
        variances.append(sum(own[rows, levels] for own, levels in zip(effects, part)))
    return np.hstack(variances)
