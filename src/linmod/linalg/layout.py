"""How design columns are made from source columns and level codes, and products with the matrix they form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from linmod.arrays import Floats, Ints
from linmod.linalg.rows import Rows, cell_index

_SPARSE_BELOW = 1 / 12


class IndicatorBlock(NamedTuple):
    """One source column, sent to a different column for each combination of some factors' levels."""

    input_column: int
    factors: tuple[int, ...]
    targets: Ints
    """The column for each cell, or -1 for none (a baseline)."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The matrix S·recode, in which a row of S has one entry for each plain column and at most one for each piece.

    Treatment coding needs no `recode`. Other contrasts are indicators in S, times their coding matrix in `recode`.
    """

    indicator_width: int
    """The number of columns of S."""
    plain: tuple[tuple[int, int], ...]
    """(source, column of S) for columns that no factor touches."""
    indicator_blocks: tuple[IndicatorBlock, ...] = ()
    sizes: tuple[int, ...] = ()
    shiftable: tuple[int, ...] = ()
    """Sources that may be shifted: they feed only a plain column, and column 0 is the constant."""
    recode: sparse.csr_array | None = None

    @property
    def width(self) -> int:
        return self.indicator_width if self.recode is None else self.recode.shape[1]

    @cached_property
    def input_count(self) -> int:
        return 1 + max(
            [input_column for input_column, _ in self.plain]
            + [indicators.input_column for indicators in self.indicator_blocks]
        )

    @cached_property
    def _plain_positions(self) -> tuple[Ints, Ints]:
        inputs, columns = np.array(self.plain).T
        return inputs, columns if self.recode is None else self.recode.indices[self.recode.indptr[columns]]

    def column_shift(self, input_shift: Floats) -> Floats:
        inputs, columns = self._plain_positions
        shift = np.zeros(self.width)
        shift[columns] = input_shift[inputs]
        return shift

    def input_shift(self, column_shift: Floats) -> Floats:
        inputs, columns = self._plain_positions
        shift = np.zeros(self.input_count)
        shift[inputs] = column_shift[columns]
        return shift

    def targets(self, indicators: IndicatorBlock, codes: Sequence[Ints]) -> Ints:
        single = len(indicators.factors) == 1
        return indicators.targets.take(
            codes[indicators.factors[0]] if single else cell_index(codes, self.sizes, indicators.factors)
        )

    def scatter(self, rows: Rows, input_shift: Floats | None = None, order: Ints | None = None) -> Floats:
        """S, unweighted and column-major, with its rows in the given order."""
        count, columns, codes = len(rows), rows.columns, rows.codes
        # The extra last column receives the baselines, whose target is -1.
        out = (np.zeros if self.indicator_blocks else np.empty)((self.indicator_width + 1, count))
        shifts = [0.0] * self.input_count if input_shift is None else input_shift.tolist()
        for input_column, column in self.plain:
            values = columns[input_column]
            if order is not None and values.strides != (0,):
                values = values.take(order, out=out[column], mode="wrap")  # the fastest mode
                if not shifts[input_column]:
                    continue
            np.subtract(values, shifts[input_column], out[column])
        if self.indicator_blocks:
            flat, positions = out.reshape(-1), np.arange(count)
            codes = codes if order is None else [code.take(order) for code in codes]
            for indicators in self.indicator_blocks:
                values = columns[indicators.input_column] if order is None else columns[indicators.input_column][order]
                flat[self.targets(indicators, codes) * count + positions] = values
        return out[:-1].T

    def matrix(self, rows: Rows, shift: Floats | None = None) -> Floats:
        """The dense matrix, less `shift` in each column."""
        scattered = self.scatter(rows, None if shift is None else self.input_shift(shift))
        return scattered if self.recode is None else scattered @ self.recode

    def entries(self, rows: Rows, shift: Floats | None = None) -> Iterator[tuple[Floats, int | Ints]]:
        """The nonzeros of S: a vector of values, and the column (or each row's column) where they stand."""
        shifts = None if shift is None else self.input_shift(shift)
        for input_column, column in self.plain:
            values = rows.columns[input_column]
            yield (values - shifts[input_column] if shifts is not None and shifts[input_column] else values), column
        for indicators in self.indicator_blocks:
            yield rows.columns[indicators.input_column], self.targets(indicators, rows.codes)

    def on_indicators(self, coefficients: Floats) -> Floats:
        """Coefficients on S's columns with the same product, and a last zero for the baselines."""
        on_span = coefficients if self.recode is None else self.recode @ coefficients
        return np.concatenate([on_span, np.zeros((1, *on_span.shape[1:]))])

    def times_vector(self, rows: Rows, coefficients: Floats, shift: Floats | None = None) -> Floats:
        """X·b without forming X."""
        on_indicators, products = self.on_indicators(coefficients), []
        for block in rows.slices(32768):
            total = np.zeros(len(block))
            for values, columns in self.entries(block, shift):
                if not isinstance(columns, int) or on_indicators[columns]:
                    total += values * on_indicators[columns]
            products.append(total)
        return np.concatenate(products)

    @property
    def is_sparse(self) -> bool:
        return len(self.plain) + len(self.indicator_blocks) < _SPARSE_BELOW * self.indicator_width

    def sparse_matrix(self, rows: Rows, shift: Floats | None = None) -> sparse.csr_array:
        pairs = list(self.entries(rows, shift))
        values = np.column_stack([values for values, _ in pairs])
        columns = np.column_stack([np.broadcast_to(columns, len(rows)) for _, columns in pairs])
        values[columns < 0] = 0
        starts = np.arange(len(rows) + 1, dtype=np.int32) * len(pairs)
        matrix = sparse.csr_array(
            (values.ravel(), columns.clip(0).ravel().astype(np.int32), starts), shape=(len(rows), self.indicator_width)
        )
        return matrix if self.recode is None else matrix @ self.recode

    def times(self, rows: Rows, matrix: Floats, shift: Floats | None = None) -> Floats:
        """X·B, by whichever of the dense and sparse products is cheaper."""
        return multiply(self.sparse_matrix(rows, shift) if self.is_sparse else self.matrix(rows, shift), matrix)

    def squared_lengths(self, rows: Rows, matrix: Floats, shift: Floats, max_root_vif: float) -> Floats:
        """‖x·B‖² for each row. Looking entries up in B·Bᵀ is cheaper for sparse rows, but squares B's condition."""
        entries = len(self.plain) + len(self.indicator_blocks)
        if entries * entries > self.indicator_width or len(rows) < self.indicator_width or max_root_vif > 300:
            products = (self.times(block, matrix, shift) for block in rows.blocks(self.width))
            return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])
        on_indicators = self.on_indicators(matrix)
        gram, lengths = multiply(on_indicators, on_indicators.T), []
        for block in rows.slices(32768):
            pairs, total = list(self.entries(block, shift)), np.zeros(len(block))
            for first, (values, columns) in enumerate(pairs):
                total += values * values * gram[columns, columns]
                for other_values, other_columns in pairs[:first]:
                    total += 2 * values * other_values * gram[columns, other_columns]
            lengths.append(total)
        return np.concatenate(lengths)

    def group_sums(self, rows: Rows, scale: Floats, groups: Ints, count: int, shift: Floats | None = None) -> Any:
        """For each group, the sum of scale·x over its rows: a dense or sparse matrix of `count` rows."""
        if (
            self.is_sparse
            or count * self.indicator_width > len(rows) * (len(self.plain) + len(self.indicator_blocks)) + 2**16
        ):
            members = sparse.csc_array((scale, groups, np.arange(len(rows) + 1)), shape=(count, len(rows)))
            return sparse.csr_array(members) @ self.sparse_matrix(rows, shift)
        sums = np.zeros((self.indicator_width + 1, count))
        for values, columns in self.entries(rows, shift):
            if isinstance(columns, int):
                sums[columns] = np.bincount(groups, values * scale, count)
            else:
                np.add.at(sums.reshape(-1), columns * count + groups, values * scale)
        return sums[:-1].T if self.recode is None else sums[:-1].T @ self.recode

    def probes(self) -> Rows:
        """Artificial rows on which the columns are as independent as any data could make them."""
        indicator_blocks = [
            IndicatorBlock(input_column, (), np.zeros(1, np.intp)) for input_column, _ in self.plain
        ] + list(self.indicator_blocks)
        starts = np.cumsum([0] + [len(indicators.targets) for indicators in indicator_blocks])
        columns, codes = np.zeros((self.input_count, starts[-1])), np.zeros((len(self.sizes), starts[-1]), np.intp)
        for indicators, start, stop in zip(indicator_blocks, starts, starts[1:]):
            columns[indicators.input_column, start:stop] = 1
            shape = [self.sizes[factor] for factor in indicators.factors]
            codes[list(indicators.factors), start:stop] = np.indices(shape).reshape(len(shape), math.prod(shape))
        return Rows(columns, list(codes))

    def with_inputs(self, count: int, trailing: int) -> "Layout":
        """This layout with `count` new sources as plain columns, placed before its last `trailing` columns."""
        cut, first = self.indicator_width - trailing, self.input_count
        plain = [(input_column, column + count * (column >= cut)) for input_column, column in self.plain]
        plain += [(first + extra, cut + extra) for extra in range(count)]
        recode = self.recode
        if recode is not None:
            blocks = [recode[:cut, : self.width - trailing], sparse.eye_array(count + trailing)]
            recode = sparse.csr_array(sparse.block_diag(blocks))
        return Layout(
            self.indicator_width + count, tuple(plain), self.indicator_blocks, self.sizes, self.shiftable, recode
        )


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def identity_layout(width: int, shiftable: tuple[int, ...] = ()) -> Layout:
    return Layout(width, tuple((column, column) for column in range(width)), shiftable=shiftable)


def multiply(left: Any, right: Floats) -> Floats:
    """left·right on SciPy's BLAS. NumPy ships a second one, and their idle threads fight when calls alternate."""
    if not isinstance(left, np.ndarray):
        return left @ right
    if not left.size or not right.size:
        return np.zeros((left.shape[0], right.shape[1]))
    flip_left, flip_right = not left.flags.f_contiguous, not right.flags.f_contiguous
    first, second = left.T if flip_left else left, right.T if flip_right else right
    return blas.dgemm(1.0, first, second, trans_a=flip_left, trans_b=flip_right)
