"""Exact statistics of a column that arrives in blocks."""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.data.columns.columns import Quantity
from linmod.linalg.orthopoly import Recurrence, lanczos, merge_recurrences

_BLOCK_SKETCH_SIZE = 2**13
"""The most values in the sketch of one block. Up to so many, the sketch is exact and quantiles take a single pass."""
_MERGED_SKETCH_SIZE = 2**15
"""The most values in a merged sketch. Each thinning adds to the error, so there is room for several blocks' first."""


class Pass(NamedTuple):
    """One pass over a column: how to summarise a block of it, and how to merge two summaries."""

    summarise: Callable[[Quantity], Any]
    """Gets a block's finite values, of which there is at least one."""
    merge: Callable[[Any, Any], Any]


class Moments(NamedTuple):
    """The count, mean, sum of squares and range of some values. Those of two blocks merge into those of both."""

    size: int
    mean: float
    squares: float
    """About the mean."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        mean = values.mean()
        deviations = values - mean
        squares = float(np.square(deviations).sum())
        # The deviations' own mean is the rounding error of the first one.
        return cls(len(values), float(mean + deviations.mean()), squares, float(values.min()), float(values.max()))

    def merge(self, other: "Moments") -> "Moments":
        size = self.size + other.size
        gap = other.mean - self.mean
        mean = self.mean + gap * other.size / size
        squares = self.squares + other.squares + gap * gap * self.size * other.size / size
        return Moments(size, mean, squares, min(self.lowest, other.lowest), max(self.highest, other.highest))

    @property
    def sd(self) -> float:
        if self.size < 2:
            return math.nan
        return 0.0 if self.lowest == self.highest else math.sqrt(self.squares / (self.size - 1))


MOMENTS = Pass(lambda column: Moments.of(column.as_floats()), Moments.merge)


def recurrence_pass(degree: int) -> Pass:
    def summarise(column: Quantity) -> Recurrence:
        values = column.as_floats()
        centre = float(values.mean())
        return lanczos(values - centre, np.ones(len(values)), degree, centre)[0]

    return Pass(summarise, partial(merge_recurrences, degree=degree))


class _Sketch(NamedTuple):
    """Sorted values that each stand for `weights` values at or below them; a rank read off it is within `error`."""

    values: Floats
    weights: Floats
    error: float
    lowest: float

    @classmethod
    def of(cls, values: Floats) -> "_Sketch":
        ordered = np.sort(values)
        return cls(ordered, np.ones(len(values)), 0, ordered[0])._thinned(_BLOCK_SKETCH_SIZE)

    def merge(self, other: "_Sketch") -> "_Sketch":
        values, weights = np.concatenate([self.values, other.values]), np.concatenate([self.weights, other.weights])
        order = values.argsort(kind="stable")
        joined = _Sketch(values[order], weights[order], self.error + other.error, min(self.lowest, other.lowest))
        return joined._thinned(_MERGED_SKETCH_SIZE)

    def _thinned(self, size: int) -> "_Sketch":
        if len(self.values) <= size:
            return self
        chosen = np.linspace(0, len(self.values) - 1, size // 2).astype(int)
        weights = np.diff(self.weights.cumsum()[chosen], prepend=0)
        return _Sketch(self.values[chosen], weights, self.error + weights.max(), self.lowest)

    def at_rank(self, ranks: Floats) -> Floats:
        positions = self.weights.cumsum().searchsorted(ranks + 1).clip(max=len(self.values) - 1)
        return np.where(ranks < 0, self.lowest, self.values[positions])


class _Bracket(NamedTuple):
    """An exact tally of the values in a narrow range that is known to contain a quantile."""

    below: int
    """How many values are below the range."""
    values: Floats
    """The distinct values within it, in order."""
    counts: Ints

    @classmethod
    def of(cls, values: Floats, low: float, high: float) -> "_Bracket":
        distinct, counts = np.unique(values[(values >= low) & (values <= high)], return_counts=True)
        return cls(int(np.count_nonzero(values < low)), distinct, counts)

    def merge(self, other: "_Bracket") -> "_Bracket":
        distinct, places = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts]))
        return _Bracket(self.below + other.below, distinct, counts)

    def at_rank(self, ranks: Floats) -> Floats:
        return self.values[(self.below + self.counts.cumsum()).searchsorted(ranks + 1)]


def quantiles(
    probabilities: Sequence[float], low: float = -math.inf, high: float = math.inf
) -> Generator[Pass, Any, list[float]]:
    """R's default quantiles of the values from `low` to `high`: one pass brackets them, a second picks them out."""

    def within(column: Quantity) -> Floats:
        values = column.as_floats()
        return values if (low, high) == (-math.inf, math.inf) else values[(values >= low) & (values <= high)]

    def sketch_of(column: Quantity) -> _Sketch | None:
        return _Sketch.of(inside) if len(inside := within(column)) else None

    sketch = yield Pass(sketch_of, _Sketch.merge)
    places = (sketch.weights.sum() - 1) * np.array(probabilities, float)
    ranks = np.stack([np.floor(places), np.ceil(places)])
    found = sketch.at_rank(ranks)
    if sketch.error:
        ranges = list(zip(sketch.at_rank(ranks[0] - sketch.error), sketch.at_rank(ranks[1] + sketch.error)))
        brackets = yield Pass(lambda column: [_Bracket.of(within(column), *ends) for ends in ranges], _merge_brackets)
        for position, bracket in enumerate(brackets):
            found[:, position] = bracket.at_rank(ranks[:, position])
    share = places - ranks[0]
    return np.where(found[0] == found[1], found[0], (1 - share) * found[0] + share * found[1]).tolist()


def _merge_brackets(first: list[_Bracket], second: list[_Bracket]) -> list[_Bracket]:
    return [ours.merge(theirs) for ours, theirs in zip(first, second)]
