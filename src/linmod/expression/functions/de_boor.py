"""Values of B-splines, by Cox and de Boor's recurrence on whole vectors."""

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.threads import in_parallel

_HEIGHT = 2**14
"""So many values are taken at a time, so that the recurrence's vectors stay in the cache."""
_FEW_KNOTS = 32
"""Up to here, comparing with every knot is quicker than a binary search, whose branches cannot be predicted."""


def spline_columns(knots: Floats, degree: int, weights: Floats, x: Floats) -> Floats:
    """B(x)·weights, column-major, where B has a column for each B-spline. Each row depends on its own x alone.

    knots: the inner knots, strictly between the boundaries, and each boundary `degree` + 1 times.
    """
    columns = np.zeros((weights.shape[1], len(x)))
    # Most weights are zero, and a matrix product could round the rows of equal values differently.
    terms = [(spline, column, weights[spline, column]) for spline, column in zip(*weights.nonzero())]

    def fill(start: int) -> None:
        part = slice(start, start + _HEIGHT)
        basis = _basis(knots, degree, x[part])
        for spline, column, weight in terms:
            columns[column, part] += basis[spline] if weight == 1 else weight * basis[spline]

    with np.errstate(all="ignore"):
        in_parallel(fill, range(0, len(x), _HEIGHT), len(x))
    columns[:, ~np.isfinite(x)] = np.nan
    return columns.T


def _intervals(inner: Floats, x: Floats) -> Ints:
    """How many inner knots are at or below each value."""
    if len(inner) > _FEW_KNOTS:
        return inner.searchsorted(x, "right")
    return (x >= inner[:, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)


def _basis(knots: Floats, degree: int, x: Floats) -> Floats:
    """A row for each B-spline. Only `degree` + 1 of them are not zero in an interval, so only those are computed."""
    intervals = _intervals(knots[degree + 1 : -degree - 1], x)
    # The nearest knots on each side, outwards. No index is out of range, and "wrap" is only the fastest mode.
    upper = [knots[degree + 1 + step :].take(intervals, mode="wrap") for step in range(degree)]
    lower = [knots[degree - step :].take(intervals, mode="wrap") for step in range(degree)]
    to_upper, from_lower = [knot - x for knot in upper], [x - knot for knot in lower]
    splines = [np.ones(len(x))]
    for reached in range(degree):
        # Each spline is shared between the two of the next degree that overlap it.
        shares = [spline / (upper[step] - lower[reached - step]) for step, spline in enumerate(splines)]
        splines = [to_upper[step] * share for step, share in enumerate(shares)]
        splines.append(from_lower[0] * shares[-1])
        for step in range(reached):
            splines[step + 1] += from_lower[reached - step] * shares[step]
    basis = np.zeros((len(knots) - degree - 1, len(x)))
    places = intervals * len(x) + np.arange(len(x))
    for step, spline in enumerate(splines):
        basis[step:].reshape(-1)[places] = spline
    return basis
