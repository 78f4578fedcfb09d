"""The least squares solution that a triangle holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.layout import multiply
from linmod.linalg.rank import TOLERANCE, Rank, reveal_rank, uncentred_norms
from linmod.linalg.triangle import Triangle, householder, norms

_NEARLY_ALIASED = 1e-7
"""R's tolerance for aliasing, and about the precision of data that has been through float32 or a short decimal."""
_ROW_ROUNDING = 4.0
"""One row's rounding errors can all have the same sign, so they may add up to a few times their usual size."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The fit of a triangle's last column on its first `count`.

    The triangle is of [X y] when X starts with the constant, and of [X 1 y] otherwise. With √w·(X − shift) = QR over
    the kept columns, a "direction" is a vector u of length `rank`, and stands for the statistic u·Qᵀy.

    The factor is triangular over the kept columns, and the row of an aliased column is zero. An aliased column may
    be a combination of later columns, and then has entries below the diagonal.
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
    rounding: Floats | None = None
    """N, with a column for each of the triangle's: ‖N·c‖ is the size of the error that float32 storage puts in X·c."""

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
    def is_sequential(self) -> bool:
        """Whether each aliased column is a combination of earlier ones, so that the effects are sequential."""
        return self.rank == self.count or not np.tril(self.triangle.factor, -1).any()

    @cached_property
    def alias_weights(self) -> Floats:
        """For each aliased column, the weights on the kept shifted columns that reproduce it."""
        return multiply(self.inverse, self.coordinates[:, self.aliased])

    @cached_property
    def alias_rounding(self) -> Floats:
        """For each aliased column, how far float32 storage may have moved it from that combination."""
        if self.rounding is None:
            return np.zeros(len(self.aliased))
        return norms(self.rounding[:, self.aliased] - multiply(self.rounding[:, self.kept], self.alias_weights))

    @property
    def nearly_aliased(self) -> Ints:
        """The kept columns that the rank test would alias if it asked for 7 digits in place of 13."""
        if not self.rank:
            return self.kept
        scales = _scales(self.triangle, self.count)[self.kept] * (_NEARLY_ALIASED / TOLERANCE)
        return self.kept[~reveal_rank(self.coordinates[:, self.kept], self.rank, scales).kept]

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
        lengths = norms(directions, 1)
        scale = np.abs(aliased_values) + np.outer(lengths, sizes[self.aliased])
        allowed = max(1e-8, 1e-14 * self.condition) * scale
        if self.rounding is not None:
            allowed += _ROW_ROUNDING * np.outer(lengths, self.alias_rounding)
        return np.all(gap <= allowed, axis=1)


def shift_product(shift: Floats, inverse: Floats) -> Floats:
    return blas.dgemv(1.0, inverse, shift, trans=1)


def solve(
    triangle: Triangle, count: int, *, aliased: Sequence[int] | Ints = (), rounding: Floats | None = None
) -> Solution:
    """Fit the last column on the first `count`. Of two collinear columns the later one is aliased.

    aliased: columns that are known to be combinations of the others, and that go wherever they stand.
    rounding: see `Solution.rounding`. A column is also aliased if it is a combination of others to within that error.
    """
    shift = triangle.shift
    has_intercept = len(shift) == count + 1
    scales = _scales(triangle, count)
    if len(aliased):
        factor, is_kept, inverse = _rank_without(triangle.factor, np.asarray(aliased), scales, rounding)
    else:
        factor, is_kept, inverse = reveal_rank(triangle.factor, len(shift) - 1, scales, rounding)
    kept = is_kept[:count].nonzero()[0]
    block = np.s_[:count, :count] if len(kept) == count else np.ix_(kept, kept)
    coef = lapack.dtrtrs(factor[block], factor[kept, -1])[0] if len(kept) else np.zeros(0)
    intercept = -math.fsum([*(shift[kept] * coef).tolist(), -shift.item(-1), -coef.item(0) if len(kept) else 0.0])
    spans_constant = has_intercept or not is_kept[count]
    residual_norm = math.hypot(*factor[count:, -1].tolist())
    return Solution(
        Triangle(factor, shift), kept, spans_constant, inverse[block], coef, intercept, residual_norm, count, rounding
    )


def aliased_in_order(triangle: Triangle, count: int, order: Ints, rounding: Floats | None = None) -> Ints:
    """The columns that are aliased when those in `order` are taken in that order, and the rest are left out."""
    factor = householder(triangle.factor[:, order])
    scales = _scales(triangle, count)[order]
    is_kept = reveal_rank(factor, len(order), scales, None if rounding is None else rounding[:, order]).kept
    return np.setdiff1d(np.arange(count), order[is_kept])


def _scales(triangle: Triangle, count: int) -> Floats:
    """The size to which each column's rounding error is proportional. The intercept's ones are exact."""
    scales = uncentred_norms(*triangle)
    if len(triangle.shift) == count + 1:
        scales[0] = 0
    return scales


def _rank_without(factor: Floats, aliased: Ints, scales: Floats, rounding: Floats | None) -> Rank:
    """`reveal_rank` with these columns moved behind the response, and then every row and column put back in place."""
    width = len(scales)
    others = np.setdiff1d(np.arange(width), aliased)
    order, tested = np.concatenate([others, aliased]), others[:-1]
    moved = reveal_rank(
        householder(factor[:, order]), len(tested), scales[order], None if rounding is None else rounding[:, order]
    )
    restored, inverse = np.zeros((width, width), order="F"), np.zeros((width - 1, width - 1), order="F")
    restored[np.ix_(order, order)] = moved.factor
    inverse[np.ix_(tested, tested)] = moved.inverse
    is_kept = np.zeros(width - 1, bool)
    is_kept[tested] = moved.kept
    # What the kept columns leave of an aliased one is rounding error.
    restored[aliased] = 0
    restored[-1, aliased] = 0
    return Rank(restored, is_kept, inverse)
