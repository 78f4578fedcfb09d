"""A bounded sample of the fitted rows, so that a plot is quick and legible at any size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

MOST_POINTS = 4000
"""More points than this hide each other, and only make a plot slow to draw."""
_EXTREMES = 40
"""The rows kept at each end of a column, so that a random sample cannot lose the outliers."""
_FEW_POINTS = 300
_MANY_POINTS = 1500
"""At each of these counts the dots get smaller, so that a crowd of them still shows its density."""


class Points(NamedTuple):
    """The rows chosen for a plot."""

    values: Floats
    labels: np.ndarray
    """Each row's label in the data's index, as text."""
    is_random: Bools
    """Whether a row was drawn at random, and not only for being extreme."""

    def take(self, rows: Ints) -> "Points":
        return Points(self.values[rows], self.labels[rows], self.is_random[rows])


def thin(sample: Sample, function: Callable[[Batch], Floats], extremes: Sequence[int] = ()) -> Points:
    """`function`'s values on about MOST_POINTS random rows, and on the rows where the named columns are extreme."""
    share = MOST_POINTS / sample.nobs

    def chosen(values: Floats, is_random: Bools) -> Ints:
        if extremes and len(values) <= 2 * _EXTREMES:
            return np.arange(len(values))
        keep = is_random.copy()
        for column in extremes:
            order = np.nan_to_num(values[:, column]).argpartition([_EXTREMES, -_EXTREMES])
            keep[order[:_EXTREMES]] = True
            keep[order[-_EXTREMES:]] = True
        return keep.nonzero()[0]

    def pick(batch: Batch) -> Points:
        values = function(batch)
        # Seeding by the block gives the same plot every time, in whatever order the blocks are read.
        is_random = np.random.default_rng([0, *batch.observed.block.key]).random(len(values)) < share
        rows = chosen(values, is_random)
        return Points(values[rows], np.array(batch.index[rows].map(str), object), is_random[rows])

    def merge(first: Points, second: Points) -> Points:
        joined = Points(*map(np.concatenate, zip(first, second)))
        return joined.take(chosen(joined.values, joined.is_random))

    return sample.reduce(pick, merge)


def thinning_note(sample: Sample) -> str:
    """For the title of a plot that keeps the extreme rows; empty if it shows every row."""
    if sample.nobs <= MOST_POINTS:
        return ""
    return f"the extreme rows and about {MOST_POINTS:,} others, of {sample.nobs:,}"


def point_style(count: int) -> dict[str, Any]:
    """The arguments of matplotlib's `scatter` that suit this many points."""
    if count < _FEW_POINTS:
        return {"s": 18, "alpha": 0.7, "linewidths": 0}
    return {"s": 10 if count < _MANY_POINTS else 5, "alpha": 0.35, "linewidths": 0}
