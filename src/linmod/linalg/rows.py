"""Rows of data in the compact form from which any design column can be made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod.arrays import Floats, Ints

_ONES = np.broadcast_to(1.0, 2**48)
_BLOCK_ELEMENTS = 2**18


def ones(length: int) -> Floats:
    """A read-only column of ones that takes no memory."""
    return _ONES[:length]


@dataclass(frozen=True, slots=True)
class Rows:
    """Numeric source columns, the first of them the constant, and each factor's level codes.

    Condensed rows are orthogonal combinations of rows that share their levels, so they stand for the originals in
    any least squares problem. They carry their weights within them, and `shift` is already taken off their columns.
    """

    columns: Any
    """A list of vectors, or a matrix with one source column in each of its rows."""
    codes: Sequence[Ints] = ()
    weights: Floats | None = None
    shift: Floats | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: slice | Ints) -> "Rows":
        weights = None if self.weights is None else self.weights[index]
        return Rows([c[index] for c in self.columns], [c[index] for c in self.codes], weights, self.shift)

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
    return max(1024, _BLOCK_ELEMENTS // max(width, 8))


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Stack rows. Condensed rows are moved to the first part's shift."""
    first = parts[0]
    if len(parts) == 1:
        return first
    codes = [np.concatenate(pieces) for pieces in zip(*(part.codes for part in parts))]
    if first.shift is None:
        weights = None if first.weights is None else np.concatenate([np.asarray(part.weights) for part in parts])
        return Rows([np.concatenate(pieces) for pieces in zip(*(part.columns for part in parts))], codes, weights)
    moved = [part.columns + np.outer(np.asarray(part.shift) - first.shift, part.columns[0]) for part in parts]
    return Rows(np.hstack(moved), codes, None, first.shift)


def cell_index(codes: Sequence[Ints], sizes: Sequence[int], factors: Sequence[int], dtype: type = np.intp) -> Ints:
    """Number each row's combination of the factors' levels, the first factor varying slowest."""
    cell: Ints = codes[factors[0]].astype(dtype)
    for factor in factors[1:]:
        cell *= sizes[factor]
        np.add(cell, codes[factor], out=cell, casting="unsafe")
    return cell
