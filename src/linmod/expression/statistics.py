"""Exact statistics of a column that arrives in blocks.

With frequency weights each value comes with a count, and a statistic is that of the values repeated so many times.
They are never actually repeated, since a count can be in the billions.
"""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.data.columns.columns import Quantity
from linmod.linalg.orthopoly import Recurrence, lanczos, merge_recurrences
from linmod.threads import in_parallel

_BLOCK_SKETCH_SIZE = 2**13
"""The most values in the sketch of one block. Up to so many, the sketch is exact and quantiles take a single pass."""
_MERGED_SKETCH_SIZE = 2**15
"""The most values in a merged sketch. Each thinning adds to the error, so there is room for several blocks' first."""
_LANCZOS_HEIGHT = 2**16
"""The Lanczos process goes over its vectors many times, so it takes few enough values to keep them in the cache."""

Counts = Floats | None
"""How many observations each value stands for; None if each is one."""


def counts_at(counts: Counts, chosen: Bools) -> Counts:
    return None if counts is None else counts[chosen]


class Pass(NamedTuple):
    """One pass over a column: how to summarise a block of it, and how to merge two summaries."""

    summarise: Callable[[Quantity, Counts], Any]
    """Gets a block's finite values, of which there is at least one, and their counts, which are positive."""
    merge: Callable[[Any, Any], Any]


class Moments(NamedTuple):
    """The count, mean, sum of squares and range of some values. Those of two blocks merge into those of both."""

    size: int
    """The number of observations."""
    weight: float
    """Their total weight. It differs from `size` only with sampling weights."""
    mean: float
    squares: float
    """About the mean."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None, are_counts: bool = True) -> "Moments":
        """are_counts: whether a value of weight w is w observations, or one observation that weighs more."""

        def total(terms: Floats) -> float:
            return float((terms if weights is None else weights * terms).sum())

        weight = float(len(values) if weights is None else weights.sum())
        mean = total(values) / weight
        deviations = values - mean
        squares = total(np.square(deviations))
        # The deviations' own mean is the rounding error of the first one.
        mean += total(deviations) / weight
        size = round(weight) if are_counts else len(values)
        return cls(size, weight, mean, squares, float(values.min()), float(values.max()))

    def merge(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        mean = self.mean + gap * other.weight / weight
        squares = self.squares + other.squares + gap * gap * self.weight * other.weight / weight
        lowest, highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Moments(self.size + other.size, weight, mean, squares, lowest, highest)

    @property
    def sd(self) -> float:
        if self.size < 2:
            return math.nan
        if self.lowest == self.highest:
            return 0.0
        # The divisor is n − 1 observations of average weight, so the scale of sampling weights cancels.
        return math.sqrt(self.squares / ((self.size - 1) * (self.weight / self.size)))


MOMENTS = Pass(lambda column, counts: Moments.of(column.as_floats(), counts), Moments.merge)


def recurrence_pass(degree: int) -> Pass:
    merge = partial(merge_recurrences, degree=degree)

    def summarise(column: Quantity, counts: Counts) -> Recurrence:
        values = column.as_floats()

        def of_piece(start: int) -> Recurrence:
            part = slice(start, start + _LANCZOS_HEIGHT)
            points, weights = values[part], None if counts is None else counts[part]
            centre = float(np.average(points, weights=weights))
            return lanczos(points - centre, np.ones(len(points)) if weights is None else weights, degree, centre)[0]

        return reduce(merge, in_parallel(of_piece, range(0, len(values), _LANCZOS_HEIGHT), len(values)))

    return Pass(summarise, merge)


class _Sketch(NamedTuple):
    """Sorted values that each stand for `weights` values at or below them; a rank read off it is within `error`."""

    values: Floats
    weights: Floats
    error: float
    lowest: float

    @classmethod
    def of(cls, values: Floats, counts: Counts) -> "_Sketch":
        if counts is None:
            # Sorting the values alone is several times quicker than finding their order.
            ordered = np.sort(values)
            counts = np.ones(len(values))
        else:
            order = values.argsort()
            ordered, counts = values[order], counts[order]
        return cls(ordered, counts, 0, ordered[0])._thinned(_BLOCK_SKETCH_SIZE)

    def merge(self, other: "_Sketch") -> "_Sketch":
        values, weights = np.concatenate([self.values, other.values]), np.concatenate([self.weights, other.weights])
        order = values.argsort(kind="stable")
        joined = _Sketch(values[order], weights[order], self.error + other.error, min(self.lowest, other.lowest))
        return joined._thinned(_MERGED_SKETCH_SIZE)

    def _thinned(self, size: int) -> "_Sketch":
        if len(self.values) <= size:
            return self
        # The values that stay are evenly spaced in rank, so one with a large count is always among them.
        ranks = self.weights.cumsum()
        chosen = np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], size // 2)))
        weights = np.diff(ranks[chosen], prepend=0)
        # A value's own weight is where it belongs. Only what it takes over from its neighbours adds to the error.
        taken_over = weights - self.weights[chosen]
        return _Sketch(self.values[chosen], weights, self.error + taken_over.max(), self.lowest)

    def at_rank(self, ranks: Floats) -> Floats:
        positions = self.weights.cumsum().searchsorted(ranks + 1).clip(max=len(self.values) - 1)
        return np.where(ranks < 0, self.lowest, self.values[positions])


class _Bracket(NamedTuple):
    """An exact tally of the values in a narrow range that is known to contain a quantile."""

    below: float
    """How many values are below the range."""
    values: Floats
    """The distinct values within it, in order."""
    counts: Floats

    @classmethod
    def of(cls, values: Floats, counts: Counts, low: float, high: float) -> "_Bracket":
        is_inside, is_below = (values >= low) & (values <= high), values < low
        if counts is None:
            distinct, ties = np.unique(values[is_inside], return_counts=True)
            return cls(float(np.count_nonzero(is_below)), distinct, ties.astype(float))
        distinct, places = np.unique(values[is_inside], return_inverse=True)
        return cls(float(counts[is_below].sum()), distinct, np.bincount(places, counts[is_inside]).astype(float))

    def merge(self, other: "_Bracket") -> "_Bracket":
        distinct, places = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts])).astype(float)
        return _Bracket(self.below + other.below, distinct, counts)

    def at_rank(self, ranks: Floats) -> Floats:
        return self.values[(self.below + self.counts.cumsum()).searchsorted(ranks + 1)]


def quantiles(
    probabilities: Sequence[float], low: float = -math.inf, high: float = math.inf
) -> Generator[Pass, Any, list[float]]:
    """R's default quantiles of the values from `low` to `high`: one pass brackets them, a second picks them out."""

    def within(column: Quantity, counts: Counts) -> tuple[Floats, Counts]:
        values = column.as_floats()
        if (low, high) == (-math.inf, math.inf):
            return values, counts
        is_inside = (values >= low) & (values <= high)
        return values[is_inside], counts_at(counts, is_inside)

    def sketch_of(column: Quantity, counts: Counts) -> _Sketch | None:
        values, counts = within(column, counts)
        return _Sketch.of(values, counts) if len(values) else None

    def brackets_of(ranges: list[tuple[float, float]], column: Quantity, counts: Counts) -> list[_Bracket]:
        values, counts = within(column, counts)
        return in_parallel(lambda ends: _Bracket.of(values, counts, *ends), ranges, len(values))

    sketch = yield Pass(sketch_of, _Sketch.merge)
    places = (sketch.weights.sum() - 1) * np.array(probabilities, float)
    ranks = np.stack([np.floor(places), np.ceil(places)])
    found = sketch.at_rank(ranks)
    if sketch.error:
        ranges = list(zip(sketch.at_rank(ranks[0] - sketch.error), sketch.at_rank(ranks[1] + sketch.error)))
        brackets = yield Pass(partial(brackets_of, ranges), _merge_brackets)
        for position, bracket in enumerate(brackets):
            found[:, position] = bracket.at_rank(ranks[:, position])
    share = places - ranks[0]
    return np.where(found[0] == found[1], found[0], (1 - share) * found[0] + share * found[1]).tolist()


def _merge_brackets(first: list[_Bracket], second: list[_Bracket]) -> list[_Bracket]:
    return [ours.merge(theirs) for ours, theirs in zip(first, second)]
