"""What the tables of many models share if they have a row for each row of data. For Dask data they are lazy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.memory import MemorySource
from linmod.data.source import AbsentSource, Source
from linmod.errors import LinmodError
from linmod.inference.effects.prediction import INTERVAL_COLUMNS
from linmod.inference.inference import Inference
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.fitting import Fits
from linmod.many.groups import Groups
from linmod.many.responses import Responses
from linmod.many.stack.stack import Stack


@dataclass(frozen=True, eq=False)
class BlockModels:
    """All that a block's function needs. It may travel to a cluster's workers, so it holds no rows of a stream."""

    stacks: list[Stack]
    separate: dict[int, Inference]
    responses: Responses
    groups: Groups | None
    has_response_level: bool

    @classmethod
    def of(cls, fits: Fits) -> "BlockModels":
        stacks, request = fits.stacks, fits.request
        if not isinstance(request.source, MemorySource):
            stacks = [replace(own, sample=replace(own.sample, source=AbsentSource([]))) for own in stacks]
        return cls(stacks, fits.separate, request.responses, request.groups, request.has_response_level)

    @cached_property
    def by_sample(self) -> list[list[Stack]]:
        """Stacks that read the same rows."""
        alike: dict[int, list[Stack]] = {}
        for stack in self.stacks:
            alike.setdefault(id(stack.design), []).append(stack)
        return list(alike.values())

    def separate_rows(self, groups: SortedGroups) -> Iterator[tuple[int, Inference, Ints]]:
        """Each separate fit that has any of a block's rows, with its response and those rows."""
        for member, inference in self.separate.items():
            group, response = divmod(member, len(self.responses.labels))
            if groups.sizes[group]:
                yield response, inference, groups.items_of(group)

    def labelled(self, values: Floats | None, index: pd.Index | None, names: list[str]) -> Any:
        """`values` runs over responses, rows and the quantities that have these names."""
        labels = self.responses.labels
        if values is None:
            values = np.zeros((len(labels), 0, len(names)))
        table = values.swapaxes(0, 1).reshape(values.shape[1], len(labels) * len(names))
        if self.has_response_level:
            columns = labels.view() if len(names) == 1 else pd.MultiIndex.from_product([labels, names])
            return pd.DataFrame(table, index, columns, copy=False)
        if len(names) == 1:
            return pd.Series(table[:, 0], index, name=names[0])
        return pd.DataFrame(table, index, names)


def check_lags_in_memory(fits: Fits, source: Source) -> None:
    timing = fits.request.recipe.timing
    if timing is not None and timing.has_lags and not isinstance(source, MemorySource):
        raise LinmodError("With lags, many models do this only in memory. Take one at a time, as in models[name].")


def add_to_predictions(out: Floats, added: Floats | float) -> None:
    """An offset or an absorbed effect moves a prediction and its limits, and leaves its standard error as it is."""
    for quantity, name in enumerate(INTERVAL_COLUMNS[: out.shape[2]]):
        if name != "stderr":
            out[:, :, quantity] += added
