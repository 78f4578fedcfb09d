"""How a design's columns are made from input columns and level codes, and products with the matrix that they form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.linalg.matrices import Matrix, multiply, totals_by_code
from linmod.linalg.rows import Rows, cell_index
from linmod.threads import in_parallel

NO_COLUMN = -1
"""The target of a baseline level. As an index it means "the last", so arrays over S get a spare slot at their end."""

_SPARSE_BELOW = 1 / 12
"""A sparse product costs about 12 times as much for each entry as a dense one, so it pays below this density."""
_VECTOR_HEIGHT = 32768
"""Arithmetic on whole columns takes this many rows at a time, so that its temporary vectors stay in the cache."""
_MAX_ROOT_VIF_FOR_GRAM = 300
"""Working from B·Bᵀ magnifies rounding errors by the square of the root VIF. Up to here, that leaves 11 digits."""
_SMALL_TABLE = 2**16
"""A dense table with this many entries costs less to fill than a sparse matrix costs to set up."""


class IndicatorBlock(NamedTuple):
    """An input column times the indicators of some factors' cells. A cell is a combination of the factors' levels.

    The input is the constant for `g` or `g:h`, and x for `g:x`.
    """

    input_column: int
    factors: tuple[int, ...]
    targets: Ints
    """The column of S for each cell, or `NO_COLUMN` for a baseline. Cells are numbered by `cell_index`."""


class _PlainPositions(NamedTuple):
    """Where the plain columns stand among the inputs, and where they stand in X."""

    inputs: Ints
    columns: Ints


@dataclass(frozen=True, eq=False)
class Layout:
    """A recipe for the matrix X = S·recode, which holds a design's columns and then its response.

    S is the indicator matrix. Each of its columns is either an input column as it is (a "plain" column), or an input
    column times the indicator of a cell. For `y ~ x + g`, where g has the levels a, b and c:

           inputs      code                     S
          0   1   2    of g         0   1    2     3    4
          1   x   y                 1   x   g[b]  g[c]  y
          ---------    ----         ---------------------
          1   7   4    0 (a)        1   7    0     0    4
          1   5   9    2 (c)        1   5    0     1    9
          1   8   6    1 (b)        1   8    1     0    6

        Layout(
            indicator_width=5,
            plain=((0, 0), (1, 1), (2, 4)),
            indicator_blocks=(IndicatorBlock(input_column=0, factors=(0,), targets=np.array([-1, 2, 3])),),
            sizes=(3,),
            shiftable=(1, 2),
        )

    A row of S has at most one entry for each block however many levels there are, so most products with X can be had
    without forming it. Under treatment coding X is S. Under other contrasts S has an indicator for every level, and
    `recode` holds the contrast matrices.
    """

    indicator_width: int
    """The number of columns of S."""
    plain: tuple[tuple[int, int], ...]
    """(input column, column of S) for each column that involves no factor."""
    indicator_blocks: tuple[IndicatorBlock, ...] = ()
    sizes: tuple[int, ...] = ()
    """Each factor's number of levels."""
    shiftable: tuple[int, ...] = ()
    """The inputs from which a constant may be subtracted with no effect but on the intercept.

    Such an input is used only as a plain column, in a layout whose column 0 is the constant.
    """
    recode: sparse.csr_array | None = None
    """The matrix that takes S to X, or None if they are the same."""

    def __post_init__(self) -> None:
        # Layouts are cached and shared between fits, so a write to one would corrupt the others.
        for indicators in self.indicator_blocks:
            indicators.targets.setflags(write=False)

    @property
    def width(self) -> int:
        """The number of columns of X."""
        return self.indicator_width if self.recode is None else self.recode.shape[1]

    @cached_property
    def input_count(self) -> int:
        used = [input_column for input_column, _ in self.plain]
        used += [indicators.input_column for indicators in self.indicator_blocks]
        return max(used) + 1

    @property
    def entries_per_row(self) -> int:
        """The most nonzero entries that a row of S can have."""
        return len(self.plain) + len(self.indicator_blocks)

    @property
    def is_sparse(self) -> bool:
        return self.entries_per_row < _SPARSE_BELOW * self.indicator_width

    @cached_property
    def _plain_positions(self) -> _PlainPositions:
        inputs, columns = np.array(self.plain).T
        if self.recode is not None:
            # A plain column's row of `recode` has a single 1, which stands in its column of X.
            columns = self.recode.indices[self.recode.indptr[columns]]
        return _PlainPositions(inputs, columns)

    def column_shift(self, input_shift: Floats) -> Floats:
        """The shift of each column of X, given that of each input."""
        inputs, columns = self._plain_positions
        shift = np.zeros(self.width)
        shift[columns] = input_shift[inputs]
        return shift

    def input_shift(self, column_shift: Floats) -> Floats:
        """The shift of each input, given that of each column of X."""
        inputs, columns = self._plain_positions
        shift = np.zeros(self.input_count)
        shift[inputs] = column_shift[columns]
        return shift

    def targets(self, indicators: IndicatorBlock, codes: Sequence[Ints]) -> Ints:
        """For each row, the column of S in which it has its entry of this block."""
        if len(indicators.factors) == 1:
            return indicators.targets.take(codes[indicators.factors[0]])
        return indicators.targets.take(cell_index(codes, self.sizes, indicators.factors))

    def scatter(self, rows: Rows, input_shift: Floats | None = None, order: Ints | None = None) -> Floats:
        """S itself, unweighted and column-major as LAPACK wants it, with its rows in the given order."""
        # S is filled as its transpose, with a spare last column to receive the baselines' entries.
        shape = (self.indicator_width + 1, len(rows))
        transposed = np.zeros(shape) if self.indicator_blocks else np.empty(shape)
        shifts = [0.0] * self.input_count if input_shift is None else input_shift.tolist()
        for input_column, column in self.plain:
            values = rows.columns[input_column]
            # A column with no stride, such as the constant, is one value repeated and needs no reordering.
            if order is not None and values.strides != (0,):
                # No index is out of range. "wrap" is only the fastest mode, since it writes straight to `out`.
                values = values.take(order, out=transposed[column], mode="wrap")
                if not shifts[input_column]:
                    continue
            np.subtract(values, shifts[input_column], transposed[column])
        if self.indicator_blocks:
            self._scatter_indicators(transposed, rows, order)
        return transposed[:-1].T

    def _scatter_indicators(self, transposed: Floats, rows: Rows, order: Ints | None) -> None:
        count = len(rows)
        row_numbers = np.arange(count)
        codes = rows.codes if order is None else [code.take(order) for code in rows.codes]
        flat = transposed.reshape(-1)
        for indicators in self.indicator_blocks:
            values = rows.columns[indicators.input_column]
            if order is not None:
                values = values[order]
            flat[self.targets(indicators, codes) * count + row_numbers] = values

    def matrix(self, rows: Rows, shift: Floats | None = None) -> Floats:
        """X as a dense matrix, less `shift` in each column."""
        scattered = self.scatter(rows, None if shift is None else self.input_shift(shift))
        return scattered if self.recode is None else scattered @ self.recode

    def entries(self, rows: Rows, shift: Floats | None = None) -> Iterator[tuple[Floats, int | Ints]]:
        """The entries of S, as a vector over the rows for each plain column and each block, and where they stand.

        That is one column of S for a plain column, and a column for each row for a block.
        """
        input_shift = None if shift is None else self.input_shift(shift)
        for input_column, column in self.plain:
            values = rows.columns[input_column]
            if input_shift is not None and input_shift[input_column]:
                values = values - input_shift[input_column]
            yield values, column
        for indicators in self.indicator_blocks:
            yield rows.columns[indicators.input_column], self.targets(indicators, rows.codes)

    def sparse_matrix(self, rows: Rows, shift: Floats | None = None) -> sparse.csr_array:
        """X as a sparse matrix, less `shift` in each column."""
        entries = list(self.entries(rows, shift))
        values = np.column_stack([values for values, _ in entries])
        columns = np.column_stack([np.broadcast_to(columns, len(rows)) for _, columns in entries])
        # A baseline is stored as a zero in column 0, so that every row has the same number of entries.
        values[columns == NO_COLUMN] = 0
        indices = columns.clip(0).ravel().astype(np.int32)
        row_starts = np.arange(len(rows) + 1, dtype=np.int32) * len(entries)
        matrix = sparse.csr_array((values.ravel(), indices, row_starts), shape=(len(rows), self.indicator_width))
        return matrix if self.recode is None else matrix @ self.recode

    def on_indicators(self, coefficients: Floats) -> Floats:
        """The coefficients c for which S·c = X·coefficients, followed by a zero for `NO_COLUMN` to pick."""
        recoded = coefficients if self.recode is None else self.recode @ coefficients
        return np.concatenate([recoded, np.zeros((1, *recoded.shape[1:]))])

    def times_vector(self, rows: Rows, coefficients: Floats, shift: Floats | None = None) -> Floats:
        """X·b without forming X."""
        on_indicators = self.on_indicators(coefficients)
        product = np.empty(len(rows))

        def add_up(start: int) -> None:
            part = slice(start, start + _VECTOR_HEIGHT)
            product[part] = 0
            for values, columns in self.entries(rows if len(rows) <= _VECTOR_HEIGHT else rows[part], shift):
                if not isinstance(columns, int) or on_indicators[columns]:
                    product[part] += values * on_indicators[columns]

        in_parallel(add_up, range(0, len(rows), _VECTOR_HEIGHT), len(rows))
        return product

    def times(self, rows: Rows, matrix: Floats, shift: Floats | None = None) -> Floats:
        """X·B, by whichever of the dense and sparse products is cheaper."""
        if self.is_sparse:
            return multiply(self.sparse_matrix(rows, shift), matrix)
        return multiply(self.matrix(rows, shift), matrix)

    def squared_lengths(self, rows: Rows, matrix: Floats, shift: Floats, max_root_vif: float) -> Floats:
        """‖x·B‖² for each row x of X."""
        # Forming B·Bᵀ pays if there are many rows, each with few pairs of entries to look up in it.
        gram_is_cheaper = self.entries_per_row**2 <= self.indicator_width <= len(rows)
        if not gram_is_cheaper or max_root_vif > _MAX_ROOT_VIF_FOR_GRAM:
            products = (self.times(block, matrix, shift) for block in rows.blocks(self.width))
            return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])
        on_indicators = self.on_indicators(matrix)
        gram = multiply(on_indicators, on_indicators.T)
        return np.concatenate([self._quadratic_forms(block, gram, shift) for block in rows.slices(_VECTOR_HEIGHT)])

    def _quadratic_forms(self, rows: Rows, gram: Floats, shift: Floats) -> Floats:
        """s·gram·sᵀ for each row s of S, as a sum over the pairs of its entries."""
        entries = list(self.entries(rows, shift))
        total = np.zeros(len(rows))
        for position, (values, columns) in enumerate(entries):
            total += values * values * gram[columns, columns]
            for earlier_values, earlier_columns in entries[:position]:
                total += 2 * values * earlier_values * gram[columns, earlier_columns]
        return total

    def group_sums(
        self, rows: Rows, scale: Floats, groups: Ints, count: int, shift: Floats | None = None, spare: int = 0
    ) -> Matrix:
        """For each of `count` groups, the sum of scale·x over its rows. It is sparse if it would be mostly zeros.

        spare: how many of the last columns, which must be plain, the caller does not need. They may be left as zeros.
        """
        is_mostly_zeros = count * self.indicator_width > len(rows) * self.entries_per_row + _SMALL_TABLE
        if self.is_sparse or is_mostly_zeros:
            members = sparse.csc_array((scale, groups, np.arange(len(rows) + 1)), shape=(count, len(rows)))
            return sparse.csr_array(members) @ self.sparse_matrix(rows, shift)
        transposed = np.zeros((self.indicator_width + 1, count))
        plain = []
        for values, columns in self.entries(rows, shift):
            if not isinstance(columns, int):
                np.add.at(transposed.reshape(-1), columns * count + groups, values * scale)
            elif columns < self.indicator_width - spare:
                plain.append((columns, values))
        if plain:
            targets, vectors = zip(*plain)
            transposed[list(targets)] = totals_by_code(groups, count, vectors, scale)
        sums = transposed[:-1].T
        return sums if self.recode is None else sums @ self.recode

    def probes(self) -> Rows:
        """Artificial rows on which the columns are as independent as any data could make them.

        There is a row for each plain column and for each cell of each block. Its own input is 1 and the others are 0.
        """
        # A plain column is like a block of no factors, which has a single cell.
        blocks = [IndicatorBlock(input_column, (), np.zeros(1, np.intp)) for input_column, _ in self.plain]
        blocks += self.indicator_blocks
        starts = np.cumsum([0] + [len(indicators.targets) for indicators in blocks])
        columns = np.zeros((self.input_count, starts[-1]))
        codes = np.zeros((len(self.sizes), starts[-1]), np.intp)
        for indicators, start, stop in zip(blocks, starts, starts[1:]):
            columns[indicators.input_column, start:stop] = 1
            shape = [self.sizes[factor] for factor in indicators.factors]
            codes[list(indicators.factors), start:stop] = np.indices(shape).reshape(len(shape), math.prod(shape))
        return Rows(columns, list(codes))

    def with_inputs(self, count: int, trailing: int) -> "Layout":
        """This layout with `count` new inputs as plain columns, placed before its last `trailing` (plain) columns."""
        cut = self.indicator_width - trailing
        plain = [(input_column, column if column < cut else column + count) for input_column, column in self.plain]
        plain += [(self.input_count + added, cut + added) for added in range(count)]
        recode = self.recode
        if recode is not None:
            blocks = [recode[:cut, : self.width - trailing], sparse.eye_array(count + trailing)]
            recode = sparse.csr_array(sparse.block_diag(blocks))
        return Layout(
            self.indicator_width + count, tuple(plain), self.indicator_blocks, self.sizes, self.shiftable, recode
        )


def identity_layout(width: int, shiftable: tuple[int, ...] = ()) -> Layout:
    """The layout whose columns are its inputs, as they are."""
    return Layout(width, tuple((column, column) for column in range(width)), shiftable=shiftable)
