"""Some of a source's rows, as a source of their own."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.columns import Column
from linmod.data.frames.frames import Frame
from linmod.data.memory import MemorySource
from linmod.data.source import Block, Merge, ReadPlan, Source, T, fold, split_frame


class SelectedFrame(Frame):
    """Some rows of a frame, in their order and under their labels. Each column is copied when it is first read."""

    def __init__(self, frame: Frame, positions: Ints, origin: int | None = None) -> None:
        """`origin` is as for a `Block`."""
        super().__init__(frame.names, len(positions))
        self.index_names, self.dated_index, self.has_index = frame.index_names, frame.dated_index, frame.has_index
        self._frame, self._rows, self._origin = frame, positions, origin
        self.totals = {int(positions.searchsorted(row)): why for row, why in frame.totals.items() if row in positions}

    @cached_property
    def index(self) -> "pd.Index[Any]":
        return self._frame.index[self._rows] if self._origin is None else pd.Index(self._rows + self._origin)

    def convert(self, position: int) -> Column:
        return self._frame.stored(self.names[position])[self._rows]

    def column(self, name: str) -> Column:
        self._frame.column(name)  # a file's frame refuses a column that could be read in more than one way
        return self.stored(name)

    def _check_labels(self, name: str) -> None:
        self._frame.identifiers(name)  # which makes that check once for all the frames that select from it


def select_rows(block: Block, rows: Ints, by_position: bool = False) -> MemorySource:
    """Some of a block's rows, given in rising order.

    by_position: label the rows with their positions in the block, in place of their own labels.
    """
    positions = rows + block.first
    frame = SelectedFrame(block.frame, positions, -block.first if by_position else block.origin)
    return MemorySource(frame, {name: column[positions] for name, column in block.attached.items()})


class RowChoice(NamedTuple):
    """A rule that picks rows from any block, and the columns that it reads."""

    rows: Callable[[Block], Ints]
    columns: tuple[str, ...]
    labelled: frozenset[str]

    def added_to(self, plan: ReadPlan) -> ReadPlan:
        columns = tuple(dict.fromkeys([*plan.columns, *self.columns]))
        return ReadPlan(columns, whole=True, labelled=plan.labelled | self.labelled)


class SelectedSource(Source):
    """The rows that a rule picks from files or a Dask frame. Every pass reads all the rows, and picks them again."""

    has_positions = False

    def __init__(self, source: Source, choice: RowChoice) -> None:
        self._source, self._choice = source, choice
        self.names, self.paths = source.names, source.paths
        self.index_names, self.dated_index = source.index_names, source.dated_index

    def matching(self, wanted: Sequence[str]) -> Source:
        return SelectedSource(self._source.matching(wanted), self._choice)

    def only(self, names: Sequence[str]) -> Source:
        return SelectedSource(self._source.only(list(dict.fromkeys([*names, *self._choice.columns]))), self._choice)

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        on_chosen = partial(_on_chosen, self._choice, plan, function, merge)
        return self._source.reduce(on_chosen, merge, self._choice.added_to(plan))

    def tabulate(self, function: Callable[[Block], Any], plan: ReadPlan, template: Callable[[], Any]) -> Any:
        on_chosen = partial(_on_chosen, self._choice, plan, function, _stacked)
        return self._source.tabulate(on_chosen, self._choice.added_to(plan), template)


def _on_chosen(choice: RowChoice, plan: ReadPlan, function: Callable[[Block], T], merge: Merge[T], whole: Block) -> T:
    """`whole` is all of one frame's rows, so that the chosen ones can be split and matched as a frame of their own."""
    frame = SelectedFrame(whole.frame, choice.rows(whole), whole.origin)
    return fold(split_frame(frame, plan, whole.frame_key), function, merge)


def _stacked(first: Any, second: Any) -> Any:
    return pd.concat([first, second])
