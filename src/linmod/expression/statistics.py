"""Exact statistics of a column that arrives in blocks."""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.columns import Quantity
from linmod.linalg.orthopoly import Recurrence, lanczos, merge_recurrences

_SKETCH_SIZE = 2048


class Pass(NamedTuple):
    """One pass over a column: how to summarise a block of it, and how to merge two summaries."""

    summarise: Callable[[Quantity], Any]
    """Gets a block's finite values, of which there is at least one."""
    merge: Callable[[Any, Any], Any]


class Moments(NamedTuple):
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
        return cls(len(values), float(mean + deviations.mean()), float(np.square(deviations).sum()),
                   float(values.min()), float(values.max()))  # fmt: skip

    def merge(self, other: "Moments") -> "Moments":
        size, gap = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * self.size * other.size / size
        return Moments(size, self.mean + gap * other.size / size, squares, min(self.lowest, other.lowest),
                       max(self.highest, other.highest))  # fmt: skip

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
        return cls(ordered, np.ones(len(values)), 0, ordered[0])._thinned(4 * _SKETCH_SIZE)

    def merge(self, other: "_Sketch") -> "_Sketch":
        values, weights = np.concatenate([self.values, other.values]), np.concatenate([self.weights, other.weights])
        order = values.argsort(kind="stable")
        joined = _Sketch(values[order], weights[order], self.error + other.error, min(self.lowest, other.lowest))
        return joined._thinned(16 * _SKETCH_SIZE)

    def _thinned(self, size: int) -> "_Sketch":
        if len(self.values) <= size:
            return self
        chosen = np.linspace(0, len(self.values) - 1, size // 2).astype(int)
        weights = np.diff(self.weights.cumsum()[chosen], prepend=0)
        return _Sketch(self.values[chosen], weights, self.error + weights.max(), self.lowest)

    def at_rank(self, ranks: Floats) -> Floats:
        positions = self.weights.cumsum().searchsorted(ranks + 1).clip(max=len(self.values) - 1)
        return np.where(ranks < 0, self.lowest, self.values[positions])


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
        brackets = list(zip(sketch.at_rank(ranks[0] - sketch.error), sketch.at_rank(ranks[1] + sketch.error)))
        tallies = yield Pass(lambda column: [_tally(within(column), *ends) for ends in brackets], _merge_tallies)
        for position, (below, values, counts) in enumerate(tallies):
            found[:, position] = values[(below + counts.cumsum()).searchsorted(ranks[:, position] + 1)]
    share = places - ranks[0]
    return np.where(found[0] == found[1], found[0], (1 - share) * found[0] + share * found[1]).tolist()


def _tally(values: Floats, low: float, high: float) -> tuple[int, Floats, Any]:
    distinct, counts = np.unique(values[(values >= low) & (values <= high)], return_counts=True)
    return int(np.count_nonzero(values < low)), distinct, counts


def _merge_tallies(first: list[Any], second: list[Any]) -> list[Any]:
    merged = []
    for (below, values, counts), (more_below, more_values, more_counts) in zip(first, second):
        distinct, places = np.unique(np.concatenate([values, more_values]), return_inverse=True)
        merged.append((below + more_below, distinct, np.bincount(places, np.concatenate([counts, more_counts]))))
    return merged
