"""One reader for each file format. Each gives Arrow tables, whole or in batches."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from linmod.data.cell_text import TextFrame
from linmod.data.columns import clean_text
from linmod.data.files import Scan, stamp
from linmod.data.frames import ArrowFrame, Frame, column_names
from linmod.errors import DataError, listing, require, suggestion

_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2**22


class Reader:
    streams = False
    names: list[str]

    def __init__(self, path: Path, scan: Scan, expected: list[str], kinds: dict[str, str]) -> None:
        self.path, self.scan, self.kinds, self.stamp = path, scan, kinds, stamp(path)
        self.names = self._open(expected)

    def _open(self, expected: list[str]) -> list[str]:
        return column_names(self.whole().column_names)

    def whole(self) -> pa.Table:
        raise NotImplementedError

    def batches(self, names: list[str]) -> Iterator[tuple[pa.Table, int]]:
        """Tables of the named columns, each with about the number of the file's bytes it came from."""
        yield self.whole().select([self.names.index(name) for name in names]), self.stamp[0]

    def frame(self, table: pa.Table) -> Frame:
        return ArrowFrame(table)


class ParquetReader(Reader):
    streams = True

    def _open(self, expected: list[str]) -> list[str]:
        schema = pyarrow.parquet.read_schema(self.path)
        self._text = frozenset(field.name for field in schema if field.type in (pa.string(), pa.large_string()))
        self._keys = [name for name in schema.names if not name.startswith("__index_level_")]
        return column_names(self._keys)

    def _file(self) -> Any:
        return pyarrow.parquet.ParquetFile(self.path, read_dictionary=list(self._text), pre_buffer=False,
                                           buffer_size=2**20)  # fmt: skip

    def whole(self) -> pa.Table:
        with self._file() as file:
            return file.read(self._keys)

    def batches(self, names: list[str]) -> Iterator[tuple[pa.Table, int]]:
        keys = [self._keys[self.names.index(name)] for name in names]
        with self._file() as file:
            for batch in file.iter_batches(self.scan.height, columns=keys):
                yield pa.table(batch), self.stamp[0] * batch.num_rows // file.metadata.num_rows

    def frame(self, table: pa.Table) -> Frame:
        return ArrowFrame(table, self._text)


class StataReader(Reader):
    def whole(self) -> pa.Table:
        return pa.Table.from_pandas(pd.read_stata(self.path), preserve_index=False)


class CsvReader(Reader):
    """Cells are read as text and typed afterwards, so that a type which shows late is not an error."""

    streams = True

    def _open(self, expected: list[str]) -> list[str]:
        with io.TextIOWrapper(pa.input_stream(self.path), self.scan.encoding, newline="") as file:
            lines = list(itertools.islice(file, _HEADER_WITHIN))
        if any("\0" in line for line in lines):
            raise UnicodeError
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        if not any(line.strip() for line in lines):
            return []
        separators = self.scan.separator or _SEPARATORS
        grids = [[next(csv.reader([line], delimiter=mark), []) for line in lines] for mark in separators]
        _, choice, row = max(
            (score, -n, row) for n, grid in enumerate(grids) for score, row in [_header(grid, expected)]
        )
        self._separator, self._skip = separators[-choice], row + 1
        return [clean_text(cell) for cell in grids[-choice][row]]

    def _options(self, names: Sequence[str]) -> dict[str, Any]:
        slots = [str(position) for position in range(len(self.names))]
        wanted = [slot for slot, name in zip(slots, self.names) if name in names]
        block = min(_BLOCK_BYTES, max(2**16, 16 * self.scan.height))
        return {
            "read_options": pyarrow.csv.ReadOptions(
                skip_rows=self._skip, column_names=slots, encoding=self.scan.encoding, block_size=block
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(slots, pa.string()),
                include_columns=wanted,
                strings_can_be_null=True,
                null_values=["", *self.scan.missing_values],
            ),
        }

    def _named(self, table: pa.Table) -> pa.Table:
        return table.rename_columns([self.names[int(slot)] for slot in table.column_names])

    def whole(self) -> pa.Table:
        try:
            return _without_empty_rows(self._named(pyarrow.csv.read_csv(self.path, **self._options(self.names))))
        except pa.ArrowInvalid as error:
            self._explain(error)
            return pa.table([pa.array([], pa.string())] * len(self.names), names=self.names)

    def batches(self, names: list[str]) -> Iterator[tuple[pa.Table, int]]:
        options, height = self._options(names), self.scan.height
        pending, size = list[Any](), 0
        try:
            with pyarrow.csv.open_csv(self.path, **options) as stream:
                for batch in itertools.chain(stream, [None]):
                    if batch is not None:
                        pending, size = [*pending, batch], size + options["read_options"].block_size
                    if pending and (batch is None or sum(map(len, pending)) >= height):
                        table = self._named(pa.Table.from_batches(pending))
                        count = max(1, len(table) // height)
                        for part in range(count):
                            yield table.slice(part * height, height if part + 1 < count else None), size // count
                        pending, size = [], 0
        except pa.ArrowInvalid as error:
            self._explain(error)

    def _explain(self, error: pa.ArrowInvalid) -> None:
        """Raise the error with a remedy, unless it only says that nothing follows the header."""
        if "Expected" in str(error):
            raise DataError(
                f"{self.path} has a row that does not fit its header ({str(error)[:200]}). If the file is cut short, "
                "get it whole; otherwise remove that line, or put quotes around cells that hold the separator."
            ) from error
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise error

    def frame(self, table: pa.Table) -> Frame:
        return TextFrame(table, self.scan, self.kinds, self.path)


class ExcelReader(Reader):
    def _open(self, expected: list[str]) -> list[str]:
        with require("python_calamine", "files").load_workbook(str(self.path)) as book:
            sheets = book.sheet_names if self.scan.sheet is None else [self.scan.sheet]
            if sheets[0] not in book.sheet_names:
                raise DataError(f"{self.path} has no sheet {sheets[0]!r}. {suggestion(sheets[0], book.sheet_names)}")
            grids = [book.get_sheet_by_name(sheet).to_python() for sheet in sheets]
        found = [_header([[str(cell) for cell in row] for row in grid[:_HEADER_WITHIN]], expected) for grid in grids]
        best = max(range(len(grids)), key=lambda sheet: found[sheet][0])
        rivals = [sheet for sheet, (score, _) in zip(sheets, found) if score[0] == found[best][0][0] > 0]
        if len(rivals) > 1:
            remedy = "Choose one with linmod.scan(path, sheet=...), or --sheet."
            raise DataError(f"In {self.path}, the sheets {listing(rivals)} all hold the formula's columns. {remedy}")
        if not grids[best]:
            return []
        header, *rows = grids[best][found[best][1] :]
        names = [clean_text(self._text(cell) or "") for cell in header]
        columns = [pa.array([self._text(row[n]) for row in rows], pa.string()) for n in range(len(names))]
        self._table = _without_empty_rows(pa.table(columns, names=names))
        return names

    def _text(self, cell: Any) -> str | None:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self.scan.decimal)
        return None if cell == "" else str(cell)

    def whole(self) -> pa.Table:
        return self._table

    def frame(self, table: pa.Table) -> Frame:
        return TextFrame(table, self.scan, self.kinds, self.path)


def _header(rows: list[list[str]], expected: list[str]) -> tuple[tuple[int, int], int]:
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


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(_SEPARATORS + ' "') else "skip"


def _without_empty_rows(table: pa.Table) -> pa.Table:
    if not all(column.null_count for column in table.columns):
        return table
    filled = table.column(0).is_valid()
    for column in table.columns[1:]:
        filled = pc.or_(filled, column.is_valid())
    return table.filter(filled)


_READERS: dict[str, type[Reader]] = {".parquet": ParquetReader, ".pq": ParquetReader, ".dta": StataReader}
_READERS |= dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], ExcelReader)
_READERS |= dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".gz", ".bz2", ".zst", ""], CsvReader)


def open_reader(path: Path, scan: Scan, expected: list[str], kinds: dict[str, str]) -> Reader:
    """`kinds` is shared by the files of one source: the type that each column of text cells has shown so far."""
    if path.suffix.lower() not in _READERS:
        raise DataError(f"{path} is not a CSV, TSV, Parquet, Excel or Stata file by its name. Rename or convert it.")
    return _READERS[path.suffix.lower()](path, scan, expected, kinds)
