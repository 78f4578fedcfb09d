"""A sheet of a workbook, as a table of text cells.

A sheet may mix real dates or numbers with ones typed as text. So the real ones are written in a form that reads in only
one way, and the columns then go the way of any other text.
"""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from linmod.data.columns.labels import clean_text
from linmod.data.files.dialect import number_style
from linmod.data.files.file import TextFile
from linmod.data.files.finding import FoundFile
from linmod.data.files.header import HEADER_WITHIN, check_nothing_is_skipped, find_header
from linmod.data.files.scan import Scan
from linmod.errors import DataError, listing, require, suggestion


class _Merge(NamedTuple):
    """The first and last row and column of a merged range."""

    top: int
    left: int
    bottom: int
    right: int


class _Sheet(NamedTuple):
    """A sheet's cells, row by row, and its merged ranges."""

    name: str
    rows: list[list[Any]]
    merges: list[_Merge]


class _Contents(NamedTuple):
    """The cells below a sheet's header."""

    table: pa.Table
    is_all_text: list[bool]


@dataclass(frozen=True, eq=False)
class Workbook(TextFile):
    """One sheet of a spreadsheet. Its cells are typed by the same rules as those of a text file."""

    sheet: str
    header_row: int

    @classmethod
    def open(cls, found: FoundFile, scan: Scan, wanted: Sequence[str]) -> "Workbook":
        sheets = _read_sheets(found, scan.sheet)
        heads = [
            [[_as_text(cell, scan) for cell in row] for row in sheet.rows[: 2 * HEADER_WITHIN]] for sheet in sheets
        ]
        headers = [find_header(head, wanted) for head in heads]
        sheet, head, header = max(zip(sheets, heads, headers), key=lambda candidate: candidate[2].merit)
        rivals = [own.name for own, its in zip(sheets, headers) if its.names_found == header.names_found > 0]
        if len(rivals) > 1:
            remedy = "Choose one with linmod.scan(path, sheet=...), or --sheet."
            raise DataError(f"In {found.path}, the sheets {listing(rivals)} all hold the formula's columns. {remedy}")
        check_nothing_is_skipped(head, header, wanted, found.path)
        # In a header of two rows, a name that needs only one is often merged over both.
        place = max([header.place, *(merge.bottom for merge in sheet.merges if merge.top == header.place)])
        names = [clean_text(_as_text(cell, scan)) for cell in sheet.rows[place]] if sheet.rows else []
        typed_in = [[cell for cell in row if isinstance(cell, str)] for row in sheet.rows[place + 1 : len(head)]]
        book = cls(found, scan, names, number_style(typed_in), sheet.name, place)
        # The sheet has been read already, so the cached property is filled in, and reads it only after unpickling.
        vars(book)["_contents"] = book._contents_of(sheet)
        return book

    @cached_property
    def _contents(self) -> _Contents:
        return self._contents_of(_read_sheets(self.found, self.sheet)[0])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_contents"}

    def _contents_of(self, sheet: _Sheet) -> _Contents:
        for top, left, bottom, right in sheet.merges:
            if top <= self.header_row:
                continue
            for row in sheet.rows[top : bottom + 1]:
                # Words merged across an otherwise empty row are a note or a heading, and no column's value.
                is_note = isinstance(row[left], str) and sum(cell != "" for cell in row) == 1
                if not is_note:
                    for column in range(left + 1, min(right + 1, len(row))):
                        row[column] = row[left]
        columns = list(zip(*sheet.rows[self.header_row + 1 :])) or [()] * len(self.names)
        cells = [pa.array([_as_text(cell, self.scan) or None for cell in column], pa.string()) for column in columns]
        table = pa.table(cells, names=[str(place) for place in range(len(cells))])
        return _Contents(table, [all(isinstance(cell, str) for cell in column) for column in columns])

    def tables(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        yield self._contents.table

    def is_stored_as_text(self, position: int) -> bool:
        return self._contents.is_all_text[position]


def _read_sheets(found: FoundFile, chosen: str | None) -> list[_Sheet]:
    """A merged range keeps its value in its first cell alone. Here it is copied down the range's first column."""
    has_merges = found.suffix != ".ods"  # calamine cannot read those of OpenDocument
    with require("python_calamine", "files").load_workbook(str(found.path)) as book:
        if chosen is not None and chosen not in book.sheet_names:
            raise DataError(f"{found.path} has no sheet named {chosen!r}. {suggestion(str(chosen), book.sheet_names)}")
        sheets = []
        for name in book.sheet_names if chosen is None else [chosen]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
            merges = [
                _Merge(first[0] - top, first[1] - left, min(last[0] - top, len(rows) - 1), last[1] - left)
                for first, last in (sheet.merged_cell_ranges if has_merges else ())
                if 0 <= first[0] - top < len(rows) and 0 <= first[1] - left < len(rows[0])
            ]
            for merge in merges:
                for row in rows[merge.top : merge.bottom + 1]:
                    row[merge.left] = rows[merge.top][merge.left]
            sheets.append(_Sheet(name, rows, merges))
    return sheets


def _as_text(cell: Any, scan: Scan) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", scan.decimal_marks[0])
    if isinstance(cell, datetime.time):  # a spreadsheet stores a time of day and a duration alike
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return str(pd.Timedelta(cell) if isinstance(cell, datetime.timedelta) else cell)
