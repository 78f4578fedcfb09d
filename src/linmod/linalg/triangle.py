"""The R factor of a tall matrix, which the rest of linmod calls its triangle.

R has the same cross products as the matrix, so it holds all that least squares needs. The triangle of stacked triangles
is that of all their rows, so a tall matrix can be reduced a panel of rows at a time.

S is a layout's indicator matrix: the design before any contrasts, with the response beside it (see `Layout`).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from linmod.arrays import Bools, Floats, Ints
from linmod.errors import DataError
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import gram_of, multiply
from linmod.linalg.rows import Rows
from linmod.threads import as_they_come, in_parallel, is_sharing

PANEL = 4000
"""The rows that are reduced at a time. At a power of two, the columns would compete for the same cache lines."""
_PANEL_WIDTH = 32
"""The width for which a panel fills the cache. A narrower matrix takes several panels at a time."""
_MIN_ROWS_PER_COLUMN = 4
"""A panel has to be several times as tall as its triangle, or reducing it would gain little."""

_UNTHREADED_SIZE = 8000
"""OpenBLAS shares out a rank-one update of over 8,192 elements among threads, which costs more than it gains."""
_SIZE_IN_CACHE = 40_000
"""Where linmod's own threads share the work, BLAS has none, and the limit is the cache."""
_NARROW = 20
"""Up to this width, it is fastest to cut a matrix into segments that are small enough to run unthreaded."""
_REFLECTIONS_PER_BLOCK = ((_NARROW, 4), (80, 16), (800, 32), (math.inf, 96))
"""(Greatest width, block size) for LAPACK's blocked QR. The best block grows with the matrix."""

_FEW_FOR_HYPOT = 256
"""`hypot` cannot overflow but is slow. On this few values it still beats summing squares and checking the sums."""
# Between these norms, squares neither overflow nor lose digits to underflow.
_SMALLEST_SAFE_NORM = 1e-140
_LARGEST_SAFE_NORM = 1e140

# Cholesky QR saves arithmetic but has to factorise a sample first, so it pays only for a matrix this wide and tall.
_PRECONDITION_FROM_WIDTH = 5
_PRECONDITION_FROM_PANELS = 2
# A sample of numeric columns that is this large nearly always has the shape of the whole.
_SMALLEST_SAMPLE = 1024
_SAMPLE_ROWS_PER_COLUMN = 6
_SAMPLE_COLLINEARITY = 1e-9
"""If less than this share of a column is new in the sample, its triangle is too nearly singular to precondition."""
_MAX_ROOT_VIF_TO_INVERT = 1000
"""Beyond this a fit is refined or a column may be aliased, and both rely on Householder's smaller errors."""
_SHARE_TO_REPLACE = 0.25
"""A column is replaced by its residual if less than this share of its length is new."""
_MAX_ROOT_VIF_FOR_GRAM = 30.0
"""Cholesky magnifies rounding errors by the square of this, which leaves 13 digits."""


class Triangle(NamedTuple):
    """The R factor of √w·(X − shift), where column 0 is the constant if any shift is not zero.

    The constant's column of R is zero below row 0, so a change of shift changes only that row.
    """

    factor: Floats
    shift: Floats

    def unshifted(self) -> Floats:
        """The R factor of √w·X."""
        factor = self.factor.copy()
        factor[0] += self.shift * factor[0, 0]
        return factor

    def merge(self, other: "Triangle") -> "Triangle":
        """The triangle of both sets of rows, at this one's shift."""
        moved = other.factor.copy()
        moved[0] += (other.shift - self.shift) * moved[0, 0]
        return Triangle(householder(np.vstack([self.factor, moved])), self.shift)


class StackedTriangles(NamedTuple):
    """The triangles of a matrix's segments, one below another. Each field has an entry for each of their rows."""

    values: Floats
    segment_start: Ints
    """The row of the matrix at which this row's segment starts."""
    row_in_triangle: Ints
    """This row's place in its own triangle, which is also how many zeros it starts with."""


def norms(matrix: Floats, axis: int = 0) -> Floats:
    """Euclidean norms of the columns (or with axis 1 the rows), even where squares would overflow or underflow."""
    if matrix.size <= _FEW_FOR_HYPOT:
        return np.hypot.reduce(matrix, axis, initial=0.0)
    result = np.sqrt(np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix))
    extreme = ~((result > _SMALLEST_SAFE_NORM) & (result < _LARGEST_SAFE_NORM))
    if extreme.any():
        result[extreme] = np.hypot.reduce(matrix.compress(extreme, 1 - axis), axis, initial=0.0)
    return result


@lru_cache(maxsize=8)
def _upper_mask(width: int) -> Bools:
    mask = np.asfortranarray(np.tri(width, dtype=bool).T)
    mask.setflags(write=False)
    return mask


def _unthreaded_size() -> int:
    return _SIZE_IN_CACHE if is_sharing() else _UNTHREADED_SIZE


def _packed(matrix: Floats) -> Floats:
    """LAPACK's QR, with R in the upper triangle. Unblocked reflections are twice as fast while they run unthreaded."""
    if matrix.size <= _unthreaded_size():
        return lapack.dgeqrf(matrix, overwrite_a=True)[0]
    height, width = matrix.shape
    block = next(size for widest, size in _REFLECTIONS_PER_BLOCK if width <= widest)
    return lapack.dgeqrt(min(block, height, width), matrix, overwrite_a=True)[0]


def householder(matrix: Floats) -> Floats:
    """The square R factor of a matrix, which is overwritten if it is column-major."""
    height, width = matrix.shape
    if height < width:
        matrix = np.vstack([matrix, np.zeros((width - height, width))])
    if width <= _NARROW and matrix.size > 2 * _unthreaded_size():
        matrix = factor_segments(matrix).values
    return _packed(matrix)[:width] * _upper_mask(width)


def factor_segments(matrix: Floats, cuts: Sequence[int] = ()) -> StackedTriangles:
    """Cut a matrix before these rows, and wherever else speed asks for it, and reduce each segment to its triangle."""
    height, width = matrix.shape
    longest = min(PANEL, _unthreaded_size() // width) if width <= _NARROW else PANEL
    segment_starts = [start for first, stop in pairwise([0, *cuts, height]) for start in range(first, stop, longest)]
    bounds = np.array([*segment_starts, height])
    # A segment with fewer rows than columns has a triangle of only that many rows.
    lengths = np.minimum(bounds[1:] - bounds[:-1], width)
    offsets = lengths.cumsum() - lengths
    stacked = np.empty((lengths.sum(), width))
    for start, stop, offset, length in zip(segment_starts, bounds[1:].tolist(), offsets.tolist(), lengths.tolist()):
        stacked[offset : offset + length] = _packed(matrix[start:stop])[:length]
    # LAPACK leaves its reflections below each diagonal. Clearing them all at once is faster than one by one.
    row_in_triangle = np.arange(len(stacked)) - offsets.repeat(lengths)
    stacked *= _upper_mask(width)[row_in_triangle]
    return StackedTriangles(stacked, bounds[:-1].repeat(lengths), row_in_triangle)


def weighted_panel(layout: Layout, rows: Rows, input_shift: Floats | None, order: Ints | None = None) -> Floats:
    """√w·S over these rows, shifted, and in the given order."""
    panel = layout.scatter(rows, input_shift, order)
    if rows.weights is not None:
        weights = rows.weights if order is None else rows.weights.take(order)
        panel *= np.sqrt(weights)[:, None]
    return panel


def _panel_height(width: int) -> int:
    return max(PANEL * max(1, _PANEL_WIDTH // width), _MIN_ROWS_PER_COLUMN * width)


def factor_rows(layout: Layout, rows: Rows, input_shift: Floats | None) -> Floats:
    """The R factor of √w·S over these rows: by Cholesky QR if that is faster and proves accurate, or by Householder."""
    width = layout.indicator_width
    one_panel = max(PANEL, _MIN_ROWS_PER_COLUMN * width)
    if width >= _PRECONDITION_FROM_WIDTH and len(rows) >= _PRECONDITION_FROM_PANELS * one_panel:
        # Indicators need a larger sample, or a rare level will be missing from it.
        sample_size = one_panel if layout.indicator_blocks else max(_SMALLEST_SAMPLE, _SAMPLE_ROWS_PER_COLUMN * width)
        factor = _preconditioned_cholesky(layout, rows, input_shift, sample_size)
        if factor is not None:
            return factor
    height = _panel_height(width)
    if len(rows) <= height:
        return householder(weighted_panel(layout, rows, input_shift))

    def reduced(panel: Rows) -> Floats:
        return householder(weighted_panel(layout, panel, input_shift))

    triangles: list[Floats] = []
    # Merge the triangles whenever they fill a panel themselves, so that memory does not grow with the rows.
    for run in rows.slices(height * (height // width)):
        earlier = [householder(np.vstack(triangles))] if triangles else []
        # LAPACK shares out the work on a wide panel itself.
        triangles = earlier + in_parallel(reduced, list(run.slices(height)), len(run) if width <= _NARROW else 0)
    return householder(np.vstack(triangles))


def _preconditioned_cholesky(layout: Layout, rows: Rows, input_shift: Floats | None, size: int) -> Floats | None:
    """Cholesky QR of S·T, where T replaces some columns by their residuals on the earlier ones in a sample of rows.

    S·T is then far from collinear, so its Gram matrix loses few digits. That is checked, and None means it failed.
    """
    # The seed is fixed so that the same data always gives the same digits.
    sample = np.random.default_rng(0).integers(len(rows), size=size)
    sample.sort()
    of_sample = householder(weighted_panel(layout, rows.take(sample), input_shift))
    column_norms = norms(of_sample)
    if not (np.abs(of_sample.diagonal()) > _SAMPLE_COLLINEARITY * column_norms).all():
        return None
    if not _SMALLEST_SAFE_NORM < column_norms.min() <= column_norms.max() < _LARGEST_SAFE_NORM:
        return None
    if _root_vif(of_sample[:-1, :-1]) > _MAX_ROOT_VIF_TO_INVERT:
        return None
    to_residuals = lapack.dtrtri(of_sample)[0] * of_sample.diagonal()
    replaced = _columns_to_replace(of_sample)
    combinations = np.asfortranarray(to_residuals[:, replaced])

    def cross_products(part: Rows) -> Floats:
        panel = weighted_panel(layout, part, input_shift)
        panel[:, replaced] = multiply(panel, combinations)
        return gram_of(panel)

    parts = list(rows.slices(_gram_height(layout.indicator_width)))
    gram = np.zeros(of_sample.shape)
    for own in as_they_come(cross_products, parts, len(rows) * layout.indicator_width):
        gram += own
    upper, failed = lapack.dpotrf(gram)
    if failed or not np.isfinite(upper).all() or _root_vif(upper) > _MAX_ROOT_VIF_FOR_GRAM:
        return None
    transform = np.eye(len(upper))
    transform[:, replaced] = combinations
    return blas.dtrsm(1.0, transform, upper, side=1)


def _columns_to_replace(of_sample: Floats) -> Ints:
    """The last, since a response is so often well explained; and as few others as will do, since each costs time."""
    new_shares = np.abs(of_sample.diagonal()) / norms(of_sample)
    new_shares[-1] = 0
    replaced = np.flatnonzero(new_shares < _SHARE_TO_REPLACE)
    left = of_sample.copy()
    left[:, replaced] = np.diag(of_sample.diagonal())[:, replaced]
    # The sample's figure is held to half the limit, so that the whole seldom fails where the sample has passed.
    return replaced if 2 * _root_vif(left) <= _MAX_ROOT_VIF_FOR_GRAM else np.arange(1, len(left))


def _root_vif(upper: Floats) -> float:
    return float((norms(lapack.dtrtri(upper)[0], 1) * norms(upper)).max())


def _gram_height(width: int) -> int:
    """Taller than for Householder, since threads that hand the interpreter back and forth too often gain nothing."""
    return max(3 * PANEL * _PANEL_WIDTH // width, PANEL, 2 * width)


def too_large() -> DataError:
    return DataError("The design's values are too large for float64. Rescale the largest variables.")
