"""Which columns of a triangle are combinations of the columns before them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, qr

from linmod.arrays import Bools, Floats
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms

TOLERANCE = 1e-13
"""What float64's rounding can leave of an exact combination of columns, relative to the columns' sizes."""

# Columns are tested in batches, and the work beyond a batch's first aliased column is wasted. Aliased columns tend to
# come in runs, so the batch after one is small, and batches then grow for as long as none is found.
_BATCH_AFTER_ALIASED = 8
_BATCH_GROWTH = 4

_FRESH_QR_RATIO = 4
"""A new QR of the nonzero rows beats updating the whole triangle while their number squared is below this × width."""
_UPDATE_BLOCK = 16
"""How many reflections LAPACK applies at a time when it updates a triangle. It affects only the speed."""


class Rank(NamedTuple):
    """The outcome of the rank test: which of the tested columns are kept, and the triangle to go with them."""

    factor: Floats
    """A triangle of the same data in which the row of each aliased column is zero."""
    kept: Bools
    inverse: Floats
    """The inverse of the kept rows and columns, with zeros for the rest."""


def reveal_rank(factor: Floats, count: int, scales: Floats, rounding: Floats | None = None) -> Rank:
    """Test the first `count` columns, in order, so that of two collinear columns the later one goes.

    Column j is aliased when |Rⱼⱼ| ≤ TOLERANCE·(sⱼ + Σ|cₖ|sₖ), where c regresses it on the kept columns before it:
    the most that rounding those columns could leave of it. Column j of R⁻¹ is (−c, 1)/Rⱼⱼ, which gives the test.

    Data stored with fewer digits brings `rounding`, a matrix N for which ‖N·c‖ is the size of the error in X·c.
    Column j is then also aliased when that error could account for all of Rⱼⱼ: when ‖N·(column j of R⁻¹)‖ ≥ 1.
    """
    kept = np.ones(count, bool)
    inverse, singular = lapack.dtrtri(factor[:count, :count])
    if not singular and _noise(inverse, scales, rounding).max() < 1:
        return Rank(factor, kept, inverse)
    factor = factor.copy()
    inverse = np.zeros((count, count), order="F")
    height = 1 + int(np.flatnonzero(factor.any(axis=1)).max(initial=0))
    start = 0
    batch = count
    while start < count:
        # Invert a batch of columns, as far as the first aliased one. A tiny diagonal shows one without any inverting.
        stop = min(count, start + batch)
        tiny = np.abs(factor.diagonal()[start:stop]) <= TOLERANCE * scales[start:stop]
        first_tiny = start + int(tiny.argmax()) if tiny.any() else stop
        reached = _extend_inverse(inverse, factor, start, first_tiny, scales, rounding)
        if reached < stop:
            kept[reached] = False
            height = _empty_row(factor, reached, height)
            start = reached + 1
            batch = _BATCH_AFTER_ALIASED
        else:
            start = stop
            batch *= _BATCH_GROWTH
    return Rank(factor, kept, inverse)


def _noise(inverse: Floats, scales: Floats, rounding: Floats | None) -> Floats:
    """For some columns of R⁻¹, the rounding error as a share of what is new in the design's column."""
    noise = blas.dgemv(TOLERANCE, np.abs(inverse), scales[: len(inverse)], trans=1)
    if rounding is None:
        return noise
    return np.maximum(noise, norms(multiply(rounding[:, : len(inverse)], inverse)))


def _extend_inverse(
    inverse: Floats, factor: Floats, start: int, stop: int, scales: Floats, rounding: Floats | None
) -> int:
    """Fill columns of the inverse from `start`, up to `stop` or the first aliased one, and say where it stopped."""
    if start == stop:
        return stop
    corner = lapack.dtrtri(factor[start:stop, start:stop])[0]
    above = multiply(inverse[:, :start], factor[:start, start:stop])[:start]
    columns = np.vstack([-multiply(above, corner), corner])
    # The test is negated so that a NaN, which comes of overflow, counts as aliased.
    aliased = ~(_noise(columns, scales, rounding) < 1)
    passed = int(aliased.argmax()) if aliased.any() else stop - start
    inverse[:stop, start : start + passed] = columns[:, :passed]
    return start + passed


def _empty_row(factor: Floats, row: int, height: int) -> int:
    """Rotate a row into the triangle below it, dropping the rounding error on its diagonal.

    Rows from `height` on are zero, as most are with far more columns than rows of data. Returns the new height.
    """
    rest = factor[row : row + 1, row + 1 :]
    below = factor[row + 1 :, row + 1 :]
    if rest.any():
        if (height - row) ** 2 < _FRESH_QR_RATIO * len(below) and height < len(factor):
            below[: height - row] = qr(factor[row:height, row + 1 :], mode="r", check_finite=False)[0]
            height += 1
        else:
            below[:] = lapack.dtpqrt(0, min(_UPDATE_BLOCK, len(below)), below, rest)[0]
            height = len(factor)
    factor[row] = 0
    return height


def uncentred_norms(factor: Floats, shift: Floats, centred: Floats | None = None) -> Floats:
    """The norms of the columns before their shift was taken off."""
    centred = norms(factor[1:]) if centred is None else centred
    return np.hypot(centred, factor[0] + shift * factor[0, 0])
