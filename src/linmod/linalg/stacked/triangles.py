"""A triangle for each of many row sets."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.stacked.segments import Segments, SortedGroups
from linmod.linalg.triangle import norms
from linmod.threads import in_parallel

FEW_RESPONSES = 8
"""Up to so many responses go through the QR beside the design. For more it is quicker to form Q and multiply."""
VALUES_AT_ONCE = 2**18
"""An array of this many values takes 2 MB, which stays in the cache."""
_MOST_MERGED = 16
"""How many of a row set's triangles one QR takes."""


def lengths(values: Floats) -> Floats:
    """The Euclidean norm along the last axis."""
    return norms(values.reshape(-1, values.shape[-1]), 1).reshape(values.shape[:-1])


class Factors(NamedTuple):
    """For each row set, the R factor of [X Y] without the block of Y alone, which grows as the responses squared."""

    upper: Floats
    """R, of X."""
    effects: Floats
    """Qᵀy, as a row for each response."""
    residual_norms: Floats


def factor_each(columns: Floats, width: int) -> Factors:
    """`columns` has a matrix for each row set, whose rows are the `width` columns of X and then the responses.

    There must be at least as many values in a column as there are columns of X.
    """
    if columns.shape[1] - width <= FEW_RESPONSES and columns.shape[1] <= columns.shape[2]:
        whole = np.asarray(np.linalg.qr(columns.swapaxes(1, 2), mode="r"))
        of_responses = whole[:, :, width:].swapaxes(1, 2)
        return Factors(whole[:, :width, :width], of_responses[:, :, :width], lengths(of_responses[:, :, width:]))
    basis, upper = np.linalg.qr(columns[:, :width].swapaxes(1, 2))
    effects = columns[:, width:] @ basis
    residuals = effects @ basis.swapaxes(1, 2)
    residuals -= columns[:, width:]
    return Factors(upper, effects, lengths(residuals))


class Triangles(NamedTuple):
    """The factors of √w·([X Y] − shift). A row set may have several, each for some of its rows, until `merged`."""

    sets: Ints
    """The row set of each."""
    upper: Floats
    effects: Floats
    residual_norms: Floats
    shift: Floats
    """As for a `Triangle`, column 0 is the constant if any shift is not zero."""

    @classmethod
    def joined(cls, parts: Sequence["Triangles"]) -> "Triangles":
        return parts[0] if len(parts) == 1 else cls._make(map(np.concatenate, zip(*parts)))

    def take(self, chosen: Ints) -> "Triangles":
        return Triangles._make(field[chosen] for field in self)

    def merged(self) -> "Triangles":
        """One for each row set, in the order of the sets."""
        groups = SortedGroups.of(self.sets, int(self.sets.max()) + 1)
        if groups.sizes.max() == 1:
            return self.take(groups.order)
        each = self.upper[0].size + self.effects[0].size
        segments = groups.segments(_MOST_MERGED, VALUES_AT_ONCE // each)
        return Triangles.joined(in_parallel(partial(_merge, self), segments, each * len(self.sets))).merged()


def _merge(triangles: Triangles, segments: Segments) -> Triangles:
    """Stack each segment's triangles, moved to the shift of the heaviest, and reduce them to one."""
    items, is_real = segments.padded()
    if items.shape[1] == 1:
        return triangles.take(items[:, 0])
    count, width = len(items), triangles.upper.shape[1]
    columns = np.concatenate([triangles.upper[items].swapaxes(2, 3), triangles.effects[items]], axis=2)
    columns *= is_real[:, :, None, None]
    shifts = triangles.shift[items]
    shift = shifts[np.arange(count), np.abs(columns[:, :, 0, 0]).argmax(axis=1)]
    columns[:, :, :, 0] += (shifts - shift[:, None]) * columns[:, :, :1, 0]
    upper, effects, left = factor_each(columns.swapaxes(1, 2).reshape(count, columns.shape[2], -1), width)
    earlier = lengths((triangles.residual_norms[items] * is_real[:, :, None]).swapaxes(1, 2))
    return Triangles(segments.groups, upper, effects, np.hypot(left, earlier), shift)
