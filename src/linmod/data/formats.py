"""The readers of Parquet, Stata and Excel files, and the choice of a reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from linmod.data.cell_text import TextFrame
from linmod.data.columns import Column
from linmod.data.delimited import CsvReader
from linmod.data.files import Scan
from linmod.data.frames import ArrowFrame, Frame, column_names
from linmod.data.labels import SORTED_CATEGORIES, Labels, clean_text, label_text
from linmod.data.reader import HEADER_WITHIN, Reader, find_header, without_empty_rows
from linmod.errors import DataError, listing, require, suggestion


class ParquetReader(Reader):
    streams = True

    def _open(self, expected: list[str]) -> list[str]:
        schema = pyarrow.parquet.read_schema(self.path)
        self._text = frozenset(field.name for field in schema if field.type in (pa.string(), pa.large_string()))
        described = (schema.pandas_metadata or {}).get("columns", [])
        categorical = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
        self._coded = frozenset(
            field.name for field in schema if field.name in categorical and not pa.types.is_dictionary(field.type)
        )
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
            if not file.metadata.num_rows:
                return
            for batch in file.iter_batches(self.scan.height, columns=keys):
                yield pa.table(batch), self.stamp[0] * batch.num_rows // file.metadata.num_rows

    def frame(self, table: pa.Table) -> Frame:
        return _ParquetFrame(table, self._text, self._coded)


class _ParquetFrame(ArrowFrame):
    def __init__(self, table: pa.Table, plain_text: frozenset[str], coded: frozenset[str]) -> None:
        """`coded` names pandas categoricals of numbers, which Parquet stores as plain numbers."""
        super().__init__(table, plain_text)
        self._coded = coded

    def convert(self, position: int) -> Column:
        column = super().convert(position)
        if self.names[position] in self._coded:
            labels = column.as_labels()
            return Labels(labels.codes, labels.levels, SORTED_CATEGORIES)
        return column


class StataReader(Reader):
    def _open(self, expected: list[str]) -> list[str]:
        columns = {name: self._column(series) for name, series in pd.read_stata(self.path).items()}
        self._table = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
        return column_names(self._table.column_names)

    def _column(self, series: pd.Series) -> pd.Series:
        """A column with labels on only some values, such as 99 for "refused", is numbers among text."""
        if not isinstance(series.dtype, pd.CategoricalDtype):
            return series
        series = series.cat.remove_categories([c for c in series.cat.categories if c in self.scan.missing_values])
        labelled = [isinstance(category, str) for category in series.cat.categories]
        if all(labelled):
            return series
        return series.cat.rename_categories(label_text).astype(object) if any(labelled) else series.astype(float)


class ExcelReader(Reader):
    infers_types = True

    def _open(self, expected: list[str]) -> list[str]:
        with require("python_calamine", "files").load_workbook(str(self.path)) as book:
            sheets = book.sheet_names if self.scan.sheet is None else [self.scan.sheet]
            if sheets[0] not in book.sheet_names:
                near = suggestion(str(sheets[0]), book.sheet_names)
                raise DataError(f"{self.path} has no sheet named {sheets[0]!r}. {near}")
            # Newer versions warn unless this is given, and older ones do not know it.
            takes_option = "load_merged_cells" in (book.get_sheet_by_name.__text_signature__ or "")
            options = {"load_merged_cells": False} if takes_option else {}
            grids = [book.get_sheet_by_name(sheet, **options).to_python() for sheet in sheets]
        found = [find_header([self._texts(row) for row in grid[:HEADER_WITHIN]], expected) for grid in grids]
        best = max(range(len(grids)), key=lambda sheet: found[sheet][0])
        rivals = [sheet for sheet, (score, _) in zip(sheets, found) if score[0] == found[best][0][0] > 0]
        if len(rivals) > 1:
            remedy = "Choose one with linmod.scan(path, sheet=...), or --sheet."
            raise DataError(f"In {self.path}, the sheets {listing(rivals)} all hold the formula's columns. {remedy}")
        if not grids[best]:
            return []
        header, *rows = map(self._texts, grids[best][found[best][1] :])
        names = [clean_text(cell) for cell in header]
        columns = [pa.array([row[n] or None for row in rows], pa.string()) for n in range(len(names))]
        table = without_empty_rows(pa.table(columns, names=names))
        self._table = table.select([place for place, name in enumerate(names) if name])
        return self._table.column_names

    def _texts(self, row: list[Any]) -> list[str]:
        decimal = self.scan.decimal
        return [repr(c).removesuffix(".0").replace(".", decimal) if isinstance(c, float) else str(c) for c in row]

    def frame(self, table: pa.Table) -> Frame:
        return TextFrame(table, self.scan, self.kinds, self.path)


_READERS: dict[str, type[Reader]] = {".parquet": ParquetReader, ".pq": ParquetReader, ".dta": StataReader}
_READERS |= dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], ExcelReader)
_READERS |= dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".gz", ".bz2", ".zst", ""], CsvReader)


def open_reader(path: Path, scan: Scan, expected: list[str], kinds: dict[str, str]) -> Reader:
    """`kinds` is shared by the files of one source: the type that each column of text cells has shown so far."""
    if path.suffix.lower() not in _READERS:
        raise DataError(f"{path} is not a CSV, TSV, Parquet, Excel or Stata file by its name. Rename or convert it.")
    return _READERS[path.suffix.lower()](path, scan, expected, kinds)
