"""How design columns are made from source columns and level codes, and products with the matrix they form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from linmod.arrays import Floats, Ints
from linmod.linalg.rows import Rows, cell_index

_SPARSE_BELOW = 1 / 12


class Piece(NamedTuple):
    """One source column, sent to a different column for each combination of some factors' levels."""

    source: int
    factors: tuple[int, ...]
    targets: Ints
    """The column for each cell, or -1 for none (a baseline)."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The matrix S·recode, in which a row of S has one entry for each plain column and at most one for each piece.

    Treatment coding needs no `recode`. Other contrasts are indicators in S, times their coding matrix in `recode`.
    """

    span: int
    """The number of columns of S."""
    plain: tuple[tuple[int, int], ...]
    """(source, column of S) for columns that no factor touches."""
    pieces: tuple[Piece, ...] = ()
    sizes: tuple[int, ...] = ()
    movable: tuple[int, ...] = ()
    """Sources that may be shifted: they feed only a plain column, and column 0 is the constant."""
    recode: sparse.csr_array | None = None
    groupings: dict[tuple[int, ...], Any] = field(default_factory=dict, repr=False)
    """The regroupings of this layout worked out so far."""

    @property
    def width(self) -> int:
        return self.span if self.recode is None else self.recode.shape[1]

    @cached_property
    def source_count(self) -> int:
        return 1 + max([source for source, _ in self.plain] + [piece.source for piece in self.pieces])

    @cached_property
    def _plain_positions(self) -> tuple[Ints, Ints]:
        sources, columns = np.array(self.plain).T
        return sources, columns if self.recode is None else self.recode.indices[self.recode.indptr[columns]]

    def column_shift(self, source_shift: Floats) -> Floats:
        sources, columns = self._plain_positions
        shift = np.zeros(self.width)
        shift[columns] = source_shift[sources]
        return shift

    def source_shift(self, column_shift: Floats) -> Floats:
        sources, columns = self._plain_positions
        shift = np.zeros(self.source_count)
        shift[sources] = column_shift[columns]
        return shift

    def targets(self, piece: Piece, codes: Sequence[Ints]) -> Ints:
        single = len(piece.factors) == 1
        return piece.targets.take(codes[piece.factors[0]] if single else cell_index(codes, self.sizes, piece.factors))

    def scatter(self, rows: Rows, source_shift: Floats | None = None, order: Ints | None = None) -> Floats:
        """S, unweighted and column-major, with its rows in the given order."""
        count, columns, codes = len(rows), rows.columns, rows.codes
        # The extra last column receives the baselines, whose target is -1.
        out = (np.zeros if self.pieces else np.empty)((self.span + 1, count))
        shifts = [0.0] * self.source_count if source_shift is None else source_shift.tolist()
        for source, column in self.plain:
            values = columns[source]
            if order is not None and values.strides != (0,):
                values = values.take(order, out=out[column], mode="wrap")  # the fastest mode
                if not shifts[source]:
                    continue
            np.subtract(values, shifts[source], out[column])
        if self.pieces:
            flat, positions = out.reshape(-1), np.arange(count)
            codes = codes if order is None else [code.take(order) for code in codes]
            for piece in self.pieces:
                values = columns[piece.source] if order is None else columns[piece.source][order]
                flat[self.targets(piece, codes) * count + positions] = values
        return out[:-1].T

    def matrix(self, rows: Rows, shift: Floats | None = None) -> Floats:
        """The dense matrix, less `shift` in each column."""
        scattered = self.scatter(rows, None if shift is None else self.source_shift(shift))
        return scattered if self.recode is None else scattered @ self.recode

    def entries(self, rows: Rows, shift: Floats | None = None) -> Iterator[tuple[Floats, int | Ints]]:
        """The nonzeros of S: a vector of values, and the column (or each row's column) where they stand."""
        shifts = None if shift is None else self.source_shift(shift)
        for source, column in self.plain:
            values = rows.columns[source]
            yield (values - shifts[source] if shifts is not None and shifts[source] else values), column
        for piece in self.pieces:
            yield rows.columns[piece.source], self.targets(piece, rows.codes)

    def spread(self, coefficients: Floats) -> Floats:
        """Coefficients on S's columns with the same product, and a last zero for the baselines."""
        on_span = coefficients if self.recode is None else self.recode @ coefficients
        return np.concatenate([on_span, np.zeros((1, *on_span.shape[1:]))])

    def times_vector(self, rows: Rows, coefficients: Floats, shift: Floats | None = None) -> Floats:
        """X·b without forming X."""
        spread, products = self.spread(coefficients), []
        for block in rows.slices(32768):
            total = np.zeros(len(block))
            for values, columns in self.entries(block, shift):
                if not isinstance(columns, int) or spread[columns]:
                    total += values * spread[columns]
            products.append(total)
        return np.concatenate(products)

    @property
    def is_sparse(self) -> bool:
        return len(self.plain) + len(self.pieces) < _SPARSE_BELOW * self.span

    def sparse_matrix(self, rows: Rows, shift: Floats | None = None) -> sparse.csr_array:
        pairs = list(self.entries(rows, shift))
        values = np.column_stack([values for values, _ in pairs])
        columns = np.column_stack([np.broadcast_to(columns, len(rows)) for _, columns in pairs])
        values[columns < 0] = 0
        starts = np.arange(len(rows) + 1, dtype=np.int32) * len(pairs)
        matrix = sparse.csr_array(
            (values.ravel(), columns.clip(0).ravel().astype(np.int32), starts), shape=(len(rows), self.span)
        )
        return matrix if self.recode is None else matrix @ self.recode

    def times(self, rows: Rows, matrix: Floats, shift: Floats | None = None) -> Floats:
        """X·B, by whichever of the dense and sparse products is cheaper."""
        return multiply(self.sparse_matrix(rows, shift) if self.is_sparse else self.matrix(rows, shift), matrix)

    def squared_lengths(self, rows: Rows, matrix: Floats, shift: Floats, condition: float) -> Floats:
        """‖x·B‖² for each row. Looking entries up in B·Bᵀ is cheaper for sparse rows, but squares B's condition."""
        entries = len(self.plain) + len(self.pieces)
        if entries * entries > self.span or len(rows) < self.span or condition > 300:
            products = (self.times(block, matrix, shift) for block in rows.blocks(self.width))
            return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])
        spread = self.spread(matrix)
        gram, lengths = multiply(spread, spread.T), []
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
        if self.is_sparse or count * self.span > len(rows) * (len(self.plain) + len(self.pieces)) + 2**16:
            members = sparse.csc_array((scale, groups, np.arange(len(rows) + 1)), shape=(count, len(rows)))
            return sparse.csr_array(members) @ self.sparse_matrix(rows, shift)
        sums = np.zeros((self.span + 1, count))
        for values, columns in self.entries(rows, shift):
            if isinstance(columns, int):
                sums[columns] = np.bincount(groups, values * scale, count)
            else:
                np.add.at(sums.reshape(-1), columns * count + groups, values * scale)
        return sums[:-1].T if self.recode is None else sums[:-1].T @ self.recode

    def probes(self) -> Rows:
        """Artificial rows on which the columns are as independent as any data could make them."""
        pieces = [Piece(source, (), np.zeros(1, np.intp)) for source, _ in self.plain] + list(self.pieces)
        starts = np.cumsum([0] + [len(piece.targets) for piece in pieces])
        columns, codes = np.zeros((self.source_count, starts[-1])), np.zeros((len(self.sizes), starts[-1]), np.intp)
        for piece, start, stop in zip(pieces, starts, starts[1:]):
            columns[piece.source, start:stop] = 1
            shape = [self.sizes[factor] for factor in piece.factors]
            codes[list(piece.factors), start:stop] = np.indices(shape).reshape(len(shape), math.prod(shape))
        return Rows(columns, list(codes))

    def with_sources(self, count: int, trailing: int) -> "Layout":
        """This layout with `count` new sources as plain columns, placed before its last `trailing` columns."""
        cut, first = self.span - trailing, self.source_count
        plain = [(source, column + count * (column >= cut)) for source, column in self.plain]
        plain += [(first + extra, cut + extra) for extra in range(count)]
        recode = self.recode
        if recode is not None:
            blocks = [recode[:cut, : self.width - trailing], sparse.eye_array(count + trailing)]
            recode = sparse.csr_array(sparse.block_diag(blocks))
        return Layout(self.span + count, tuple(plain), self.pieces, self.sizes, self.movable, recode)


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def identity_layout(width: int, movable: tuple[int, ...] = ()) -> Layout:
    return Layout(width, tuple((column, column) for column in range(width)), movable=movable)


def multiply(left: Any, right: Floats) -> Floats:
    """left·right on SciPy's BLAS. NumPy ships a second one, and their idle threads fight when calls alternate."""
    if not isinstance(left, np.ndarray):
        return left @ right
    if not left.size or not right.size:
        return np.zeros((left.shape[0], right.shape[1]))
    flip_left, flip_right = not left.flags.f_contiguous, not right.flags.f_contiguous
    first, second = left.T if flip_left else left, right.T if flip_right else right
    return blas.dgemm(1.0, first, second, trans_a=flip_left, trans_b=flip_right)
