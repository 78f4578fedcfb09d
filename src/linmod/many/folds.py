"""Dealing a fit's rows into folds for cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.memory import MemorySource
from linmod.data.source import Merge
from linmod.errors import DataError, LinmodError
from linmod.fit.result import Fit
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.rows import Rows, join_rows
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.groups import NO_GROUP, GroupFinder, find_groups, grouping_term
from linmod.sample.absorbed_levels import LevelFinder
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample
from linmod.threads import in_parallel

_Result = TypeVar("_Result")
DEALT_IN_ORDER = 100_000
"""Up to so many rows are put in an order of their own before they are dealt, and so must be at hand together.

With more, the sort would cost as much as the fit, and which rows share a fold hardly moves the result.
"""


class OverFolds(Protocol):
    """Makes one pass: maps a function over blocks of rows, given fold by fold, and merges the results."""

    def __call__(self, function: Callable[[dict[int, Rows]], _Result], merge: Merge[_Result], /) -> _Result: ...


class FoldRows(NamedTuple):
    """Some rows as they are read, with any absorbed effects still in."""

    rows: Rows
    effect_codes: list[Ints]
    folds: Ints

    @classmethod
    def of(cls, batch: Batch, folds: Ints) -> "FoldRows":
        rows = batch.reader.design.rows(batch.observed) if batch.effect_codes else batch.rows
        return cls(rows, list(batch.effect_codes), folds)

    @classmethod
    def joined(cls, parts: list["FoldRows"]) -> "FoldRows":
        if len(parts) == 1:
            return parts[0]
        codes = [np.concatenate(term) for term in zip(*(part.effect_codes for part in parts))]
        return cls(join_rows([part.rows for part in parts]), codes, np.concatenate([part.folds for part in parts]))

    def by_fold(self, count: int) -> dict[int, Rows]:
        groups = SortedGroups.of(self.folds, count)
        folds = np.flatnonzero(groups.sizes).tolist()
        taken = in_parallel(lambda fold: self.rows.take(groups.items_of(fold)), folds, len(self.rows))
        return dict(zip(folds, taken))


@dataclass(frozen=True, eq=False)
class Folds:
    """A sample whose rows each have a fold."""

    sample: Sample
    count: int
    description: str
    rule: Callable[[Batch], Ints] | FoldRows
    """Gives any batch's folds; or is all the rows, dealt already."""

    def all_rows(self) -> FoldRows:
        if isinstance(self.rule, FoldRows):
            return self.rule
        return FoldRows.joined(self.sample.reduce(partial(_fold_rows, self.rule), add))

    def passes(self) -> OverFolds:
        """Data in memory is read and sorted only once, for all the passes."""
        if isinstance(self.rule, FoldRows) or isinstance(self.sample.source.unmatched, MemorySource):
            held = self.all_rows().by_fold(self.count)
            return lambda function, merge: function(held)
        rule = self.rule
        return lambda function, merge: self.sample.reduce(partial(_on_folds, rule, self.count, function), merge)


def _fold_rows(rule: Callable[[Batch], Ints], batch: Batch) -> list[FoldRows]:
    return [FoldRows.of(batch, rule(batch))]


def _on_folds(
    rule: Callable[[Batch], Ints], count: int, function: Callable[[dict[int, Rows]], _Result], batch: Batch
) -> _Result:
    return function(FoldRows.of(batch, rule(batch)).by_fold(count))


def _whole_frames(sample: Sample) -> Sample:
    return replace(sample, plan=sample.plan._replace(whole=True))


def _dealt(keys: list[Floats], count: int, seed: int) -> Ints:
    """Folds of equal size, for items in the order of some keys, of which the last decides first.

    No label, unit or order of the rows changes the keys. They are rounded so that rounding error does not either.
    """
    order = np.lexsort([np.round(key, 8) for key in keys])
    folds = np.empty(len(order), np.intp)
    folds[order] = np.random.default_rng(seed).permutation(len(order)) % count
    return folds


def random_folds(fit: Fit, count: int, seed: int) -> Folds:
    sample, description = _whole_frames(fit.sample), f"{count:,} random folds (seed {seed})"
    if count > sample.nobs:
        raise LinmodError(f"folds={count} is more than the {sample.nobs:,} rows. Use fewer, or press.")
    if sample.nobs > DEALT_IN_ORDER:
        least_squares = None if sample.source.has_positions else fit.least_squares
        return Folds(sample, count, description, partial(_drawn, least_squares, count, seed))
    parts = sample.reduce(partial(_with_residuals, fit.least_squares), add)
    all_rows = FoldRows.joined([part.rows for part in parts])
    residual = np.concatenate([part.residuals for part in parts])
    response = all_rows.rows.response - all_rows.rows.response.mean()
    response /= np.abs(response).max() or 1
    residual /= np.abs(residual).max() or 1
    # Sizes decide before signs, so that negating the response hardly changes the order.
    keys = [residual, response, np.abs(response), np.abs(residual)]
    return Folds(sample, count, description, all_rows._replace(folds=_dealt(keys, count, seed)))


class _Undealt(NamedTuple):
    rows: FoldRows
    residuals: Floats


def _with_residuals(least_squares: LeastSquares, batch: Batch) -> list[_Undealt]:
    return [_Undealt(FoldRows.of(batch, np.zeros(len(batch.rows), np.intp)), least_squares.residuals(batch.rows))]


def _drawn(least_squares: LeastSquares | None, count: int, seed: int, batch: Batch) -> Ints:
    """A row's fold comes from the random number at its position in the data, however that is cut into blocks.

    least_squares: for Dask, which may give a partition's rows in another order in each pass. Their residuals fix one.
    """
    block = batch.observed.block
    if least_squares is None:
        draws = batch.observed.used(np.random.PCG64(seed).advance(block.start).random_raw(len(block)))
    else:
        draws = np.empty(len(batch.rows), np.uint64)
        in_order = least_squares.residuals(batch.rows).argsort()
        draws[in_order] = np.random.PCG64([seed, *block.key]).random_raw(len(draws))
    # The top 32 bits, as a fraction of 1, times the count: a whole number below the count, without a division.
    half = np.uint64(32)
    return (((draws >> half) * np.uint64(count)) >> half).view(np.int64)


def cluster_folds(fit: Fit, count: int, seed: int) -> Folds:
    """Each cluster goes whole into one fold. With two ways of clustering it is the first's."""
    sample = _whole_frames(fit.sample)
    parts = sample.reduce(partial(_squares_by_cluster, fit.least_squares), add)
    totals = pd.concat(parts).groupby(level=0).sum()
    count = min(count, len(totals))
    folds = _dealt([totals.to_numpy() / (totals.max() or 1)], count, seed)
    name = sample.side_columns.clusters[0].label.strip("()")
    description = f"{count:,} random folds of whole clusters of {name} (seed {seed})"
    return Folds(sample, count, description, partial(_of_clusters, LevelFinder(totals.index.to_numpy()), folds))


def _squares_by_cluster(least_squares: LeastSquares, batch: Batch) -> list["pd.Series[float]"]:
    clusters = batch.clusters[0]
    # Dividing by the response's length keeps the squares from overflowing.
    residuals = least_squares.residuals(batch.rows) / (least_squares.solution.shifted_response_norm or 1)
    return [pd.Series(np.bincount(clusters.codes, residuals**2), clusters.keys)]


def _of_clusters(finder: LevelFinder, folds: Ints, batch: Batch) -> Ints:
    clusters = batch.clusters[0]
    return folds.take(finder.places(clusters.keys)).take(clusters.codes)


def named_folds(fit: Fit, given: Any, env: Any) -> Folds:
    """One fold for each value of a column."""
    term, source = grouping_term(given, fit.sample.source.unmatched)
    if term is None:
        raise LinmodError("folds= takes a number of folds, a column's name, or a label for each row.")
    groups = find_groups(term, source, env, None, "drop")
    sample = fit.sample
    if not isinstance(source, MemorySource):
        sample = sample.reading(groups.plan.columns)
        sample = replace(sample, plan=sample.plan._replace(labelled=sample.plan.labelled | groups.plan.labelled))
    description = f"A fold for each value of {', '.join(map(str, groups.index.names))}"
    return Folds(_whole_frames(sample), len(groups), description, partial(_of_labels, groups.finder))


def _of_labels(finder: GroupFinder, batch: Batch) -> Ints:
    folds = batch.observed.used(finder.codes(batch.observed.block))
    if folds.min() == NO_GROUP:
        raise DataError("Some of the fitted rows have no fold. Fill those in, or leave the rows out with subset=.")
    return folds
