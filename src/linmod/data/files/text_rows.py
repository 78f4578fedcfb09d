"""Which of the rows below a header count, in batches that are the same whichever columns are wanted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.arrays import Bools
from linmod.data.files.file import TextFile
from linmod.data.files.finding import naming
from linmod.data.files.totals import FOOT_ROWS, labels_of_rows, start_of_last_totals


class TextBatch(NamedTuple):
    """Some rows of a text file or a sheet, before their columns have types."""

    table: pa.Table
    labels: Mapping[int, str]
    """Words that suggest totals in the file's first row and its last few, by the row's position in the file.

    They come with the file's last batch.
    """
    file_bytes: int


def text_batches(file: TextFile, positions: Sequence[int], height: int, keeps_empty_rows: bool) -> Iterator[TextBatch]:
    """The columns at these positions. `keeps_empty_rows` is for new data, where each row has its prediction."""
    # Arrow loses count of the rows when it joins tables without columns, so one is always kept.
    slots = [str(place) for place in positions or [0]]
    pending: list[pa.Table] = []
    labels: dict[int, str] = {}
    start, drops_first = 0, file.scan.totals == "first"
    with naming(file.found.path):
        tables = _without_empty_rows(file.tables(positions), len(file.names), keeps_empty_rows)
        for table, is_last in _with_whole_foot(tables):
            if drops_first:
                table, drops_first = table.slice(1), False
            if file.scan.totals == "last" and is_last:
                table = table.slice(0, start_of_last_totals(table))
            if not len(table):
                continue
            if not start:
                labels = labels_of_rows(table, range(1))
            if is_last:
                in_foot = labels_of_rows(table, range(len(table))[-FOOT_ROWS:])
                labels |= {start + row: label for row, label in in_foot.items()}
            if sum(map(len, pending)) >= height:
                yield from _split(pa.concat_tables(pending), height, {}, file.bytes_in_a_row)
                pending = []
            pending.append(table.select(slots))
            start += len(table)
        if pending:
            yield from _split(pa.concat_tables(pending), height, labels, file.bytes_in_a_row)


def _split(table: pa.Table, height: int, labels: Mapping[int, str], bytes_in_a_row: int) -> Iterator[TextBatch]:
    count = max(1, len(table) // height)
    for part in range(count):
        is_last = part + 1 == count
        rows = table.slice(part * height, None if is_last else height)
        yield TextBatch(rows, labels if is_last else {}, len(rows) * bytes_in_a_row)


def _with_whole_foot(tables: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    """Each table, and whether it is the last. The last has all of the file's foot, wherever Arrow's blocks end."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        while sum(map(len, waiting[1:])) > 2 * FOOT_ROWS:
            yield waiting.pop(0), False
    if waiting:
        yield pa.concat_tables(waiting), True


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
