"""A bounded sample of the fitted rows, so that a plot is quick and legible at any size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.sample.sample import Batch, Sample

MOST_POINTS = 4000
_EXTREMES = 40


class Points(NamedTuple):
    values: Floats
    labels: np.ndarray
    is_random: Bools
    """Whether a row was drawn at random, and not only for being extreme."""

    def take(self, rows: Ints) -> "Points":
        return Points(self.values[rows], self.labels[rows], self.is_random[rows])


def thin(sample: Sample, function: Callable[[Batch], Floats], extremes: Sequence[int] = ()) -> Points:
    """`function`'s values on about MOST_POINTS random rows, and on the rows where the named columns are extreme."""
    share = MOST_POINTS / sample.nobs

    def chosen(values: Floats, is_random: Bools) -> Ints:
        keep = is_random.copy()
        for column in extremes if len(values) > 2 * _EXTREMES else ():
            order = np.nan_to_num(values[:, column]).argpartition([_EXTREMES, -_EXTREMES])
            keep[order[:_EXTREMES]] = keep[order[-_EXTREMES:]] = True
        return (keep | (bool(extremes) and len(values) <= 2 * _EXTREMES)).nonzero()[0]

    def pick(batch: Batch) -> Points:
        values = function(batch)
        is_random = np.random.default_rng([0, *batch.observed.block.key]).random(len(values)) < share
        rows = chosen(values, is_random)
        return Points(values[rows], np.array(batch.index[rows].map(str), object), is_random[rows])

    def merge(first: Points, second: Points) -> Points:
        joined = Points(*map(np.concatenate, zip(first, second)))
        return joined.take(chosen(joined.values, joined.is_random))

    return sample.reduce(pick, merge)


def point_style(count: int) -> dict[str, float]:
    return {
        "s": 18 if count < 300 else 10 if count < 1500 else 5,
        "alpha": 0.7 if count < 300 else 0.35,
        "linewidths": 0,
    }
