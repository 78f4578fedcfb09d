"""The QR factorisation of a design, with its aliased columns found. It serves any number of responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.matrices import multiply
from linmod.linalg.rank import TOLERANCE, Rank, reveal_rank, uncentred_norms
from linmod.linalg.triangle import Triangle, householder, norms

_NEARLY_ALIASED = 1e-7
"""R's tolerance for aliasing, and about the precision of data that has been through float32 or a short decimal."""
_ROW_ROUNDING = 4.0
"""One row's rounding errors can all have the same sign, so they may add up to a few times their usual size."""
ESTIMABLE_WITHIN = 1e-8
"""A row may miss the aliased columns' relations by this share of their size, half of the digits, and be estimable."""
SHIFT_SHARE = 1e-4
"""A column's mean counts for this share of its size in that test: enough to cover its rounding, and little more."""
ERROR_PER_ROOT_VIF = 1e-14
"""In an ill-conditioned design, a direction's relative error is up to this times `Factorisation.max_root_vif`."""


class ColumnRoles(NamedTuple):
    """What the columns of a triangle are: [X Y] if X starts with the constant, and otherwise [X 1 Y].

    A model without an intercept still carries the constant, to learn whether its columns span one.
    """

    design_width: int
    has_intercept: bool
    response_count: int = 1

    @property
    def constant(self) -> int:
        return 0 if self.has_intercept else self.design_width

    @property
    def first_response(self) -> int:
        return self.design_width if self.has_intercept else self.design_width + 1

    @property
    def width(self) -> int:
        return self.first_response + self.response_count

    def with_design_width(self, design_width: int) -> "ColumnRoles":
        return self._replace(design_width=design_width)


@dataclass(frozen=True, eq=False)
class Factorisation:
    """√w·(X − shift) = QR over the kept columns of X. Q is never formed.

    A "direction" is a vector u of length `rank`. It stands for the statistic u·Qᵀy, whose variance is σ²‖u‖², and
    every estimable function of the coefficients has one.

    The factor is triangular over the kept columns, and the row of an aliased column is zero. An aliased column may
    be a combination of later columns, and then has entries below the diagonal.
    """

    triangle: Triangle
    roles: ColumnRoles
    kept: Ints
    """The design's columns that are not aliased."""
    spans_constant: bool
    """Whether the design can fit a constant: by an intercept, or by columns that add up to one, as in `0 + g`."""
    inverse: Floats
    """R⁻¹ over the kept columns."""
    rounding: Floats | None = None
    """N, with a column for each of the triangle's: ‖N·c‖ is the size of the error that float32 storage puts in X·c."""

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def shift(self) -> Floats:
        return self.triangle.shift

    @cached_property
    def aliased(self) -> Ints:
        return np.setdiff1d(np.arange(self.roles.design_width), self.kept, assume_unique=True)

    @property
    def is_sequential(self) -> bool:
        """Whether each aliased column is a combination of earlier ones, so that the effects are sequential."""
        return self.rank == self.roles.design_width or not np.tril(self.triangle.factor, -1).any()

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
        scales = _scales(self.triangle, self.roles)[self.kept] * (_NEARLY_ALIASED / TOLERANCE)
        # The inverse is at hand, and usually shows that there are none without the cost of finding it again.
        if (scales @ np.abs(self.inverse)).max() * TOLERANCE < 1:
            return self.kept[:0]
        return self.kept[~reveal_rank(self.coordinates[:, self.kept], self.rank, scales).kept]

    @cached_property
    def coordinates(self) -> Floats:
        """Qᵀ times every shifted column of the triangle."""
        factor = self.triangle.factor
        if self.rank == self.roles.design_width:
            return factor[: self.rank]
        return factor[self.kept]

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
    def max_root_vif(self) -> float:
        """The root of the largest variance inflation: how many times a column's rounding error is magnified."""
        inflation = norms(self.inverse, 1) * self.column_norms[self.kept]
        if self.roles.has_intercept:
            inflation = inflation[1:]
        return float(inflation.max(initial=1.0))

    def padded(self, values: Floats) -> Floats:
        """Values for the kept columns, placed among zeros for the triangle's other columns."""
        full = np.zeros((len(self.shift), *values.shape[1:]))
        full[self.kept] = values
        return full

    @cached_property
    def to_directions(self) -> Floats:
        """The matrix that takes shifted rows of the triangle's columns to their directions."""
        return self.padded(self.inverse)

    def is_estimable(self, directions: Floats, aliased_values: Floats, slack: float | Floats = 0.0) -> Bools:
        """Whether rows hold, in the aliased columns, just what their kept columns imply, or are within `slack`."""
        gap = np.abs(aliased_values - directions @ self.coordinates[:, self.aliased])
        sizes = self.column_norms + SHIFT_SHARE * uncentred_norms(*self.triangle)
        lengths = norms(directions, 1)
        scale = np.abs(aliased_values) + np.outer(lengths, sizes[self.aliased])
        allowed = max(ESTIMABLE_WITHIN, ERROR_PER_ROOT_VIF * self.max_root_vif) * scale
        if self.rounding is not None:
            allowed += _ROW_ROUNDING * np.outer(lengths, self.alias_rounding)
        return np.all(gap <= allowed + slack, axis=1)


def shift_product(shift: Floats, inverse: Floats) -> Floats:
    """shift·R⁻¹, which undoing the shift takes off the intercept's row of R⁻¹."""
    return blas.dgemv(1.0, inverse, shift, trans=1)


def factorise(
    triangle: Triangle, roles: ColumnRoles, *, aliased: Sequence[int] | Ints = (), rounding: Floats | None = None
) -> Factorisation:
    """Find the aliased columns, and invert the rest. Of two collinear columns the later one is aliased.

    aliased: columns that are known to be combinations of the others, and that go wherever they stand.
    rounding: see `Factorisation.rounding`. A column is also aliased if it is a combination to within that error.
    """
    count = roles.design_width
    scales = _scales(triangle, roles)
    if len(aliased):
        factor, is_kept, inverse = _rank_without(triangle.factor, roles, np.asarray(aliased), scales, rounding)
    else:
        factor, is_kept, inverse = reveal_rank(triangle.factor, roles.first_response, scales, rounding)
    kept = is_kept[:count].nonzero()[0]
    inverse = inverse[:count, :count] if len(kept) == count else inverse[np.ix_(kept, kept)]
    spans_constant = roles.has_intercept or not is_kept[roles.constant]
    return Factorisation(Triangle(factor, triangle.shift), roles, kept, spans_constant, inverse, rounding)


def aliased_in_order(triangle: Triangle, roles: ColumnRoles, order: Ints, rounding: Floats | None = None) -> Ints:
    """The columns that are aliased when those in `order` are taken in that order, and the rest are left out."""
    factor = householder(triangle.factor[:, order])
    scales = _scales(triangle, roles)[order]
    is_kept = reveal_rank(factor, len(order), scales, None if rounding is None else rounding[:, order]).kept
    return np.setdiff1d(np.arange(roles.design_width), order[is_kept])


def _scales(triangle: Triangle, roles: ColumnRoles) -> Floats:
    """The size to which each column's rounding error is proportional. The intercept's ones are exact."""
    scales = uncentred_norms(*triangle)
    if roles.has_intercept:
        scales[0] = 0
    return scales


def _rank_without(factor: Floats, roles: ColumnRoles, aliased: Ints, scales: Floats, rounding: Floats | None) -> Rank:
    """`reveal_rank` with these columns moved behind the responses, and then every row and column put back in place."""
    others = np.setdiff1d(np.arange(roles.width), aliased)
    tested = others[others < roles.first_response]
    order = np.concatenate([others, aliased])
    moved_rounding = None if rounding is None else rounding[:, order]
    moved = reveal_rank(householder(factor[:, order]), len(tested), scales[order], moved_rounding)

    restored = np.zeros((roles.width, roles.width), order="F")
    restored[np.ix_(order, order)] = moved.factor
    # What the kept columns leave of an aliased one is rounding error.
    restored[aliased] = 0
    restored[roles.design_width :, aliased] = 0
    is_kept = np.zeros(roles.first_response, bool)
    is_kept[tested] = moved.kept
    inverse = np.zeros((roles.first_response, roles.first_response), order="F")
    inverse[np.ix_(tested, tested)] = moved.inverse
    return Rank(restored, is_kept, inverse)
