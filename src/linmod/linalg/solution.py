"""The least squares solution for one response."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from linmod.arrays import Floats
from linmod.linalg.factorisation import Factorisation


@dataclass(frozen=True, eq=False)
class Solution:
    """What belongs to one response. All that depends on the design alone is in `qr`, which responses share."""

    qr: Factorisation
    column: int
    """The response's column in the triangle."""
    shifted_coef: Floats
    """Coefficients of the shifted response on the kept shifted columns."""
    intercept: float
    """The first coefficient with the shift undone."""
    residual_norm: float
    own_effects: Floats | None = None
    """R times the shifted coefficients, where those are not least squares' own, as with incomplete blocks."""

    @property
    def coef(self) -> Floats:
        """The coefficients of the kept columns, with the shift undone."""
        coef = self.shifted_coef.copy()
        coef[:1] = self.intercept
        return coef

    @property
    def response_shift(self) -> float:
        return self.qr.shift.item(self.column)

    @property
    def shifted_effects(self) -> Floats:
        """Qᵀ times the shifted response."""
        if self.own_effects is not None:
            return self.own_effects.copy()
        return self.qr.triangle.factor[self.qr.kept, self.column]

    @property
    def effects(self) -> Floats:
        """Qᵀy, with the shift undone."""
        effects = self.shifted_effects
        effects[:1] += self.response_shift * self.qr.triangle.factor[0, 0]
        return effects

    @property
    def shifted_response_norm(self) -> float:
        return self.qr.column_norms.item(self.column)

    @property
    def response_norm(self) -> float:
        factor = self.qr.triangle.factor
        first, *rest = factor[:, self.column].tolist()
        return math.hypot(first + self.response_shift * factor.item(0, 0), *rest)

    def residual_weights(self, coef: Floats) -> Floats:
        """The weights on the triangle's columns that give y − X·coef, for coefficients over the kept columns."""
        weights = self.qr.padded(-coef)
        weights[self.column] = 1.0
        return weights


def solve(qr: Factorisation, response: int = 0) -> Solution:
    """Back-substitute for one of the triangle's responses, counted from 0."""
    factor, shift = qr.triangle
    kept = qr.kept
    count = qr.roles.design_width
    column = qr.roles.first_response + response
    # Every row below the design's holds a part of the residual: the constant's, and those of earlier responses too.
    residual_norm = math.hypot(*factor[count:, column].tolist())
    if not qr.rank:
        return Solution(qr, column, np.zeros(0), shift.item(column), residual_norm)
    upper = factor[:count, :count] if qr.rank == count else factor[np.ix_(kept, kept)]
    coef = lapack.dtrtrs(upper, factor[kept, column])[0]
    # The shifts can be huge beside the intercept, so their products are summed exactly.
    intercept = -math.fsum([*(shift[kept] * coef).tolist(), -shift.item(column), -coef.item(0)])
    return Solution(qr, column, coef, intercept, residual_norm)
