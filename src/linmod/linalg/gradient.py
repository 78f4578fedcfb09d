"""The residuals and the gradient of a large sample with some 20 more bits than float64, at the speed of BLAS.

Each factor of a product is split into a leading part on a coarse grid, and the small rest (Ozaki). Products of leading
parts, and their sums, have so few bits that float64 holds them exactly. Only the small rests are rounded.
"""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.compensated import Pair, add, exact_total, two_product, two_sum
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows
from linmod.threads import as_they_come

_BITS = 19
"""Two leading parts have 38 bits together, which leaves room to add 2¹⁴ such products."""
_TALLEST = 2**14
_VALUES_AT_ONCE = 2**18
"""A piece of this many values stays in the cache."""
_SHORTEST = 512
"""With fewer rows in a piece, the calls would cost more than the arithmetic."""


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
    ranges = [(1.0, 1.0), *((column.min(), column.max()) for column in rows.columns[1:])]
    lowest, highest = np.array(ranges).T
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


class _Entries(NamedTuple):
    """Some rows of S, split on the grids. Each matrix has a row for each of a row's entries."""

    leading: Floats
    rest: Floats
    targets: list[Ints]
    """For each indicator block, the column of S that each row's entry is in."""


class _Splitter:
    """The grids of one block. A row's entries are its plain columns, and then one for each indicator block."""

    def __init__(self, layout: Layout, multipliers: Pair, centres: Floats, bounds: Floats) -> None:
        self.layout = layout
        plain_inputs, self.plain_columns = np.array(layout.plain).T
        self.inputs = [*plain_inputs.tolist(), *(block.input_column for block in layout.indicator_blocks)]
        # `bincount` takes no negative numbers, so the baselines' slot is given by its position from the start.
        self.blocks = [own._replace(targets=own.targets % len(multipliers.high)) for own in layout.indicator_blocks]
        self.centres = centres[self.inputs]
        self.anchors = _anchor(bounds[self.inputs])

        # The constant takes up the centres. Every product of leading parts must lie on one grid, so each column's
        # multiplier is rounded in inverse proportion to the column's own step.
        high, low = multipliers.high.copy(), multipliers.low.copy()
        if layout.shiftable:
            own = self.centres[: len(self.plain_columns)]
            taken_up = np.concatenate([*two_product(own, high[self.plain_columns]), own * low[self.plain_columns]])
            high[0], low[0] = exact_total([high[0], low[0], *taken_up])
        sizes = np.ones(len(high))
        powers = np.ldexp(1.0, np.frexp(bounds)[1])
        sizes[self.plain_columns] = powers[plain_inputs]
        for block in layout.indicator_blocks:
            sizes[block.targets] = powers[block.input_column]
        leading = _leading(high * sizes, np.abs(high * sizes).max()) / sizes
        # The three columns are the multipliers' leading parts, their rests, and the multipliers whole.
        self.multipliers = np.array([leading, (high - leading) + low, high]).T
        self.of_plain = np.asfortranarray(self.multipliers[self.plain_columns])

    def sums(self, rows: Rows) -> Pair:
        """As for `split_gradient`, but of the centred columns."""
        entries = self._split(rows)
        residual = weighted = self._residuals(entries)
        if rows.weights is not None:
            product, error = two_product(rows.weights, residual.high)
            weighted = Pair(product, error + rows.weights * residual.low)
        sums = self._products(entries, weighted)
        # Squares cannot cancel, so their sum needs no extra precision.
        sums.low[-1] = (residual.high * weighted.high).sum()
        return sums

    def _split(self, rows: Rows) -> _Entries:
        leading, rest = np.empty((2, len(self.inputs), len(rows)))
        for entry, input_column in enumerate(self.inputs):
            values, anchor = rows.columns[input_column], self.anchors[entry]
            if input_column == 0:
                leading[entry], rest[entry] = 1, 0
                continue
            # One addition takes off the centre and rounds to the grid. The subtractions after it are exact.
            rounded = np.add(values, anchor - self.centres[entry], out=leading[entry])
            np.subtract(values, np.subtract(rounded, anchor - self.centres[entry], out=rest[entry]), out=rest[entry])
            rounded -= anchor
        return _Entries(leading, rest, [self.layout.targets(block, rows.codes) for block in self.blocks])

    def _residuals(self, entries: _Entries) -> Pair:
        """S·multipliers. The products of leading parts are summed apart from the others, and so exactly."""
        leading, rest, targets = entries
        plain = len(self.plain_columns)
        exact, small = multiply(leading[:plain].T, self.of_plain[:, :2]).T
        small += multiply(rest[:plain].T, self.of_plain[:, 2:])[:, 0]
        first, second, whole = self.multipliers.T
        for entry, columns in enumerate(targets, plain):
            if self.inputs[entry] == 0:  # the constant
                exact += first.take(columns)
                small += second.take(columns)
            else:
                exact += leading[entry] * first.take(columns)
                small += leading[entry] * second.take(columns) + rest[entry] * whole.take(columns)
        return two_sum(exact, small)

    def _products(self, entries: _Entries, weighted: Pair) -> Pair:
        """Sᵀ times the weighted residuals, which are split into the same three parts as the multipliers."""
        leading, rest, targets = entries
        plain = len(self.plain_columns)
        parts = np.empty((3, len(weighted.high)))
        parts[0] = _leading(weighted.high, np.abs(weighted.high).max())
        parts[1] = (weighted.high - parts[0]) + weighted.low
        parts[2] = weighted.high
        count = len(self.multipliers)
        high, low = np.zeros((2, count + 1))
        high[self.plain_columns], low[self.plain_columns] = multiply(leading[:plain], parts[:2].T).T
        low[self.plain_columns] += multiply(rest[:plain], parts[2:].T)[:, 0]
        for entry, columns in enumerate(targets, plain):
            products = parts[0], parts[1]
            if self.inputs[entry] != 0:
                products = leading[entry] * parts[0], leading[entry] * parts[1] + rest[entry] * parts[2]
            for total, values in zip((high, low), products):
                total[:count] += np.bincount(columns, values, count)
        return Pair(high, low)

    def uncentred(self, sums: Pair) -> Pair:
        """The sums of the columns as the data has them."""
        centres = np.zeros(len(sums.high))
        centres[self.plain_columns] = self.centres[: len(self.plain_columns)]
        product, error = two_product(centres, np.full(len(centres), sums.high[0]))
        return add(sums, Pair(product, error + centres * sums.low[0]))
