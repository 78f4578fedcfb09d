"""Bringing some rows of files or of a Dask frame into memory, so that many small fits need not each read them all."""

from collections.abc import Mapping
from functools import partial
from operator import add
from typing import NamedTuple

import pandas as pd

from linmod.data.columns.columns import Column
from linmod.data.frames.frames import ColumnFrame
from linmod.data.selection import RowChoice, SelectedFrame
from linmod.data.source import Block, ReadPlan, Source
from linmod.errors import DataError, InvalidValuesError
from linmod.sample.time.clocks import joined


class _Piece(NamedTuple):
    """The chosen rows of one frame."""

    columns: dict[str, Column]
    labels: pd.Index
    totals: Mapping[int, str]
    doubts: dict[str, str]


class _GatheredFrame(ColumnFrame):
    doubts: Mapping[str, str] = {}
    """Why a file's column may serve only as labels."""

    def column(self, name: str) -> Column:
        if name in self.doubts:
            raise InvalidValuesError(self.doubts[name])
        return self.stored(name)


def _piece(choice: RowChoice, plan: ReadPlan, whole: Block) -> list[_Piece]:
    frame = SelectedFrame(whole.frame, choice.rows(whole), whole.origin)
    doubts = {}
    for name in plan.columns:
        if name in plan.labelled:
            whole.identifiers(name)  # a file's frame refuses labels that two spellings would share
        try:
            frame.column(name)
        except DataError as error:
            doubts[name] = str(error)
    return [_Piece({name: frame.stored(name) for name in plan.columns}, frame.index, frame.totals, doubts)]


def gather_rows(source: Source, choice: RowChoice, plan: ReadPlan) -> Block:
    """The chosen rows, as one block."""
    plan = choice.added_to(plan)
    pieces = source.reduce(partial(_piece, choice, plan), add, plan)
    pieces = [piece for piece in pieces if len(piece.labels)] or pieces[:1]
    index = pieces[0].labels.append([piece.labels for piece in pieces[1:]])
    columns = {name: joined([piece.columns[name] for piece in pieces], name) for name in plan.columns}
    frame = _GatheredFrame(columns, len(index))
    frame.index, frame.index_names, frame.dated_index = index, source.index_names, source.dated_index
    frame.doubts = {name: why for piece in pieces for name, why in piece.doubts.items()}
    totals: dict[int, str] = {}
    start = 0
    for piece in pieces:
        totals |= {start + row: why for row, why in piece.totals.items()}
        start += len(piece.labels)
    frame.totals = totals
    return Block(frame, 0, frame.length)
