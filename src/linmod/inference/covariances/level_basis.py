"""An orthonormal basis of a design with one large factor, in which each row has only a few entries.

The rows of Q are dense, so a sum of their products costs the square of the number of levels for every row. But the
factor's indicators, each over the root of its level's weight, are orthonormal too, and a few dense columns complete
them to a basis of the same space. Sums are taken on that basis and rotated to Q's once. Unlike cross products of the
design's own columns, they lose no digits to collinearity.
"""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.fit.result import Fit
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import cross_product, dense, multiply
from linmod.linalg.rows import Rows
from linmod.linalg.subspace import orthonormal

_FEWEST_LEVELS = 40
"""With fewer, dense products are about as fast, and need no pass to find this basis."""
_LEVELS_PER_OTHER = 4
"""The basis pays only if the levels outnumber the other columns by this much."""
_SPANNED = 1e-11
"""An indicator of unit length whose fitted part is this close to 1 is in the design, and accurately so."""
_DENSE_ABOVE = 0.1
"""From this share of nonzero entries, a dense cross product is faster than a sparse one."""


@dataclass(frozen=True, eq=False)
class LevelBasis:
    """A column for each level of the factor, and then the others. It holds no rows, so it may go to any worker."""

    layout: Layout
    shift: Floats
    factor: int
    inverse_weights: Floats
    """One over each level's total weight; zero for a level with no rows."""
    to_others: Floats
    """The matrix that takes shifted rows of the design to the other columns."""
    rotation: Floats
    """The direction of each column, in a row."""

    def levels(self, rows: Rows) -> Ints:
        return rows.codes[self.factor].astype(np.intp)

    def others(self, rows: Rows) -> list[Floats]:
        """The columns that are not levels', unweighted."""
        return [self.layout.times_vector(rows, other, self.shift) for other in self.to_others.T]

    def entries(self, rows: Rows, scale: Floats) -> Floats:
        """Each row's entry in its level's column, and then those in the other columns, times its scale."""
        return (np.vstack([np.sqrt(self.inverse_weights).take(self.levels(rows)), *self.others(rows)]) * scale).T

    def matrix(self, rows: Rows, scale: Floats) -> sparse.csr_array:
        entries = self.entries(rows, scale)
        columns = np.empty(entries.shape, np.intp)
        columns[:, 0] = self.levels(rows)
        columns[:, 1:] = np.arange(len(self.inverse_weights), len(self.rotation))
        return sparse_rows(entries, columns, len(self.rotation))


def rotated(meat: Floats, rotation: Floats) -> Floats:
    """A sum of products of rows of a `LevelBasis`, as the same sum for the rows of Q."""
    return multiply(rotation.T, multiply(meat, rotation))


def level_basis(fit: Fit) -> LevelBasis | None:
    """One pass. None unless most of the design is the main effect of one large factor."""
    layout, qr = fit.sample.layout, fit.qr
    alone = [own.factors[0] for own in layout.indicator_blocks if own.input_column == 0 and len(own.factors) == 1]
    if fit.sample.absorbed is not None or not alone:
        return None
    factor = max(alone, key=layout.sizes.__getitem__)
    count = layout.sizes[factor]
    if count < max(_FEWEST_LEVELS, _LEVELS_PER_OTHER * (qr.rank - count)):
        return None

    sums: Floats = fit.sample.over_rows(partial(_sum_by_level, layout, qr.shift, factor), add)
    weights = sums[:, qr.roles.constant]
    is_used = weights > 0
    inverse_weights = 1 / np.where(is_used, weights, np.inf)
    indicators = multiply(sparse.csr_array(sums), qr.to_directions) * np.sqrt(inverse_weights)[:, None]
    if not np.allclose(np.square(indicators).sum(axis=1), is_used, rtol=0, atol=_SPANNED):
        return None  # Some contrasts fit fewer effects than there are levels.

    # Almost any vectors complete the basis once the indicators are taken out. A second round removes rounding error.
    others: Floats = np.random.default_rng(0).standard_normal((qr.rank, qr.rank - np.count_nonzero(is_used)))
    for _ in range(2):
        others = orthonormal(others - multiply(indicators.T, multiply(indicators, others)))
    to_others = multiply(qr.to_directions, others)
    return LevelBasis(layout, qr.shift, factor, inverse_weights, to_others, np.vstack([indicators, others.T]))


def _sum_by_level(layout: Layout, shift: Floats, factor: int, rows: Rows) -> Floats:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return dense(layout.group_sums(rows, weights, rows.codes[factor].astype(np.intp), layout.sizes[factor], shift))


def sparse_rows(values: Floats, columns: Ints, width: int) -> sparse.csr_array:
    """The matrix whose rows have these values in these columns."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(values), width))


def cross_rows(left: sparse.csr_array, right: sparse.csr_array) -> Floats:
    """leftᵀ·right, by whichever of the dense and sparse products is cheaper."""
    if left.nnz > _DENSE_ABOVE * left.shape[0] * left.shape[1]:
        return cross_product(dense(left), dense(right))
    return cross_product(left, right)
