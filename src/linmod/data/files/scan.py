"""The options for reading files."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from linmod.data.columns.labels import MISSING_MARKS
from linmod.data.source import BLOCK_HEIGHT
from linmod.errors import LinmodError, check_choice

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".prn")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")
DATA_SUFFIXES = (*TEXT_SUFFIXES, *COMPRESSIONS, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *LABELLED_SUFFIXES,
                 ".feather", ".arrow", ".rds", ".rdata")  # fmt: skip
TYPE_NAMES = ("number", "text", "date", "serial date", "duration")
_PYTHON_TYPES: dict[object, str] = {float: "number", int: "number", str: "text"}


@dataclass(frozen=True)
class Scan:
    """Files to read, and how to read them. `linmod.scan` is this class.

    path: a text, Parquet, Excel, Stata, SPSS or SAS file; a folder of Parquet files; a glob pattern; or a list.
    types: the types of columns that would be taken for something else, as in {"code": "text"}. The others are
        "number", "date", "duration", and "serial date" for a spreadsheet's count of days.
    separator: the character between cells; by default whichever of , ; tab | and space reveals the formula's names.
    quote: the character around cells, or "" if quotes are plain text. By default it is ", and checked for strays.
    decimal, thousands: the marks inside numbers; by default the only ones that fit a whole column.
    encoding: the text encoding, such as "cp1252", "utf-16" or "gbk".
    date_format: a strptime pattern, such as "%d/%m/%Y", for dates that could be read in more than one way.
    missing_values: the cells that mean "missing", besides empty ones.
    totals: "last" or "first" leaves out that row of each file, and "none" says that no row holds totals.
    sheet: a workbook's sheet; by default the one whose header holds the formula's names.
    batch_rows: about how many rows to hold at a time. Without it, a lone file under 32 MB is read whole.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    types: Mapping[str, str | type] | None = None
    separator: str | None = None
    quote: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    missing_values: Sequence[str] = MISSING_MARKS
    totals: Literal["last", "first", "none"] | None = None
    sheet: str | None = None
    batch_rows: int | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (".", ",", None))
        check_choice("totals", self.totals, ("last", "first", "none", None))
        check_choice("quote", self.quote, ('"', "'", "", None))
        if self.thousands is not None and self.thousands == self.decimal:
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
        if self.date_format is not None:
            try:
                pd.to_datetime(["1"], format=self.date_format, errors="coerce")
            except (ValueError, re.error) as error:
                raise LinmodError(f"date_format is not a pattern such as '%d/%m/%Y': {error}.") from None
        # A model reads its files again later, so it must not follow changes to the caller's own collections.
        object.__setattr__(self, "types", _checked_types(self.types))
        object.__setattr__(self, "missing_values", tuple(self.missing_values))

    @property
    def height(self) -> int:
        """About how many rows to hold at a time: `batch_rows`, or its default."""
        return BLOCK_HEIGHT if self.batch_rows is None else self.batch_rows

    @property
    def decimal_marks(self) -> tuple[str, ...]:
        """The decimal marks that the options leave possible."""
        if self.decimal:
            return (self.decimal,)
        return tuple(mark for mark in ".," if mark != self.thousands)

    @cached_property
    def has_numeric_marks(self) -> bool:
        """Whether any of `missing_values`, such as -999, would pass for a number."""
        return any(re.match(r"(?i)[+-]?(\.?\d|inf)", mark) for mark in self.missing_values)

    def type_of(self, name: str) -> str | None:
        """The type that `types` gives a column. As in a header, letter case does not matter."""
        types = self.types or {}
        if name in types:
            return str(types[name])
        for column, type_name in types.items():
            if column.casefold() == name.casefold():
                return str(type_name)
        return None


def _checked_types(types: Mapping[str, str | type] | None) -> dict[str, str]:
    if not isinstance(types, Mapping | None):
        raise LinmodError("types must be a mapping of columns to types, such as {'code': 'text'}.")
    checked = {}
    for column, given in (types or {}).items():
        type_name = _PYTHON_TYPES.get(given, given) if isinstance(given, type) else given
        check_choice("types", type_name, TYPE_NAMES)
        checked[str(column)] = str(type_name)
    return checked
