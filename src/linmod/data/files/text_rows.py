"""Which of the rows below a header count, in batches that are the same whichever columns are wanted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.arrays import Bools
from linmod.data.files.file import TextFile
from linmod.data.files.finding import naming
from linmod.data.files.totals import label_of_row


class TextBatch(NamedTuple):
    table: pa.Table
    first_label: str | None
    """In a file's first batch, any word in the first row that suggests totals."""
    last_label: str | None
    """Likewise for the last row, in the last batch."""
    file_bytes: int


def text_batches(file: TextFile, positions: Sequence[int], height: int, keeps_empty_rows: bool) -> Iterator[TextBatch]:
    """The columns at these positions. `keeps_empty_rows` is for new data, where each row has its prediction."""
    pending: list[pa.Table] = []
    first_label, last, file_bytes = None, None, 0
    with naming(file.found.path):
        for table in _without_totals(
            _without_empty_rows(file.tables(positions), len(file.names), keeps_empty_rows), file.scan.totals
        ):
            if last is None:
                first_label = label_of_row(table, 0)
            if sum(map(len, pending)) >= height:
                yield from _split(TextBatch(pa.concat_tables(pending), first_label, None, file_bytes), height)
                pending, first_label, file_bytes = [], None, 0
            pending.append(table.select([str(place) for place in positions]))
            last, file_bytes = table, file_bytes + len(table) * file.bytes_in_a_row
        if last is not None:
            last_label = label_of_row(last, len(last) - 1)
            yield from _split(TextBatch(pa.concat_tables(pending), first_label, last_label, file_bytes), height)


def _split(batch: TextBatch, height: int) -> Iterator[TextBatch]:
    count = max(1, len(batch.table) // height)
    for part in range(count):
        is_last = part + 1 == count
        table = batch.table.slice(part * height, None if is_last else height)
        labels = batch.first_label if part == 0 else None, batch.last_label if is_last else None
        yield TextBatch(table, *labels, batch.file_bytes // count)


def _without_empty_rows(tables: Iterator[pa.Table], width: int, keep_inner: bool) -> Iterator[pa.Table]:
    """Tables that each have rows. Empty rows at the end always go. With one column, the others are missing values."""
    waiting: list[pa.Table] = []
    for table in filter(len, tables):
        is_filled = _is_filled(table) if table.num_columns == width else None
        if not keep_inner and width > 1:
            if is_filled is None or is_filled.any():
                yield table if is_filled is None else table.filter(is_filled)
            continue
        stop = len(table) if is_filled is None else int(np.flatnonzero(is_filled).max(initial=-1)) + 1
        if stop:
            yield from waiting
            yield table.slice(0, stop)
            waiting = []
        if stop < len(table):
            waiting.append(table.slice(stop))


def _is_filled(table: pa.Table) -> Bools | None:
    """Which rows have anything in them; None if all have."""
    if not all(column.null_count for column in table.columns):
        return None
    filled = table.column(0).is_valid()
    for column in table.columns[1:]:
        filled = pc.or_(filled, column.is_valid())
    return filled.to_numpy()


def _without_totals(tables: Iterator[pa.Table], where: str | None) -> Iterator[pa.Table]:
    previous = next(tables, None)
    if previous is None:
        return
    if where == "first":
        previous = previous.slice(1)
    for table in tables:
        if len(previous):
            yield previous
        previous = table
    if where == "last":
        previous = previous.slice(0, len(previous) - 1)
    if len(previous):
        yield previous
