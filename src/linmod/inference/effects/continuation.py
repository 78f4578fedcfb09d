"""New rows that continue the fitted series, with the fitted rows that their lags reach back to."""

import re
from collections.abc import Sequence
from functools import partial
from operator import add, or_
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.data.columns.column_types import NUMBER, conform
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import ColumnFrame
from linmod.data.memory import MemorySource
from linmod.data.source import AbsentSource, Block, JoinedSource, Key, ReadPlan, RowsAbsentError, Source
from linmod.errors import LinmodError
from linmod.expression.bound import Reach
from linmod.fit.result import Fit
from linmod.sample.time.clocks import Clocks, joined, set_clocks
from linmod.sample.time.matching import fetch_rows, lending_plan
from linmod.sample.time.timeline import Stamps, join_stamps, positions_among
from linmod.sample.time.timing import Timing

_PRINTED_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NEW_FRAME = (1,)
"""The key of the new rows' frame, once it is joined to the end of the fitted source."""


class Continuation(NamedTuple):
    """All the new rows as one block. A position beyond its end is that of a fitted row."""

    block: Block
    stamps: Stamps


def continue_series(fit: Fit, new: Source, needed: Sequence[str], reach: Reach) -> Continuation:
    """needed: the columns that the new rows must have. Any others that lags read are unknown there."""
    sample, timing = fit.sample, fit.sample.timing
    assert timing is not None
    if isinstance(sample.source, AbsentSource):
        raise RowsAbsentError(
            "A forecast takes its first lags from the fitted rows, and a saved model holds none. Fit the model again, "
            "or for one period ahead use predict() on data that includes the periods before."
        )
    if timing.terms.counts_rows and sample.row_filter.subset is not None:
        raise LinmodError(
            "With time='row()' and a subset, it is not clear which row the new ones follow. "
            "Give a column as time=, or fit to the chosen rows alone."
        )
    frame = _collected(fit, new, needed, reach, timing)
    both = JoinedSource(sample.source.unmatched, MemorySource(frame))
    plan = lending_plan(timing, reach, sample.plan._replace(columns=()))
    clocks = set_clocks(timing, both, plan)

    block = Block(frame, 0, frame.length)
    stamps = clocks.of(_NEW_FRAME).stamps(block)
    clocks.timeline(stamps)  # which refuses a time that repeats
    wanted = _lacking(stamps, reach, clocks)
    found = both.reduce(
        partial(_wanted_in, clocks.without_lookups(), wanted), or_, plan._replace(parcels=clocks.parcels())
    )
    history = fetch_rows(both, clocks, found, plan, reach.columns)
    block.neighbours = history.beside(stamps, clocks.period.length)
    return Continuation(block, stamps)


def _collected(fit: Fit, new: Source, needed: Sequence[str], reach: Reach, timing: Timing) -> ColumnFrame:
    """The new rows in memory, under the names and types that their columns had in the fit."""
    own_names = {name: name for name in needed} | dict(zip(timing.columns, timing.for_new(new).columns))
    plan = ReadPlan(tuple(dict.fromkeys(own_names.values())), labelled=fit.sample.plan.labelled)
    plan.check_columns(new)
    types = fit.design.env.column_types

    def read(block: Block) -> list[tuple[pd.Index, dict[str, Column]]]:
        columns = {
            name: block.stored(own) if own in plan.labelled else block.column(own) for name, own in own_names.items()
        }
        return [(block.index, columns)]

    indexes, parts = zip(*new.reduce(read, add, plan))
    index = indexes[0].append(list(indexes[1:])) if len(indexes) > 1 else indexes[0]
    columns = {name: joined([part[name] for part in parts], name) for name in own_names}
    for name in reach.columns - columns.keys():
        columns[name] = NUMBER.from_floats(np.full(len(index), np.nan))
    for name in types.keys() & (reach.columns | set(timing.columns)):
        columns[name] = conform(columns[name], types[name], name)
    for name in timing.expressions.env.columns_in(*timing.terms.units):
        if name in types and types[name].kind != "text" and types[name].value_labels is None:
            columns[name] = _with_whole_numbers(columns[name])
    frame = ColumnFrame(columns, len(index))
    frame.index = index
    return frame


def _with_whole_numbers(column: Column) -> Column:
    """Where the fitted units are numbers, the label "7" means unit 7. Any other text is a new unit."""
    if not isinstance(column, Labels):
        return column
    levels = tuple(
        int(own) if isinstance(own, str) and _PRINTED_INTEGER.fullmatch(own) else own for own in column.levels
    )
    return Labels(column.codes, levels, column.rules)


def _lacking(stamps: Stamps, reach: Reach, clocks: Clocks) -> Stamps:
    """The stamps that the new rows' lags need and that no new row has. A new row replaces a fitted one of its time."""
    if not reach.periods:
        return stamps.take(slice(0))
    wanted = join_stamps([stamps.earlier(back * clocks.period.length) for back in reach.periods])
    wanted = wanted.take(wanted.is_known & (positions_among(wanted, stamps) < 0))
    return wanted.take(np.unique(np.column_stack(wanted), axis=0, return_index=True)[1])


def _wanted_in(clocks: Clocks, wanted: Stamps, block: Block) -> dict[Key, Stamps]:
    found = wanted.take(positions_among(wanted, clocks.stamps(block)) >= 0)
    return {block.frame_key: found} if len(found.ticks) else {}
