"""What the fitted rows hold of each raw variable: a number's mean and range, or a factor's levels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import NUMBER, ColumnType, type_of
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import CATEGORIES, Labels, Level, label_text
from linmod.design.levels import LevelTally, in_order
from linmod.expression.statistics import Moments
from linmod.fit.result import Fit
from linmod.inference.effects.settings import factor_columns
from linmod.sample.batch import Batch


class Profile(NamedTuple):
    """A raw variable over the fitted rows: numbers have `moments`, and labels a `tally`."""

    moments: Moments | None
    is_binary: bool
    """Whether it is a number that takes at most two values."""
    tally: LevelTally | None
    column_type: ColumnType = NUMBER

    def merge(self, other: "Profile") -> "Profile":
        if self.moments and other.moments:
            moments = self.moments.merge(other.moments)
            ends = {self.moments.lowest, self.moments.highest, other.moments.lowest, other.moments.highest}
            is_binary = self.is_binary and other.is_binary and len(ends) <= 2
            return Profile(moments, is_binary, None, self.column_type)
        if self.tally and other.tally:
            return Profile(None, False, self.tally.merge(other.tally).tally)
        return self if self.moments or self.tally else other

    @property
    def levels(self) -> tuple[Level, ...]:
        assert self.tally is not None
        return tuple(in_order(self.tally))

    @property
    def grid(self) -> Column:
        """What marginal means average over. As in emmeans, a number with only two values keeps both."""
        if self.moments is None:
            return Labels(np.arange(len(self.levels)), self.levels, CATEGORIES)
        ends = np.unique([self.moments.lowest, self.moments.highest])
        return self.column_type.from_floats(ends if self.is_binary else np.array([self.moments.mean]))


def profile(fit: Fit, names: Sequence[str], as_labels: Sequence[str] = ()) -> dict[str, Profile]:
    """Summarise raw variables in one pass. The model's factors, and those in `as_labels`, are read as labels.

    Frequency and sampling weights count in the means and the tallies. Precision weights do not.
    """
    factors = factor_columns(fit.design)
    labelled = {*factors, *as_labels}
    row_filter = fit.sample.row_filter
    is_weighted, are_counts = row_filter.weighs_averages, row_filter.has_frequencies

    def summarise(batch: Batch) -> list[Profile]:
        block = batch.observed.block
        columns = (block.labels(name) if name in labelled else block.column(name) for name in names)
        weights = batch.observed.weights if is_weighted else None
        return [_profile(batch.observed.used(column), weights, are_counts) for column in columns]

    profiles = dict(zip(names, fit.sample.unprojected().reading(names).reduce(summarise, _merge_each)))
    for name, levels in factors.items():
        if name in profiles and (tally := profiles[name].tally):
            profiles[name] = Profile(None, False, _in_model_order(tally, levels))
    return profiles


def _merge_each(firsts: list[Profile], seconds: list[Profile]) -> list[Profile]:
    return [first.merge(second) for first, second in zip(firsts, seconds)]


def _in_model_order(tally: LevelTally, levels: tuple[Level, ...]) -> LevelTally:
    counts = dict(zip(map(label_text, tally.levels), tally.weight))
    return LevelTally(levels, CATEGORIES, np.array([counts[label_text(level)] for level in levels]))


def _profile(column: Column, weights: Floats | None, are_counts: bool) -> Profile:
    if isinstance(column, Labels):
        is_known = column.codes >= 0
        known_weights = None if weights is None else weights[is_known]
        counts = np.bincount(column.codes[is_known], known_weights, len(column.levels)).astype(float)
        return Profile(None, False, LevelTally(column.levels, column.rules, counts))
    values = column.as_floats()
    if not math.isfinite(values.sum()):
        is_finite = np.isfinite(values)
        values = values[is_finite]
        if weights is not None:
            weights = weights[is_finite]
    if not len(values):
        return Profile(None, False, None)
    moments = Moments.of(values, weights, are_counts)
    is_binary = bool(((values == moments.lowest) | (values == moments.highest)).all())
    return Profile(moments, is_binary, None, type_of(column))
