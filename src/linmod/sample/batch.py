"""What a function mapped over a sample is given, and how a block of data becomes that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from linmod.arrays import Ints
from linmod.data.source import Block
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.errors import DataError
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.sample.absorbed_levels import LevelFinder
from linmod.sample.groups import Groups, groups_of_labels
from linmod.sample.projection import Projection
from linmod.sample.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Batch:
    """The used rows of one block."""

    rows: Rows
    observed: Observed
    reader: "BatchReader"
    effect_codes: Sequence[Ints] = ()
    """For each absorbed term, each row's level."""

    @property
    def index(self) -> pd.Index:
        return self.observed.used(self.observed.block.index)

    @property
    def clusters(self) -> list[Groups]:
        """For each way of clustering, the rows' clusters as integer codes."""
        side = self.reader.recipe.side_columns
        ways = []
        for term, labels in zip(side.clusters, self.observed.side_labels[len(side.absorbed) :]):
            same = [place for place, absorbed in enumerate(side.absorbed) if absorbed.variables == term.variables]
            if same and self.effect_codes and self.observed.block.is_whole:
                ways.append(Groups(self.effect_codes[same[0]], self.reader.finders[same[0]].keys))
            else:
                ways.append(groups_of_labels(labels))
        return ways


class Auxiliary(NamedTuple):
    """An auxiliary regression, as the diagnostics run: how its rows are made from the model's, and their layout."""

    make_rows: Callable[[Batch], Rows]
    layout: Layout
    projection: Projection | None = None
    """Takes the absorbed effects out of the rows that `make_rows` gives. `layout` is then that of what it leaves."""

    def rows(self, batch: Batch) -> Rows:
        rows = self.make_rows(batch)
        return rows if self.projection is None else self.projection.apply(rows, batch.effect_codes)


@dataclass(frozen=True, eq=False)
class BatchReader:
    """A sample without its source: all that a worker needs to turn a block into a batch."""

    recipe: Recipe
    design: Design
    finders: Sequence[LevelFinder]
    projection: Projection | None
    auxiliary: Auxiliary | None

    def observe(self, block: Block) -> Observed:
        return self.recipe.observe(block, self.design.is_factor)

    def read(self, block: Block) -> Batch:
        observed = self.observe(block)
        codes = self.recipe.side_columns.effect_codes(observed, self.finders)
        if observed.size and any(own.min() < 0 for own in codes):
            raise DataError("The data now has absorbed levels that it lacked in the fit. Fit the model again.")
        return self.batch(observed, codes)

    def batch(self, observed: Observed, effect_codes: Sequence[Ints]) -> Batch:
        rows = self.design.rows(observed)
        if self.projection is not None:
            rows = self.projection.apply(rows, effect_codes)
        batch = Batch(rows, observed, self, effect_codes)
        if self.auxiliary is None or not observed.size:
            return batch
        return Batch(self.auxiliary.rows(batch), observed, self, effect_codes)
