"""What every source of data offers: a function mapped over its blocks of rows, and the results merged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
import pandas as pd

from linmod.arrays import Bools
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import Frame
from linmod.errors import DataError, nearest

T = TypeVar("T")
Merge = Callable[[T, T], T]
BLOCK_HEIGHT = 2**18


class ReadPlan(NamedTuple):
    """What one pass asks of a source."""

    columns: tuple[str, ...]
    lookback: int = 0
    """How many earlier rows each block must carry, for `lag` and `diff`."""
    height: int = BLOCK_HEIGHT
    whole: bool = False
    """One block if at all possible: a user's function may look at a whole column."""
    labelled: frozenset[str] = frozenset()
    """The columns whose values will tell groups apart."""
    parcels: Mapping[tuple[int, ...], object] = {}
    """Values for single blocks, by their keys. A worker is sent only those of its own blocks."""

    def parcels_by_part(self) -> dict[int, dict[tuple[int, ...], object]]:
        """The parcels, sorted by the first number of their keys: a partition's, or a joined source's."""
        parts: dict[int, dict[tuple[int, ...], object]] = {}
        for key, parcel in self.parcels.items():
            parts.setdefault(key[0], {})[key] = parcel
        return parts

    def check_columns(self, source: "Source") -> None:
        """Refuse new data that lacks a column which the fitted data had."""
        available = [*source.names, *source.attached]
        for name in self.columns:
            if name not in available:
                near = nearest(name, available)
                remedy = "Add it." if near is None else f"Did you mean {near!r}?"
                raise DataError(f"The new data has no column {name!r}. {remedy}")


@dataclass(slots=True)
class Block:
    """Rows `first` to `stop` of a frame. The first `lead_in` of them belong to the block before."""

    frame: Frame
    first: int
    stop: int
    lead_in: int = 0
    origin: int | None = None
    """The position in the source of the frame's first row, if the frame has no index of its own."""
    key: tuple[int, ...] = ()
    """Identifies the block from one pass to the next."""
    is_whole: bool = False
    overrides: Mapping[str, Column] = field(default_factory=dict)
    """Columns over this block's rows that hide the frame's."""
    parcel: object = None
    """What `ReadPlan.parcels` has for this block."""

    def __len__(self) -> int:
        return self.stop - self.first

    @property
    def start(self) -> int:
        return self.first + (self.origin or 0)

    @property
    def index(self) -> pd.Index:
        if self.origin is not None:
            return pd.RangeIndex(self.start, self.start + len(self))
        return self.frame.index[self.first : self.stop]

    def own_rows(self) -> Bools | None:
        """Which rows are not the lead-in; None if all are the block's own."""
        return np.arange(len(self)) >= self.lead_in if self.lead_in else None

    def column(self, name: str) -> Column:
        if name in self.overrides:
            return self.overrides[name]
        column = self.frame.column(name)
        return column if len(self) == self.frame.length else column[self.first : self.stop]

    def stored(self, name: str) -> Column:
        """The column as it is held, even if its values are in doubt: enough to see its type."""
        if name in self.overrides:
            return self.overrides[name]
        column = self.frame.stored(name)
        return column if len(self) == self.frame.length else column[self.first : self.stop]

    def labels(self, name: str) -> Labels:
        """The column as labels. A frame finds them once for all its blocks and passes."""
        if name in self.overrides:
            return self.overrides[name].as_labels()
        labels = self.frame.labels(name)
        return labels if len(self) == self.frame.length else labels[self.first : self.stop]

    def overridden(self, columns: Mapping[str, Column]) -> "Block":
        return replace(self, overrides={**self.overrides, **columns})


def split_frame(
    frame: Frame, plan: ReadPlan, key: tuple[int, ...] = (), origin: int | None = None, skip: int = 0
) -> Iterator[Block]:
    """Blocks of about equal height over the frame's rows from `skip`; always at least one."""
    length = frame.length - skip
    count = 1 if plan.whole else max(1, math.ceil(length / plan.height))
    for number in range(count):
        start, stop = skip + length * number // count, skip + length * (number + 1) // count
        first = max(0, start - plan.lookback)
        yield Block(frame, first, stop, start - first, origin, (*key, number), parcel=plan.parcels.get((*key, number)))


def fold(blocks: Iterable[Block], function: Callable[[Block], T], merge: Merge[T]) -> T:
    """Merge in order, as a balanced tree: a result that grows with the rows is then copied only log n times."""
    stack: list[tuple[int, T]] = []
    for block in blocks:
        size, result = 1, function(block)
        while stack and stack[-1][0] == size:
            size, result = 2 * size, merge(stack.pop()[1], result)
        stack.append((size, result))
    result = stack.pop()[1]
    while stack:
        result = merge(stack.pop()[1], result)
    return result


class Source(ABC):
    """Data, wherever it lives. Memory, files and Dask differ in how they run `reduce`, and in nothing else."""

    names: list[str]
    attached: Mapping[str, Column] = {}
    """Columns that were given as arrays, apart from the data."""
    index_names: Sequence[str] = ()
    """The names that are levels of the data's index."""
    paths: Sequence[Path] = ()
    """The files that the rows come from."""
    has_positions = True
    """Whether `Block.start` is a row's position in the whole source."""

    @abstractmethod
    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        """`merge` is associative, and always gets the earlier rows' result first."""

    @property
    def dot_names(self) -> list[str]:
        """The columns that `.` in a formula draws on."""
        return [name for name in self.names if name not in self.index_names] if self.index_names else self.names

    def matching(self, wanted: Sequence[str]) -> "Source":
        """The source with its columns spelled as wanted, if it is files. In a header, letter case does not matter."""
        return self

    def only(self, names: Sequence[str]) -> "Source":
        """The same rows, holding the values of no other columns than these."""
        return self

    def tabulate(self, function: Callable[[Block], Any], plan: ReadPlan, template: Callable[[], Any]) -> Any:
        """Stack the Series or frames that `function` gives. `template` makes an empty one, for lazy sources."""
        parts = self.reduce(lambda block: [function(block)], list.__add__, plan)
        return parts[0] if len(parts) == 1 else pd.concat([part for part in parts if len(part)] or parts[:1])

    def attach(self, name: str, values: Any, absent: float | None = None) -> "Source":
        """The source with one more column. A Series may cover only some rows if the rest have a value, `absent`."""
        raise DataError(f"{name} cannot be an array when the data is not in memory. Name a column of the data.")


class JoinedSource(Source):
    """The rows of one source, then those of another."""

    has_positions = False

    def __init__(self, first: Source, second: Source) -> None:
        self.names = [name for name in first.names if name in second.names]
        self.index_names, self.paths = first.index_names, [*first.paths, *second.paths]
        self._parts = first, second

    def only(self, names: Sequence[str]) -> Source:
        return JoinedSource(self._parts[0].only(names), self._parts[1].only(names))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        def part(number: int) -> T:
            def keyed(block: Block) -> T:
                return function(replace(block, key=(number, *block.key), is_whole=False))

            own = plan.parcels_by_part().get(number, {})
            return self._parts[number].reduce(keyed, merge, plan._replace(parcels={key[1:]: own[key] for key in own}))

        return merge(part(0), part(1))


class AbsentSource(Source):
    """The source of a loaded model."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        self.refuse()

    def attach(self, name: str, values: Any, absent: float | None = None) -> Source:
        self.refuse()

    @staticmethod
    def refuse() -> NoReturn:
        raise RowsAbsentError(
            "This needs the rows that the model was fitted to, and a saved model holds none. "
            "Fit it again with lm(model.formula, data)."
        )


class RowsAbsentError(DataError):
    """A loaded model was asked for something that needs its rows."""
