"""The aliased columns and the coefficients of many row sets.

The sets must keep one shape, so a column that one of them lacks is not removed. It is replaced by a stand-in: the
indicator of an extra row on which all else is zero. That is orthogonal to the other columns and to the responses, so
its coefficient is zero and it changes no other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.factorisation import ColumnRoles
from linmod.linalg.rank import TOLERANCE
from linmod.linalg.stacked.triangles import Factors, Triangles, factor_each, lengths


@dataclass(frozen=True, eq=False)
class Solutions:
    """The counterpart of `Factorisation` and `Solution`. Arrays run over row sets, then responses, then columns.

    The columns are the design's, followed by the constant if it is not the first of them.
    """

    roles: ColumnRoles
    shift: Floats
    response_shift: Floats
    is_kept: Bools
    coordinates: Floats
    """Qᵀ times each shifted column, kept or not, as a row for each."""
    inverse: Floats
    """R⁻¹, in which a stand-in has 1 on the diagonal."""
    effects: Floats
    beyond_constant: Floats
    """The length of what neither the design nor the constant explains of each response."""

    @property
    def width(self) -> int:
        return self.roles.design_width

    @cached_property
    def rank(self) -> Ints:
        return np.count_nonzero(self.is_kept[:, : self.width], axis=1)

    @property
    def spans_constant(self) -> Bools:
        return self.roles.has_intercept | ~self.is_kept[:, self.roles.constant]

    @cached_property
    def residual_norms(self) -> Floats:
        if self.roles.has_intercept:
            return self.beyond_constant
        return np.hypot(self.beyond_constant, self.effects[:, :, self.roles.constant])

    @cached_property
    def to_directions(self) -> Floats:
        """Takes a shifted row of the design to its direction."""
        return (self.inverse * self.is_kept[:, None])[:, : self.width, : self.width]

    @cached_property
    def shifted_coef(self) -> Floats:
        return self.effects[:, :, : self.width] @ self.to_directions.swapaxes(1, 2)

    @cached_property
    def coef(self) -> Floats:
        """Zero for a column that is not kept."""
        coef = self.shifted_coef.copy()
        if self.roles.has_intercept:
            coef[:, :, 0] += self.response_shift - (self.shifted_coef @ self.shift[:, :, None])[:, :, 0]
        return coef

    @cached_property
    def coef_directions(self) -> Floats:
        """A row for each coefficient."""
        directions = self.inverse[:, : self.width, : self.width].copy()
        if self.roles.has_intercept:
            directions[:, 0] -= (self.shift[:, None] @ self.to_directions)[:, 0]
        return directions

    @cached_property
    def column_norms(self) -> Floats:
        return lengths(self.coordinates)

    @cached_property
    def uncentred_norms(self) -> Floats:
        return _uncentred(self.coordinates, self.shift, self.coordinates[:, 0, 0])

    @cached_property
    def response_norms(self) -> Floats:
        explained = _uncentred(self.effects, self.response_shift, self.coordinates[:, 0, 0])
        return np.hypot(explained, self.beyond_constant)

    def magnification(self, sizes: Floats) -> Floats:
        """For each row set, the most that errors in proportion to the columns' sizes are magnified."""
        first = 1 if self.roles.has_intercept else 0
        return (lengths(self.inverse) * sizes * self.is_kept)[:, first:].max(axis=1, initial=1)


def _uncentred(columns: Floats, shift: Floats, root_weight: Floats) -> Floats:
    """The lengths of columns, given by their coordinates, before their shift was taken off."""
    unshifted = columns.copy()
    unshifted[:, :, 0] += shift * root_weight[:, None]
    return lengths(unshifted)


def solve_each(triangles: Triangles, roles: ColumnRoles, is_wanted: Bools) -> Solutions:
    """Of the wanted columns, alias those that rounding alone keeps from being combinations of earlier ones."""
    count = roles.first_response
    shift, response_shift = triangles.shift[:, :count], triangles.shift[:, count:]
    original = triangles.upper.swapaxes(1, 2)
    smallest = TOLERANCE * _uncentred(original, shift, original[:, 0, 0])
    if roles.has_intercept:
        smallest[:, 0] = 0
    is_kept = is_wanted & original.any(axis=2)
    upper, effects, residual_norms = triangles.upper.copy(), triangles.effects.copy(), triangles.residual_norms.copy()
    coordinates = original.copy()

    changed = np.flatnonzero(~is_kept.all(axis=1))
    while True:
        if len(changed):
            own = _with_stand_ins(triangles.take(changed), is_kept[changed])
            upper[changed] = own.upper
            coordinates[changed], effects[changed] = own.effects[:, :count], own.effects[:, count:]
            residual_norms[changed] = np.hypot(triangles.residual_norms[changed], own.residual_norms[:, count:])
        # The diagonal is trustworthy only as far as its first tiny entry, so each round aliases one column of a set.
        is_tiny = is_kept & (np.abs(upper.diagonal(axis1=1, axis2=2)) <= smallest)
        changed = np.flatnonzero(is_tiny.any(axis=1))
        if not len(changed):
            break
        is_kept[changed, is_tiny[changed].argmax(axis=1)] = False
    return Solutions(roles, shift, response_shift, is_kept, coordinates, np.linalg.inv(upper), effects, residual_norms)


def _with_stand_ins(triangles: Triangles, is_kept: Bools) -> Factors:
    """Factorise again. The columns as they were go along in front of the responses, to get their coordinates."""
    count = is_kept.shape[1]
    original = triangles.upper.swapaxes(1, 2)
    stand_ins = np.eye(count) * ~is_kept[:, None]
    columns = np.zeros((len(is_kept), 2 * count + triangles.effects.shape[1], 2 * count))
    columns[:, :, :count] = np.concatenate([original * is_kept[:, :, None], original, triangles.effects], axis=1)
    columns[:, :count, count:] = stand_ins
    upper, effects, residual_norms = factor_each(columns, count)
    # What a stand-in has in common with anything else is rounding error.
    upper = upper * (is_kept[:, None] & is_kept[:, :, None]) + stand_ins
    return Factors(upper, effects * is_kept[:, None], residual_norms)
