"""What a function mapped over a sample is given, and how a block of data becomes that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import Block
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.sample.groups import Groups
from linmod.sample.projection import Projection
from linmod.sample.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Batch:
    """The used rows of one block."""

    rows: Rows
    observed: Observed
    reader: "BatchReader"

    @property
    def index(self) -> pd.Index:
        return self.observed.used(self.observed.block.index)

    @property
    def clusters(self) -> list[Groups]:
        """For each way of clustering, the rows' clusters as integer codes."""
        return self.reader.recipe.side_columns.cluster_groups(self.observed)

    @property
    def projected_leverage(self) -> Floats | None:
        """The part of each row's leverage that is due to effects which were projected out, if any were."""
        return self.reader.projection.leverage(self.observed)


class Auxiliary(NamedTuple):
    """An auxiliary regression, as the diagnostics run: how its rows are made from the model's, and their layout."""

    make_rows: Callable[[Batch], Rows]
    layout: Layout


@dataclass(frozen=True, eq=False)
class BatchReader:
    """A sample without its source: all that a worker needs to turn a block into a batch."""

    recipe: Recipe
    design: Design
    projection: Projection
    auxiliary: Auxiliary | None

    def observe(self, block: Block) -> Observed:
        return self.recipe.observe(block, self.design.is_factor)

    def read(self, block: Block) -> Batch:
        observed = self.observe(block)
        batch = Batch(self.projection.apply(self.design.rows(observed), observed), observed, self)
        if self.auxiliary is None or not observed.size:
            return batch
        return Batch(self.auxiliary.make_rows(batch), observed, self)
