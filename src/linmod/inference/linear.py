"""Linear functions of the coefficients, such as a marginal mean or an average slope."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.matrices import multiply
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

CANCELLED = 1e-12
"""A sum this small beside its parts is rounding error, like the difference of slopes that the model makes equal."""


class Linear(NamedTuple):
    """Linear functions of the coefficients, one in each row of every field."""

    estimate: Floats
    directions: Floats
    """Each function's weights on Qᵀy, from which its variance follows. See `Factorisation`."""
    aliased_values: Floats
    """Each function's weights on the aliased columns, which decide whether it can be estimated."""

    def take(self, positions: Ints) -> "Linear":
        return Linear(*(field[positions] for field in self))

    def difference(self, first: Ints, second: Ints) -> "Linear":
        """The functions at the first positions less those at the second."""
        one, other = self.take(first), self.take(second)
        differences = Linear(*(left - right for left, right in zip(one, other)))
        return differences._without_rounding(one)

    def combined(self, weights: Floats) -> "Linear":
        """A weighted sum for each row of weights. A function that is NaN spoils only the sums that give it weight."""
        is_unknown = np.isnan(self.estimate)
        known = [np.nan_to_num(field) for field in self]
        sums = Linear(*(weights @ field for field in known))
        sums = sums._without_rounding(Linear(*(np.abs(weights) @ np.abs(field) for field in known)))
        for field in sums:
            field[weights[:, is_unknown].any(axis=1)] = np.nan
        return sums

    def _without_rounding(self, parts: "Linear") -> "Linear":
        """These sums, with exact zeros for those that cancel. Their t would be one rounding error over another."""
        cancels = norms(self.directions, 1) <= CANCELLED * norms(parts.directions, 1)
        if not cancels.any():
            return self

        def cleaned(sums: Floats, sizes: Floats) -> Floats:
            return np.where(cancels & (np.abs(sums) <= CANCELLED * np.abs(sizes)).T, 0.0, sums.T).T

        return Linear(
            cleaned(self.estimate, parts.estimate),
            np.where(cancels[:, None], 0.0, self.directions),
            cleaned(self.aliased_values, parts.aliased_values),
        )


def linear(solution: Solution, weights: Floats, constant: float | Floats = 0.0) -> Linear:
    """Functions given by rows of weights on the triangle's shifted columns, plus a constant."""
    qr = solution.qr
    kept = weights[:, qr.kept]
    # The response is shifted only in a model with an intercept, and the intercept is then the first column.
    estimate = kept @ solution.shifted_coef + weights[:, 0] * solution.response_shift + constant
    return Linear(estimate, multiply(kept, qr.inverse), weights[:, qr.aliased])
