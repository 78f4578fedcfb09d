"""Smooth curves through a scatter of points, each of which may count as several observations."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats

_WINDOW_MARGIN = 1.001
_NARROWEST_WINDOW = 1e-300
"""The smoother's window is a little over the median distance, and never zero, so that tied points keep some weight."""
_LEAST_SPREAD = 0.05
"""Points whose standard deviation is below this share of their window are as good as tied, and give no slope."""


class Smooth(NamedTuple):
    """Points along a smooth curve."""

    x: Floats
    y: Floats


class _Neighbours(NamedTuple):
    """For each place on a grid, tricube weights on the nearest half of the observations."""

    grid: Floats
    distances: Floats
    """From each place to each point, with its sign, as a share of the window."""
    weights: Floats
    """Each row adds up to 1."""


def quantiles(values: Floats, counts: Floats, shares: Floats) -> Floats:
    """What `np.quantile` would give if each value were repeated `counts` times."""
    order = values.argsort()
    ends = counts[order].cumsum()
    place, fraction = np.divmod(shares * max(ends[-1] - 1, 0), 1)
    lower, upper = (values[order].take(ends.searchsorted(at, "right"), mode="clip") for at in (place, place + 1))
    return lower + fraction * (upper - lower)


def _neighbours(x: Floats, counts: Floats) -> _Neighbours:
    grid = np.unique(quantiles(x, counts, np.linspace(0.01, 0.99, 40)))
    distances = x - grid[:, None]
    medians = np.array([quantiles(np.abs(own), counts, np.array([0.5])) for own in distances])
    window = _WINDOW_MARGIN * medians + _NARROWEST_WINDOW
    distances = distances.clip(-window, window) / window
    weights = counts * (1 - np.abs(distances) ** 3) ** 3
    return _Neighbours(grid, distances, weights / weights.sum(axis=1, keepdims=True))


def local_average(x: Floats, y: Floats, counts: Floats) -> Smooth:
    """Tricube-weighted means over the nearest half of the observations."""
    known = np.isfinite(x + y)
    grid, _, weights = _neighbours(x[known], counts[known])
    return Smooth(grid, weights @ y[known])


def local_line(x: Floats, y: Floats, counts: Floats) -> Smooth:
    """Tricube-weighted straight lines. An average would flatten a trend at its ends, and so suggest a false bend."""
    known = np.isfinite(x + y)
    y = y[known]
    grid, distances, weights = _neighbours(x[known], counts[known])
    centre = (weights * distances).sum(axis=1)
    centred = distances - centre[:, None]
    variance = (weights * centred**2).sum(axis=1)
    slope = np.divide((weights * centred) @ y, variance, out=np.zeros(len(grid)), where=variance > _LEAST_SPREAD**2)
    return Smooth(grid, weights @ y - slope * centre)
