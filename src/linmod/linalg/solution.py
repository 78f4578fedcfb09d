"""The least squares solution that a triangle holds."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.rank import reveal_rank, uncentred_norms
from linmod.linalg.triangle import Triangle, norms


@dataclass(frozen=True, eq=False)
class Solution:
    """The fit of a triangle's last column on its first `count`.

    The triangle is of [X y] when X starts with the constant, and of [X 1 y] otherwise. With √w·(X − shift) = QR over
    the kept columns, a "direction" is a vector u of length `rank`, and stands for the statistic u·Qᵀy.
    """

    triangle: Triangle
    kept: Ints
    spans_constant: bool
    inverse: Floats
    """R⁻¹ over the kept columns."""
    shifted_coef: Floats
    """Coefficients of the shifted response on the kept shifted columns."""
    intercept: float
    """The first coefficient with the shift undone."""
    residual_norm: float
    count: int

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def has_intercept(self) -> bool:
        return len(self.triangle.shift) == self.count + 1

    @property
    def constant_column(self) -> int:
        return 0 if self.has_intercept else self.count

    @property
    def shift(self) -> Floats:
        return self.triangle.shift

    @cached_property
    def aliased(self) -> Ints:
        return np.setdiff1d(np.arange(self.count), self.kept, assume_unique=True)

    @property
    def coef(self) -> Floats:
        """Over the kept columns."""
        coef = self.shifted_coef.copy()
        coef[:1] = self.intercept
        return coef

    @cached_property
    def coordinates(self) -> Floats:
        """Qᵀ times every shifted column of the triangle."""
        factor = self.triangle.factor
        return factor[: self.count] if self.rank == self.count else factor[self.kept]

    @property
    def effects(self) -> Floats:
        """Qᵀy, with the shift undone."""
        effects = self.coordinates[:, -1].copy()
        effects[:1] += self.shift[-1] * self.triangle.factor[0, 0]
        return effects

    @property
    def response_norm(self) -> float:
        first, *rest = self.triangle.factor[:, -1].tolist()
        return math.hypot(first + self.shift.item(-1) * self.triangle.factor.item(0, 0), *rest)

    @cached_property
    def coef_directions(self) -> Floats:
        """One direction for each kept coefficient."""
        directions = self.inverse.copy()
        if self.rank:
            directions[0] -= shift_product(self.shift[self.kept], self.inverse)
        return directions

    @cached_property
    def column_norms(self) -> Floats:
        return norms(self.triangle.factor)

    @cached_property
    def condition(self) -> float:
        """The root of the largest variance inflation: how many times a column's rounding error is magnified."""
        inflation = norms(self.inverse, 1) * self.column_norms[self.kept]
        return float(inflation[self.has_intercept :].max(initial=1.0))

    def padded(self, values: Floats, response: float = 0.0) -> Floats:
        """Values for the kept columns, spread over all the triangle's columns."""
        full = np.zeros((len(self.shift), *values.shape[1:]))
        full[self.kept], full[-1] = values, response
        return full

    @cached_property
    def to_directions(self) -> Floats:
        """The matrix that takes shifted rows of the triangle's columns to their directions."""
        return self.padded(self.inverse)

    def is_estimable(self, directions: Floats, aliased_values: Floats) -> Bools:
        """Whether rows hold, in the aliased columns, just what their kept columns imply."""
        gap = np.abs(aliased_values - directions @ self.coordinates[:, self.aliased])
        sizes = self.column_norms + 1e-4 * uncentred_norms(*self.triangle)
        scale = np.abs(aliased_values) + np.outer(norms(directions, 1), sizes[self.aliased])
        return np.all(gap <= max(1e-8, 1e-14 * self.condition) * scale, axis=1)


def shift_product(shift: Floats, inverse: Floats) -> Floats:
    return blas.dgemv(1.0, inverse, shift, trans=1)


def solve(triangle: Triangle, count: int) -> Solution:
    factor, shift = triangle
    has_intercept = len(shift) == count + 1
    scales = uncentred_norms(factor, shift)
    if has_intercept:
        scales[0] = 0
    factor, is_kept, inverse = reveal_rank(factor, len(shift) - 1, scales)
    kept = is_kept[:count].nonzero()[0]
    block = np.s_[:count, :count] if len(kept) == count else np.ix_(kept, kept)
    coef = lapack.dtrtrs(factor[block], factor[kept, -1])[0] if len(kept) else np.zeros(0)
    intercept = -math.fsum([*(shift[kept] * coef).tolist(), -shift.item(-1), -coef.item(0) if len(kept) else 0.0])
    spans_constant = has_intercept or not is_kept[count]
    residual_norm = math.hypot(*factor[count:, -1].tolist())
    return Solution(
        Triangle(factor, shift), kept, spans_constant, inverse[block], coef, intercept, residual_norm, count
    )
