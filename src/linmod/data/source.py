"""What every source of data offers: a function mapped over its blocks of rows, and the results merged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.columns import Column, Identifiers, Integers
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import DatedIndex, Frame
from linmod.errors import DataError, nearest
from linmod.threads import as_they_come

T = TypeVar("T")
Merge = Callable[[T, T], T]
BLOCK_HEIGHT = 2**18


class Neighbours(Protocol):
    """Finds, for the rows of one frame, the rows of the same unit at other times."""

    def positions(self, block: "Block") -> Ints:
        """For each of the block's rows, the position of the row `block.lag` periods earlier; -1 if there is none."""

    def with_borrowed(self, name: str, own: Column) -> Column:
        """A column of the frame, and then of the rows that it borrows from other frames. Positions refer to this."""


Key = tuple[int, ...]
FindNeighbours = Callable[["Block"], Neighbours]
"""Takes all of a frame's rows as one block."""


class ReadPlan(NamedTuple):
    """What one pass asks of a source."""

    columns: tuple[str, ...]
    height: int = BLOCK_HEIGHT
    whole: bool = False
    """One block if at all possible: a user's function may look at a whole column."""
    labelled: frozenset[str] = frozenset()
    """The columns whose values will tell groups apart."""
    parcels: Mapping[Key, object] = {}
    """Values for single blocks, by their keys. A worker is sent only those of its own blocks."""
    neighbours: Mapping[Key, FindNeighbours] = {}
    """For lags, by `Block.frame_key`. A source that has matched its rows by time fills this in for each pass."""

    def by_part(self, count: int) -> list["ReadPlan"]:
        """For each partition or joined source, a plan with only its own parcels, under keys that omit its number."""
        parcels: list[dict[Key, object]] = [{} for _ in range(count)]
        neighbours: list[dict[Key, FindNeighbours]] = [{} for _ in range(count)]
        for key, parcel in self.parcels.items():
            parcels[key[0]][key[1:]] = parcel
        for key, find in self.neighbours.items():
            neighbours[key[0]][key[1:]] = find
        return [self._replace(parcels=own, neighbours=near) for own, near in zip(parcels, neighbours)]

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
    """Rows `first` to `stop` of a frame."""

    frame: Frame
    first: int
    stop: int
    origin: int | None = None
    """The position in the source of the frame's first row, if the frame has no index of its own."""
    key: Key = (0,)
    """Identifies the block from one pass to the next. The last number counts the blocks of its frame."""
    is_whole: bool = False
    attached: Mapping[str, Column] = field(default_factory=dict)
    """More columns, over all the frame's rows."""
    overrides: Mapping[str, Column] = field(default_factory=dict)
    """Columns over this block's rows that hide the frame's. They are settings, which hold at every lag."""
    parcel: object = None
    """What `ReadPlan.parcels` has for this block."""
    neighbours: Neighbours | None = None
    lag: int = 0
    """The columns are read from the rows this many periods earlier. A row that has no such row gets another's."""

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

    @property
    def frame_key(self) -> Key:
        """Identifies the frame, whatever the height of its blocks."""
        return self.key[:-1]

    def column(self, name: str) -> Column:
        if name in self.overrides:
            return self.overrides[name]
        return self._rows_of(name, self.attached[name] if name in self.attached else self.frame.column(name))

    def stored(self, name: str) -> Column:
        """The column as it is held, even if its values are in doubt: enough to see its type."""
        if name in self.overrides:
            return self.overrides[name]
        return self._rows_of(name, self.attached[name] if name in self.attached else self.frame.stored(name))

    def labels(self, name: str) -> Labels:
        """The column as labels. A frame finds them once for all its blocks and passes."""
        if name in self.overrides or name in self.attached:
            return self.column(name).as_labels()
        return self._rows_of(name, self.frame.labels(name)).as_labels()

    def identifiers(self, name: str) -> Identifiers:
        if name in self.overrides or name in self.attached or self.lag:
            column = self.stored(name)
            return column if isinstance(column, Integers) and not self.lag else self.labels(name)
        column = self.frame.identifiers(name)
        return column if len(self) == self.frame.length else column[self.first : self.stop]

    def _rows_of(self, name: str, column: Column) -> Column:
        if self.lag and self.neighbours is not None:
            return self.neighbours.with_borrowed(name, column)[self.neighbours.positions(self)]
        return column if len(self) == self.frame.length else column[self.first : self.stop]

    def overridden(self, columns: Mapping[str, Column]) -> "Block":
        return replace(self, overrides={**self.overrides, **columns})

    def earlier(self, periods: int) -> "Block":
        return replace(self, lag=self.lag + periods)

    def lagged_positions(self) -> Ints | None:
        """Where the block's columns are read from; None for its own rows, as on a grid of settings at any lag."""
        return self.neighbours.positions(self) if self.lag and self.neighbours is not None else None


def split_frame(
    frame: Frame, plan: ReadPlan, key: Key = (), origin: int | None = None, attached: Mapping[str, Column] | None = None
) -> Iterator[Block]:
    """Blocks of about equal height over the frame's rows; always at least one."""
    every_row = Block(frame, 0, frame.length, origin, attached=attached or {})
    if key in plan.neighbours:
        every_row.neighbours = plan.neighbours[key](every_row)
    count = 1 if plan.whole else max(1, math.ceil(frame.length / plan.height))
    if count > 2:
        count += count % 2  # so that no core is idle while the last block is done
    for number in range(count):
        first, stop = frame.length * number // count, frame.length * (number + 1) // count
        yield replace(every_row, first=first, stop=stop, key=(*key, number), parcel=plan.parcels.get((*key, number)))


def within_part(number: int, function: Callable[[Block], T], block: Block) -> T:
    """Apply the function to a block of one partition or joined source, under its key in the whole."""
    return function(replace(block, key=(number, *block.key), is_whole=False))


def fold(blocks: Iterable[Block], function: Callable[[Block], T], merge: Merge[T], work: int = 0) -> T:
    """Map over the blocks, and merge the results. Every source does its passes through this.

    work: about how many values the blocks hold in all. If they are many, several threads share the blocks.

    The results merge in order, as a balanced tree: one that grows with the rows is then copied only log n times.
    """
    stack: list[tuple[int, T]] = []  # merged results, each after the number of blocks that it covers
    with closing(as_they_come(function, blocks, work)) as results:
        for result in results:
            size = 1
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
    dated_index: DatedIndex | None = None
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

    @property
    def unmatched(self) -> "Source":
        """The source without any matching of its rows by time, which belongs to one model's lags."""
        return self

    def matched_like(self, source: "Source") -> "Source":
        """Another source of the same rows, matched by time as this one is."""
        return source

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
        self.dated_index = first.dated_index if first.dated_index == second.dated_index else None
        self._parts = first, second

    def only(self, names: Sequence[str]) -> Source:
        return JoinedSource(self._parts[0].only(names), self._parts[1].only(names))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        first, second = (
            part.reduce(partial(within_part, number, function), merge, own_plan)
            for number, (part, own_plan) in enumerate(zip(self._parts, plan.by_part(2)))
        )
        return merge(first, second)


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
            "Fit it again with model.update(data=data)."
        )


class RowsAbsentError(DataError):
    """A loaded model was asked for something that needs its rows."""
