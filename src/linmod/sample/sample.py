"""The rows that a model is fitted to, and the ways of going over them again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import Block, Merge, ReadPlan, Source, T
from linmod.design.design import Design, dense_block_height
from linmod.errors import DataError, listing
from linmod.expression.bound import Reach
from linmod.linalg.layout import Layout
from linmod.linalg.reduction import plan_reduction
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import Triangle
from linmod.sample.absorbed import Absorbed
from linmod.sample.absorbed_levels import LevelFinder
from linmod.sample.batch import Auxiliary, Batch, BatchReader
from linmod.sample.findings import function_totals
from linmod.sample.projection import Projection, projected_layout
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import RowFilter
from linmod.sample.side_columns import SideColumns
from linmod.sample.survey import WholeSample
from linmod.sample.time.matching import match_rows
from linmod.sample.time.timing import Timing

_VALUES_TO_TABULATE = 2**24
_SAME_TOTALS = 1e-9
"""The order of summation, and the processor, may change a total by this much."""


@dataclass(frozen=True)
class _Tally(Generic[T]):
    """A pass's result over some blocks, and the evidence that they are what was fitted."""

    nobs: int
    function_totals: Floats
    result: T


def _tally(reader: BatchReader, function: Callable[[Batch], T], block: Block) -> _Tally[T] | None:
    batch = reader.read(block)
    if not len(batch.rows):
        return None
    return _Tally(len(batch.rows), function_totals(reader.recipe, batch.observed), function(batch))


def _merge_tallies(merge: Merge[T], first: _Tally[T] | None, second: _Tally[T] | None) -> _Tally[T] | None:
    if first is None or second is None:
        return first or second
    totals = first.function_totals + second.function_totals
    return _Tally(first.nobs + second.nobs, totals, merge(first.result, second.result))


def _on_rows(function: Callable[[Rows], T], batch: Batch) -> T:
    return function(batch.rows)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model is fitted to, which can be gone over again.

    A function given to a pass may be sent to Dask's workers with all that it refers to. It should refer to a
    `LeastSquares`, and never to a sample or a fit, which hold the data.
    """

    source: Source
    plan: ReadPlan
    row_filter: RowFilter
    side_columns: SideColumns
    design: Design
    nobs: int
    """The number of rows. With frequency weights, `Fit.nobs` is larger."""
    function_totals: Floats | None = None
    """What the user's functions gave in the fit, in sum. Every later pass must get the same from them."""
    auxiliary: Auxiliary | None = None
    timing: Timing | None = None
    finders: tuple[LevelFinder, ...] = ()
    """For each absorbed term, what gives a batch the codes of its levels."""
    absorbed: Absorbed | None = None
    """Once these are known, every pass gives the rows with the absorbed effects taken out."""
    absorbed_rank: int = 0
    """How many degrees of freedom go to effects that have no column."""
    held: Batch | None = None
    """All the rows, while a fit in memory takes one pass after another. Any change of plan sets them aside."""
    skips_response: bool = False
    """See `Recipe.skips_response`."""

    @classmethod
    def of(
        cls, source: Source, recipe: Recipe, design: Design, nobs: int, function_totals: Floats | None = None
    ) -> "Sample":
        return cls(
            source,
            recipe.plan,
            recipe.row_filter,
            recipe.side_columns,
            design,
            nobs,
            function_totals,
            timing=recipe.timing,
            skips_response=recipe.skips_response,
        )

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            self.design.formula,
            self.design.expressions,
            self.row_filter,
            self.side_columns,
            self.plan,
            self.timing,
            self.skips_response,
        )

    @property
    def reader(self) -> BatchReader:
        # Each worker gets its own block's parcel with the block, and must not be sent all the others' as well.
        recipe = self.recipe._replace(plan=self.plan._replace(parcels={})) if self.plan.parcels else self.recipe
        return BatchReader(recipe, self.design, self.finders, self.projection, self.auxiliary)

    @property
    def projection(self) -> Projection | None:
        return None if self.absorbed is None else Projection(self.design.coding.layout, self.absorbed.effects)

    def finding(self, finders: tuple[LevelFinder, ...], whole: WholeSample | None) -> "Sample":
        """The same rows, with the codes of their absorbed levels."""
        layout = self.design.coding.layout
        sample = replace(self.in_dense_blocks(), finders=finders)
        # Projected rows are dense, so those of a design with factors could take many times the memory of the data.
        if whole is None or (layout.width > 2 * layout.entries_per_row and self.nobs > sample.plan.height):
            return sample
        return replace(sample, held=sample.reader.batch(whole.observed, whole.effect_codes))

    def projecting(self, absorbed: Absorbed) -> "Sample":
        """The same rows, with these effects taken out. Those of an auxiliary regression are of its own columns."""
        if self.auxiliary is not None:
            layout = self.auxiliary.layout
            projection = Projection(layout, absorbed.effects)
            return replace(
                self, auxiliary=Auxiliary(self.auxiliary.make_rows, projected_layout(layout.width), projection)
            )
        sample = replace(
            self, finders=self.finders or absorbed.finders, absorbed=absorbed, absorbed_rank=absorbed.rank.value
        )
        if self.held is None:
            return sample
        return replace(sample, held=sample.reader.batch(self.held.observed, self.held.effect_codes))

    def unprojected(self) -> "Sample":
        """The same rows as they are read, with no effects taken out."""
        return self if self.absorbed is None else replace(self, finders=(), absorbed=None, held=None)

    @property
    def layout(self) -> Layout:
        """The layout of the rows that a pass gives."""
        if self.auxiliary is not None:
            return self.auxiliary.layout
        return self.design.coding.layout if self.absorbed is None else projected_layout(self.design.roles.width)

    @property
    def time_description(self) -> str:
        """A line for the summary, such as "Panel of firm, by year"; empty if the model makes no use of time."""
        return self.timing.description if self.timing is not None and self.timing.is_read else ""

    def reading(self, columns: Iterable[str]) -> "Sample":
        """The same rows, with more of the source's columns at hand."""
        return replace(self, plan=self.plan._replace(columns=tuple(dict.fromkeys([*self.plan.columns, *columns]))))

    def reaching(self, reach: Reach, timing: Timing | None) -> "Sample":
        """The same rows, matched for more lags than the model's own. `timing` serves if the model has no lags."""
        if self.timing is not None and self.timing.has_lags:
            timing = self.timing
        if timing is None or not reach.periods:
            return self
        return replace(self, source=match_rows(self.source, timing, self.recipe.reach.merge(reach), self.plan).source)

    def in_blocks_of(self, height: int) -> "Sample":
        """The same rows in blocks of at most this height, for a pass that makes many columns."""
        return replace(self, plan=self.plan._replace(height=min(self.plan.height, height)))

    def in_dense_blocks(self) -> "Sample":
        """The same rows, for a pass that forms all the design's columns."""
        return self.in_blocks_of(dense_block_height(self.design.coding.layout.width))

    def reduce(self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        """One pass: map a function over the batches that have rows, and merge the results in order."""
        if self.held is not None and self.held.reader.recipe.plan is self.plan and self.auxiliary is None:
            return function(self.held)
        total = self.source.reduce(partial(_tally, self.reader, function), partial(_merge_tallies, merge), self.plan)
        if total is None or total.nobs != self.nobs:
            count = total.nobs if total else 0
            raise DataError(f"The data had {self.nobs:,} usable rows and now has {count:,}. Fit the model again.")
        if self.function_totals is not None and self.design.env.functions:
            if not np.allclose(total.function_totals, self.function_totals, rtol=_SAME_TOTALS, atol=0):
                raise DataError(
                    f"One of your functions ({listing(self.design.env.functions)}) no longer gives the values that "
                    "were fitted, as when it is random or reads a variable that has changed. Fit the model again."
                )
        return total.result

    def over_rows(self, function: Callable[[Rows], T], merge: Merge[T]) -> T:
        """A pass that needs only the rows of the design."""
        return self.reduce(partial(_on_rows, function), merge)

    def triangle(self) -> Triangle:
        """The R factor of the weighted rows, in one pass."""
        reduction = plan_reduction(self.layout, self.nobs)
        sample = self
        if reduction.tabulated is not None and self.auxiliary is None:
            # Cross-tabulations end in a factorisation of all the levels, which is best done as seldom as memory allows.
            height = _VALUES_TO_TABULATE // self.layout.entries_per_row
            sample = replace(self, plan=self.plan._replace(height=height))
        return reduction.finish(sample.over_rows(reduction.condense, reduction.merge))

    def tabulate(self, function: Callable[[Batch], Floats], columns: str | list[str]) -> Any:
        """A value or a row of values for each used row, under the data's index."""
        if self.design.env.functions:
            # A table may be lazy, and so cannot check the user's functions as it goes. An empty pass does that first.
            self.reduce(lambda batch: 0, max)
        reader = self.reader

        def table(block: Block) -> Any:
            batch = reader.read(block)
            return labelled(function(batch) if len(batch.rows) else None, batch.index, columns)

        return self.source.tabulate(table, self.plan, lambda: labelled(None, None, columns))


def labelled(values: Floats | None, index: pd.Index | None, columns: str | list[str]) -> Any:
    """A Series of that name, or a frame with those columns; empty if there are no values."""
    if isinstance(columns, str):
        return pd.Series(np.zeros(0) if values is None else values, index, name=columns, copy=False)
    return pd.DataFrame(np.zeros((0, len(columns))) if values is None else values, index, columns, copy=False)
