"""Satterthwaite's degrees of freedom, (tr B)²/‖B‖², for a matrix B with a row and a column for each cluster.

Off its diagonal B is a product of thin matrices, whose norm can be had without forming it. The product's own diagonal
is then taken off again. That of a cluster with leverage near 1 dwarfs all of B, and would take every digit with it, so
the rows of such dominant clusters are formed and summed apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats

_DOMINANT = 30
"""Taking off the square of an entry that is this many times the norm of B's diagonal costs three digits."""


class MeatWithDf(NamedTuple):
    """What each way of computing CR2 gives."""

    meat: Floats
    df_of: Callable[[Floats], Floats]
    """The degrees of freedom for each of some directions."""


def are_dominant(own: Floats, diagonal: Floats) -> Bools:
    """Which of these entries on the product's diagonal are too large beside B's diagonal."""
    return np.square(own) > _DOMINANT**2 * np.square(diagonal).sum()


def squares_of_dominant(rows: Floats, is_dominant: Bools) -> float:
    """From the dominant clusters' rows of the product, the off-diagonal sum of squares in their rows and columns."""
    squares = np.square(rows)
    squares[np.arange(len(rows)), np.flatnonzero(is_dominant)] = 0
    return float(squares[:, is_dominant].sum() + 2 * squares[:, ~is_dominant].sum())


def satterthwaite_df(diagonal: Floats, off_diagonal_squares: float) -> float:
    with np.errstate(all="ignore"):
        return diagonal.sum() ** 2 / (np.square(diagonal).sum() + off_diagonal_squares)
