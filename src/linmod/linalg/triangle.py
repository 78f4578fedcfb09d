"""The R factor of a tall matrix, a panel of rows at a time."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.layout import Layout, multiply
from linmod.linalg.rows import Rows

PANEL = 4000  # not a power of two, at which the columns would compete for the same cache lines
_UNTHREADED_SIZE = 8000
"""OpenBLAS shares out a rank-one update of over 8,192 elements among threads, which costs more than it gains."""
_NARROW = 20
_PRECONDITION_FROM_WIDTH = 8
_PRECONDITION_FROM_PANELS = 2
_MAX_GRAM_CONDITION = 30.0


class Triangle(NamedTuple):
    """The R factor of √w·(X − shift), where column 0 is the constant if any shift is not zero."""

    factor: Floats
    shift: Floats

    def unshifted(self) -> Floats:
        factor = self.factor.copy()
        factor[0] += self.shift * factor[0, 0]
        return factor

    def merge(self, other: "Triangle") -> "Triangle":
        moved = other.factor.copy()
        moved[0] += (other.shift - self.shift) * moved[0, 0]
        return Triangle(householder(np.vstack([self.factor, moved])), self.shift)


def norms(matrix: Floats, axis: int = 0) -> Floats:
    """Euclidean norms, even where squares would overflow or underflow."""
    if matrix.size > 256:
        result = np.sqrt(np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix))
        extreme = ~((result > 1e-140) & (result < 1e140))
        result[extreme] = np.hypot.reduce(matrix.compress(extreme, 1 - axis), axis, initial=0.0)
        return result
    return np.hypot.reduce(matrix, axis, initial=0.0)


@lru_cache(maxsize=8)
def _upper_mask(width: int) -> Bools:
    return np.asfortranarray(np.tri(width, dtype=bool).T)


def _packed(matrix: Floats) -> Floats:
    """LAPACK's QR, with R in the upper triangle. Unblocked reflections are twice as fast while they run unthreaded."""
    if matrix.size <= _UNTHREADED_SIZE:
        return lapack.dgeqrf(matrix, overwrite_a=True)[0]
    width = matrix.shape[1]
    block = 4 if width <= _NARROW else 16 if width <= 80 else 32 if width <= 800 else 96
    return lapack.dgeqrt(min(block, *matrix.shape), matrix, overwrite_a=True)[0]


def householder(matrix: Floats) -> Floats:
    """The square R factor of a matrix, which is overwritten if it is column-major."""
    height, width = matrix.shape
    if height < width:
        matrix = np.vstack([matrix, np.zeros((width - height, width))])
    if width <= _NARROW and matrix.size > 2 * _UNTHREADED_SIZE:
        matrix = factor_segments(matrix)[0]
    return _packed(matrix)[:width] * _upper_mask(width)


def factor_segments(matrix: Floats, cuts: Sequence[int] = ()) -> tuple[Floats, Ints, Ints]:
    """Cut a matrix before these rows, and wherever else speed asks for it, and reduce each segment to its triangle.

    Returns the triangles, stacked; and for each of their rows, its segment's start and its place in the triangle.
    """
    height, width = matrix.shape
    step = min(PANEL, _UNTHREADED_SIZE // width) if width <= _NARROW else PANEL
    edges = [0, *cuts, height]
    bounds = np.array([*(start for ends in pairwise(edges) for start in range(*ends, step)), height])
    lengths = np.minimum(bounds[1:] - bounds[:-1], width)
    offsets = lengths.cumsum() - lengths
    stacked = np.empty((lengths.sum(), width))
    for start, stop, offset, length in zip(bounds.tolist(), bounds[1:].tolist(), offsets.tolist(), lengths.tolist()):
        stacked[offset : offset + length] = _packed(matrix[start:stop])[:length]
    ranks = np.arange(len(stacked)) - offsets.repeat(lengths)
    stacked *= _upper_mask(width)[ranks]
    return stacked, bounds[:-1].repeat(lengths), ranks


def weighted_panel(layout: Layout, rows: Rows, input_shift: Floats | None, order: Ints | None = None) -> Floats:
    panel = layout.scatter(rows, input_shift, order)
    if rows.weights is not None:
        panel *= np.sqrt(rows.weights if order is None else rows.weights.take(order))[:, None]
    return panel


def _panel_height(width: int) -> int:
    return max(PANEL * max(1, 32 // width), 4 * width)


def factor_rows(layout: Layout, rows: Rows, input_shift: Floats | None) -> Floats:
    """The R factor of the layout's S over these rows."""
    least = max(PANEL, 4 * layout.indicator_width)
    if layout.indicator_width >= _PRECONDITION_FROM_WIDTH and len(rows) >= _PRECONDITION_FROM_PANELS * least:
        # Indicators need a larger sample, or a rare level will be missing from it.
        sample_size = least if layout.indicator_blocks else max(1024, 6 * layout.indicator_width)
        factor = _preconditioned_cholesky(layout, rows, input_shift, sample_size)
        if factor is not None:
            return factor
    height = _panel_height(layout.indicator_width)
    if len(rows) <= height:
        return householder(weighted_panel(layout, rows, input_shift))
    pending: list[Floats] = []
    for panel in rows.slices(height):
        if len(pending) * layout.indicator_width >= height:
            pending = [householder(np.vstack(pending))]
        pending.append(householder(weighted_panel(layout, panel, input_shift)))
    return householder(np.vstack(pending))


def _preconditioned_cholesky(layout: Layout, rows: Rows, input_shift: Floats | None, size: int) -> Floats | None:
    """Cholesky QR of S·P⁻¹, where P is the Householder triangle of a sample of `size` rows.

    S·P⁻¹ is then nearly orthogonal, so its Gram matrix loses no digits. That is checked, and None means it failed.
    """
    sample = np.random.default_rng(0).integers(len(rows), size=size)
    sample.sort()
    guide = householder(weighted_panel(layout, rows[sample], input_shift))
    if not (np.abs(guide.diagonal()) > 1e-9 * norms(guide)).all():
        return None
    inverse = lapack.dtrtri(guide)[0]
    # Multiplying by the inverse is faster than solving, and as stable where the guide is well conditioned.
    invertible = (norms(inverse, 1) * norms(guide)).max() <= 30
    gram = np.zeros(guide.shape, order="F")
    for part in rows.slices(_panel_height(layout.indicator_width)):
        panel = weighted_panel(layout, part, input_shift)
        if invertible:
            panel = blas.dtrmm(1.0, inverse, panel, side=1, overwrite_b=True)
        else:
            panel = blas.dtrsm(1.0, guide, panel, side=1, overwrite_b=True)
        gram += blas.dsyrk(1.0, panel, trans=1, lower=True).T  # OpenBLAS fills the lower half faster
    upper, failed = lapack.dpotrf(gram)
    if failed or not np.isfinite(upper).all():
        return None
    eigenvalues = lapack.dsyev(gram, compute_v=False)[0]
    return multiply(upper, guide) if eigenvalues[-1] <= _MAX_GRAM_CONDITION * eigenvalues[0] else None
