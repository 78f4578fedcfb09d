"""Linear functions of the coefficients, such as a marginal mean or an average slope."""

from typing import NamedTuple

from linmod.arrays import Floats, Ints
from linmod.linalg.matrices import multiply
from linmod.linalg.solution import Solution


class Linear(NamedTuple):
    """Linear functions of the coefficients, one in each row of every field."""

    estimate: Floats
    directions: Floats
    """Each function's weights on Qᵀy, from which its variance follows. See `Factorisation`."""
    aliased_values: Floats
    """Each function's weights on the aliased columns, which decide whether it can be estimated."""

    def difference(self, first: Ints, second: Ints) -> "Linear":
        """The functions at the first positions less those at the second."""
        return Linear(*(field[first] - field[second] for field in self))


def linear(solution: Solution, weights: Floats, constant: float | Floats = 0.0) -> Linear:
    """Functions given by rows of weights on the triangle's shifted columns, plus a constant."""
    qr = solution.qr
    kept = weights[:, qr.kept]
    # The response is shifted only in a model with an intercept, and the intercept is then the first column.
    estimate = kept @ solution.shifted_coef + weights[:, 0] * solution.response_shift + constant
    return Linear(estimate, multiply(kept, qr.inverse), weights[:, qr.aliased])
