"""Building a `Layout`, which says where each row's numbers go in the design matrix.

A row arrives as input columns (see `products.py`) and a level code for each factor. A `Layout` first scatters the input
columns into a matrix S, by the cell that the row is in. Take `y ~ g*h`, where g has the levels a, b, c and h has no,
yes. The input columns are the constant (0) and the response (1), and the columns of S are

    0 Intercept   1 g[T.b]   2 g[T.c]   3 h[T.yes]   4 g[T.b]:h[T.yes]   5 g[T.c]:h[T.yes]   6 y

No factor touches columns 0 and 6, so they are plain copies of their input columns. Each term becomes an
`IndicatorBlock`, which sends the constant to one target column for each cell, or to none (-1) at a baseline:

    term   cells                                    targets
    g      a, b, c                                  -1,  1,  2
    h      no, yes                                  -1,  3
    g:h    a/no, a/yes, b/no, b/yes, c/no, c/yes    -1, -1, -1,  4, -1,  5

A term such as `g:x` is the same, except that it sends the input column x in place of the constant.

With treatment coding, S is the design matrix. A factor with any other contrast has a column of S for every level, and
the design matrix is S times the block-diagonal matrix `recode`, in which an interaction's block is the Kronecker
product of its factors' coding matrices.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Ints
from linmod.design.products import CONSTANT_INPUT, Products, Widths, products_of
from linmod.linalg.layout import NO_COLUMN, IndicatorBlock, Layout


class CodedVariable(NamedTuple):
    """A variable as one part of a term codes it."""

    variable: int
    """Its position among the formula's variables."""
    names: list[str]
    """A name for each of its coded columns."""
    factor: int | None = None
    """Its position among the design's factors; None if it is numeric."""
    matrix: sparse.csr_array | None = None
    """A factor's coding matrix, with a row for each level; None where the coded columns are columns of S already."""
    omits_baseline: bool = False
    """It is a factor whose first level has no column of S, as in treatment coding."""

    @property
    def indicator_width(self) -> int:
        """How many columns of S it would have on its own."""
        return len(self.names) if self.matrix is None else self.matrix.shape[0]


class _RecodeBlock(NamedTuple):
    """One block on the diagonal of `recode`."""

    height: int
    matrix: sparse.sparray | None = None
    """None for the identity, which most designs never need to form."""


def numbered_columns(first: int, shape: Sequence[int]) -> Ints:
    """Consecutive column numbers, with an axis for each variable of a part. The first varies fastest, as in R."""
    return first + np.arange(math.prod(shape)).reshape(shape, order="F")


class LayoutBuilder:
    """Collects the columns of S from left to right."""

    def __init__(self, products: Products, widths: Widths, level_counts: tuple[int, ...]) -> None:
        self._products = products
        self._widths = widths
        self._level_counts = level_counts
        self._indicator_width = 0
        self._plain: list[tuple[int, int]] = []
        self._indicator_blocks: list[IndicatorBlock] = []
        self._recode_blocks: list[_RecodeBlock] = []

    def add_constant(self) -> None:
        self._add_plain(CONSTANT_INPUT)

    def add_response(self) -> None:
        self._add_plain(self._products.response_input)

    def _add_plain(self, input_column: int) -> None:
        self._plain.append((input_column, self._indicator_width))
        self._recode_blocks.append(_RecodeBlock(1))
        self._indicator_width += 1

    def add_part(self, part: Sequence[CodedVariable]) -> None:
        """Add a column for each combination of the variables' columns. They must come in the formula's order."""
        columns = numbered_columns(self._indicator_width, [coded.indicator_width for coded in part])
        factors = tuple(coded.factor for coded in part if coded.factor is not None)
        products = products_of([coded.variable for coded in part], self._widths)
        for product, targets in zip(products, _by_cell(columns, part).reshape(len(products), -1)):
            input_column = self._products.positions[product]
            if factors:
                self._indicator_blocks.append(IndicatorBlock(input_column, factors, targets))
            else:
                self._plain.append((input_column, int(targets[0])))
        self._recode_blocks.append(_RecodeBlock(columns.size, _coding_matrix(part)))
        self._indicator_width += columns.size

    def layout(self) -> Layout:
        return Layout(
            self._indicator_width,
            tuple(self._plain),
            tuple(self._indicator_blocks),
            self._level_counts,
            self._products.shiftable,
            self._recode(),
        )

    def _recode(self) -> sparse.csr_array | None:
        if all(block.matrix is None for block in self._recode_blocks):
            return None
        blocks = [sparse.eye_array(height) if matrix is None else matrix for height, matrix in self._recode_blocks]
        recode = sparse.csr_array(sparse.block_diag(blocks))
        recode.eliminate_zeros()
        return recode


def _by_cell(columns: Ints, part: Sequence[CodedVariable]) -> Ints:
    """A part's column numbers with the factors' axes last, and with an entry on those axes for every level."""
    for axis, coded in enumerate(part):
        if coded.omits_baseline:
            columns = np.insert(columns, 0, NO_COLUMN, axis=axis)
    numeric_axes = [axis for axis, coded in enumerate(part) if coded.factor is None]
    factor_axes = [axis for axis, coded in enumerate(part) if coded.factor is not None]
    return columns.transpose(numeric_axes + factor_axes)


def _coding_matrix(part: Sequence[CodedVariable]) -> sparse.sparray | None:
    """The matrix that takes a part's columns of S to its design columns; None if they are the same."""
    if all(coded.matrix is None for coded in part):
        return None
    matrices = [sparse.eye_array(coded.indicator_width) if coded.matrix is None else coded.matrix for coded in part]
    # In a Kronecker product the last matrix varies fastest, and here the first variable must.
    return reduce(sparse.kron, reversed(matrices))
