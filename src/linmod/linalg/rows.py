"""Rows of data in the compact form from which any design column can be made."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from linmod.arrays import Floats, Ints

_ONES = np.broadcast_to(1.0, 2**48)
"""Longer than any column can be. It is one value with a stride of zero, and a slice is faster than a new one."""
_BLOCK_ELEMENTS = 2**18
"""A matrix of this many values takes 2 MB, which stays in the cache."""
_SHORTEST_BLOCK = 1024
"""With fewer rows, the time would go to Python's overhead for each block."""
_NARROWEST_BLOCK = 8
"""A narrower matrix is counted as this wide, to leave room for the temporary vectors beside it."""


def ones(length: int) -> Floats:
    """A read-only column of ones that takes no memory."""
    return _ONES[:length]


@dataclass(frozen=True, slots=True)
class Rows:
    """Some rows of a model: its numeric input columns, each factor's level codes, and any weights.

    The inputs are the constant, then the numeric variables and their products, then the response. A `Layout` says how
    the design's columns are made from them. An auxiliary regression may add inputs after the response.
    """

    columns: Sequence[Floats] | Floats
    """A list of vectors, or a matrix with one input column in each of its rows."""
    codes: Sequence[Ints] = ()
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: slice | Ints) -> "Rows":
        weights = None if self.weights is None else self.weights[index]
        return Rows([column[index] for column in self.columns], [codes[index] for codes in self.codes], weights)

    def take(self, chosen: Ints) -> "Rows":
        # A column with no stride, such as the constant, is one value repeated, and can stay so.
        columns = [
            np.broadcast_to(own[:1], len(chosen)) if own.strides == (0,) else own.take(chosen) for own in self.columns
        ]
        weights = None if self.weights is None else self.weights.take(chosen)
        return Rows(columns, [codes.take(chosen) for codes in self.codes], weights)

    @property
    def constant(self) -> Floats:
        return self.columns[0]

    @property
    def response(self) -> Floats:
        """The response less any offset, of rows that have no added inputs."""
        return self.columns[-1]

    def with_response(self, response: Floats) -> "Rows":
        return Rows([*self.columns[:-1], response], self.codes, self.weights)

    def with_inputs(self, added: Iterable[Floats]) -> "Rows":
        """The rows for a layout made by `Layout.with_inputs`."""
        return Rows([*self.columns, *added], self.codes, self.weights)

    def slices(self, height: int) -> Iterator["Rows"]:
        if len(self) <= height:
            yield self
        else:
            for start in range(0, len(self), height):
                yield self[start : start + height]

    def blocks(self, width: int) -> Iterator["Rows"]:
        """Slices short enough that a matrix of this width over one of them stays in the cache."""
        return self.slices(block_height(width))

    def reweighted(self, weights: Floats | None) -> "Rows":
        return Rows(self.columns, self.codes, weights)

    def weigh(self, values: Floats) -> Floats:
        """√w times a vector or matrix over these rows."""
        return values if self.weights is None else (values.T * np.sqrt(self.weights)).T


def block_height(width: int) -> int:
    """How many rows of a matrix of this width to work on at a time."""
    return max(_SHORTEST_BLOCK, _BLOCK_ELEMENTS // max(width, _NARROWEST_BLOCK))


def join_rows(parts: Sequence[Rows]) -> Rows:
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = [np.concatenate(column) for column in zip(*(part.columns for part in parts))]
    weights = None if first.weights is None else np.concatenate([np.asarray(part.weights) for part in parts])
    return Rows(columns, _joined_codes(parts), weights)


def _joined_codes(parts: Sequence[Rows]) -> list[Ints]:
    return [np.concatenate(codes) for codes in zip(*(part.codes for part in parts))]


@dataclass(frozen=True, slots=True)
class CondensedRows:
    """A few rows that stand for many in any least squares problem, because they have the same cross products.

    Each is an orthogonal combination of weighted rows that share their levels. So they have no weights of their own,
    and their "constant" is no longer 1.
    """

    rows: Rows
    shift: Floats
    """What was taken off each column before the rows were combined."""

    def __len__(self) -> int:
        return len(self.rows)

    def with_codes(self, codes: Sequence[Ints]) -> "CondensedRows":
        return CondensedRows(Rows(self.rows.columns, codes), self.shift)


def join_condensed(parts: Sequence[CondensedRows]) -> CondensedRows:
    """Stack condensed rows, all moved to the first part's shift."""
    first = parts[0]
    if len(parts) == 1:
        return first
    # Shifting a column subtracts a multiple of the constant, and that stays true of any combination of rows.
    moved = [np.asarray(part.rows.columns) + np.outer(part.shift - first.shift, part.rows.constant) for part in parts]
    return CondensedRows(Rows(np.hstack(moved), _joined_codes([part.rows for part in parts])), first.shift)


def cell_index(codes: Sequence[Ints], sizes: Sequence[int], factors: Sequence[int], dtype: type = np.intp) -> Ints:
    """Number each row's combination of the factors' levels, the first factor varying slowest."""
    cell: Ints = codes[factors[0]].astype(dtype)
    for factor in factors[1:]:
        cell *= sizes[factor]
        np.add(cell, codes[factor], out=cell, casting="unsafe")
    return cell
