"""The residuals and the gradient of a large sample with some 20 more bits than float64, at the speed of BLAS.

Each factor of a product is split into a leading part on a coarse grid, and the small rest (Ozaki). Products of leading
parts, and their sums, have so few bits that float64 holds them exactly. Only the small rests are rounded.
"""

import math

import numpy as np

from linmod.arrays import Floats
from linmod.linalg.compensated import Pair, add, two_product, two_sum
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows
from linmod.threads import as_they_come

_BITS = 19
"""Two leading parts have 38 bits together, which leaves room to add 2¹⁴ such products."""
_TALLEST = 2**14
_VALUES_AT_ONCE = 2**16
"""Three arrays of this many values stay in the cache."""
_SHORTEST = 512


def _anchor(bound: Floats) -> Floats:
    """A number whose last bit is the grid's step, for values up to the bound. Adding it rounds them to the grid."""
    return np.ldexp(1.5, np.frexp(bound)[1] + 52 - _BITS)


def _leading(values: Floats, bound: Floats) -> Floats:
    anchor = _anchor(bound)
    return (values + anchor) - anchor


def split_gradient(layout: Layout, multipliers: Pair, rows: Rows) -> Pair:
    """Sᵀ·W·r, a slot for the baselines, and rᵀ·W·r, where r = S·multipliers."""
    height = min(_TALLEST, max(_SHORTEST, _VALUES_AT_ONCE // layout.entries_per_row))
    # A block's values are split about their own centre, so that a large mean costs none of the extra bits.
    lowest, highest = (np.array([extreme(column) for column in rows.columns]) for extreme in (np.min, np.max))
    centres: Floats = np.zeros(len(lowest))
    if layout.shiftable:
        centres[list(layout.shiftable)] = (lowest / 2 + highest / 2)[list(layout.shiftable)]
    # The grid may be no finer than the centre's own last bits.
    bounds = np.maximum(np.maximum(highest - centres, centres - lowest), np.abs(centres) * 2.0 ** (_BITS - 50))
    centres = _leading(centres, bounds)
    splitter = _Splitter(layout, multipliers, centres, bounds)
    total = Pair(*np.zeros((2, len(multipliers.high) + 1)))
    for part in as_they_come(splitter.sums, rows.slices(height), len(rows) * layout.entries_per_row):
        total = add(total, part)
    return splitter.uncentred(total)


class _Splitter:
    """The grids of one block. A row's entries are its plain columns, and then one for each indicator block."""

    def __init__(self, layout: Layout, multipliers: Pair, centres: Floats, bounds: Floats) -> None:
        self.layout = layout
        plain_inputs, self.plain_columns = np.array(layout.plain).T
        self.inputs = [*plain_inputs.tolist(), *(block.input_column for block in layout.indicator_blocks)]
        self.centres = centres[self.inputs]
        self.anchors = _anchor(bounds[self.inputs])[:, None]

        # The constant takes up the centres. Every product of leading parts must lie on one grid, so each column's
        # multiplier is rounded in inverse proportion to the column's own step.
        high, low = multipliers.high.copy(), multipliers.low.copy()
        if layout.shiftable:
            own = self.centres[: len(self.plain_columns)]
            parts = [
                high[0],
                low[0],
                *np.concatenate([*two_product(own, high[self.plain_columns]), own * low[self.plain_columns]]),
            ]
            high[0] = math.fsum(parts)
            low[0] = math.fsum([*parts, -high[0]])
        sizes = np.ones(len(high))
        powers = np.ldexp(1.0, np.frexp(bounds)[1])
        sizes[self.plain_columns] = powers[plain_inputs]
        for block in layout.indicator_blocks:
            sizes[block.targets] = powers[block.input_column]
        leading = _leading(high * sizes, np.abs(high * sizes).max()) / sizes
        self.multipliers = np.column_stack([leading, (high - leading) + low, high])
        self.of_plain = np.asfortranarray(self.multipliers[self.plain_columns])

    def sums(self, rows: Rows) -> Pair:
        """As for `split_gradient`, but of the centred columns."""
        leading, rest = np.empty((2, len(self.inputs), len(rows)))
        for entry, input_column in zip(rest, self.inputs):
            entry[:] = rows.columns[input_column]
        offsets = self.anchors - self.centres[:, None]
        np.add(rest, offsets, out=leading)
        rest -= leading - offsets
        leading -= self.anchors

        plain = len(self.plain_columns)
        exact, small = multiply(leading[:plain].T, self.of_plain[:, :2]).T
        small += multiply(rest[:plain].T, self.of_plain[:, 2:])[:, 0]
        targets = [self.layout.targets(block, rows.codes) for block in self.layout.indicator_blocks]
        for entry, columns in enumerate(targets, plain):
            first, second, whole = self.multipliers.take(columns, axis=0).T
            exact += leading[entry] * first
            small += leading[entry] * second + rest[entry] * whole
        residual = weighted = two_sum(exact, small)
        if rows.weights is not None:
            product, error = two_product(rows.weights, residual.high)
            weighted = Pair(product, error + rows.weights * residual.low)

        parts = np.empty((3, len(rows)))
        parts[0] = _leading(weighted.high, np.abs(weighted.high).max())
        parts[1] = (weighted.high - parts[0]) + weighted.low
        parts[2] = weighted.high
        count = len(self.multipliers)
        high, low = np.zeros((2, count + 1))
        high[self.plain_columns], low[self.plain_columns] = multiply(leading[:plain], parts[:2].T).T
        low[self.plain_columns] += multiply(rest[:plain], parts[2:].T)[:, 0]
        for entry, columns in enumerate(targets, plain):
            # `bincount` takes no negative numbers, so the baselines are counted first and then rolled to the end.
            products = leading[entry] * parts[0], leading[entry] * parts[1] + rest[entry] * parts[2]
            for total, values in zip((high, low), products):
                total[:count] += np.roll(np.bincount(columns + 1, values, count), -1)
        # Squares cannot cancel, so their sum needs no extra precision.
        low[-1] = (residual.high * weighted.high).sum()
        return Pair(high, low)

    def uncentred(self, sums: Pair) -> Pair:
        """The sums of the columns as the data has them."""
        centres = np.zeros(len(sums.high))
        centres[self.plain_columns] = self.centres[: len(self.plain_columns)]
        product, error = two_product(centres, np.full(len(centres), sums.high[0]))
        return add(sums, Pair(product, error + centres * sums.low[0]))
