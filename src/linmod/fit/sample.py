"""The rows that a model is fitted to, and the ways of going over them again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import Block, Merge, Source, T
from linmod.design.design import Design
from linmod.design.findings import function_totals
from linmod.design.recipe import Observed
from linmod.errors import DataError, listing
from linmod.linalg.layout import Layout
from linmod.linalg.reduction import plan_reduction
from linmod.linalg.rows import Rows, join_rows
from linmod.linalg.triangle import Triangle

_SAME_TOTALS = 1e-9
"""The order of summation, and the processor, may change a total by this much."""


@dataclass(frozen=True, slots=True)
class Batch:
    """The used rows of one block."""

    rows: Rows
    observed: Observed

    @property
    def index(self) -> pd.Index:
        return self.observed.used(self.observed.block.index)


@dataclass(frozen=True)
class _Tally(Generic[T]):
    """A pass's result over some blocks, and the evidence that they are what was fitted."""

    nobs: int
    function_totals: Floats
    result: T

    def merge(self, other: "_Tally[T]", merge: Merge[T]) -> "_Tally[T]":
        totals = self.function_totals + other.function_totals
        return _Tally(self.nobs + other.nobs, totals, merge(self.result, other.result))


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model is fitted to, which can be gone over again."""

    source: Source
    design: Design
    nobs: int
    layout: Layout
    transform: Callable[[Batch], Rows] | None = None
    """Makes the rows of an auxiliary regression from the model's."""
    function_totals: Floats | None = None
    """What the user's functions gave in the fit, in sum. Every later pass must get the same from them."""

    def needing(self, **changes: Any) -> "Sample":
        recipe = self.design.recipe
        return replace(
            self, design=replace(self.design, recipe=replace(recipe, needs=recipe.needs._replace(**changes)))
        )

    def reading(self, columns: Iterable[str]) -> "Sample":
        """The same rows, with more of the source's columns at hand."""
        return self.needing(columns=tuple(dict.fromkeys([*self.design.recipe.needs.columns, *columns])))

    def reduce(self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        """Map a function over the batches that have rows, and merge the results in order."""
        design, transform = self.design, self.transform

        def tally(block: Block) -> _Tally[T] | None:
            batch = fetch_batch(design, transform, block)
            if not len(batch.rows):
                return None
            return _Tally(len(batch.rows), function_totals(design.recipe, batch.observed), function(batch))

        def merge_tallies(first: _Tally[T] | None, second: _Tally[T] | None) -> _Tally[T] | None:
            return first.merge(second, merge) if first and second else first or second

        total = self.source.reduce(tally, merge_tallies, design.recipe.needs)
        if total is None or total.nobs != self.nobs:
            count = total.nobs if total else 0
            raise DataError(f"The data had {self.nobs:,} usable rows and now has {count:,}. Fit the model again.")
        if self.function_totals is not None and design.recipe.env.functions:
            if not np.allclose(total.function_totals, self.function_totals, rtol=_SAME_TOTALS, atol=0):
                raise DataError(
                    f"One of your functions ({listing(design.recipe.env.functions)}) no longer gives the values that "
                    "were fitted, as when it is random or reads a variable that has changed. Fit the model again."
                )
        return total.result

    def reduce_rows(self, function: Callable[[Rows], T], merge: Merge[T]) -> T:
        return self.reduce(lambda batch: function(batch.rows), merge)

    def histories(self, depth: int) -> dict[tuple[int, ...], Rows]:
        """For each block but the first, the `depth` used rows before it, or as many as there are."""

        def tail(batch: Batch) -> list[tuple[tuple[int, ...], Rows]]:
            return [(batch.observed.block.key, batch.rows[np.arange(len(batch.rows))[-depth:]])]

        histories, history = {}, None
        for key, rows in self.reduce(tail, list.__add__) if depth else []:
            if history is not None:
                histories[key] = history
            history = (rows if history is None else join_rows([history, rows]))[-depth:]
        return histories

    def reduce_in_order(self, function: Callable[[Rows, int], T], merge: Merge[T], depth: int, height: int) -> T:
        """Like `reduce_rows`, on at most `height` rows at a time, after up to `depth` earlier rows and their count."""
        histories = self.histories(depth)

        def with_history(batch: Batch) -> T:
            history = histories.get(batch.observed.block.key)
            rows, result = batch.rows if history is None else join_rows([history, batch.rows]), None
            for start in range(len(rows) - len(batch.rows), len(rows), height):
                part = function(rows[max(0, start - depth) : start + height], min(start, depth))
                result = part if result is None else merge(result, part)
            assert result is not None
            return result

        return self.reduce(with_history, merge)

    def triangle(self) -> Triangle:
        reduction = plan_reduction(self.layout, self.nobs)
        return reduction.finish(self.reduce_rows(reduction.condense, reduction.merge))

    def tabulate(self, function: Callable[[Batch], Floats], columns: str | list[str]) -> Any:
        """A value or a row of values for each used row, under the data's index."""
        if self.design.recipe.env.functions:
            self.reduce(lambda batch: 0, max)  # a table may be lazy, so it cannot check the functions as it goes
        fetch = partial(fetch_batch, self.design, self.transform)

        def table(block: Block) -> Any:
            batch = fetch(block)
            return labelled(function(batch) if len(batch.rows) else None, batch.index, columns)

        return self.source.tabulate(table, self.design.recipe.needs, lambda: labelled(None, None, columns))


def fetch_batch(design: Design, transform: Callable[[Batch], Rows] | None, block: Block) -> Batch:
    observed = design.observe(block)
    batch = Batch(design.rows(observed), observed)
    return Batch(transform(batch), observed) if transform and observed.size else batch


def labelled(values: Floats | None, index: pd.Index | None, columns: str | list[str]) -> Any:
    """A Series of that name, or a frame with those columns; empty if there are no values."""
    if isinstance(columns, str):
        return pd.Series(np.zeros(0) if values is None else values, index, name=columns, copy=False)
    return pd.DataFrame(np.zeros((0, len(columns))) if values is None else values, index, columns, copy=False)
