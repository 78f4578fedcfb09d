"""From paths and reading options to a source."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from linmod.data.labels import MISSING_MARKS
from linmod.data.memory import MemorySource
from linmod.data.source import BLOCK_HEIGHT, Source
from linmod.data.streaming import FileSource, naming
from linmod.errors import DataError, LinmodError, check_choice, require, suggestion

DATA_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".gz", ".bz2", ".zst", ".parquet", ".pq", ".feather", ".arrow",
                 ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".dta", ".sav", ".sas7bdat", ".rds", ".rdata")  # fmt: skip
READ_WHOLE_BELOW = 32 * 2**20


@dataclass(frozen=True)
class Scan:
    """Files to read in batches, and how to read them. `linmod.scan` is this class.

    path: a CSV, TSV, Parquet, Excel or Stata file, a glob pattern, or a list of either.
    separator: the character between cells; by default whichever of , ; tab | reveals the formula's names.
    decimal, thousands: the marks inside numbers.
    encoding: the text encoding, such as "cp1252", "utf-16" or "gbk".
    date_format: a strptime pattern, such as "%d/%m/%Y", for dates that are not written year first.
    missing_values: the cells that mean "missing", besides empty ones.
    sheet: a workbook's sheet; by default the one whose header holds the formula's names.
    batch_rows: about how many rows to hold at a time. Without it, a lone file under 32 MB is read whole.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    missing_values: Sequence[str] = MISSING_MARKS
    sheet: str | None = None
    batch_rows: int | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (".", ","))
        if self.thousands == self.decimal:
            raise LinmodError(f"thousands and decimal are both {self.decimal!r}. Set decimal to the other mark.")
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise LinmodError(f"separator={self.separator!r} is not one ASCII character. Give one, such as ';'.")
        if isinstance(self.missing_values, str) or not all(isinstance(mark, str) for mark in self.missing_values):
            raise LinmodError("missing_values must be a list of texts, such as ['NA', '-999'].")
        if not isinstance(self.height, int) or self.height < 1:
            raise LinmodError(f"batch_rows={self.batch_rows!r} is not a positive whole number.")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise LinmodError(f"encoding={self.encoding!r} is unknown. Try 'cp1252', 'utf-16' or 'gbk'.") from None
        try:
            pd.to_datetime(["1"], format=self.date_format or "%Y", errors="coerce")
        except (ValueError, re.error) as error:
            raise LinmodError(f"date_format is not a pattern such as '%d/%m/%Y': {error}.") from None

    @property
    def height(self) -> int:
        return BLOCK_HEIGHT if self.batch_rows is None else self.batch_rows


def open_files(data: Scan | str | os.PathLike[str], expected: list[str]) -> Source:
    require("pyarrow", "files")
    from linmod.data.formats import open_reader

    scan = data if isinstance(data, Scan) else Scan(data)
    paths = _expand(scan.path)
    readers, kinds = [], dict[str, str]()
    for path in paths:
        with naming(path):
            readers.append(open_reader(path, scan, expected, kinds))
    if not any(reader.names for reader in readers):
        raise DataError(f"{paths[0]} is empty. It needs a header row and rows of data.")
    first = readers[0]
    if len(readers) == 1 and (not first.streams or (scan.batch_rows is None and first.stamp[0] < READ_WHOLE_BELOW)):
        with naming(first.path):
            return MemorySource(first.frame(first.whole()), paths=paths)
    return FileSource([reader for reader in readers if reader.names])


def _expand(patterns: Any) -> list[Path]:
    paths = []
    for pattern in patterns if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]:
        if not isinstance(pattern, str | os.PathLike):
            raise DataError(f"A {type(pattern).__name__} is not a path. Pass a path, a pattern or a list of them.")
        path = Path(pattern).expanduser()
        if os.path.isdir(path):
            raise DataError(f"{pattern} is a folder. Give a pattern for its files, such as '{path / '*.parquet'}'.")
        found = [path] if os.path.exists(path) else _matches(path)
        if not found:
            near = suggestion(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else ""
            raise DataError(f"No file matches {str(pattern)!r}. {near if 'mean' in near else 'Check the path.'}")
        if os.path.exists(path) and not os.path.isfile(path):
            raise DataError(f"{pattern} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        paths += [file.absolute() for file in found if not file.is_dir()]
    if not paths:
        raise DataError("No file was given. Pass a path, a pattern or a list of them.")
    return paths


def _matches(pattern: Path) -> list[Path]:
    """In the order in which people number files, part2 before part10: lags and serial tests depend on it."""

    def numbered(name: str) -> tuple[list[int | str], str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))], name

    return [Path(name) for name in sorted(glob.glob(str(pattern), recursive=True), key=numbered)]
