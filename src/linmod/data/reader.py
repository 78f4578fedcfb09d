"""What the readers of all file formats share."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.files import Scan
from linmod.data.frames import ArrowFrame, Frame
from linmod.data.labels import clean_text
from linmod.data.streaming import stamp

HEADER_WITHIN = 50


class Reader:
    """One file, as Arrow tables: whole or in batches."""

    streams = False
    infers_types = False
    names: list[str]
    _table: pa.Table
    """All the rows, for a format that cannot be streamed."""

    def __init__(self, path: Path, scan: Scan, expected: list[str], kinds: dict[str, str]) -> None:
        self.path, self.scan, self.kinds, self.stamp = path, scan, kinds, stamp(path)
        self.names = self._open(expected)

    def _open(self, expected: list[str]) -> list[str]:
        raise NotImplementedError

    def whole(self) -> pa.Table:
        return self._table

    def batches(self, names: list[str]) -> Iterator[tuple[pa.Table, int]]:
        """Tables of the named columns, each with about the number of the file's bytes it came from."""
        yield self._table.select([place for place, name in enumerate(self.names) if name in names]), self.stamp[0]

    def frame(self, table: pa.Table) -> Frame:
        return ArrowFrame(table)


def find_header(rows: list[list[str]], expected: list[str]) -> tuple[tuple[int, int], int]:
    """The row that holds most of the expected names, then has most cells: its score and its position."""
    wanted = {name.casefold() for name in expected}
    scores = [
        (len(wanted.intersection(clean_text(cell).casefold() for cell in row)), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ] or [(0, 0)]
    # A header may leave one cell blank, above row names, so where no name is found a longer row below must not win.
    best = max(scores)
    slack = 1 if best[0] == 0 and best[1] > 2 else 0
    return best, next(n for n, score in enumerate(scores) if score >= (best[0], best[1] - slack))


def without_empty_rows(table: pa.Table) -> pa.Table:
    """In a table of one column, an empty cell is a missing value and stays."""
    if table.num_columns < 2 or not all(column.null_count for column in table.columns):
        return table
    filled = table.column(0).is_valid()
    for column in table.columns[1:]:
        filled = pc.or_(filled, column.is_valid())
    return table.filter(filled)
